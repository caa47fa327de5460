//! Block-sparse softmax attention, and the choice of its blocks.
//!
//! SAFETY, for every block here: as in `calls`.

use std::{ffi::c_void, ptr};

use crate::error::{c_string, check, narrow, Error, Result};
use crate::{sys, CallInfo, Scalar, View, ViewMut};

/// The settings of attention, which its methods run. By default every query sees every key.
///
/// q is `[B, Hq, Lq, D]`, k `[B, Hkv, Lk, D]`, v `[B, Hkv, Lk, Dv]` and out `[B, Hq, Lq, Dv]`, where Hkv divides Hq.
/// lse is `[B, Hq, Lq]`, in `f32` (`f64` for `f64`). A pattern's B may be 1, its H may be 1, Hkv or Hq, and leading
/// ones may be left out.
///
/// ```
/// # use bsgemm::*;
/// let (zeros, v) = (View::new(&[0.; 3], &[1, 1, 3, 1])?, View::new(&[2., 4., 9.], &[1, 1, 3, 1])?);
/// let mut out = [0.; 3];
/// let attention = Attention::new().block([1, 1]).indices(View::new(&[0, -1, 0, 1, 1, 2], &[3, 2])?, None);
/// attention.forward([zeros, zeros, v], ViewMut::new(&mut out, &[1, 1, 3, 1])?, None)?;
/// assert_eq!(out, [2., 3., 6.5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention<'a> {
    // Its pointers to views stay null, since the views move with `self`.
    raw: sys::bsgemm_attention_options,
    block: Option<[usize; 2]>,
    mask: Option<View<'a>>,
    indices: Option<View<'a>>,
    counts: Option<View<'a>>,
    lengths: Option<View<'a>>,
    page_table: Option<View<'a>>,
    kernel_hint: Option<&'a str>,
}

/// What a backward pass starts from: the forward call's results, and their gradients.
#[derive(Clone, Copy, Debug)]
pub struct Upstream<'a> {
    /// As the forward call wrote it.
    pub out: View<'a>,
    /// Likewise.
    pub lse: View<'a>,
    /// The gradient of `out`.
    pub dout: View<'a>,
    /// The gradient of `lse`, if the loss depends on it.
    pub dlse: Option<View<'a>>,
}

/// How many key blocks [`Attention::select_blocks`] keeps. Shares are above 0, up to 1.
#[derive(Clone, Copy, Debug)]
pub struct Selection(sys::bsgemm_selection);

impl Selection {
    /// This share of the key blocks that a query block may see, rounded up.
    pub fn density(density: f64) -> Self {
        Self(sys::bsgemm_selection { density, ..Default::default() })
    }

    /// The fewest that hold this share of its estimated attention.
    pub fn mass(mass: f64) -> Self {
        Self(sys::bsgemm_selection { mass, ..Default::default() })
    }

    /// Always keeps the blocks within this many keys of a query block's positions.
    #[must_use]
    pub fn nearby(mut self, keys: usize) -> Self {
        self.0.nearby = keys.try_into().unwrap_or(i64::MAX);
        self
    }

    /// The library would take a share of 0 for its default.
    fn raw(&self) -> Result<&sys::bsgemm_selection> {
        if self.0.density == 0. && self.0.mass == 0. {
            return Err(Error::invalid("selection's share is 0; expected one above 0, up to 1".into()));
        }
        Ok(&self.0)
    }
}

fn input(view: &Option<View>) -> *const sys::bsgemm_tensor {
    view.as_ref().map_or(ptr::null(), |view| view.raw())
}

pub(crate) fn output(view: Option<&ViewMut>) -> *const sys::bsgemm_tensor {
    view.map_or(ptr::null(), |view| view.raw())
}

impl<'a> Attention<'a> {
    /// All defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The queries and the keys in a block; 64 of each by default. The last blocks may be partial.
    pub fn block(self, block: [usize; 2]) -> Self {
        Self { block: Some(block), ..self }
    }

