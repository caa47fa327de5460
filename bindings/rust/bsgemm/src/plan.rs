use std::{ffi::CStr, ptr};

use crate::error::{c_string, check, narrow, Error, Result};
use crate::{sys, DType, Device};

/// How W and dW are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Storage {
    /// `[..., blocks, block rows, block columns]`, in the plan's block order.
    Packed = sys::BSGEMM_STORAGE_PACKED,
    /// `[..., K, N]`. Absent blocks never reach a result.
    Dense = sys::BSGEMM_STORAGE_DENSE,
}

/// How fp32 inputs are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Precision {
    /// True fp32.
    Exact = sys::BSGEMM_PRECISION_EXACT,
    /// A GPU may round the inputs to 10 mantissa bits, for speed.
    Tf32 = sys::BSGEMM_PRECISION_TF32,
}

/// How a plan chooses its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Tuning {
    /// By a cost model.
    None = sys::BSGEMM_TUNING_NONE,
    /// By timing the candidates for `batch_hint` rows while the plan is made. [`Plan::kernel_hint`] names the winners.
    Measure = sys::BSGEMM_TUNING_MEASURE,
}

/// What a plan is for. Start from [`PlanDesc::new`], and set the fields that differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanDesc {
    /// K and N, in elements. The last blocks may be partial.
    pub shape: [usize; 2],
    /// A block's rows and columns, each from 1 to 1024.
    pub block: [usize; 2],
    /// The type of the products' inputs.
    pub dtype: DType,
    /// The CPU by default.
    pub device: Device,
    /// Packed by default.
    pub storage: Storage,
    /// Exact by default.
    pub precision: Precision,
    /// The M to prepare best for, or 0 if unknown. Every M works.
    pub batch_hint: usize,
    /// Kernels to prefer, separated by commas; by default, the environment variable `BSGEMM_KERNEL`.
    pub kernel_hint: Option<String>,
    /// None by default.
    pub tuning: Tuning,
}

impl PlanDesc {
    /// A description with every default.
    pub fn new(shape: [usize; 2], block: [usize; 2], dtype: DType) -> Self {
        let (device, storage, precision) = (Device::Cpu, Storage::Packed, Precision::Exact);
        Self { shape, block, dtype, device, storage, precision, batch_hint: 0, kernel_hint: None, tuning: Tuning::None }
    }

    /// A description for [`Plan::dense`], with every default.
    pub fn dense(shape: [usize; 2], dtype: DType) -> Self {
        Self { storage: Storage::Dense, ..Self::new(shape, [0, 0], dtype) }
    }

    /// The block rows and block columns, if a block has sides.
    fn grid(&self) -> Option<[usize; 2]> {
        let along =
            |axis: usize| self.shape[axis].checked_add(self.block[axis].checked_sub(1)?).map(|n| n / self.block[axis]);
        Some([along(0)?, along(1)?])
    }
}

/// An immutable block pattern over a K × N matrix W, for one element type on one device. Threads may share it.
#[derive(Debug)]
pub struct Plan {
    handle: *mut sys::bsgemm_plan,
    desc: PlanDesc,
}

// SAFETY: the library never changes a plan, and any thread may use or destroy one.
unsafe impl Send for Plan {}
unsafe impl Sync for Plan {}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: no call is in progress, and the library allows work that is still queued.
        unsafe { sys::bsgemm_plan_destroy(self.handle) }
    }
}

impl Plan {
    /// Makes a plan from a row-major mask with one entry for each block. Blocks are numbered row by row.
    pub fn new(desc: &PlanDesc, mask: &[bool]) -> Result<Self> {
        let PlanDesc { shape, block, .. } = desc;
        let [rows, cols] =
            desc.grid().ok_or_else(|| Error::invalid(format!("cannot cut {shape:?} into blocks of {block:?}")))?;
        if rows.checked_mul(cols) != Some(mask.len()) {
            let found = mask.len();
            return Err(Error::invalid(format!(
                "mask has {found} entries; expected {rows} x {cols}, one for each block"
            )));
        }
        // SAFETY: the mask has the length that the library will read, and a `bool` is a byte.
        Self::create(desc, |handle, raw| unsafe { sys::bsgemm_plan_create(handle, raw, mask.as_ptr().cast()) })
    }

