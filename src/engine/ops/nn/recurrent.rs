//! Recurrent layers. One matmul projects the inputs of all steps, and each step adds its state's.

use super::{Operator, count, wide};
use crate::engine::call::{Call, Outputs};
use crate::engine::model::Node;
use crate::engine::shapes::rules;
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

/// An activation of a value, an alpha and a beta.
type Apply = fn(Expr, f32, f32) -> Expr;

#[derive(Clone, Copy)]
struct Function {
    apply: Apply,
    alpha: f32,
    beta: f32,
}

/// The activations of all directions. Only those that have an alpha or a beta take one.
fn functions(node: &Node, defaults: &[&str], directions: usize) -> Result<Vec<Function>> {
    let needed = defaults.len() * directions;
    let names = match node.texts("activations")?.unwrap_or_default() {
        [] => defaults.repeat(directions),
        names if names.len() >= needed => names[..needed].iter().map(String::as_str).collect(),
        _ => return Err(node.invalid(format!("it needs {needed} activations"))),
    };
    let mut alphas = node.floats("activation_alpha")?.unwrap_or_default().iter();
    let mut betas = node.floats("activation_beta")?.unwrap_or_default().iter();
    let function = |name: &str| {
        let (apply, defaults): (Apply, &[f32]) = match &*name.to_ascii_lowercase() {
            "relu" => (|x, _, _| x.relu(), &[]),
            "tanh" => (|x, _, _| x.tanh(), &[]),
            "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
            "softsign" => (|x, _, _| x.softsign(), &[]),
            "softplus" => (|x, _, _| x.softplus(), &[]),
            "leakyrelu" => (|x, alpha, _| x.leaky_relu(alpha), &[0.01]),
            "thresholdedrelu" => (|x, alpha, _| x.where_else(x.gt(alpha), 0.0), &[1.0]),
            "elu" => (|x, alpha, _| x.elu(alpha), &[1.0]),
            "affine" => (|x, alpha, beta| x * alpha + beta, &[1.0, 0.0]),
            "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, &[1.0, 1.0]),
            "hardsigmoid" => (|x, alpha, beta| x.hard_sigmoid(alpha, beta), &[0.2, 0.5]),
            _ => return Err(node.invalid(format!("there is no activation {name:?}"))),
        };
        let alpha = defaults.first().map_or(0.0, |default| *alphas.next().unwrap_or(default));
        let beta = defaults.get(1).map_or(0.0, |default| *betas.next().unwrap_or(default));
        Ok(Function { apply, alpha, beta })
    };
    names.into_iter().map(function).collect()
}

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
    let sequence = Tensor::empty(context, [steps, directions, batch, hidden], dtype)?;
    let finals =
        (FIRST_STATE..FIRST_STATE + cell.states).map(|index| match call.optional(index)? {
            Some(first) => shaped(index, swapped(first)?, &state_shape)?.duplicate(),
            None => Tensor::zeros(context, state_shape, dtype),
        });
    let finals = finals.collect::<Result<Vec<_>>>()?;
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
    let sequence = if batch_first { sequence.permute([2, 0, 1, 3])? } else { sequence };
    [Ok(sequence)]
        .into_iter()
        .chain(finals.into_iter().map(swapped))
        .map(|x| Ok(x?.into()))
        .collect()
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
