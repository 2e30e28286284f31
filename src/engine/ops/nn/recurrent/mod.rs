//! Recurrent layers. One matmul projects the inputs of all steps, and each step adds its state's.
//!
//! The usual layers take one dispatch for each step. The others are composed of matmuls and element-wise
//! kernels.

mod functions;

use functions::{Function, functions};

use super::{Operator, count, wide};
use crate::engine::call::{Call, Outputs};
use crate::engine::model::Node;
use crate::engine::shapes::rules;
use crate::ops::Recurrent;
use crate::tensor::DType;
use crate::{Epilogue, Expr, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("GRU", |call| recur(call, &GRU)).shapes(rules::recurrent),
    Operator::new("LSTM", |call| recur(call, &LSTM)).shapes(rules::recurrent),
    Operator::new("RNN", |call| recur(call, &RNN)).shapes(rules::recurrent),
];

const BIAS: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;

/// A kind of layer.
struct Cell {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    /// The next states, from a step's share of the projected input and the last states.
    step: fn(&Layer, &Tensor, &[Tensor]) -> Result<Vec<Expr>>,
}

const RNN: Cell = Cell { gates: 1, states: 1, activations: &["Tanh"], step: Layer::rnn };
const GRU: Cell = Cell { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], step: Layer::gru };
const LSTM: Cell =
    Cell { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: Layer::lstm };

/// One direction of a layer.
struct Layer<'a> {
    node: &'a Node,
    hidden: usize,
    /// `[hidden, gates * hidden]`.
    weights: Tensor,
    bias: Option<Tensor>,
    peepholes: Option<Tensor>,
    functions: &'a [Function],
    clip: Option<f32>,
}

impl Layer<'_> {
    /// The columns of some gates.
    fn gates(&self, all: &Tensor, gates: std::ops::Range<usize>) -> Result<Tensor> {
        all.slice(-1, gates.start * self.hidden..gates.end * self.hidden)
    }

    fn gate(&self, all: &Tensor, gate: usize) -> Result<Expr> {
        self.gates(all, gate..gate + 1).map(|gate| wide(&gate))
    }

    /// `state` times the weights of some gates, with their bias and their part of `input`.
    fn sums(
        &self,
        state: &Tensor,
        gates: std::ops::Range<usize>,
        input: Option<&Tensor>,
    ) -> Result<Tensor> {
        let part = |all: Option<&Tensor>| all.map(|all| self.gates(all, gates.clone())).transpose();
        let (bias, input) = (part(self.bias.as_ref())?, part(input)?);
        let epilogue = Epilogue::new().bias(bias.as_ref()).residual(input.as_ref());
        state.matmul_with(&self.gates(&self.weights, gates)?, epilogue)
    }

    fn activate(&self, function: usize, x: Expr) -> Expr {
        let Function { apply, alpha, beta } = self.functions[function];
        apply(self.clip.map_or(x.clone(), |clip| x.clamp(-clip, clip)), alpha, beta)
    }

    fn rnn(layer: &Layer, input: &Tensor, states: &[Tensor]) -> Result<Vec<Expr>> {
        Ok(vec![layer.activate(0, wide(&layer.sums(&states[0], 0..1, Some(input))?))])
    }

    fn gru(layer: &Layer, input: &Tensor, states: &[Tensor]) -> Result<Vec<Expr>> {
        let (state, resets_late) = (&states[0], layer.node.flag("linear_before_reset", false)?);
        let sums = layer.sums(state, 0..if resets_late { 3 } else { 2 }, None)?;
        let gate = |gate| -> Result<_> {
            Ok(layer.activate(0, layer.gate(input, gate)? + layer.gate(&sums, gate)?))
        };
        let (update, reset) = (gate(0)?, gate(1)?);
        let recalled = if resets_late {
            reset * layer.gate(&sums, 2)?
        } else {
            wide(&layer.sums(&(reset * wide(state)).cast(state.dtype()).eval()?, 2..3, None)?)
        };
        let candidate = layer.activate(1, layer.gate(input, 2)? + recalled);
        Ok(vec![(1.0 - &update) * candidate + update * wide(state)])
    }

    fn lstm(layer: &Layer, input: &Tensor, states: &[Tensor]) -> Result<Vec<Expr>> {
        const INPUT: usize = 0;
        const OUTPUT: usize = 1;
        const FORGET: usize = 2;
        const CANDIDATE: usize = 3;
        let sums = layer.sums(&states[0], 0..4, Some(input))?;
        let gate = |gate, cell: &Tensor| -> Result<_> {
            let mut sum = layer.gate(&sums, gate)?;
            if let Some(peepholes) = &layer.peepholes {
                sum = sum + layer.gate(peepholes, gate)? * cell;
            }
            Ok(layer.activate(0, sum))
        };
        let (old, coupled) = (&states[1], layer.node.flag("input_forget", false)?);
        let admit = gate(INPUT, old)?;
        let keep = if coupled { 1.0 - &admit } else { gate(FORGET, old)? };
        let cell =
            (keep * old + admit * layer.activate(1, layer.gate(&sums, CANDIDATE)?)).eval()?;
        let Function { apply, alpha, beta } = layer.functions[2];
        Ok(vec![gate(OUTPUT, &cell)? * apply(cell.expr(), alpha, beta), cell.expr()])
    }
}

