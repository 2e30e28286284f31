//! A backward data-flow analysis: how much precision each value's readers need from it.

use super::flow::{Flow, inputs, outputs};
use super::scale::Scales;
use super::uses::{self, Use};
use crate::engine::model::{Model, Node, ValueId};
use crate::engine::ops::fused::{ADD_NORM, ATTENTION, MATMUL_NORM, ROTATE};
use crate::tensor::DType;

/// A factor beyond this, either way, suggests a value that has to be brought into range.
const MAX_FACTOR: f64 = 64.0;

/// Each level includes those before it. All but `Exact` stop propagating at the matmul, convolution
/// or norm that makes the value, which then stores it as `f32`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Demand {
    None,
    /// The value needs `f32`'s range: it may be huge or tiny, as a residual stream, a mask or an
    /// output may. Embedding tables and the results of norms have a known range, and so may still
    /// be 16-bit.
    Range,
    /// The value needs `f32`'s digits: a reader may magnify its rounding error, as a difference, a
    /// logarithm or a comparison does.
    Digits,
    /// It is an angle, is quantised or decides a shape, so nothing on its way may be rounded.
    Exact,
}

pub(super) struct Demands<'a> {
    model: &'a Model,
    flow: &'a Flow<'a>,
    scales: &'a Scales,
    /// By value.
    levels: Vec<Demand>,
    /// By node: the most that has been asked of any of its outputs.
    of_nodes: Vec<Demand>,
}

impl std::ops::Index<ValueId> for Demands<'_> {
    type Output = Demand;

    fn index(&self, id: ValueId) -> &Demand {
        &self.levels[id.index()]
    }
}

impl<'a> Demands<'a> {
    pub fn of(model: &'a Model, flow: &'a Flow<'a>, scales: &'a Scales) -> Self {
        let levels = vec![Demand::None; model.values.len()];
        let of_nodes = vec![Demand::None; flow.nodes.len()];
        let mut demands = Self { model, flow, scales, levels, of_nodes };
        demands.propagate();
        demands
    }

    /// Whether a matmul, convolution or attention takes 16-bit operands.
    pub fn multiplies_in_half(&self, node: &Node) -> bool {
        node.output(0).is_some_and(|id| self.model[id].dtype == Some(DType::F32))
            && outputs(node).all(|id| self[id] < Demand::Exact)
            && !node.is_kept_f32()
            && self.scales.operands_fit(node)
    }

    /// Propagates the demands backwards from the outputs and from each node, to a fixed point. A
    /// value's level rises only a few times, so this takes linear time, even through loops.
    fn propagate(&mut self) {
        let mut worklist = Vec::from_iter(self.flow.results.iter().map(|&id| (id, Demand::Range)));
        self.flow.nodes.iter().for_each(|node| self.ask(node, Demand::None, &mut worklist));
        while let Some((id, demand)) = worklist.pop() {
            let is_float = self.model[id].dtype.is_some_and(DType::is_float);
            if demand <= self[id] || !(is_float || demand == Demand::Exact) {
                continue;
            }
            self.levels[id.index()] = demand;
            worklist.extend(self.flow.sources[id.index()].iter().map(|&source| (source, demand)));
            let node_index = self.flow.producers[id.index()];
            if let Some(node_index) =
                node_index.filter(|&node_index| self.of_nodes[node_index] < demand)
            {
                self.of_nodes[node_index] = demand;
                self.ask(self.flow.nodes[node_index], demand, &mut worklist);
            }
        }
    }

    /// Adds to the worklist what `node` demands of its inputs, when `asked` is demanded of its
    /// outputs.
    fn ask(&self, node: &Node, asked: Demand, worklist: &mut Vec<(ValueId, Demand)>) {
        let usage = Use::of(node);
        let least = match usage {
            Use::Measures => return,
            Use::Controls => Demand::Range,
            _ if uses::compares(node) => Demand::Digits,
            _ if asked == Demand::Exact => Demand::Exact,
            _ if node.is_kept_f32() => Demand::Digits,
            _ if usage.multiplies() && !self.scales.operands_fit(node) => Demand::Digits,
            _ if usage.multiplies() => Demand::None,
            _ if self.rescales(node) => Demand::Range,
            _ => Demand::None,
        };
        worklist.extend(inputs(node).map(|(input, id)| match uses::decides_shape(node, input) {
            true => (id, Demand::Exact),
            false if usage == Use::Controls || uses::compares(node) => (id, least),
            false => (id, least.max(self.of_input(node, usage, input, asked))),
        }));
    }

    /// Whether one input, such as a huge factor, suggests that the others lie outside the usual
    /// range.
    fn rescales(&self, node: &Node) -> bool {
        // A large offset swamps the digits of what it is added to.
        let ordinary = match &*node.op {
            "Mul" | "Div" => Some(MAX_FACTOR.recip()..=MAX_FACTOR),
            "Add" => Some(0.0..=MAX_FACTOR),
            _ => None,
        };
        let is_far = |id: ValueId| {
            let both = ordinary.as_ref().zip(self.model[id].constant.as_ref());
            both.is_some_and(|(ordinary, array)| !ordinary.contains(&array.finite_magnitudes().0))
        };
        node.op != "Clip" && inputs(node).any(|(_, id)| !self.scales[id].fits() || is_far(id))
    }

    fn of_input(&self, node: &Node, usage: Use, input: usize, asked: Demand) -> Demand {
        let is_constant =
            |input| node.input(input).is_some_and(|id| self.model[id].constant.is_some());
        let to_integer =
            || node.output(0).is_some_and(|id| !self.model[id].dtype.is_some_and(DType::is_float));
        let needed = match (&*node.op, usage) {
            (_, Use::Matmul | Use::Attention) if uses::is_operand(node, input) => {
                // In a recognised attention, Q and K are rounded only after they are scaled.
                let factor = node.input(input + 4).filter(|_| node.op == ATTENTION && input < 2);
                let varies = factor.is_some_and(|factor| !self.scales.is_number(factor));
                return if varies { Demand::Digits } else { Demand::None };
            }
            (_, Use::Attention) => return Demand::Range,
            (ADD_NORM | MATMUL_NORM | "LayerNormalization" | "RMSNormalization", _) => {
                return Demand::Range;
            }
            ("Softmax", _) => return Demand::Digits,
            (ROTATE, _) if input > 0 => Demand::Digits,
            (_, Use::Norm) if input > 0 => Demand::Range,
            ("Sin" | "Cos" | "Tan", _) => Demand::Exact,
            // Any rounding moves some values to another quantisation level, and that error grows
            // from layer to layer.
            ("QuantizeLinear" | "DynamicQuantizeLinear", _) => Demand::Exact,
            ("Floor" | "Ceil" | "Round" | "Mod", _) => Demand::Digits,
            ("Cast", _) if to_integer() => Demand::Digits,
            ("DequantizeLinear", _) => Demand::Digits,
            (
                "Sub" | "Sqrt" | "Reciprocal" | "Log" | "Exp" | "Pow" | "Sinh" | "Cosh" | "Acos"
                | "Asin" | "Acosh" | "Atanh",
                _,
            ) => Demand::Digits,
            ("Mul", _) if self.scales.is_square(node) => Demand::Digits,
            ("Div", _) if !is_constant(1) => Demand::Digits,
            (_, Use::Other) => Demand::Digits,
            _ => Demand::None,
        };
        needed.max(asked)
    }
}
