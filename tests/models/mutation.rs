//! Damages a model and a plan at random. Each has to give an error or an engine, and never a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use vkiln::engine::Engine;

use crate::fixtures::*;

const ROUNDS: u64 = 3000;

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let (at, other) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
    let end = bytes.len().min(at + random.usize(1..=10));
    match random.u8(..10) {
        0..=2 => bytes[at] ^= 1 << random.u8(..8),
        3 | 4 => bytes[at] = random.u8(..20),
        5 => bytes[at] = random.u8(..),
        6 => bytes.swap(at, other),
        7 => bytes[at..end].fill(0xff),
        8 => drop(bytes.drain(at..end)),
        _ => drop(bytes.splice(other..other, bytes[at..end].to_vec())),
    }
}

fn survive(original: &[u8], open: impl Fn(&mut [u8]) -> vkiln::Result<Engine>) {
    let mut opened = 0;
    for seed in 0..ROUNDS {
        let (mut bytes, mut random) = (original.to_vec(), fastrand::Rng::with_seed(seed));
        (0..random.u8(1..=2)).for_each(|_| mutate(&mut bytes, &mut random));
        let attempt = || open(&mut bytes).map(|engine| drop(run(&engine, &[1.0, 2.0]))).is_ok();
        let outcome = catch_unwind(AssertUnwindSafe(attempt));
        opened += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed} panicked")));
    }
    // Otherwise the damage would stop at the first check, or reach none.
    assert!((ROUNDS / 100..ROUNDS / 2).contains(&opened), "{opened} of {ROUNDS} opened");
}

/// With a Context of its own, since a damaged model may leave a kernel's fault behind.
fn builder() -> vkiln::engine::EngineBuilder {
    let context = vkiln::Context::new(vkiln::context().unwrap().adapter(), Default::default());
    Engine::builder().context(&context.unwrap())
}

#[test]
fn damaged_onnx() {
    let builder = builder();
    survive(&sample().0, |bytes| builder.build_bytes(bytes));
}

#[test]
fn damaged_plans() {
    let builder = builder();
    survive(&build(sample()).unwrap().to_bytes().unwrap(), |bytes| {
        repair_checksum(bytes);
        builder.load_bytes(bytes)
    });
}
