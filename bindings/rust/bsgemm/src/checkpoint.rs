use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::{path::Path, ptr};

use crate::error::{check, Error, Result};
use crate::{sys, Activation, DType, Options, Plan, PlanDesc, Storage, View};

/// The sparse layers of a checkpoint that `bsgemm.torch` has saved. Threads may share it.
#[derive(Debug)]
pub struct Checkpoint {
    handle: *mut sys::bsgemm_checkpoint,
}

// SAFETY: any thread may use or close a checkpoint, and the library guards what it reads late.
unsafe impl Send for Checkpoint {}
unsafe impl Sync for Checkpoint {}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        // SAFETY: every view of it has ended.
        unsafe { sys::bsgemm_checkpoint_close(self.handle) }
    }
}

/// One layer, y = activation(x W + bias). It borrows its values from the [`Checkpoint`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Layer<'a> {
    /// For the CPU.
    pub plan: Plan,
    /// As the plan's products take it.
    pub weight: View<'a>,
    /// `[N]`.
    pub bias: Option<View<'a>>,
    /// `[blocks]`.
    pub gate: Option<View<'a>>,
    /// `[N]`, if the weight has 8 bits.
    pub w_scale: Option<View<'a>>,
    /// The weight's type: the plan's, or an 8-bit one.
    pub weight_dtype: DType,
    /// The plan's type, or the 8-bit one that the model quantised each row of x to.
    pub input_dtype: DType,
    /// `None` in a file from release 1.0, which did not record it.
    pub activation: Option<Activation>,
    /// Of a leaky ReLU.
    pub slope: Option<f64>,
}

impl<'a> Layer<'a> {
    /// The bias, gate, scales, activation and slope, for [`Plan::forward`]. That refuses them if the activation is
    /// unknown, until [`Options::activation`] has set it.
    pub fn options(&self) -> Options<'a> {
        let options = self.activation.map_or(Options::with_unknown_activation(), |is| Options::new().activation(is));
        let options = self.bias.into_iter().fold(options, Options::bias);
        let options = self.gate.into_iter().fold(options, Options::gate);
        let options = self.w_scale.into_iter().fold(options, Options::w_scale);
        self.slope.into_iter().fold(options, Options::slope)
    }
}

fn c_string(bytes: &[u8], name: &str) -> Result<CString> {
    CString::new(bytes).map_err(|error| Error::invalid(format!("{name}: {error}")))
}

impl Checkpoint {
    /// Opens and checks a safetensors file, an index of shards, or a folder that `save_pretrained` wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = c_string(path.as_ref().as_os_str().as_bytes(), "path")?;
        let mut handle = ptr::null_mut();
        // SAFETY: it reads only the path.
        check(unsafe { sys::bsgemm_checkpoint_open(&mut handle, path.as_ptr()) })?;
        Ok(Self { handle })
    }

    /// The sparse layers' names, sorted.
    pub fn names(&self) -> Vec<String> {
        let (mut count, mut layer) = (0, sys::bsgemm_layer::default());
        // SAFETY, for all three: the checkpoint is live, and owns the names.
        check(unsafe { sys::bsgemm_checkpoint_layer_count(self.handle, &mut count) }).expect("it is live");
        let name = |index| {
            check(unsafe { sys::bsgemm_checkpoint_describe_layer(self.handle, index, &mut layer) })
                .expect("it is live");
            unsafe { CStr::from_ptr(layer.name) }.to_string_lossy().into_owned()
        };
        (0..count).map(name).collect()
    }

    /// Reads a layer, and makes its plan.
    pub fn layer(&self, name: &str) -> Result<Layer<'_>> {
        let (name, mut raw) = (c_string(name.as_bytes(), "name")?, sys::bsgemm_layer::default());
        // SAFETY: the checkpoint is live.
        check(unsafe { sys::bsgemm_checkpoint_read_layer(self.handle, name.as_ptr(), &mut raw) })?;
        let dtype = |code| {
            DType::of_operand(code).ok_or_else(|| Error::invalid(format!("the layer has the unknown type {code}")))
        };
        let (shape, block) =
            ([raw.rows as usize, raw.cols as usize], [raw.block_rows as usize, raw.block_cols as usize]);
        let storage = if raw.storage == sys::BSGEMM_STORAGE_DENSE { Storage::Dense } else { Storage::Packed };
        let desc = PlanDesc { storage, ..PlanDesc::new(shape, block, dtype(raw.dtype)?) };
        // SAFETY: the checkpoint owns the mask and the values, and neither changes nor frees them while it is borrowed.
        let view = |tensor: *const sys::bsgemm_tensor| unsafe { tensor.as_ref() }.copied().map(View::over);
        use Activation::{Gelu, GeluTanh, LeakyRelu, Relu, Silu};
        let activations = [Activation::None, Relu, LeakyRelu, Gelu, GeluTanh, Silu];
        Ok(Layer {
            plan: Plan::create(&desc, |handle, desc| unsafe { sys::bsgemm_plan_create(handle, desc, raw.mask) })?,
            weight: view(raw.weight).expect("a layer that has been read has a weight"),
            bias: view(raw.bias),
            gate: view(raw.gate),
            w_scale: view(raw.w_scale),
            weight_dtype: dtype(raw.weight_dtype)?,
            input_dtype: dtype(raw.input_dtype)?,
            activation: activations.into_iter().find(|&is| is as i32 == raw.activation),
            slope: (raw.slope.source == sys::BSGEMM_SCALAR_VALUE).then_some(raw.slope.value),
        })
    }
}
