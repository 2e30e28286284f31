//! Errors on their way to becoming an `OrtStatus`.

use std::ffi::CString;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ort_sys::OrtErrorCode::{self, *};
use vkiln::{Context, Error};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: OrtErrorCode,
    pub message: String,
    /// The bytes of the allocation that failed, or 0.
    pub requested: u64,
}

impl Failure {
    pub fn new(code: OrtErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), requested: 0 }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ORT_INVALID_ARGUMENT, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ORT_NOT_IMPLEMENTED, message)
    }

    /// Whether vkiln declined the work, and did not fail at it.
    pub fn is_refusal(&self, context: &Context) -> bool {
        matches!(self.code, ORT_NOT_IMPLEMENTED | ORT_INVALID_ARGUMENT)
            || self.requested > context.limits().max_allocation
    }

    pub fn c_message(&self) -> CString {
        crate::ffi::c_string(&format!("vkiln: {self}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // Never ORT_EP_FAIL, at which ONNX Runtime's Python package silently moves the session to the CPU.
        let code = match &error {
            Error::InvalidArgument { .. } => ORT_INVALID_ARGUMENT,
            Error::Unsupported { .. } => ORT_NOT_IMPLEMENTED,
            Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound => {
                ORT_NO_SUCHFILE
            }
            _ => ORT_FAIL,
        };
        let requested =
            if let Error::OutOfMemory { requested, .. } = error { requested } else { 0 };
        Self { code, message: error.to_string(), requested }
    }
}

/// Runs the body of a function that C calls, which must not unwind.
pub fn caught<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Failure::new(
            ORT_RUNTIME_EXCEPTION,
            format!("it panicked: {}", text.unwrap_or("for no stated reason")),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure_whatever_its_text() {
        let failure = caught::<()>(|| panic!("a\0{}", 1)).unwrap_err();
        assert_eq!(failure.c_message().to_str(), Ok("vkiln: it panicked: a\\01"));
        assert_eq!(failure.code, ORT_RUNTIME_EXCEPTION);
    }
}
