//! A forward data-flow analysis: which values may lie far outside the range of activations.
//!
//! This is dimensional analysis. An activation has the degree 1, and a pure number 0. A square has
//! 2, and the inverse of a deviation −1, however a model spells them; so a normalised value comes out
//! as 0 with no pattern being recognised. Only degrees from 0 to 1 are taken to fit 16 bits.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::flow::{Flow, inputs, outputs};
use super::uses::{self, Use};
use crate::engine::array::Array;
use crate::engine::model::{Model, Node, ValueId};
use crate::engine::ops::fused::{ATTENTION, BLOCKS, INTEGER_MATMUL, SCALE};
use crate::tensor::DType;

/// The degrees that stand for what is known to be too large or too small.
const HUGE: f32 = 2.0;
const TINY: f32 = -1.0;

#[derive(Clone, Copy)]
pub(super) struct Scale {
    degree: f32,
    /// Whether it comes from a 16-bit value that the model itself casts up, with no norm since.
    upcast: bool,
    /// A value number, which is equal for values that are computed alike. It identifies squares.
    value_number: u64,
}

impl Scale {
    pub fn fits(self) -> bool {
        is_ordinary(self.degree) && !self.upcast
    }
}

fn is_ordinary(degree: f32) -> bool {
    (0.0..=1.0).contains(&degree)
}

/// A constant fits `half` if nothing overflows, and its typical element is a normal number.
fn degree_of_constant(array: &Array, half: DType) -> f32 {
    degree_of_magnitudes(array.finite_magnitudes(), half)
}

/// The same for quantised weights, which are up to 255 steps from 0, and typically a few.
fn degree_of_blocks(scales: &Array, half: Option<DType>) -> f32 {
    let (peak, typical) = scales.finite_magnitudes();
    half.map_or(0.0, |half| degree_of_magnitudes((255.0 * peak, 4.0 * typical), half))
}

fn degree_of_magnitudes(peak_and_typical: (f64, f64), half: DType) -> f32 {
    let (least, most): (f64, f64) = match half {
        DType::F16 => (half::f16::MIN_POSITIVE.into(), half::f16::MAX.into()),
        _ => (half::bf16::MIN_POSITIVE.into(), half::bf16::MAX.into()),
    };
    match peak_and_typical {
        (peak, _) if peak > most => HUGE,
        (_, typical) if typical > 0.0 && typical < least => TINY,
        _ => 0.0,
    }
}

/// By value.
pub(super) struct Scales(Vec<Scale>);

impl std::ops::Index<ValueId> for Scales {
    type Output = Scale;

    fn index(&self, id: ValueId) -> &Scale {
        &self.0[id.index()]
    }
}

impl Scales {
    pub fn of(model: &Model, flow: &Flow, half: DType) -> Self {
        let start = model.values.iter().zip(0..).map(|(value, value_number)| {
            let degree = match &value.constant {
                _ if !value.dtype.is_some_and(DType::is_float) => 0.0,
                Some(array) if value.dtype == Some(DType::F32) => degree_of_constant(array, half),
                Some(_) => 0.0,
                None => 1.0,
            };
            Scale { degree, upcast: false, value_number }
        });
        let mut scales = Self(start.collect());
        // A loop-carried value's scale is known only after one pass through the body.
        let sweeps = if flow.sources.iter().any(|sources| !sources.is_empty()) { 2 } else { 1 };
        for node in (0..sweeps).flat_map(|_| &flow.nodes) {
            // A subgraph's inputs are like the values that they start from.
            for (_, id) in inputs(node).filter(|&(_, id)| flow.producer(id).is_none()) {
                scales.inherit(id, flow);
            }
            scales.add(node, model, flow);
        }
        scales
    }

    fn inherit(&mut self, id: ValueId, flow: &Flow) {
        let mut sources = flow.sources[id.index()].iter().map(|&source| self[source]);
        if let Some(unfit) = sources.find(|source| !source.fits()) {
            self.0[id.index()] = Scale { value_number: self[id].value_number, ..unfit };
        }
    }

