//! Chooses which of a model's `f32` values are stored in 16 bits, from their use.
//!
//! Everything is `f32` unless a rule here says otherwise. Matmul, convolution and attention take
//! 16-bit operands, unless one may not fit (`scale`) or their result has to be exact (`demand`). The
//! activations between them are 16-bit too, as long as no reader asks for more. Each node converts
//! what it reads, so the choices need not agree across the edge of a subgraph.

mod demand;
mod flow;
mod keep;
mod scale;
#[cfg(test)]
mod tests;
mod uses;

use demand::{Demand, Demands};
use flow::{Flow, inputs, outputs};
pub(crate) use keep::keep_f32;
use scale::Scales;
use uses::Use;

use crate::engine::model::{Graph, Model, Node, Precision, ValueId};
use crate::engine::ops::fused::{ADD_NORM, ATTENTION, CACHE_ATTENTION, CACHE_WRITE, RESIDUAL};
use crate::tensor::DType::{self, F32};

/// A smaller table is not worth rounding.
const MIN_TABLE: usize = 1 << 14;

/// Sets each node's [`Precision`], and gives each `f32` constant the type that it has on the device.
pub(crate) fn choose_precision(model: &mut Model) {
    let Some(half) = model.half else { return };
    let (rounded, mut precisions) = {
        let flow = Flow::of(model);
        let scales = Scales::of(model, &flow, half);
        let demands = Demands::of(model, &flow, &scales);
        let operands = operands(model, &flow, &demands);
        let mut choice =
            Choice { model, half, scales: &scales, demands, operands, rounded: Vec::new() };
        choice.choose(&flow);
        let precisions = Vec::from_iter(flow.nodes.iter().map(|node| choice.precision(node)));
        (choice.rounded, precisions.into_iter())
    };
    assign(&mut model.graph, &mut precisions);
    for (value, rounded) in model.values.iter_mut().zip(rounded) {
        if let (Some(array), Some(F32)) = (&mut value.constant, value.dtype) {
            *array = array.converted(if rounded { half } else { F32 });
        }
    }
}

/// In the order of [`Flow::nodes`].
fn assign(graph: &mut Graph, precisions: &mut impl Iterator<Item = Precision>) {
    for node in &mut graph.nodes {
        node.subgraphs_mut().for_each(|inner| assign(inner, precisions));
        node.schedule.precision = precisions.next().unwrap_or_default();
    }
}

/// Whether a value goes whole into 16-bit operands, directly or rearranged.
#[derive(Clone, Copy, Default)]
struct Operand {
    by_some: bool,
    /// Whether anything else reads it.
    has_other_readers: bool,
}

/// By value.
fn operands(model: &Model, flow: &Flow, demands: &Demands) -> Vec<Operand> {
    let mut operands = vec![Operand::default(); model.values.len()];
    flow.results.iter().for_each(|id| operands[id.index()].has_other_readers = true);
    for node in flow.nodes.iter().rev() {
        let usage = Use::of(node);
        let multiplies = usage.multiplies() && demands.multiplies_in_half(node);
        let result = node.output(0).map(|id| operands[id.index()]).unwrap_or_default();
        for (input, id) in inputs(node) {
            let (rounds, keeps) = match usage {
                Use::Measures => (false, false),
                Use::Rearranges if uses::is_data(node, input) => {
                    (result.by_some, result.has_other_readers)
                }
                _ if multiplies && uses::is_operand(node, input) => (true, false),
                _ => (false, true),
            };
            operands[id.index()].by_some |= rounds;
            operands[id.index()].has_other_readers |= keeps;
        }
    }
    operands
}

struct Choice<'a> {
    model: &'a Model,
    half: DType,
    scales: &'a Scales,
    demands: Demands<'a>,
    operands: Vec<Operand>,
    /// By value: whether it is stored in 16 bits.
    rounded: Vec<bool>,
}