fn recur(call: &Call, cell: &Cell) -> Result<Outputs> {
    let (node, context) = (call.node, call.run.context);
    let backwards: &[bool] = match node.text("direction")?.unwrap_or("forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(node.invalid(format!("the direction cannot be {other:?}"))),
    };
    let batch_first = node.flag("layout", false)?;
    let swapped = |x: Tensor| if batch_first { x.transpose(0, 1) } else { Ok(x) };
    let input = swapped(call.tensor(0)?)?;
    let &[steps, batch, width] = input.shape() else {
        return Err(node.invalid(format!("the input {:?} needs 3 axes", call.shape(0)?)));
    };
    let hidden = count(node, "hidden_size", call.shape(2)?.last().map(|&size| size as i64))?;
    let (directions, columns) = (backwards.len(), cell.gates.saturating_mul(hidden));
    let shaped = |index, tensor: Tensor, shape: &[usize]| match tensor.shape() {
        found if found == shape => Ok(tensor),
        found => Err(node.invalid(format!("input {index} must be {shape:?}, and is {found:?}"))),
    };
    let optional = |index, shape: &[usize]| {
        call.optional(index)?.map(|tensor| shaped(index, tensor, shape)).transpose()
    };
    let input_weights = shaped(1, call.tensor(1)?, &[directions, columns, width])?;
    let state_weights = shaped(2, call.tensor(2)?, &[directions, columns, hidden])?;
    let biases = optional(BIAS, &[directions, 2 * columns])?;
    let peepholes = optional(PEEPHOLES, &[directions, 3 * hidden])?;
    let lengths = optional(LENGTHS, &[batch])?.map(|x| x.unsqueeze(1)).transpose()?;
    let functions = functions(node, cell.activations, directions)?;

    let (dtype, state_shape) = (input.dtype(), [directions, batch, hidden]);
    let is_fused = is_usual(node, cell, directions)?
        && peepholes.is_none()
        && !input.is_empty()
        && Recurrent::pays(&state_weights, batch);
    let state_type = if is_fused { DType::F32 } else { dtype };
    let finals =
        (FIRST_STATE..FIRST_STATE + cell.states).map(|index| match call.optional(index)? {
            Some(first) => {
                shaped(index, swapped(first)?, &state_shape)?.cast(state_type)?.duplicate()
            }
            None => Tensor::zeros(context, state_shape, state_type),
        });
    let mut finals = finals.collect::<Result<Vec<_>>>()?;
    let outputs = |sequence: Tensor, finals: Vec<Tensor>| {
        let sequence = if batch_first { sequence.permute([2, 0, 1, 3]) } else { Ok(sequence) };
        let finals = finals.into_iter().map(|state| swapped(state.cast(dtype)?));
        [sequence].into_iter().chain(finals).map(|x| Ok(x?.into())).collect()
    };
    if is_fused {
        let layer = Recurrent {
            gates: cell.gates,
            backwards,
            input_weights: &input_weights,
            state_weights: &state_weights,
            biases: biases.as_ref(),
            lengths: lengths.as_ref(),
        };
        return outputs(layer.run(&input, &mut finals)?.transpose(1, 2)?, finals);
    }
    let sequence = Tensor::empty(context, [steps, directions, batch, hidden], dtype)?;
    for (direction, &backward) in backwards.iter().enumerate().filter(|_| !sequence.is_empty()) {
        let own = |all: &Tensor| row(all, direction);
        let bias = |half: usize| {
            let part = |all| own(all)?.slice(0, half * columns..(half + 1) * columns);
            biases.as_ref().map(part).transpose()
        };
        let layer = Layer {
            node,
            hidden,
            weights: own(&state_weights)?.t()?,
            bias: bias(1)?,
            peepholes: peepholes.as_ref().map(own).transpose()?,
            functions: &functions[direction * cell.activations.len()..],
            clip: node.float("clip")?,
        };
        let weights = own(&input_weights)?.t()?;
        let inputs = input.matmul_with(&weights, Epilogue::new().bias(bias(0)?.as_ref()))?;
        let mut states = finals.iter().map(own).collect::<Result<Vec<_>>>()?;
        // An LSTM's cell sums over all steps, so it is kept in `f32`.
        for state in &mut states[1..] {
            *state = state.cast(DType::F32)?;
        }
        for step in (0..steps).map(|step| if backward { steps - 1 - step } else { step }) {
            let next = (cell.step)(&layer, &row(&inputs, step)?, &states)?;
            let active = lengths.as_ref().map(|lengths| lengths.expr().gt(step as i64));
            advance(&mut states, next, active, own(&row(&sequence, step)?)?)?;
        }
        for (all, state) in finals.iter().zip(&states) {
            own(all)?.copy_from(&state.cast(all.dtype())?)?;
        }
    }
    outputs(sequence, finals)
}