    fn add(&mut self, node: &Node, model: &Model, flow: &Flow) {
        if Use::of(node) == Use::Controls {
            return outputs(node).for_each(|id| self.inherit(id, flow));
        }
        let degree = match node.input(1).and_then(|id| model[id].constant.as_ref()) {
            _ if node.is_kept_f32() => HUGE,
            Some(scales) if node.op == BLOCKS => degree_of_blocks(scales, model.half),
            _ => self.degree_of(node, model, flow),
        };
        let is_short = |id| matches!(model[id].dtype, Some(DType::F16 | DType::BF16));
        let upcast =
            !uses::normalises(node) && inputs(node).any(|(_, id)| self[id].upcast || is_short(id));
        let sources = Vec::from_iter(inputs(node).map(|(_, id)| self[id].value_number));
        let value_number = FxBuildHasher.hash_one((&node.op, sources));
        for (id, output) in outputs(node).zip(0..) {
            let is_f32 = model[id].dtype == Some(DType::F32);
            let degree = if is_f32 { degree } else { 0.0 };
            self.0[id.index()] =
                Scale { degree, upcast: upcast && is_f32, value_number: value_number ^ output };
        }
    }

    /// Whether the node multiplies a value by itself.
    pub fn is_square(&self, node: &Node) -> bool {
        matches!(node.inputs[..], [Some(a), Some(b)] if self[a].value_number == self[b].value_number)
            && node.op == "Mul"
    }

    /// Whether a value is a pure number, which no activation has gone into.
    pub fn is_number(&self, id: ValueId) -> bool {
        self[id].degree == 0.0
    }

    /// Whether all operands of a matmul, convolution or attention may be rounded to 16 bits.
    pub fn operands_fit(&self, node: &Node) -> bool {
        inputs(node).filter(|&(input, _)| uses::is_operand(node, input)).all(|(input, id)| {
            let factor = node.input(input + 4).filter(|_| node.op == ATTENTION && input < 2);
            self[id].fits() && factor.is_none_or(|factor| self[factor].fits())
        })
    }

    fn degree_of(&self, node: &Node, model: &Model, flow: &Flow) -> f32 {
        let of = |input| node.input(input).map_or(0.0, |id| self[id].degree);
        let floats = inputs(node).filter(|&(_, id)| model[id].dtype.is_some_and(DType::is_float));
        let greatest = floats.map(|(_, id)| self[id].degree).reduce(f32::max).unwrap_or(0.0);
        // Weights that do not fit leave a result of unknown size.
        let after_weights = |first: usize| {
            let is_packed = |id| flow.producer(id).is_some_and(|node| node.op == BLOCKS);
            let is_unfit = |id| {
                (model[id].constant.is_some() || is_packed(id)) && !is_ordinary(self[id].degree)
            };
            let mut weights = (first..first + 2).filter_map(|input| node.input(input));
            if weights.any(is_unfit) { HUGE } else { 1.0 }
        };
        let degree = match (&*node.op, Use::of(node)) {
            _ if uses::is_bounded(node) => 0.0,
            (_, Use::Matmul) if uses::normalises(node) => after_weights(SCALE),
            _ if uses::normalises(node) => after_weights(1),
            (_, Use::Matmul) => after_weights(0).max(of(2)).max(of(3)),
            (_, Use::Attention) => of(2).max(1.0),
            ("Mul" | "Div", _) if after_weights(0) == HUGE => HUGE,
            ("Mul", _) if self.is_square(node) => 2.0 * of(0),
            // A gate times its value is an activation too.
            ("Mul", _) if is_ordinary(of(0)) && is_ordinary(of(1)) => (of(0) + of(1)).min(1.0),
            ("Mul", _) => of(0) + of(1),
            ("Div", _) => of(0) - of(1),
            ("Reciprocal", _) => -of(0),
            ("Sqrt", _) => of(0) / 2.0,
            ("Pow", _) => {
                let exponent = node.input(1).and_then(|id| model[id].constant.as_ref()?.single());
                exponent.map_or(HUGE, |exponent| of(0) * exponent as f32)
            }
            ("ReduceSumSquare", _) => 2.0 * of(0),
            ("Exp" | "Sinh" | "Cosh" | "ReduceProd" | "CumProd" | "Det", _) => HUGE,
            ("Log" | "LogSoftmax" | "ReduceLogSum" | "ReduceLogSumExp", _) => 1.0,
            // Its scale is small because its integers are large.
            ("DequantizeLinear" | BLOCKS | INTEGER_MATMUL, _) => 1.0,
            ("Clip" | "CastLike", _) => of(0),
            _ => greatest,
        };
        if degree.is_finite() { degree } else { HUGE }
    }
}
