//! Fourier transforms, as products with a table in `f32`.

use std::f64::consts::FRAC_PI_2;

use super::{count, integer};
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Operator;
use crate::tensor::DType;
use crate::{Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("DFT", dft).limited("A two-sided inverse; more than 8,192 points", check_dft),
    Operator::new("STFT", stft).limited(TOO_LONG, |_, _| Ok(())),
];

/// The table grows with the square of the length.
const MAX_LENGTH: usize = 8192;
const TOO_LONG: &str = "A transform of more than 8,192 points";

struct Transform {
    length: usize,
    inverse: bool,
    /// Whether the signal is real, and the spectrum is the half that does not repeat.
    one_sided: bool,
}

impl Transform {
    /// Transforms the last axis but one. The last holds the real and any imaginary part.
    fn apply(&self, call: &Call, x: &Tensor) -> Result<Tensor> {
        let (length, half) = (self.length, self.length / 2 + 1);
        let (&[ref outer @ .., given, parts @ (1 | 2)], 1..) = (x.shape(), length) else {
            return Err(call.node.invalid(format!("{x:?} has no transform of length {length}")));
        };
        if length > MAX_LENGTH {
            return Err(call.node.unsupported(TOO_LONG));
        }
        let (read, written, written_parts) = match (self.one_sided, self.inverse) {
            (true, true) => (given.min(half), length, 1),
            (true, false) => (given.min(length), half, 2),
            (false, _) => (given.min(length), length, 2),
        };
        let mut table = self.table(call, [read, parts, written, written_parts])?;
        if self.one_sided && self.inverse {
            // All but the ends also stand for their mirror images.
            let shares = (0..read).map(|k| if 2 * k % length == 0 { 1.0 } else { 2.0 });
            let shares = Array::from_floats(DType::F32, &[read, 1, 1, 1], shares)?;
            table = table.mul(&shares.upload(call.run.context)?)?;
        }
        let rows = x.slice(-2, ..read)?.cast(DType::F32)?;
        let rows = rows.reshape([outer.iter().product(), read * parts])?;
        let mut y = rows.matmul(&table.reshape([read * parts, written * written_parts])?)?;
        if self.inverse {
            y = y.div(length as f64)?;
        }
        y.cast(call.dtype(0)?)?.reshape([outer, &[written, written_parts]].concat())
    }

    /// What each part of each point that is read gives to each part of each that is written.
    fn table(&self, call: &Call, shape: [usize; 4]) -> Result<Tensor> {
        let (context, [read, parts, written, written_parts]) = (call.run.context, shape);
        let rotation = |step| {
            let (sin, cos) = turn(step, self.length);
            let sin = if self.inverse { sin } else { -sin };
            [cos, sin, -sin, cos]
        };
        let rotations = (0..self.length).flat_map(rotation);
        let rotations = Array::from_floats(DType::F32, &[self.length, 2, 2], rotations)?;
        let rotations = rotations.upload(context)?.slice(1, ..parts)?.slice(2, ..written_parts)?;
        let points = |len: usize| Tensor::arange(context, 0, len as i64, 1, DType::I32);
        let steps = points(read)?.unsqueeze(1)?.expr() * points(written)?;
        rotations.gather(0, &steps.rem(self.length as i64).eval()?)?.transpose(1, 2)
    }
}

/// The sine and the cosine of `step / steps` of a turn, exact at each quarter.
fn turn(step: usize, steps: usize) -> (f64, f64) {
    let within = ((4 * step % steps) as f64 / steps as f64 * FRAC_PI_2).sin_cos();
    (0..4 * step / steps).fold(within, |(sin, cos), _| (cos, -sin))
}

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
    let transform = Transform { length, inverse, one_sided };
    one(transform.apply(call, &x.transpose(axis as isize, -2)?)?.transpose(axis as isize, -2)?)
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
    one(Transform { length, inverse: false, one_sided }.apply(call, &frames)?)
}
