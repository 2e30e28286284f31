//! If, Loop and Scan. The host steers, and waits only for a count or a condition that it lacks.

use super::arguments::{self, check_count};
use super::host::{is_small, joined, reshaped, selected};
use crate::Result;
use crate::engine::Dim;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs};
use crate::engine::model::{Attribute, Graph, Model, Node, ValueId};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::{DType, Dims, Tensor};

/// A model that never stops gets an error after so many iterations of one node.
const MAX_ITERATIONS: usize = 100_000;

pub(super) const TABLE: &[Operator] = &[
    Operator::new("If", branch).shapes(rules::branches).types(&[Type::Rule(branch_type)]),
    Operator::new("Loop", repeat)
        .types(&[Type::Rule(|node, model, index| output_type(node, "body", model, index + 1))])
        .limited("More than 100,000 iterations", |_, _| Ok(())),
    Operator::new("Scan", scan)
        .types(&[Type::Rule(|node, model, index| output_type(node, "body", model, index))])
        .limited("More than 100,000 iterations; `sequence_lens`", |node, _| {
            let lengths = node.input(0).filter(|_| node.opset < 9);
            lengths.map_or(Ok(()), |_| Err(node.unsupported("the input \"sequence_lens\"")))
        }),
];

fn output_type(node: &Node, name: &str, model: &Model, index: usize) -> Result<DType> {
    let found = node.required(name, Node::graph)?.outputs.get(index);
    let missing = || node.invalid(format!("output {index} of {name:?} is missing, or has no type"));
    found.and_then(|&id| model[id].dtype).ok_or_else(missing)
}

fn branch_type(node: &Node, model: &Model, index: usize) -> Result<DType> {
    let of = |name| output_type(node, name, model, index);
    match (of("then_branch")?, of("else_branch")?) {
        (a, b) if a == b => Ok(a),
        (a, b) => {
            Err(node.invalid(format!("output {index} is {a} in one branch and {b} in the other")))
        }
    }
}

fn empty_name(output: usize) -> String {
    format!("vkiln.empty.{output}")
}

/// Notes in a node with a typed body what each output of that stacks up to in no iterations: a run
/// sees no types and declared shapes.
pub(in crate::engine) fn note_empty_outputs(node: &mut Node, model: &Model) {
    let empty = |&id: &ValueId| {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let declared = model[id].shape.iter().flatten().map(size);
        let none = Array::new(model[id].dtype?, &[0], Vec::new()).ok()?;
        Some(none.reshaped(&Dims::from_iter([0].into_iter().chain(declared))).unwrap_or(none))
    };
    let Ok(Some(body)) = node.graph("body") else { return };
    for (output, array) in Vec::from_iter(body.outputs.iter().map(empty)).into_iter().enumerate() {
        node.attributes.extend(array.map(|array| (empty_name(output), Attribute::Array(array))));
    }
}

fn is_true(call: &Call, condition: &Value) -> Result<bool> {
    if condition.shape().iter().any(|&size| size != 1) {
        return Err(call.node.invalid(format!("the condition is {:?}", condition.shape())));
    }
    Ok(call.run.array(condition)?.float(0) != 0.0)
}

fn branch(call: &Call) -> Result<Outputs> {
    let name = if is_true(call, call.value(0)?)? { "then_branch" } else { "else_branch" };
    Ok(call.run.graph(call.node.required(name, Node::graph)?, Vec::new())?.into())
}

/// What the body's output `output`, whose `shape` may be known, stacks up to in no rounds.
fn nothing(call: &Call, output: usize, shape: Option<&Dims>, axis: i64) -> Result<Value> {
    let empty = call.node.required(&empty_name(output), Node::array)?;
    let mut shape = shape.map_or(empty.shape().into(), |shape| [&[0], &shape[..]].concat());
    // The rank is a guess if the body declares none.
    if let Ok(axis) = call.axis(axis, shape.len()) {
        shape[..=axis].rotate_left(1);
    }
    Ok(empty.reshaped(&shape)?.into())
}

