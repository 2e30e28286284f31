//! Short element-wise programs, and their launch.

use smallvec::SmallVec;

use super::indexing::{self, Indexing};
use super::target::{self, broadcast, check_target, copy_in_order_of};
use crate::Result;
use crate::ops::transpose::Transposition;
use crate::ops::{checks_overflow, local_size, overflow_word, raw_type_code, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Dims, Tensor};

pub(super) const MAX_INPUTS: usize = codes::MAX_INPUTS as usize;
pub(super) const MAX_STEPS: usize = codes::MAX_STEPS as usize;
/// The words of the general kernel's table that fit in the push constants.
const TABLE_WORDS: usize = 13;
/// The most inputs, and the most words of scalars, that the plain kernel takes.
const PLAIN_OPERANDS: usize = 2;
/// From this many elements on, transposing an input first costs less than uncoalesced loads.
const WORTH_TRANSPOSING: usize = 1 << 18;
/// About the multiply-adds in a costly step.
const WORK_PER_STEP: u64 = 32;

/// An input, a scalar, or the result of a step.
#[derive(Clone, Copy)]
pub(crate) struct Value(u32);

impl Value {
    /// The element's index in a contiguous target, as a `u32`.
    pub const INDEX: Self = Self(codes::ELEMENT_INDEX);
}

/// One dispatch's worth of element-wise steps. Its builders stay within the shader's maxima.
///
/// Its result is that of its last step. One without steps moves the bits of an input or a scalar.
pub(crate) struct Program<'a> {
    name: &'static str,
    inputs: SmallVec<[&'a Tensor; MAX_INPUTS]>,
    scalars: SmallVec<[u32; 16]>,
    steps: SmallVec<[u32; MAX_STEPS]>,
    /// A bit for each step whose result is rounded to its type.
    rounded_steps: u32,
}

fn step_type(dtype: DType) -> u32 {
    if dtype == DType::Bool { codes::STEP_BOOL } else { type_code(dtype) }
}

fn encode_step(op: u32, step_type: u32, [a, b, c]: [u32; 3]) -> u32 {
    op | step_type << 7 | a << 11 | b << 18 | c << 25
}