impl Choice<'_> {
    fn may_round(&self, id: ValueId, most: Demand) -> bool {
        self.model[id].dtype == Some(F32) && self.scales[id].fits() && self.demands[id] <= most
    }

    /// Whether each reader would round the value, which may then be rounded once, where it is made.
    fn is_only_operand(&self, id: ValueId) -> bool {
        let Operand { by_some, has_other_readers } = self.operands[id.index()];
        by_some && !has_other_readers && self.may_round(id, Demand::None)
    }

    fn choose(&mut self, flow: &Flow) {
        let ids = (0..self.model.values.len() as u32).map(ValueId);
        let is_f32 = |id: ValueId| self.model[id].dtype == Some(F32);
        let is_constant = |id: ValueId| self.model[id].constant.is_some();
        // Whether a value's size follows from layers and weights, and not from inputs or masks.
        let mut is_activation = Vec::from_iter(
            ids.clone().map(|id| !is_f32(id) || (is_constant(id) && self.scales[id].fits())),
        );
        let mut rounded = Vec::from_iter(ids.map(|id| is_constant(id) && self.is_only_operand(id)));
        for node in &flow.nodes {
            let usage = Use::of(node);
            let multiplies = usage.multiplies() && self.demands.multiplies_in_half(node);
            let table = node.input(0).filter(|&id| node.op == "Gather" && self.is_table(id));
            table.iter().for_each(|id| rounded[id.index()] = true);
            let mut sources = inputs(node).map(|(_, id)| id);
            let gives_activation = match usage {
                _ if table.is_some() || uses::normalises(node) || uses::is_bounded(node) => true,
                Use::Attention => multiplies,
                Use::Matmul => {
                    multiplies
                        && sources.skip(2).all(|id| is_constant(id) || is_activation[id.index()])
                }
                Use::Measures | Use::Controls | Use::Other => false,
                _ => {
                    sources.clone().all(|id| is_activation[id.index()])
                        && sources.any(|id| is_f32(id) && !is_constant(id))
                }
            };
            for id in outputs(node).filter(|&id| is_f32(id)) {
                is_activation[id.index()] = gives_activation;
                // A norm's result has a known size, so 16 bits also do for a residual or an output.
                let is_normed =
                    uses::normalises(node) && (multiplies || self.operands[id.index()].by_some);
                let most = if is_normed { Demand::Range } else { Demand::None };
                rounded[id.index()] = (multiplies || !usage.multiplies())
                    && (self.is_only_operand(id) || (gives_activation && self.may_round(id, most)));
            }
        }
        self.rounded = rounded;
    }

    /// Whether what a `Gather` reads is an embedding table that is better stored in 16 bits.
    fn is_table(&self, id: ValueId) -> bool {
        self.model[id].constant.as_ref().is_some_and(|array| array.len() >= MIN_TABLE)
            && self.may_round(id, Demand::Range)
    }

    fn precision(&self, node: &Node) -> Precision {
        let is_f32 = |id: &ValueId| self.model[*id].dtype == Some(F32);
        let stored = |id: ValueId| if self.rounded[id.index()] { self.half } else { F32 };
        let (usage, result) = (Use::of(node), node.output(0).filter(is_f32).map(stored));
        let multiplies = usage.multiplies() && self.demands.multiplies_in_half(node);
        if usage.multiplies() && result.is_some() && !multiplies {
            log::info!("{} multiplies in f32", node.title());
        }
        let rounds_itself = multiplies && matches!(&*node.op, ATTENTION | CACHE_ATTENTION);
        let read = |input: usize| match usage {
            Use::Measures => None,
            // It rounds these itself, once it has applied their factors.
            _ if rounds_itself && input < 3 => None,
            _ if multiplies && uses::is_operand(node, input) => Some(self.half),
            Use::Matmul if multiplies && input <= RESIDUAL => None,
            Use::Norm if input == 0 || (node.op == ADD_NORM && input == RESIDUAL) => None,
            _ if !usage.moves() || !uses::is_data(node, input) => Some(F32),
            // Its parts have to be alike.
            _ if matches!(&*node.op, "Concat" | "Pad" | CACHE_WRITE) => result,
            Use::Averages if result == Some(F32) => result,
            _ => None,
        };
        let reads: Box<[_]> = (node.inputs.iter().enumerate())
            .map(|(input, id)| id.filter(is_f32).and_then(|_| read(input)))
            .collect();
        let operands = rounds_itself.then_some(self.half);
        let rounds =
            result == Some(self.half) || operands.is_some() || reads.contains(&Some(self.half));
        let advice = if self.half == DType::F16 { ", or use bf16 (--bf16)" } else { "" };
        let overflow = || {
            format!(
                "{}: a value is too large for {}; keep this node in f32 (--keep-f32 or \
                 EngineBuilder::keep_f32, where * matches any text){advice}",
                node.title(),
                self.half
            )
        };
        Precision { reads, operands, result, overflow: rounds.then(|| overflow().into()) }
    }
}