    /// Makes a plan from distinct `[block row, block column]` pairs, whose order it keeps.
    ///
    /// ```
    /// # use bsgemm::*;
    /// let plan = Plan::from_blocks(&PlanDesc::new([40, 40], [16, 16], DType::F16), &[[2, 0], [0, 1]])?;
    /// assert_eq!(plan.blocks(), [[2, 0], [0, 1]]);
    /// assert_eq!(plan.weight_shape(), [2, 16, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_blocks(desc: &PlanDesc, blocks: &[[usize; 2]]) -> Result<Self> {
        let along = |axis: usize| {
            blocks.iter().map(|at| narrow(at[axis], "a block's coordinate")).collect::<Result<Vec<i32>>>()
        };
        let (count, rows, cols) = (narrow(blocks.len(), "the block count")?, along(0)?, along(1)?);
        // SAFETY: both arrays hold `count` coordinates.
        Self::create(desc, |handle, raw| unsafe {
            sys::bsgemm_plan_create_from_blocks(handle, raw, count, rows.as_ptr(), cols.as_ptr())
        })
    }

    /// Makes a plan for a dense W, whatever `desc` says of blocks and storage. It runs only the three products, ungated.
    pub fn dense(desc: &PlanDesc) -> Result<Self> {
        let desc = PlanDesc { block: [0, 0], storage: Storage::Dense, ..desc.clone() };
        // SAFETY: it reads only the description.
        Self::create(&desc, |handle, raw| unsafe { sys::bsgemm_plan_create_dense(handle, raw) })
    }

    /// The kernels that the plan prefers. Give a tuned plan's to a later one, to run the same kernels without tuning.
    pub fn kernel_hint(&self) -> String {
        let mut raw = sys::bsgemm_plan_desc::default();
        // SAFETY: the plan is live, and owns the hint, which is never null.
        check(unsafe { sys::bsgemm_plan_get_desc(self.handle, &mut raw) }).expect("the plan is live");
        unsafe { CStr::from_ptr(raw.kernel_hint) }.to_string_lossy().into_owned()
    }

    /// The description from which the plan was made.
    pub fn desc(&self) -> &PlanDesc {
        &self.desc
    }

    /// How many blocks are present.
    pub fn block_count(&self) -> usize {
        let mut count = 0;
        // SAFETY: the plan is live.
        check(unsafe { sys::bsgemm_plan_block_count(self.handle, &mut count) }).expect("the plan is live");
        count as usize
    }

    /// Each block's row and column, in block order.
    pub fn blocks(&self) -> Vec<[usize; 2]> {
        let count = self.block_count();
        let (mut rows, mut cols) = (vec![0; count], vec![0; count]);
        // SAFETY: both arrays have room for `count` coordinates.
        check(unsafe { sys::bsgemm_plan_get_blocks(self.handle, count as i64, rows.as_mut_ptr(), cols.as_mut_ptr()) })
            .expect("the arrays have room for every block");
        rows.into_iter().zip(cols).map(|(row, col)| [row as usize, col as usize]).collect()
    }

    /// The shape of W and dW in the plan's storage.
    pub fn weight_shape(&self) -> Vec<usize> {
        match self.desc.storage {
            Storage::Packed => vec![self.block_count(), self.desc.block[0], self.desc.block[1]],
            Storage::Dense => self.desc.shape.to_vec(),
        }
    }

    /// The handle for [`sys`]'s functions. It is valid until the plan is dropped.
    pub fn as_ptr(&self) -> *const sys::bsgemm_plan {
        self.handle
    }

    pub(crate) fn create(
        desc: &PlanDesc,
        call: impl FnOnce(&mut *mut sys::bsgemm_plan, &sys::bsgemm_plan_desc) -> sys::bsgemm_status,
    ) -> Result<Self> {
        let hint = c_string(desc.kernel_hint.as_deref(), "desc.kernel_hint")?;
        let raw = sys::bsgemm_plan_desc {
            rows: narrow(desc.shape[0], "desc.shape[0]")?,
            cols: narrow(desc.shape[1], "desc.shape[1]")?,
            block_rows: narrow(desc.block[0], "desc.block[0]")?,
            block_cols: narrow(desc.block[1], "desc.block[1]")?,
            dtype: desc.dtype as i32,
            device: desc.device.number(),
            storage: desc.storage as i32,
            precision: desc.precision as i32,
            batch_hint: narrow(desc.batch_hint, "desc.batch_hint")?,
            kernel_hint: hint.as_ref().map_or(ptr::null(), |hint| hint.as_ptr()),
            tuning: desc.tuning as i32,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        check(call(&mut handle, &raw))?;
        Ok(Self { handle, desc: desc.clone() })
    }
}
