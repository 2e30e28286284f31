//! The windows and filter banks of spectral analysis.

use std::f64::consts::TAU;

use super::cast::type_attribute;
use super::count;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("BlackmanWindow", |call| window(call, [0.42, 0.5, 0.08]))
        .shapes(rules::counted)
        .types(NAMED),
    Operator::new("HammingWindow", |call| window(call, [25.0 / 46.0, 21.0 / 46.0, 0.0]))
        .shapes(rules::counted)
        .types(NAMED),
    Operator::new("HannWindow", |call| window(call, [0.5, 0.5, 0.0]))
        .shapes(rules::counted)
        .types(NAMED),
    Operator::new("MelWeightMatrix", mel_weights)
        .types(NAMED)
        .limited("More than 4,194,304 weights", |_, _| Ok(())),
];

const MAX_MEL_WEIGHTS: usize = 1 << 22;

const NAMED: &[Type] = &[Type::Rule(|node, _, _| output_type(node))];

fn output_type(node: &Node) -> Result<DType> {
    Ok(type_attribute(node, "output_datatype")?.unwrap_or(DType::F32))
}

/// A constant, less a cosine, plus one of twice the frequency.
fn window(call: &Call, [constant, first, second]: [f64; 3]) -> Result<Outputs> {
    let size = count(call, 0)? as i64;
    let period = if call.node.flag("periodic", true)? { size } else { size - 1 };
    let places = Tensor::arange(call.run.context, 0, size, 1, DType::F32)?;
    let angles = places.expr() * (TAU / period as f64);
    let window = constant - angles.cos() * first + (angles * 2.0).cos() * second;
    one(window.cast(output_type(call.node)?).eval()?)
}

/// Triangles whose corners are evenly spaced in mels. Each corner is rounded down to a frequency
/// bin, so this needs the host's `f64`.
fn mel_weights(call: &Call) -> Result<Outputs> {
    let (bands, length, rate) = (count(call, 0)?, count(call, 1)?, count(call, 2)?);
    let bins = length / 2 + 1;
    if bins.saturating_mul(bands.max(1)) > MAX_MEL_WEIGHTS {
        return Err(call.node.unsupported(format!("{bins} by {bands} weights are too many")));
    }
    // The mel scale, but for its constant factor.
    const KNEE_HERTZ: f64 = 700.0;
    let pitch = |index| match call.array(index)?.single() {
        Some(hertz) if hertz >= 0.0 && rate > 0 => Ok((hertz / KNEE_HERTZ).ln_1p()),
        _ => Err(call.node.invalid("an edge or the sample rate is not one frequency")),
    };
    let (low, high) = (pitch(3)?, pitch(4)?);
    let corner = |index: usize| {
        let hertz = KNEE_HERTZ * (low + (high - low) / (bands + 2) as f64 * index as f64).exp_m1();
        ((length + 1) as f64 * hertz / rate as f64).floor()
    };
    let corners: Vec<_> = (0..bands + 2).map(corner).collect();
    let weight = |bin: f64, corners: &[f64]| match bin - corners[1] {
        0.0 => 1.0,
        past if past < 0.0 => (1.0 + past / (corners[1] - corners[0])).max(0.0),
        past => (1.0 - past / (corners[2] - corners[1])).max(0.0),
    };
    let weights =
        (0..bins).flat_map(|bin| corners.windows(3).map(move |band| weight(bin as f64, band)));
    one(Array::from_floats(output_type(call.node)?, &[bins, bands], weights)?)
}
