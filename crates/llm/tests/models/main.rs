//! The crate on small random models, which the tests write themselves.

mod decoding;
mod folders;
mod reading;
mod text;
mod tiny;

use tiny::Tiny;
use vkiln::{DType, Tensor};
use vkiln_llm::{Checkpoint, LoadOptions, Model, Result};

/// The file stays open, so its folder may go.
fn open(tiny: &Tiny) -> Result<Checkpoint> {
    Checkpoint::open(tiny.save(tempfile::tempdir().unwrap().path(), "tiny.gguf"), |_| {})
}

fn load(checkpoint: &Checkpoint, dtype: DType) -> Result<Model> {
    checkpoint.load(&vkiln::context()?, LoadOptions::new().dtype(dtype), |_| {})
}

fn tokens(count: usize, seed: u64) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(..256)).collect()
}

/// The error's norm is within `tolerance` of the logits' own.
#[track_caller]
fn assert_near(found: &Tensor, expected: &[f32], tolerance: f32) {
    let found = found.to_vec::<f32>().unwrap();
    let norm = |items: &mut dyn Iterator<Item = f32>| items.map(|x| x * x).sum::<f32>().sqrt();
    let error = norm(&mut found.iter().zip(expected).map(|(a, b)| a - b))
        / norm(&mut expected.iter().copied());
    assert!(found.len() == expected.len() && error < tolerance, "the logits are off by {error}");
}