impl<'a> Program<'a> {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            inputs: SmallVec::new(),
            scalars: SmallVec::new(),
            steps: SmallVec::new(),
            rounded_steps: 0,
        }
    }

    pub fn input(&mut self, tensor: &'a Tensor) -> Value {
        self.inputs.push(tensor);
        Value(self.inputs.len() as u32 - 1)
    }

    /// A scalar for steps on `dtype`, which read every float as an `f32`.
    pub fn scalar(&mut self, bits: u64, dtype: DType) -> Value {
        let value = Value(codes::FIRST_SCALAR + self.scalars.len() as u32);
        self.scalars.push(bits as u32);
        if dtype == DType::I64 {
            self.scalars.push((bits >> 32) as u32);
        }
        value
    }

    /// Applies one of `codes::OP_*` to up to three `operands`, which it reads as `dtype`.
    pub fn step(&mut self, op: u32, dtype: DType, operands: &[Value]) -> Value {
        // Unused operands repeat the last one, so that they name a register that is set.
        let operands = [0, 1, 2].map(|i| operands[i.min(operands.len() - 1)].0);
        self.push(encode_step(op, step_type(dtype), operands))
    }

    pub fn cast(&mut self, value: Value, from: DType, to: DType) -> Value {
        self.push(encode_step(codes::OP_CAST, step_type(from), [value.0, value.0, step_type(to)]))
    }

    pub(super) fn round_last(&mut self) {
        self.rounded_steps |= 1 << (self.steps.len() - 1);
    }

    fn push(&mut self, step: u32) -> Value {
        self.steps.push(step);
        Value(codes::MAX_INPUTS + self.steps.len() as u32 - 1)
    }

    /// Computes `result` into a new tensor. The program has at least one input.
    pub fn evaluate(&self, result: Value, dtype: DType) -> Result<Tensor> {
        let (first, mut wider) = (self.inputs[0], None::<Dims>);
        for other in &self.inputs[1..] {
            let shape = wider.as_deref().unwrap_or(first.shape());
            if !shape.iter().eq(other.shape()) {
                wider = Some(broadcast(self.name, shape, other.shape())?);
            }
        }
        let shape = wider.as_deref().unwrap_or(first.shape());
        // A mere copy is there to make a tensor contiguous.
        let models = self.inputs.iter().copied().filter(|_| !self.steps.is_empty());
        let target = target::allocate(self.name, first.context(), shape, dtype, models)?;
        self.launch(&self.inputs, result, &target)?;
        Ok(target)
    }

    /// Computes `result` into `target`, as if all inputs were read before anything is written.
    pub fn assign(&self, result: Value, target: &Tensor) -> Result<()> {
        check_target(self.name, self.inputs.iter().map(|input| input.shape()), target)?;
        // An element that is read and written by the same invocation needs no copy.
        let is_overwritten =
            |input: &Tensor| input.span().overlaps(&target.span()) && !input.is_same_view(target);
        if self.inputs.iter().any(|input| is_overwritten(input)) {
            let copies = copies(&self.inputs, is_overwritten, Tensor::duplicate)?;
            return self.launch(&Vec::from_iter(&copies), result, target);
        }
        self.launch(&self.inputs, result, target)
    }

    /// How the kernel is to load and store each type.
    fn type_code(&self, dtype: DType) -> u32 {
        if self.steps.is_empty() { raw_type_code(dtype) } else { type_code(dtype) }
    }

    fn step_at(&self, i: usize, result: Value) -> u32 {
        match self.steps.get(i) {
            None if i == 0 => encode_step(codes::OP_COPY, 0, [result.0; 3]),
            step => step.copied().unwrap_or(0),
        }
    }

    fn grid(&self, inputs: &[&Tensor], target: &Tensor, count: usize, items: usize) -> Grid {
        let bytes = inputs.iter().fold(target.dtype().size(), |sum, x| sum + x.dtype().size());
        let later_steps = self.steps.len().saturating_sub(1) as u64;
        let work = bytes as u64 * WORK_PER_BYTE + later_steps * WORK_PER_STEP;
        let grid = Grid::linear(self.name, count, local_size(target.context()));
        Grid { tile: [items as u32, 1, 1], work: count as u64 * work, ..grid }
    }

    fn launch(&self, inputs: &[&Tensor], result: Value, target: &Tensor) -> Result<()> {
        let small = self.steps.len() <= 1 && inputs.len().max(self.scalars.len()) <= PLAIN_OPERANDS;
        // A program without steps moves bits, and rounds nothing.
        let detects_overflow = !self.steps.is_empty() && checks_overflow(target.dtype());
        if small
            && !detects_overflow
            && self.rounded_steps == 0
            && let Some(outcome) = self.launch_plain(inputs, result, target)
        {
            return outcome;
        }
        if target.len() >= WORTH_TRANSPOSING {
            let is_transposed = |input: &Tensor| {
                input.shape() == target.shape()
                    && !input.layout().repeats_elements()
                    && Transposition::of(input, target.layout()).is_some()
            };
            if inputs.iter().any(|input| is_transposed(input)) {
                let copies =
                    copies(inputs, is_transposed, |input| copy_in_order_of(input, target))?;
                return self.launch(&Vec::from_iter(&copies), result, target);
            }
        }
        self.launch_general(inputs, result, target, detects_overflow)
    }

    /// `None` unless all tensors are contiguous, aligned and of one length.
    fn launch_plain(
        &self,
        inputs: &[&Tensor],
        result: Value,
        target: &Tensor,
    ) -> Option<Result<()>> {
        let (count, items) = (target.len(), indexing::most_items(inputs, target));
        let packed = |tensor| {
            Tensor::contiguous_span(tensor, count).filter(|span| {
                span.address() & (indexing::pack_alignment(tensor.dtype(), items) - 1) == 0
            })
        };
        let mut info = self.type_code(target.dtype()) | (inputs.len() << 12 | items << 16) as u32;
        let mut args = [Arg::Unused; PLAIN_OPERANDS];
        for (i, (arg, &input)) in args.iter_mut().zip(inputs).enumerate() {
            *arg = Arg::Buffer { span: packed(input)?, writes: false };
            info |= self.type_code(input.dtype()) << (4 * i + 4);
        }
        let kernel = kernels::ElementwisePlain {
            step: self.step_at(0, result),
            info,
            target: Arg::Overwritten(packed(target)?),
            input0: args[0],
            input1: args[1],
            count: count as u32,
            scalars: [0, 1].map(|i| self.scalars.get(i).copied().unwrap_or(0)),
        };
        Some(kernel.launch(target.context(), self.grid(inputs, target, count, items)))
    }

    // Kept apart, so that the plain path does not pay for this one's stack frame.
    #[inline(never)]
    fn launch_general(
        &self,
        inputs: &[&Tensor],
        result: Value,
        target: &Tensor,
        detects_overflow: bool,
    ) -> Result<()> {
        let count = target.len();
        let mut table = indexing::Table::from_slice(&self.scalars);
        let Indexing { items, rank, mut tensor_info } =
            Indexing::plan(inputs, target, self.steps.len(), &mut table);
        for (info, tensor) in tensor_info.iter_mut().zip([&target].into_iter().chain(inputs)) {
            *info |= self.type_code(tensor.dtype());
        }
        let spilled = table.len() > TABLE_WORDS;
        let counts = [inputs.len(), self.steps.len().max(1), rank, self.scalars.len()];
        let input = |i: usize| inputs.get(i).map_or(Arg::Unused, |input| input.input());
        // Any scalar is read as two words.
        table.push(0);
        kernels::Elementwise {
            items: items as u32,
            counts: u32::from_le_bytes(counts.map(|count| count as u8)),
            spilled,
            detects_overflow,
            rounded_steps: self.rounded_steps,
            tensor_info,
            steps: std::array::from_fn(|i| self.step_at(i, result)),
            target: target.overwritten(),
            input0: input(0),
            input1: input(1),
            input2: input(2),
            input3: input(3),
            input4: input(4),
            input5: input(5),
            spilled_table: if spilled {
                Arg::Block(bytemuck::cast_slice(&table))
            } else {
                Arg::Unused
            },
            fault: overflow_word(detects_overflow),
            count: count as u32,
            table: std::array::from_fn::<_, TABLE_WORDS, _>(|i| table.get(i).copied().unwrap_or(0)),
        }
        .launch(target.context(), self.grid(inputs, target, count, items))
    }
}

/// The `inputs`, with copies in place of those that `need` one.
fn copies(
    inputs: &[&Tensor],
    need: impl Fn(&Tensor) -> bool,
    copy: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    inputs.iter().map(|&x| if need(x) { copy(x) } else { Ok(x.clone()) }).collect()
}
