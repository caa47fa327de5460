//! Grouped products, and the layer of experts that is made of them.
//!
//! SAFETY, for every block here: as in `calls`.

use crate::attention::output;
use crate::{sys, CallInfo, Options, Product, Result, View, ViewMut};

/// Groups of consecutive rows that each have their own dense matrix: w and dw are `[G, K, N]`.
///
/// All three products take `gather`, `alpha`, `beta`, `addend`, `precision`, `kernel_hint` and `workspace`.
///
/// ```
/// # use bsgemm::*;
/// let groups = Groups { ends: View::new(&[1, 3], &[2])? };
/// let (x, w) = (View::new(&[1., 2., 3., 4.], &[4, 1])?, View::new(&[10., 100.], &[2, 1, 1])?);
/// let mut y = [f64::NAN; 4];
/// groups.forward(x, w, ViewMut::new(&mut y, &[4, 1])?, Options::new())?;
/// assert_eq!(y, [10., 200., 300., 0.]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Groups<'a> {
    /// Integers `[G]`. A group starts where the one before it ends, and rows past the last give zeros.
    pub ends: View<'a>,
}

impl Groups<'_> {
    /// y = x w\[g\] in the rows of each group g. Also takes `activation`, `slope`, `gated`, `preactivation`, and a
    /// `bias` and `w_scale` of `[G, N]`.
    pub fn forward(&self, x: View, w: View, y: ViewMut, options: Options) -> Result<()> {
        options.pass_to(|raw| unsafe { sys::bsgemm_grouped_forward(x.raw(), w.raw(), self.ends.raw(), y.raw(), raw) })
    }

    /// dx = dy w\[g\]ᵀ in the rows of each group g.
    pub fn backward_input(&self, dy: View, w: View, dx: ViewMut, options: Options) -> Result<()> {
        let ends = self.ends.raw();
        options.pass_to(|raw| unsafe { sys::bsgemm_grouped_backward_input(dy.raw(), w.raw(), ends, dx.raw(), raw) })
    }

    /// dw\[g\] = xᵀ dy over the rows of each group g.
    pub fn backward_weights(&self, x: View, dy: View, dw: ViewMut, options: Options) -> Result<()> {
        let ends = self.ends.raw();
        options.pass_to(|raw| unsafe { sys::bsgemm_grouped_backward_weights(x.raw(), dy.raw(), ends, dw.raw(), raw) })
    }

    /// As [`Plan::query`](crate::Plan::query).
    pub fn query(&self, product: Product, a: View, b: View, out: &ViewMut, options: &Options) -> Result<CallInfo> {
        CallInfo::from_query(options, |raw, info| unsafe {
            sys::bsgemm_query_grouped(product as i32, a.raw(), b.raw(), self.ends.raw(), out.raw(), raw, info)
        })
    }
}

/// The inputs of a mixture of experts, which its methods run.
///
/// Both passes take `activation`, `slope`, `gated`, `precision`, `kernel_hint` and `workspace`.
///
/// ```
/// # use bsgemm::*;
/// let layer = Experts {
///     x: View::new(&[2.], &[1, 1])?,
///     up: View::new(&[1., -2., 3., 4.], &[2, 2, 1])?,
///     down: View::new(&[10., 100.], &[2, 1, 1])?,
///     choice: View::new(&[1, 0], &[1, 2])?,
///     weights: View::new(&[0.5, 1.], &[1, 2])?,
/// };
/// let mut y = [0.];
/// layer.forward(ViewMut::new(&mut y, &[1, 1])?, Options::new().activation(Activation::Relu).gated(true))?;
/// assert_eq!(y, [0.5 * 100. * 6. * 8. + 10. * 2. * -4.]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Experts<'a> {
    /// `[tokens, d]`.
    pub x: View<'a>,
    /// `[E, f, d]`, or if gated `[E, 2f, d]` with the gate's rows first.
    pub up: View<'a>,
    /// `[E, d, f]`.
    pub down: View<'a>,
    /// Integers `[tokens, top]`. One that names no expert is skipped.
    pub choice: View<'a>,
    /// `[tokens, top]`.
    pub weights: View<'a>,
}

/// Where [`Experts::backward`] writes. A gradient that is `None` is not computed.
#[derive(Debug, Default)]
pub struct ExpertsGradients<'a> {
    /// Of x.
    pub dx: Option<ViewMut<'a>>,
    /// Of up.
    pub dup: Option<ViewMut<'a>>,
    /// Of down.
    pub ddown: Option<ViewMut<'a>>,
    /// Of the router's weights.
    pub dweights: Option<ViewMut<'a>>,
}

impl ExpertsGradients<'_> {
    fn raw(&self) -> [*const sys::bsgemm_tensor; 4] {
        [&self.dx, &self.dup, &self.ddown, &self.dweights].map(|view| output(view.as_ref()))
    }
}

impl Experts<'_> {
    /// Writes y, `[tokens, d]`. Also takes `up_scale` and `down_scale`, and for a backward pass a `preactivation` of
    /// `[tokens * top, f or 2f]`.
    pub fn forward(&self, y: ViewMut, options: Options) -> Result<()> {
        let [x, up, down, choice, weights] = self.raw();
        options.pass_to(|raw| unsafe { sys::bsgemm_experts(x, up, down, choice, weights, y.raw(), raw) })
    }

    /// As [`Plan::query`](crate::Plan::query), for [`forward`](Self::forward).
    pub fn query_forward(&self, y: &ViewMut, options: &Options) -> Result<CallInfo> {
        let [x, up, down, choice, weights] = self.raw();
        CallInfo::from_query(options, |raw, info| unsafe {
            sys::bsgemm_query_experts(x, up, down, choice, weights, y.raw(), raw, info)
        })
    }

    /// Writes the gradients, from y's and from the pre-activation that the forward pass wrote.
    pub fn backward(&self, dy: View, saved: View, gradients: ExpertsGradients, options: Options) -> Result<()> {
        let ([x, up, down, choice, weights], [dx, dup, ddown, dweights]) = (self.raw(), gradients.raw());
        let (dy, z) = (dy.raw(), saved.raw());
        options.pass_to(|raw| unsafe {
            sys::bsgemm_experts_backward(dy, x, up, down, choice, weights, z, dx, dup, ddown, dweights, raw)
        })
    }

    /// As [`Plan::query`](crate::Plan::query), for [`backward`](Self::backward).
    pub fn query_backward(
        &self,
        dy: View,
        saved: View,
        gradients: &ExpertsGradients,
        options: &Options,
    ) -> Result<CallInfo> {
        let ([x, up, down, choice, weights], [dx, dup, ddown, dweights]) = (self.raw(), gradients.raw());
        let (dy, z) = (dy.raw(), saved.raw());
        CallInfo::from_query(options, |raw, info| unsafe {
            sys::bsgemm_query_experts_backward(dy, x, up, down, choice, weights, z, dx, dup, ddown, dweights, raw, info)
        })
    }

    fn raw(&self) -> [*const sys::bsgemm_tensor; 5] {
        [self.x.raw(), self.up.raw(), self.down.raw(), self.choice.raw(), self.weights.raw()]
    }
}
