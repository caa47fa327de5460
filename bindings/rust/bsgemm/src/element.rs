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
    /// An 8-bit type, whose elements stand for their value times a scale.
    I8 = sys::BSGEMM_I8,
    /// Likewise: fp8 up to 448, with NaN and no infinity.
    F8E4M3 = sys::BSGEMM_F8_E4M3,
    /// Likewise: fp8 up to 57,344, with infinities and NaN.
    F8E5M2 = sys::BSGEMM_F8_E5M2,
}

impl DType {
    /// The type of a product's operand that has this code in the C interface.
    pub(crate) fn of_operand(code: i32) -> Option<Self> {
        use DType::{Bf16, F16, F32, F64, F8E4M3, F8E5M2, I8};
        [F16, Bf16, F32, F64, I8, F8E4M3, F8E5M2].into_iter().find(|&dtype| dtype as i32 == code)
    }
}

/// The bits of an IEEE binary16 number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16 number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// The bits of an fp8 E4M3 number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E4M3(pub u8);

/// The bits of an fp8 E5M2 number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E5M2(pub u8);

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
unsafe impl Element for i8 {
    const DTYPE: DType = DType::I8;
}
unsafe impl Element for F8E4M3 {
    const DTYPE: DType = DType::F8E4M3;
}
unsafe impl Element for F8E5M2 {
    const DTYPE: DType = DType::F8E5M2;
}
