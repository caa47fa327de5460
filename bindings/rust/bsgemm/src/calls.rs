//! The calls on views.
//!
//! SAFETY, for every block here: a view is in bounds and borrowed for the whole call, or its maker has vouched for it.
//! The library writes only to arguments that are passed as `ViewMut`, and checks shapes, types and devices itself.

use std::ptr;

use crate::{sys, CallInfo, Options, Plan, Result, View, ViewMut};

/// A product, for [`Plan::query`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Product {
    /// [`Plan::forward`].
    Forward = sys::BSGEMM_PRODUCT_FORWARD,
    /// [`Plan::backward_input`].
    BackwardInput = sys::BSGEMM_PRODUCT_BACKWARD_INPUT,
    /// [`Plan::backward_weights`].
    BackwardWeights = sys::BSGEMM_PRODUCT_BACKWARD_WEIGHTS,
}

impl Plan {
    /// y = x W, with x `[..., M, K]` and y `[..., M, N]`. Takes every option.
    pub fn forward(&self, x: View, w: View, y: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_forward(self.as_ptr(), x.raw(), w.raw(), y.raw(), raw) })
    }

    /// dx = dy Wᵀ. Takes `alpha`, `beta`, `addend`, `gate`, the scales and `workspace`.
    pub fn backward_input(&self, dy: View, w: View, dx: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_backward_input(self.as_ptr(), dy.raw(), w.raw(), dx.raw(), raw) })
    }

    /// dW = xᵀ dy at the pattern's blocks, summed over the batches that dw lacks. Options as for `backward_input`.
    pub fn backward_weights(&self, x: View, dy: View, dw: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_backward_weights(self.as_ptr(), x.raw(), dy.raw(), dw.raw(), raw) })
    }

    /// Checks a product's arguments, given in its order, and describes what it would run. No element is touched.
    pub fn query(&self, product: Product, a: View, b: View, out: &ViewMut, options: &Options) -> Result<CallInfo> {
        CallInfo::from_query(options, |raw, info| unsafe {
            sys::bsgemm_query_product(product as i32, self.as_ptr(), a.raw(), b.raw(), out.raw(), raw, info)
        })
    }

    /// Copies the pattern's blocks out of a matrix, with zeros past its edge. The two may have any types.
    pub fn pack(&self, dense: View, packed: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_pack(self.as_ptr(), dense.raw(), packed.raw(), raw) })
    }

    /// The reverse of [`pack`](Self::pack), with zeros at absent blocks.
    pub fn unpack(&self, packed: View, dense: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_unpack(self.as_ptr(), packed.raw(), dense.raw(), raw) })
    }

    /// As [`quantize`], for weights, with a scale for each output feature, `[..., N]`, or with `w_scale`.
    pub fn quantize(&self, w: View, values: ViewMut, scales: Option<ViewMut>, options: Options) -> Result<()> {
        let scales = scales.as_ref().map_or(ptr::null(), |view| view.raw());
        options
            .pass_to(|raw| unsafe { sys::bsgemm_quantize_weights(self.as_ptr(), w.raw(), values.raw(), scales, raw) })
    }

    /// Sums dW * W over each block into `[blocks]`, from the ungated dW. Takes `alpha`, `beta` and `addend`.
    pub fn backward_gate(&self, dw: View, w: View, dgate: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_backward_gate(self.as_ptr(), dw.raw(), w.raw(), dgate.raw(), raw) })
    }

    /// Each block's Frobenius norm, into `[blocks]`.
    pub fn block_norms(&self, w: View, norms: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_block_norms(self.as_ptr(), w.raw(), norms.raw(), raw) })
    }
}

/// c = a b, with a `[..., M, K]` and b `[..., K, N]`. Takes the options of [`Plan::forward`] but `gate`, and also
/// `precision` and `kernel_hint`.
///
/// ```
/// # use bsgemm::*;
/// let a = View::new(&[1., 2., 3., 4.], &[2, 2])?;
/// let mut c = [1.; 4];
/// gemm(a, a.transposed(), ViewMut::new(&mut c, &[2, 2])?, Options::new().beta(1.))?;
/// assert_eq!(c, [6., 12., 12., 26.]);
/// # Ok::<(), Error>(())
/// ```
pub fn gemm(a: View, b: View, c: ViewMut, options: Options) -> Result<()> {
    options.pass_to(|raw| unsafe { sys::bsgemm_gemm(a.raw(), b.raw(), c.raw(), raw) })
}

