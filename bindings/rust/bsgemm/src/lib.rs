//! Block-sparse matrix products for neural networks, on CPUs and NVIDIA GPUs.
//!
//! A [`Plan`] is a block pattern over a K × N matrix W. Its products take [`View`]s of slices and write a [`ViewMut`].
//! The dense products [`gemm`] and [`chain`] need no plan, nor do [`Attention`] and [`Experts`].
//!
//! ```
//! use bsgemm::{DType, Options, Plan, PlanDesc, View, ViewMut};
//!
//! let plan = Plan::new(&PlanDesc::new([4, 4], [2, 2], DType::F32), &[true, false, false, true])?;
//! let w = [1f32, 1., 1., 1., 2., 2., 2., 2.];
//! let mut y = [0f32; 4];
//! plan.forward(
//!     View::new(&[1f32; 4], &[4])?,
//!     View::new(&w, &plan.weight_shape())?,
//!     ViewMut::new(&mut y, &[4])?,
//!     Options::new(),
//! )?;
//! assert_eq!(y, [2., 2., 4., 4.]);
//! # Ok::<(), bsgemm::Error>(())
//! ```
//!
//! # Soundness
//!
//! Safe code can only make views of host slices. Each is checked against its slice and borrows it, and a CPU call has
//! finished when it returns. The library refuses a host view in a GPU call, so work that outlives a call, as CUDA's
//! does, needs [`View::from_raw_parts`], which is `unsafe`. So are streams, workspaces and pointers to scalars.

#![warn(missing_docs)]
#![deny(unsafe_op_in_unsafe_fn)]

mod attention;
mod call_info;
mod calls;
mod checkpoint;
mod device;
mod element;
mod error;
mod experts;
mod options;
mod plan;
mod view;

pub use attention::{Attention, Selection, Upstream};
pub use bsgemm_sys as sys;
pub use call_info::CallInfo;
pub use calls::{
    backward_activation, backward_activation_in_place, backward_bias, chain, gemm, quantize, query_chain, query_gemm,
    Product,
};
pub use checkpoint::{Checkpoint, Layer};
pub use device::{version, Device, DeviceInfo};
pub use element::{Bf16, Bool, DType, Element, F16, F8E4M3, F8E5M2};
pub use error::{Error, ErrorKind, Result};
pub use experts::{Experts, ExpertsGradients, Groups};
pub use options::{Activation, Association, Options, Scalar};
pub use plan::{Plan, PlanDesc, Precision, Storage, Tuning};
pub use view::{View, ViewMut};

/// The text in one of the C interface's fixed arrays.
fn text_of(chars: &[std::os::raw::c_char]) -> String {
    let bytes: Vec<u8> = chars.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Makes the manual's code a test.
#[cfg(doctest)]
#[doc = include_str!("../../../../docs/rust.md")]
struct Manual;
