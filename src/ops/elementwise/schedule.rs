//! Cuts an expression into programs that each fit one dispatch, and runs them.

use std::borrow::Cow;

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
    entries: Vec<Entry<'a>>,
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

/// What it takes to compute one entry from those in memory. The steps are in order.
#[derive(Default)]
struct Cone {
    inputs: SmallVec<[usize; MAX_INPUTS]>,
    steps: SmallVec<[usize; MAX_STEPS]>,
}

fn operands(node: &Node) -> impl Iterator<Item = &Node> {
    let arguments = match &node.source {
        Source::Step(.., arguments) => &arguments[..],
        _ => &[],
    };
    arguments.iter().filter_map(|argument| match argument {
        Argument::Node(node) => Some(&**node),
        Argument::Bits(_) => None,
    })
}

impl<'a> Schedule<'a> {
    pub fn of(root: &'a Node) -> Self {
        let mut entries = Vec::<Entry<'a>>::with_capacity(MAX_STEPS);
        let mut places = FxHashMap::<*const Node, usize>::default();
        let mut pending = SmallVec::<[_; MAX_STEPS]>::from_slice(&[root]);
        while let Some(&node) = pending.last() {
            let place = |node: &Node| places.get(&std::ptr::from_ref(node)).copied();
            if let Some(operand) = operands(node).find(|operand| place(operand).is_none()) {
                pending.push(operand);
                continue;
            }
            let operands: SmallVec<_> = operands(node).filter_map(place).collect();
            operands.iter().for_each(|&operand: &usize| entries[operand].uses += 1);
            let tensor = match &node.source {
                Source::Tensor(tensor) => Some(Cow::Borrowed(tensor)),
                _ => None,
            };
            places.insert(node, entries.len());
            entries.push(Entry { node, operands, uses: 0, tensor });
            pending.pop();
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

    /// Computes the root, which is a step, into `target`.
    pub fn run(mut self, target: &Tensor) -> Result<()> {
        let root = self.entries.len() - 1;
        if target.is_empty() {
            return Ok(());
        }
        // In order, so that no cone is ever much larger than one that fits.
        let may_not_fit = self.entries.len() > MAX_INPUTS + 1;
        for entry in (0..=root).filter(|_| may_not_fit) {
            self.make_fit(entry, target.context())?;
        }
        self.compute(root, target)
    }

    /// Whether two entries are in memory as the same tensor, which then counts as one input.
    fn same_input(&self, a: usize, b: usize) -> bool {
        let tensors = self.entries[a].tensor.as_ref().zip(self.entries[b].tensor.as_ref());
        tensors.is_some_and(|(a, b)| a.dtype() == b.dtype() && a.is_same_view(b))
    }

    fn cone(&self, entry: usize) -> Cone {
        let mut cone = Cone::default();
        self.grow(&mut cone, entry);
        cone
    }

    fn grow(&self, cone: &mut Cone, entry: usize) {
        if self.entries[entry].tensor.is_some() {
            if !cone.inputs.iter().any(|&input| self.same_input(input, entry)) {
                cone.inputs.push(entry);
            }
        } else if !cone.steps.contains(&entry) {
            self.entries[entry].operands.iter().for_each(|&operand| self.grow(cone, operand));
            cone.steps.push(entry);
        }
    }

    /// Computes the largest operands of `entry` into memory, until the rest is one dispatch.
    fn make_fit(&mut self, entry: usize, context: &Context) -> Result<()> {
        loop {
            let Cone { inputs, steps } = self.cone(entry);
            let size = |&operand: &usize| self.cone(operand).steps.len();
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
            let inputs = self.cone(largest).inputs;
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
        let (cone, mut program) = (self.cone(entry), Program::new("expression"));
        let mut values = SmallVec::<[(usize, Value); MAX_INPUTS + MAX_STEPS]>::new();
        for &input in &cone.inputs {
            values.extend(self.entries[input].tensor.as_ref().map(|x| (input, program.input(x))));
        }
        let mut result = Value::INDEX;
        for &step in &cone.steps {
            let Entry { node, ref operands, .. } = self.entries[step];
            let Source::Step(function, reads, ref arguments) = node.source else { continue };
            let mut known = operands.iter().filter_map(|&operand| {
                let is_it = |at: usize| at == operand || self.same_input(at, operand);
                values.iter().find(|(at, _)| is_it(*at)).map(|known| known.1)
            });
            let value = |argument: &Argument| match *argument {
                Argument::Bits(bits) => Some(program.scalar(bits, reads)),
                Argument::Node(_) => known.next(),
            };
            let operands: SmallVec<[_; 3]> = arguments.iter().filter_map(value).collect();
            result = match function.op {
                codes::OP_CAST => program.cast(operands[0], reads, node.dtype),
                op => program.step(op, reads, &operands),
            };
            values.push((step, result));
        }
        program.assign(result, target)
    }
}