/// The values that an output of the body had, along a new axis.
fn stacked(call: &Call, steps: &[Value], axis: i64) -> Result<Value> {
    let first = steps.first().ok_or_else(|| call.node.invalid("the body has too few outputs"))?;
    let (old, mut shape) = (first.shape(), Dims::from(first.shape()));
    if let Some(other) = steps.iter().map(Value::shape).find(|&other| other != old) {
        return Err(call.node.invalid(format!("a scan output is {old:?}, and later {other:?}")));
    }
    let axis = call.axis(axis, old.len() + 1)?;
    shape.insert(axis, 1);
    let raised = steps.iter().map(|step| reshaped(call, step, &shape));
    joined(call, &Vec::from_iter(&raised.collect::<Result<Vec<_>>>()?), axis)
}

/// The runs of a body, whose first outputs are its first inputs of the next.
struct Iterations<'a> {
    call: &'a Call<'a>,
    body: &'a Graph,
    state: Vec<Value>,
    /// The values so far of each further output.
    histories: Vec<Vec<Value>>,
}

impl<'a> Iterations<'a> {
    fn new(call: &'a Call, state: Vec<Value>) -> Result<Self> {
        let body = call.node.required("body", Node::graph)?;
        let Some(further) = body.outputs.len().checked_sub(state.len()) else {
            let reason = format!("the body has to give at least {} outputs", state.len());
            return Err(call.node.invalid(reason));
        };
        Ok(Self { call, body, state, histories: vec![Vec::new(); further] })
    }

    fn step(&mut self, before: Option<Value>, after: Vec<Value>) -> Result<()> {
        let carried = self.state.len();
        let inputs = before.into_iter().chain(self.state.drain(..)).chain(after).collect();
        self.state = self.call.run.graph(self.body, inputs)?;
        let further = self.state.drain(carried..);
        self.histories.iter_mut().zip(further).for_each(|(history, value)| history.push(value));
        Ok(())
    }

    /// The last state, and then each history along its one of `axes`.
    ///
    /// If there was no round, the histories' shapes are those that one would have given, with
    /// what `around` returns before and after the state.
    fn finish(
        mut self,
        axes: &[i64],
        around: impl FnOnce() -> Result<(Option<Value>, Vec<Value>)>,
    ) -> Result<Vec<Value>> {
        let inputs = || {
            let (before, after) = around()?;
            Ok(before.into_iter().chain(self.state.iter().cloned()).chain(after).collect())
        };
        let is_empty = self.histories.first().is_some_and(Vec::is_empty);
        // A body that needs data for its shapes leaves only what it declares.
        let shapes = is_empty.then(|| self.call.run.shapes(self.body, inputs).ok()).flatten();
        for (history, &axis) in self.histories.iter().zip(axes) {
            let output = self.state.len();
            self.state.push(match history.is_empty() {
                true => nothing(self.call, output, shapes.as_ref().map(|all| &all[output]), axis)?,
                false => stacked(self.call, history, axis)?,
            });
        }
        Ok(self.state)
    }
}

fn check_iterations(call: &Call, count: usize) -> Result<()> {
    if count <= MAX_ITERATIONS {
        return Ok(());
    }
    Err(call.node.unsupported(format!("it takes more than {MAX_ITERATIONS} iterations")))
}

fn values_from(call: &Call, first: usize) -> Result<Vec<Value>> {
    (first..call.len()).map(|input| call.value(input).cloned()).collect()
}

fn repeat(call: &Call) -> Result<Outputs> {
    let trips = arguments::int(call, 0)?.unwrap_or(i64::MAX).max(0) as usize;
    let yes = Value::from(Array::from_ints(DType::Bool, &[], [1])?);
    // Without the node's condition the body's counts for nothing.
    let conditional = call.has(1);
    check_iterations(call, if conditional { 0 } else { trips })?;
    let condition = if conditional { call.value(1)? } else { &yes };
    let mut iterations =
        Iterations::new(call, [vec![condition.clone()], values_from(call, 2)?].concat())?;
    let counter = |trip| Array::from_ints(DType::I64, &[], [trip as i64]).map(Value::from);
    for trip in 0..trips {
        let condition = &mut iterations.state[0];
        if conditional && !is_true(call, condition)? {
            break;
        }
        // A body that hands this on then causes no wait.
        *condition =
            if conditional { reshaped(call, &yes, condition.shape())? } else { yes.clone() };
        check_iterations(call, trip + 1)?;
        iterations.step(Some(counter(trip)?), Vec::new())?;
    }
    let axes = vec![0; iterations.histories.len()];
    Ok(iterations
        .finish(&axes, || Ok((Some(counter(0)?), Vec::new())))?
        .into_iter()
        .skip(1)
        .collect())
}

