//! Contexts, kernels and assertions that the topics share.

use std::fmt::Debug;

use vkiln::{Context, ContextConfig, Error, Kernel, KernelBuilder, Result};

pub use crate::common::{global, private, skip};

/// The bytes of a module in `tests/shaders`.
macro_rules! spirv {
    ($name:literal) => {
        include_bytes!(concat!("../shaders/spirv/", $name, ".spv")).as_slice()
    };
}
pub(crate) use spirv;

/// A private Context with the default settings.
pub fn plain() -> Context {
    private(ContextConfig::default())
}

/// Reads one of this project's shaders.
pub fn shader(name: &str, spirv: &[u8]) -> KernelBuilder {
    // SAFETY: the shaders are valid. Each checks its indices against its buffers' lengths, or
    // against counts that the tests keep within the allocations.
    unsafe { Kernel::from_spirv(name, spirv) }.unwrap()
}

/// The kernel that adds a pushed `u32` to each item of its one output.
pub fn increase() -> Kernel {
    shader("increase", spirv!("increase")).build().unwrap()
}

/// The kernel that copies its input to its output, given a count and a shift.
pub fn shift() -> Kernel {
    shader("shift", spirv!("shift")).build().unwrap()
}

/// Bytes with no period, so that a misplaced piece shows.
pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// As `assert_eq!`, but prints only the first difference.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(found: &[T], wanted: &[T]) {
    assert_eq!(found.len(), wanted.len(), "lengths");
    if found != wanted {
        let at = found.iter().zip(wanted).position(|(a, b)| a != b).unwrap();
        panic!("item {at} of {} is {:?}, not {:?}", found.len(), found[at], wanted[at]);
    }
}

#[track_caller]
pub fn assert_invalid<T: Debug>(result: Result<T>, words: &str) {
    let error = result.expect_err(words);
    assert!(matches!(error, Error::InvalidArgument { .. }), "{error:?}");
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}

#[track_caller]
pub fn assert_unsupported<T: Debug>(result: Result<T>, words: &str) {
    let error = result.expect_err(words);
    assert!(matches!(error, Error::Unsupported { .. }), "{error:?}");
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}