/// As [`Plan::query`], for [`gemm`].
pub fn query_gemm(a: View, b: View, c: &ViewMut, options: &Options) -> Result<CallInfo> {
    CallInfo::from_query(options, |raw, info| unsafe { sys::bsgemm_query_gemm(a.raw(), b.raw(), c.raw(), raw, info) })
}

/// e = activation(scale * a bᵀ) c, with a `[..., M, K]`, b `[..., N, K]` and c `[..., N, L]`.
///
/// The M × N middle matrix is never stored whole. It is rounded to the input type, and is zero outside the blocks of
/// `mask`. Takes `scale`, `activation`, `slope`, `association`, `precision`, `kernel_hint` and `workspace`.
///
/// ```
/// # use bsgemm::*;
/// let diagonal = Plan::new(&PlanDesc::new([2, 2], [1, 1], DType::F64), &[true, false, false, true])?;
/// let a = View::new(&[1., 2.], &[2, 1])?;
/// let mut e = [0.; 2];
/// chain(Some(&diagonal), a, a, a, ViewMut::new(&mut e, &[2, 1])?, Options::new().scale(0.5))?;
/// assert_eq!(e, [0.5, 4.]);
/// # Ok::<(), Error>(())
/// ```
pub fn chain(mask: Option<&Plan>, a: View, b: View, c: View, e: ViewMut, options: Options) -> Result<()> {
    let mask = mask.map_or(ptr::null(), Plan::as_ptr);
    options.pass_to(|raw| unsafe { sys::bsgemm_chain(mask, a.raw(), b.raw(), c.raw(), e.raw(), raw) })
}

/// As [`Plan::query`], for [`chain`].
pub fn query_chain(mask: Option<&Plan>, a: View, b: View, c: View, e: &ViewMut, options: &Options) -> Result<CallInfo> {
    let mask = mask.map_or(ptr::null(), Plan::as_ptr);
    CallInfo::from_query(options, |raw, info| unsafe {
        sys::bsgemm_query_chain(mask, a.raw(), b.raw(), c.raw(), e.raw(), raw, info)
    })
}

/// Rounds x `[..., M, K]` to 8-bit `values`, each of which stands for itself times its scale.
///
/// `scales` receives an `f32` for each row, `[..., M]`, or with the shape `[]` one for all. With `None` they are read from
/// `x_scale`.
///
/// ```
/// # use bsgemm::*;
/// let (x, mut values, mut scale) = (View::new(&[254f32, -3.], &[2])?, [0i8; 2], [0f32]);
/// quantize(x, ViewMut::new(&mut values, &[2])?, Some(ViewMut::new(&mut scale, &[])?), Options::new())?;
/// assert_eq!((values, scale), ([127, -2], [2.]));
/// # Ok::<(), Error>(())
/// ```
pub fn quantize(x: View, values: ViewMut, scales: Option<ViewMut>, options: Options) -> Result<()> {
    let scales = scales.as_ref().map_or(ptr::null(), |view| view.raw());
    options.pass_to(|raw| unsafe { sys::bsgemm_quantize(x.raw(), values.raw(), scales, raw) })
}

/// dz = alpha * dy * activation'(preactivation), element by element. Takes `activation`, `slope` and `alpha`.
pub fn backward_activation(dy: View, preactivation: View, dz: ViewMut, options: Options) -> Result<()> {
    options.pass_to(|raw| unsafe { sys::bsgemm_backward_activation(dy.raw(), preactivation.raw(), dz.raw(), raw) })
}

/// [`backward_activation`], with dz written over dy.
pub fn backward_activation_in_place(dy: ViewMut, preactivation: View, options: Options) -> Result<()> {
    options.pass_to(|raw| unsafe { sys::bsgemm_backward_activation(dy.raw(), preactivation.raw(), dy.raw(), raw) })
}

/// Sums dz `[..., N]` into dbias `[N]`. Takes `alpha`, `beta` and `addend`.
pub fn backward_bias(dz: View, dbias: ViewMut, options: Options) -> Result<()> {
    options.pass_to(|raw| unsafe { sys::bsgemm_backward_bias(dz.raw(), dbias.raw(), raw) })
}
