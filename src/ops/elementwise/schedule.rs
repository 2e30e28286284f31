//! Cuts an expression into programs that each fit one dispatch, and runs them.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::expr::{Argument, Node, Source};
use super::program::{MAX_INPUTS, MAX_STEPS, Program, Value};
use super::target::allocate;
use crate::Result;
use crate::runtime::Context;
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Tensor};

/// An expression's nodes, each after its operands, so that the root is last.
pub(super) struct Schedule<'a> {
    entries: SmallVec<[Entry<'a>; MAX_STEPS + MAX_INPUTS]>,
}

struct Entry<'a> {
    node: &'a Node,
    /// The entries of those arguments that are nodes.
    operands: SmallVec<[usize; 3]>,
    /// How often steps that are yet to run use this.
    uses: usize,
    /// Its value, if that is in memory.
    tensor: Option<Cow<'a, Tensor>>,
}

/// What one fused dispatch needs to compute an entry from those in memory. The steps are in order.
#[derive(Default)]
struct FusedGroup {
    inputs: SmallVec<[usize; MAX_INPUTS]>,
    steps: SmallVec<[usize; MAX_STEPS]>,
}

fn operands(node: &Node) -> impl Iterator<Item = &Arc<Node>> {
    let arguments = match &node.source {
        Source::Step(.., arguments) => &arguments[..],
        _ => &[],
    };
    arguments.iter().filter_map(|argument| match argument {
        Argument::Node(node) => Some(node),
        Argument::Bits(_) => None,
    })
}

impl<'a> Schedule<'a> {
    pub fn of(root: &'a Node) -> Self {
        let mut entries = SmallVec::<[Entry<'a>; MAX_STEPS + MAX_INPUTS]>::new();
        // Only a node with several owners can be met twice.
        let mut shared = FxHashMap::<*const Node, usize>::default();
        // Each node on the way down, with the entries of its operands so far.
        let mut path = SmallVec::<[_; MAX_STEPS + 1]>::new();
        path.push((root, false, SmallVec::<[usize; 3]>::new()));
        while let Some((node, _, found)) = path.last_mut() {
            if let Some(operand) = operands(node).nth(found.len()) {
                let is_shared = Arc::strong_count(operand) > 1;
                match is_shared.then(|| shared.get(&Arc::as_ptr(operand))).flatten() {
                    Some(&index) => found.push(index),
                    None => path.push((operand, is_shared, SmallVec::new())),
                }
                continue;
            }
            let Some((node, is_shared, operands)) = path.pop() else { break };
            operands.iter().for_each(|&operand| entries[operand].uses += 1);
            let tensor = match &node.source {
                Source::Tensor(tensor) => Some(Cow::Borrowed(tensor)),
                _ => None,
            };
            if is_shared {
                shared.insert(node, entries.len());
            }
            if let Some((.., found)) = path.last_mut() {
                found.push(entries.len());
            }
            entries.push(Entry { node, operands, uses: 0, tensor });
        }
        Self { entries }
    }

    /// The expression's own tensors, from left to right.
    pub fn tensors(&self) -> impl Iterator<Item = &'a Tensor> {
        self.entries.iter().filter_map(|entry| match &entry.node.source {
            Source::Tensor(tensor) => Some(tensor),
            _ => None,
        })
    }

    /// Whether no other expression has a part of this one.
    pub fn is_unshared(&self) -> bool {
        self.entries.iter().all(|entry| {
            let mut both = operands(entry.node).zip(&entry.operands);
            both.all(|(node, &operand)| Arc::strong_count(node) == self.entries[operand].uses)
        })
    }

    /// Computes the root, which is a step, into `target`.
    pub fn run(mut self, target: &Tensor) -> Result<()> {
        let root = self.entries.len() - 1;
        if target.is_empty() {
            return Ok(());
        }
        let inputs = self.tensors().count();
        let may_not_fit = inputs > MAX_INPUTS || self.entries.len() - inputs > MAX_STEPS;
        // In topological order, so that no group is ever much larger than one that fits.
        for entry in (0..=root).filter(|_| may_not_fit) {
            self.make_fit(entry, target.context())?;
        }
        self.compute(root, target)
    }

