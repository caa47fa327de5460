use crate::sys;

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum DType {
    /// IEEE binary16.
    F16 = sys::BSGEMM_F16,
    /// bfloat16.
    Bf16 = sys::BSGEMM_BF16,
    /// IEEE binary32.
    F32 = sys::BSGEMM_F32,
    /// IEEE binary64.
    F64 = sys::BSGEMM_F64,
    /// For lists, lengths and routing.
    I32 = sys::BSGEMM_I32,
    /// Likewise.
    I64 = sys::BSGEMM_I64,
    /// For attention's masks.
    Bool = sys::BSGEMM_BOOL,
}

/// The bits of an IEEE binary16 number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16 number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// A byte that is true unless it is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bool(pub u8);

/// A type that views can hold. Implement it for a wrapper of your own to pass slices of that without a copy.
///
/// # Safety
///
/// The type must have the size of [`Self::DTYPE`], no interior mutability, and every bit pattern as a valid value.
pub unsafe trait Element: Copy + Send + Sync {
    /// How the library reads the bits.
    const DTYPE: DType;
}

// SAFETY, for all: they are plain numbers of the size that they name.
unsafe impl Element for F16 {
    const DTYPE: DType = DType::F16;
}
unsafe impl Element for Bf16 {
    const DTYPE: DType = DType::Bf16;
}
unsafe impl Element for f32 {
    const DTYPE: DType = DType::F32;
}
unsafe impl Element for f64 {
    const DTYPE: DType = DType::F64;
}
unsafe impl Element for i32 {
    const DTYPE: DType = DType::I32;
}
unsafe impl Element for i64 {
    const DTYPE: DType = DType::I64;
}
unsafe impl Element for Bool {
    const DTYPE: DType = DType::Bool;
}
