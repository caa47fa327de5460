use std::{ffi::c_void, ptr};

use crate::error::{c_string, check, Result};
use crate::{sys, Precision, View, ViewMut};

/// An activation. All pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Activation {
    /// The identity.
    None = sys::BSGEMM_ACTIVATION_NONE,
    /// max(z, 0).
    Relu = sys::BSGEMM_ACTIVATION_RELU,
    /// z if z > 0, else slope * z.
    LeakyRelu = sys::BSGEMM_ACTIVATION_LEAKY_RELU,
    /// GELU, by erf.
    Gelu = sys::BSGEMM_ACTIVATION_GELU,
    /// GELU, by its tanh approximation.
    GeluTanh = sys::BSGEMM_ACTIVATION_GELU_TANH,
    /// z * sigmoid(z).
    Silu = sys::BSGEMM_ACTIVATION_SILU,
}

/// The order of a [`chain`](crate::chain)'s two products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Association {
    /// (a bᵀ) c.
    Left = sys::BSGEMM_ASSOCIATION_LEFT,
    /// a (bᵀ c): far less work for long b, but it rounds and overflows differently. No activation, and no mask.
    Right = sys::BSGEMM_ASSOCIATION_RIGHT,
}

/// A number in [`Options`]: an `f64`, or a pointer that is read when the work runs.
#[derive(Clone, Copy, Debug)]
pub struct Scalar(pub(crate) sys::bsgemm_scalar);

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self(sys::bsgemm_scalar { source: sys::BSGEMM_SCALAR_VALUE, value, ..Default::default() })
    }
}

impl Scalar {
    /// A number in the memory of the call's device.
    ///
    /// # Safety
    ///
    /// For each call that is given the scalar, `pointer` must address an `f32` (an `f64` in an fp64 call) on that call's
    /// device, which stays allocated and unwritten until the work has run.
    pub unsafe fn from_pointer(pointer: *const c_void) -> Self {
        Self(sys::bsgemm_scalar { source: sys::BSGEMM_SCALAR_POINTER, pointer, ..Default::default() })
    }
}

/// The options of one call. Products end in `out = alpha * activation(product + bias) + beta * addend`.
///
/// Setting an option that a call does not take is an error.
///
/// ```
/// # use bsgemm::*;
/// let plan = Plan::new(&PlanDesc::new([1, 2], [1, 2], DType::F64), &[true])?;
/// let (x, w, bias) = (View::new(&[1.], &[1])?, View::new(&[3., -3.], &[1, 1, 2])?, View::new(&[1., 1.], &[2])?);
/// let mut y = [10., 10.];
/// let options = Options::new().bias(bias).activation(Activation::Relu).beta(1.);
/// plan.forward(x, w, ViewMut::new(&mut y, &[2])?, options)?;
/// assert_eq!(y, [14., 10.]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Options<'a> {
    // Its pointers to views stay null, since the views move with `self`.
    raw: sys::bsgemm_options,
    addend: Option<View<'a>>,
    bias: Option<View<'a>>,
    gate: Option<View<'a>>,
    gather: Option<View<'a>>,
    x_scale: Option<View<'a>>,
    w_scale: Option<View<'a>>,
    up_scale: Option<View<'a>>,
    down_scale: Option<View<'a>>,
    preactivation: Option<ViewMut<'a>>,
    kernel_hint: Option<&'a str>,
}

impl<'a> Options<'a> {
    /// All defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// 1 by default.
    pub fn alpha(mut self, alpha: impl Into<Scalar>) -> Self {
        self.raw.alpha = alpha.into().0;
        self
    }

    /// 1 by default with an addend, else 0. With no addend it scales the output's old contents. If 0, neither is read.
    pub fn beta(mut self, beta: impl Into<Scalar>) -> Self {
        self.raw.beta = beta.into().0;
        self
    }

    /// Of the leaky ReLU; 0.01 by default.
    pub fn slope(mut self, slope: impl Into<Scalar>) -> Self {
        self.raw.slope = slope.into().0;
        self
    }

