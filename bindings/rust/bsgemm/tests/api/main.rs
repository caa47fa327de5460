//! Tests of the safe crate against the installed library.

mod attention;
mod calls;
mod checkpoints;
mod dense;
mod experts;
mod known_faults;
mod matrix;
mod quantization;
mod refusals;