    /// Whether two entries are in memory as the same tensor, which then counts as one input.
    fn same_input(&self, a: usize, b: usize) -> bool {
        let tensors = self.entries[a].tensor.as_ref().zip(self.entries[b].tensor.as_ref());
        a == b || tensors.is_some_and(|(a, b)| a.dtype() == b.dtype() && a.is_same_view(b))
    }

    fn group(&self, entry: usize) -> FusedGroup {
        let mut group = FusedGroup::default();
        self.grow(&mut group, entry);
        group
    }

    fn grow(&self, group: &mut FusedGroup, entry: usize) {
        if self.entries[entry].tensor.is_some() {
            if !group.inputs.iter().any(|&input| self.same_input(input, entry)) {
                group.inputs.push(entry);
            }
        } else if !group.steps.contains(&entry) {
            self.entries[entry].operands.iter().for_each(|&operand| self.grow(group, operand));
            group.steps.push(entry);
        }
    }

    /// Computes the largest operands of `entry` into memory, until the rest is one dispatch.
    fn make_fit(&mut self, entry: usize, context: &Context) -> Result<()> {
        loop {
            let FusedGroup { inputs, steps } = self.group(entry);
            let size = |&operand: &usize| self.group(operand).steps.len();
            let largest = match inputs.len() <= MAX_INPUTS && steps.len() <= MAX_STEPS {
                true => None,
                false => self.entries[entry].operands.iter().copied().max_by_key(size),
            };
            let Some(largest) = largest else { return Ok(()) };
            // It did fit, but a step of it that has since been stored may be one input too many.
            self.make_fit(largest, context)?;
            // Floats are not rounded on the way, so that a cut changes no result.
            let Node { dtype, ref shape, .. } = *self.entries[largest].node;
            let dtype = if dtype.is_float() { DType::F32 } else { dtype };
            let inputs = self.group(largest).inputs;
            let inputs = inputs.iter().filter_map(|&input| self.entries[input].tensor.as_deref());
            let tensor = allocate("eval", context, shape, dtype, inputs)?;
            self.compute(largest, &tensor)?;
            self.entries[largest].tensor = Some(Cow::Owned(tensor));
            self.release_operands(largest);
        }
    }

    /// Frees the memory of the values that only `entry` still needed.
    fn release_operands(&mut self, entry: usize) {
        for operand in std::mem::take(&mut self.entries[entry].operands) {
            self.entries[operand].uses -= 1;
            if self.entries[operand].uses == 0 {
                self.entries[operand].tensor = None;
                self.release_operands(operand);
            }
        }
    }

    fn compute(&self, entry: usize, target: &Tensor) -> Result<()> {
        let (group, mut program) = (self.group(entry), Program::new("expression"));
        // The inputs' values, and then the steps'.
        let mut values = SmallVec::<[Value; MAX_INPUTS + MAX_STEPS]>::new();
        for &input in &group.inputs {
            values.extend(self.entries[input].tensor.as_ref().map(|x| program.input(x)));
        }
        let mut result = Value::INDEX;
        for (done, &step) in group.steps.iter().enumerate() {
            let Entry { node, operands: ref entries, .. } = self.entries[step];
            let Source::Step(function, reads, ref arguments) = node.source else { continue };
            let mut indices =
                entries.iter().filter_map(|&entry| match self.entries[entry].tensor {
                    Some(_) => group.inputs.iter().position(|&input| self.same_input(input, entry)),
                    None => Some(
                        group.inputs.len()
                            + group.steps[..done].iter().rposition(|&s| s == entry)?,
                    ),
                });
            let mut operands = [Value::INDEX; 3];
            for (operand, argument) in operands.iter_mut().zip(arguments) {
                *operand = match *argument {
                    Argument::Bits(bits) => program.scalar(bits, reads),
                    Argument::Node(_) => indices.next().map_or(Value::INDEX, |index| values[index]),
                };
            }
            result = match function.op {
                codes::OP_CAST => program.cast(operands[0], reads, node.dtype),
                op => program.step(op, reads, &operands[..arguments.len()]),
            };
            // The store rounds the last.
            if function.rounds && (step != entry || target.dtype() != node.dtype) {
                program.round_last();
            }
            values.push(result);
        }
        program.assign(result, target)
    }
}