    /// Booleans `[B, H, query blocks, key blocks]`; see [`View::from_bools`].
    pub fn mask(self, mask: View<'a>) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// In place of a mask, integers `[B, H, query blocks, most]`, and how many of each row to read. A repeated index
    /// counts once, and one that names no block is skipped.
    pub fn indices(self, indices: View<'a>, counts: Option<View<'a>>) -> Self {
        Self { indices: Some(indices), counts, ..self }
    }

    /// Integers `[B]`: the valid keys of each batch entry.
    pub fn lengths(self, lengths: View<'a>) -> Self {
        Self { lengths: Some(lengths), ..self }
    }

    /// Integers `[B, n]`: the pages that hold each entry's keys. k and v are then `[pages, Hkv, page size, ...]`.
    pub fn page_table(self, page_table: View<'a>) -> Self {
        Self { page_table: Some(page_table), ..self }
    }

    /// 1 / √D by default.
    pub fn scale(mut self, scale: impl Into<Scalar>) -> Self {
        self.raw.scale = scale.into().0;
        self
    }

    /// Hides the keys past a query's position, which for query i is i + length - Lq.
    pub fn causal(mut self, causal: bool) -> Self {
        self.raw.causal = causal.into();
        self
    }

    /// Lets the backward pass sum dq in no fixed order where that is faster, so that its last bits vary.
    pub fn atomics(mut self, allowed: bool) -> Self {
        self.raw.atomics = allowed.into();
        self
    }

    /// How many keys a query sees on each side of its position; `None` is no limit.
    pub fn window(mut self, before: Option<usize>, after: Option<usize>) -> Self {
        let side =
            |keys: Option<usize>| keys.and_then(|keys| keys.try_into().ok()).unwrap_or(sys::BSGEMM_UNLIMITED.into());
        (self.raw.windowed, self.raw.window_before, self.raw.window_after) = (1, side(before), side(after));
        self
    }

    /// As in [`PlanDesc`](crate::PlanDesc).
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
    /// `stream` must be a live `cudaStream_t` of the device, at each call with these settings or a copy of them.
    pub unsafe fn stream(mut self, stream: *mut c_void) -> Self {
        self.raw.stream = stream;
        self
    }

    /// Scratch memory: 256-byte aligned, and as large as the call's query says.
    ///
    /// # Safety
    ///
    /// As for [`Options::workspace`](crate::Options::workspace), at each call with these settings or a copy of them.
    pub unsafe fn workspace(mut self, memory: *mut c_void, bytes: usize) -> Self {
        (self.raw.workspace, self.raw.workspace_bytes) = (memory, bytes);
        self
    }

    /// out = softmax(scale * q kᵀ) v, over the keys that each query sees. `lse` receives the log-sum-exp.
    pub fn forward(&self, [q, k, v]: [View; 3], out: ViewMut, lse: Option<ViewMut>) -> Result<()> {
        let lse = output(lse.as_ref());
        self.pass_to(|raw| unsafe { sys::bsgemm_attention(q.raw(), k.raw(), v.raw(), out.raw(), lse, raw) })
    }

    /// As [`Plan::query`](crate::Plan::query), for [`forward`](Self::forward).
    pub fn query_forward(&self, [q, k, v]: [View; 3], out: &ViewMut, lse: Option<&ViewMut>) -> Result<CallInfo> {
        self.describe(|raw, info| unsafe {
            sys::bsgemm_query_attention(q.raw(), k.raw(), v.raw(), out.raw(), output(lse), raw, info)
        })
    }

    /// Writes the gradients of q, k and v, with the same bits every time.
    pub fn backward(&self, inputs: [View; 3], upstream: Upstream, gradients: [ViewMut; 3]) -> Result<()> {
        let [dout, dlse, q, k, v, out, lse, dq, dk, dv] = backward_views(&inputs, &upstream, &gradients);
        self.pass_to(|raw| unsafe { sys::bsgemm_attention_backward(dout, dlse, q, k, v, out, lse, dq, dk, dv, raw) })
    }

    /// As [`Plan::query`](crate::Plan::query), for [`backward`](Self::backward).
    pub fn query_backward(&self, inputs: [View; 3], upstream: Upstream, gradients: &[ViewMut; 3]) -> Result<CallInfo> {
        let [dout, dlse, q, k, v, out, lse, dq, dk, dv] = backward_views(&inputs, &upstream, gradients);
        self.describe(|raw, info| unsafe {
            sys::bsgemm_query_attention_backward(dout, dlse, q, k, v, out, lse, dq, dk, dv, raw, info)
        })
    }

    /// Writes each query block's best key blocks, for [`indices`](Self::indices). H is Hq, or Hkv for one list in each
    /// group. The blocks at a query block's own positions are always kept, and if causal the first.
    pub fn select_blocks(
        &self,
        [q, k]: [View; 2],
        selection: Selection,
        indices: ViewMut,
        counts: Option<ViewMut>,
    ) -> Result<()> {
        let (counts, selection) = (output(counts.as_ref()), selection.raw()?);
        self.pass_to(|raw| unsafe {
            sys::bsgemm_select_blocks(q.raw(), k.raw(), indices.raw(), counts, selection, raw)
        })
    }

    /// As [`Plan::query`](crate::Plan::query), for [`select_blocks`](Self::select_blocks).
    pub fn query_select_blocks(
        &self,
        [q, k]: [View; 2],
        selection: Selection,
        indices: &ViewMut,
        counts: Option<&ViewMut>,
    ) -> Result<CallInfo> {
        let selection = selection.raw()?;
        self.describe(|raw, info| unsafe {
            sys::bsgemm_query_select_blocks(q.raw(), k.raw(), indices.raw(), output(counts), selection, raw, info)
        })
    }

    fn describe(
        &self,
        query: impl FnOnce(&sys::bsgemm_attention_options, &mut sys::bsgemm_call_info) -> sys::bsgemm_status,
    ) -> Result<CallInfo> {
        CallInfo::filled_by(|info| self.pass_to(|raw| query(raw, info)))
    }

    /// Runs `call` while the C options point into `self`.
    fn pass_to(&self, call: impl FnOnce(&sys::bsgemm_attention_options) -> sys::bsgemm_status) -> Result<()> {
        if let Some(block @ ([0, _] | [_, 0])) = self.block {
            return Err(Error::invalid(format!("block is {block:?}; expected positive sides")));
        }
        let [queries, keys] = self.block.unwrap_or_default();
        let hint = c_string(self.kernel_hint, "options.kernel_hint")?;
        check(call(&sys::bsgemm_attention_options {
            block_queries: narrow(queries, "options.block_queries")?,
            block_keys: narrow(keys, "options.block_keys")?,
            mask: input(&self.mask),
            indices: input(&self.indices),
            counts: input(&self.counts),
            lengths: input(&self.lengths),
            page_table: input(&self.page_table),
            kernel_hint: hint.as_ref().map_or(ptr::null(), |hint| hint.as_ptr()),
            ..self.raw
        }))
    }
}

/// In the C function's order.
fn backward_views(
    [q, k, v]: &[View; 3],
    Upstream { out, lse, dout, dlse }: &Upstream,
    [dq, dk, dv]: &[ViewMut; 3],
) -> [*const sys::bsgemm_tensor; 10] {
    [dout.raw(), input(dlse), q.raw(), k.raw(), v.raw(), out.raw(), lse.raw(), dq.raw(), dk.raw(), dv.raw()]
}
