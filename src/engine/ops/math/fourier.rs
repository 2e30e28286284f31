//! Fourier transforms.

use super::{count, integer};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Operator;
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{FourierOptions, Result};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("DFT", dft)
        .shapes(rules::same_rank)
        .limited("A two-sided inverse; more than 8,192 points that are no power of two", check_dft),
    Operator::new("STFT", stft).limited(TOO_LONG, |_, _| Ok(())),
];

const TOO_LONG: &str = "More than 8,192 points that are no power of two";

/// ONNX's cases for the two-sided inverse expect one FFT's rounding errors, by more than their
/// tolerance, where the exact result is zero. So it cannot be shown to conform.
fn check_dft(node: &Node, _: &Model) -> Result<()> {
    match node.flag("inverse", false)? && !node.flag("onesided", false)? {
        true => Err(node.unsupported("a two-sided inverse")),
        false => Ok(()),
    }
}

fn dft(call: &Call) -> Result<Outputs> {
    let (node, x) = (call.node, call.tensor(0)?);
    let axis = match node.opset {
        ..20 => node.int("axis")?.unwrap_or(1),
        _ if call.has(2) => integer(call, 2)?,
        _ => -2,
    };
    let axis = call.axis(axis, x.rank())?;
    if axis + 1 == x.rank() {
        return Err(node.invalid("the last axis holds the parts of complex numbers"));
    }
    let (inverse, one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let length = match x.shape()[axis] {
        _ if call.has(1) => count(call, 1)?,
        given if inverse && one_sided => given.saturating_sub(1).saturating_mul(2),
        given => given,
    };
    let transform = FourierOptions::new(length).inverse(inverse).one_sided(one_sided);
    one(x.transpose(axis as isize, -2)?.fourier(transform)?.transpose(axis as isize, -2)?)
}

fn stft(call: &Call) -> Result<Outputs> {
    let (signal, window) = (call.tensor(0)?, call.optional(2)?);
    // Exporters leave out the last axis of a real signal.
    let signal = if signal.rank() == 2 { signal.unsqueeze(2)? } else { signal };
    let &[_, samples, _] = signal.shape() else {
        return Err(call.node.invalid(format!("{signal:?} is not a batch of signals")));
    };
    let length = match &window {
        _ if call.has(3) => count(call, 3)?,
        Some(window) => window.len(),
        None => samples,
    };
    let mut frames = signal.unfold(1, length, count(call, 1)?)?.transpose(2, 3)?;
    if let Some(window) = window {
        let window = window.reshape([length, 1])?.expr().cast(DType::F32);
        frames = (frames.expr().cast(DType::F32) * window).eval()?;
    }
    let one_sided = call.node.flag("onesided", true)?;
    one(frames.fourier(FourierOptions::new(length).one_sided(one_sided))?.cast(call.dtype(0)?)?)
}