/// An attribute with a number for each of `count` inputs or outputs, or zeros.
fn each(call: &Call, name: &str, count: usize) -> Result<Vec<i64>> {
    let numbers = call.node.ints(name)?.map_or_else(|| vec![0; count], <[_]>::to_vec);
    check_count(call, name, numbers.len(), count).map(|()| numbers)
}

/// The one length of the `sequences`, each along its axis.
fn common_length<'a>(
    call: &Call,
    sequences: impl Iterator<Item = (&'a Value, usize)>,
) -> Result<usize> {
    let lengths = Vec::from_iter(sequences.map(|(value, axis)| value.shape()[axis]));
    match lengths.first() {
        Some(&len) if lengths.iter().all(|&other| other == len) => {
            check_iterations(call, len).map(|()| len)
        }
        _ => Err(call.node.invalid(format!("the inputs need one length, and have {lengths:?}"))),
    }
}

fn scan(call: &Call) -> Result<Outputs> {
    if call.node.opset >= 9 {
        return Ok(scan_once(call, values_from(call, 0)?, "scan_input_directions")?.into());
    }
    // The first form scans each element of a batch.
    let inputs = values_from(call, 1)?;
    inputs.iter().try_for_each(|input| call.axis(0, input.shape().len()).map(drop))?;
    let mut results = vec![Vec::new(); call.node.outputs.len()];
    let batch = common_length(call, inputs.iter().map(|input| (input, 0)))?;
    if batch == 0 {
        return Err(call.node.unsupported("an empty batch"));
    }
    for index in 0..batch {
        let own = inputs.iter().map(|input| selected(call, input, 0, index));
        let outputs = scan_once(call, own.collect::<Result<_>>()?, "directions")?;
        results.truncate(outputs.len());
        results.iter_mut().zip(outputs).for_each(|(all, output)| all.push(output));
    }
    results.iter().map(|all| stacked(call, all, 0)).collect()
}

fn scan_once(call: &Call, mut state: Vec<Value>, directions: &str) -> Result<Vec<Value>> {
    let count = call.node.required("num_scan_inputs", Node::int)?;
    let carried = usize::try_from(count).ok().and_then(|count| state.len().checked_sub(count));
    let misfit = || call.node.invalid(format!("it does not have {count} inputs to scan"));
    let mut sequences = state.split_off(carried.ok_or_else(misfit)?);
    for large in sequences.iter_mut().filter(|value| !is_small(value.shape())) {
        *large = call.run.tensor(large)?.into();
    }
    let axes = each(call, "scan_input_axes", sequences.len())?;
    let axes = axes.iter().zip(&sequences).map(|(&axis, of)| call.axis(axis, of.shape().len()));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    let backwards = each(call, directions, sequences.len())?;
    let len = common_length(call, sequences.iter().zip(axes.iter().copied()))?;

    let mut iterations = Iterations::new(call, state)?;
    for step in 0..len {
        let slices = sequences.iter().enumerate().map(|(i, sequence)| {
            selected(call, sequence, axes[i], if backwards[i] == 0 { step } else { len - 1 - step })
        });
        iterations.step(None, slices.collect::<Result<_>>()?)?;
    }
    let outputs = iterations.histories.len();
    let directions = each(call, "scan_output_directions", outputs)?;
    let histories = iterations.histories.iter_mut().zip(directions);
    histories.filter(|pair| pair.1 != 0).for_each(|(history, _)| history.reverse());
    let blank = |(sequence, &axis): (&Value, &usize)| {
        let mut shape = Dims::from(sequence.shape());
        shape.remove(axis);
        Tensor::empty(call.run.context, shape, sequence.dtype()).map(Value::from)
    };
    let blanks = || Ok((None, sequences.iter().zip(&axes).map(blank).collect::<Result<_>>()?));
    iterations.finish(&each(call, "scan_output_axes", outputs)?, blanks)
}
