use std::ffi::{CStr, CString};
use std::fmt;

use crate::sys;

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// The class of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong. Nothing was written.
    Invalid,
    /// The request is well formed, but this build or machine cannot serve it.
    Unsupported,
    /// A host or device allocation failed.
    OutOfMemory,
    /// The CUDA runtime reported a failure.
    DeviceError,
    /// A fault in the library.
    InternalError,
}

/// A failure. Its message names the argument, its value and what was expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self { kind: ErrorKind::Invalid, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) fn check(status: sys::bsgemm_status) -> Result<()> {
    let kind = match status {
        sys::BSGEMM_OK => return Ok(()),
        sys::BSGEMM_INVALID => ErrorKind::Invalid,
        sys::BSGEMM_UNSUPPORTED => ErrorKind::Unsupported,
        sys::BSGEMM_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        sys::BSGEMM_DEVICE_ERROR => ErrorKind::DeviceError,
        _ => ErrorKind::InternalError,
    };
    // SAFETY: the message is never null, and lasts until this thread's next failure.
    let message = unsafe { CStr::from_ptr(sys::bsgemm_last_error()) }.to_string_lossy().into_owned();
    Err(Error { kind, message })
}

pub(crate) fn c_string(text: Option<&str>, name: &str) -> Result<Option<CString>> {
    text.map(CString::new).transpose().map_err(|error| Error::invalid(format!("{name}: {error}")))
}

/// Converts to one of C's integers. Wrapping would let the library see another size than the one checked here.
pub(crate) fn narrow<T: TryFrom<usize>>(value: usize, name: &str) -> Result<T> {
    T::try_from(value)
        .map_err(|_| Error::invalid(format!("{name} is {value}; expected it to fit in {}", std::any::type_name::<T>())))
}