    /// None by default.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.raw.activation = activation as i32;
        self
    }

    /// Options that calls refuse until their activation has been set.
    pub(crate) fn with_unknown_activation() -> Self {
        let mut options = Self::new();
        options.raw.activation = sys::BSGEMM_UNKNOWN_ACTIVATION;
        options
    }

    /// Broadcasts against the output. To add to the output itself, set only [`beta`](Self::beta).
    pub fn addend(self, addend: View<'a>) -> Self {
        Self { addend: Some(addend), ..self }
    }

    /// `[N]`.
    pub fn bias(self, bias: View<'a>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// `[blocks]`, in fp32 (fp64 for fp64). The products use `gate * W`.
    pub fn gate(self, gate: View<'a>) -> Self {
        Self { gate: Some(gate), ..self }
    }

    /// Integers `[rows]`: which row of its first operand each row of a grouped product is. Others than those are zeros.
    pub fn gather(self, gather: View<'a>) -> Self {
        Self { gather: Some(gather), ..self }
    }

    /// The first half of the columns is activated, and multiplies the second. For grouped products and experts.
    pub fn gated(mut self, gated: bool) -> Self {
        self.raw.gated = gated.into();
        self
    }

    /// The `f32` scales of an 8-bit first operand, one for each row.
    pub fn x_scale(self, x_scale: View<'a>) -> Self {
        Self { x_scale: Some(x_scale), ..self }
    }

    /// The `f32` scales of 8-bit weights, one for each output feature.
    pub fn w_scale(self, w_scale: View<'a>) -> Self {
        Self { w_scale: Some(w_scale), ..self }
    }

    /// The same for the experts' `up`: `[E, f or 2f]`.
    pub fn up_scale(self, up_scale: View<'a>) -> Self {
        Self { up_scale: Some(up_scale), ..self }
    }

    /// The same for their `down`: `[E, d]`.
    pub fn down_scale(self, down_scale: View<'a>) -> Self {
        Self { down_scale: Some(down_scale), ..self }
    }

    /// Receives `product + bias`.
    pub fn preactivation(self, preactivation: ViewMut<'a>) -> Self {
        Self { preactivation: Some(preactivation), ..self }
    }

    /// Of a chain's first product; 1 by default.
    pub fn scale(mut self, scale: impl Into<Scalar>) -> Self {
        self.raw.scale = scale.into().0;
        self
    }

    /// Of a chain; left by default.
    pub fn association(mut self, association: Association) -> Self {
        self.raw.association = association as i32;
        self
    }

    /// As in [`PlanDesc`](crate::PlanDesc), for the calls that have no plan.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.raw.precision = precision as i32;
        self
    }

    /// As in [`PlanDesc`](crate::PlanDesc), for the calls that have no plan.
    pub fn kernel_hint(self, kernel_hint: &'a str) -> Self {
        Self { kernel_hint: Some(kernel_hint), ..self }
    }

    /// The most CPU threads to use; by default, one for each CPU.
    pub fn threads(mut self, threads: usize) -> Self {
        self.raw.threads = threads.try_into().unwrap_or(i32::MAX);
        self
    }

    /// The stream on which a GPU call queues its work.
    ///
    /// # Safety
    ///
    /// `stream` must be a live `cudaStream_t` of the call's device. If it is capturing, the plan must outlive the graph.
    pub unsafe fn stream(mut self, stream: *mut c_void) -> Self {
        self.raw.stream = stream;
        self
    }

    /// Scratch memory for a product: 256-byte aligned, and as large as [`Plan::query`](crate::Plan::query) says.
    ///
    /// # Safety
    ///
    /// The `bytes` at `memory` must be writable on the call's device, and serve nothing else until the work has run.
    pub unsafe fn workspace(mut self, memory: *mut c_void, bytes: usize) -> Self {
        self.raw.workspace = memory;
        self.raw.workspace_bytes = bytes;
        self
    }

    /// Runs `call` while the C options point into `self`.
    pub(crate) fn pass_to(&self, call: impl FnOnce(&sys::bsgemm_options) -> sys::bsgemm_status) -> Result<()> {
        let input = |view: &Option<View>| view.as_ref().map_or(ptr::null(), |view| view.raw() as *const _);
        let hint = c_string(self.kernel_hint, "options.kernel_hint")?;
        check(call(&sys::bsgemm_options {
            addend: input(&self.addend),
            bias: input(&self.bias),
            gate: input(&self.gate),
            gather: input(&self.gather),
            x_scale: input(&self.x_scale),
            w_scale: input(&self.w_scale),
            up_scale: input(&self.up_scale),
            down_scale: input(&self.down_scale),
            preactivation: self.preactivation.as_ref().map_or(ptr::null(), |view| view.raw()),
            kernel_hint: hint.as_ref().map_or(ptr::null(), |hint| hint.as_ptr()),
            ..self.raw
        }))
    }
}