/// Whether the attributes are those that the kernel for whole steps knows.
fn is_usual(node: &Node, cell: &Cell, directions: usize) -> Result<bool> {
    let names = node.texts("activations")?.unwrap_or_default().iter();
    let mut names = names.zip(cell.activations.repeat(directions));
    // A GRU that resets its state before the product needs two passes over it.
    Ok(names.all(|(name, usual)| name.eq_ignore_ascii_case(usual))
        && node.float("clip")?.is_none()
        && !node.flag("input_forget", false)?
        && (cell.gates != GRU.gates || node.flag("linear_before_reset", false)?))
}

/// Stores a step's `output` and states. Rows that are not `active` give zeros and keep their states.
fn advance(
    states: &mut [Tensor],
    next: Vec<Expr>,
    active: Option<Expr>,
    output: Tensor,
) -> Result<()> {
    let shown = active.as_ref().map_or(next[0].clone(), |active| active.select(&next[0], 0.0));
    shown.cast(output.dtype()).eval_into(&output)?;
    let next = [Ok(output)].into_iter().chain(next[1..].iter().map(Expr::eval));
    for (state, next) in states.iter_mut().zip(next) {
        *state = match &active {
            Some(active) => active.select(next?, &*state).eval()?,
            None => next?,
        };
    }
    Ok(())
}

fn row(tensor: &Tensor, index: usize) -> Result<Tensor> {
    tensor.slice(0, index..=index)?.squeeze(0)
}
