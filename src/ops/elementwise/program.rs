//! Short element-wise programs, and their launch over broadcast, strided operands.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::ops::{local_size, raw_type_code, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Dims, MAX_RANK, Tensor, broadcast_shapes, collapse};
use crate::{Error, Result};

const MAX_INPUTS: usize = codes::MAX_INPUTS as usize;
const MAX_STEPS: usize = codes::MAX_STEPS as usize;
/// The elements that one invocation computes.
const LANES: usize = 4;
/// The words of the shader's table that fit in the push constants.
const TABLE_WORDS: usize = 19;
/// A step has at most two scalars, and an axis a size and a stride for each operand.
const MAX_TABLE_WORDS: usize = 2 * MAX_STEPS + MAX_RANK * (2 + MAX_INPUTS);

/// An input, a scalar, or the result of a step.
#[derive(Clone, Copy)]
pub(crate) struct Value(u32);

/// One dispatch's worth of element-wise steps. Its builders stay within the shader's maxima.
pub(crate) struct Program<'a> {
    name: &'static str,
    inputs: SmallVec<[&'a Tensor; MAX_INPUTS]>,
    scalars: SmallVec<[u32; 4]>,
    steps: SmallVec<[u32; MAX_STEPS]>,
}

impl<'a> Program<'a> {
    pub fn new(name: &'static str) -> Self {
        Self { name, inputs: SmallVec::new(), scalars: SmallVec::new(), steps: SmallVec::new() }
    }

    pub fn input(&mut self, tensor: &'a Tensor) -> Value {
        self.inputs.push(tensor);
        Value(self.inputs.len() as u32 - 1)
    }

    /// `value` as a scalar of `dtype`. Beside `f16` it keeps `f32`'s precision.
    pub fn scalar(&mut self, value: f64, dtype: DType) -> Result<Value> {
        let whole = |min: f64, max: f64| {
            (value.fract() == 0.0 && (min..=max).contains(&value)).then_some(value as i64 as u32)
        };
        let bits = match dtype {
            DType::F32 | DType::F16 | DType::BF16 => Some((value as f32).to_bits()),
            DType::I8 => whole(i8::MIN.into(), i8::MAX.into()),
            DType::I64 => None,
            DType::I32 => whole(i32::MIN.into(), i32::MAX.into()),
            DType::U32 => whole(0.0, u32::MAX.into()),
            DType::U8 => whole(0.0, u8::MAX.into()),
            DType::Bool => whole(0.0, 1.0),
        };
        let misfit = || Error::invalid(self.name, format!("{value} is not a value of {dtype}"));
        self.scalars.push(bits.ok_or_else(misfit)?);
        Ok(Value(codes::FIRST_SCALAR + self.scalars.len() as u32 - 1))
    }

    /// The element with these `bytes` as a scalar.
    pub fn scalar_bits(&mut self, bytes: &[u8], dtype: DType) -> Value {
        self.scalars.push(match dtype {
            DType::F16 => bytemuck::pod_read_unaligned::<half::f16>(bytes).to_f32().to_bits(),
            DType::BF16 => bytemuck::pod_read_unaligned::<half::bf16>(bytes).to_f32().to_bits(),
            _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)),
        });
        Value(codes::FIRST_SCALAR + self.scalars.len() as u32 - 1)
    }

    /// Applies one of `codes::OP_*` to up to three `operands`, which it reads as `dtype`.
    pub fn step(&mut self, op: u32, dtype: DType, operands: &[Value]) -> Value {
        let kind = match dtype {
            DType::F32 | DType::F16 | DType::BF16 => codes::KIND_FLOAT,
            DType::I64 | DType::I32 | DType::I8 => codes::KIND_INT,
            DType::U32 | DType::U8 | DType::Bool => codes::KIND_UINT,
        };
        // Places that the step ignores repeat its last operand, so that they name a set register.
        let [a, b, c] = [0, 1, 2].map(|i| operands[i.min(operands.len() - 1)].0);
        self.steps.push(op | kind << 6 | a << 8 | b << 16 | c << 24);
        Value(codes::MAX_INPUTS + self.steps.len() as u32 - 1)
    }

    /// The shape that all inputs and `start` broadcast to.
    fn shape(&self, start: &[usize]) -> Result<Dims> {
        let mut shape = Dims::from_slice(start);
        for other in self.inputs.iter().map(|input| input.shape()).filter(|&other| other != start) {
            shape = broadcast_shapes(&shape, other).ok_or_else(|| {
                let reason = format!("shapes do not broadcast: {:?} and {other:?}", &shape[..]);
                Error::invalid(self.name, reason)
            })?;
        }
        Ok(shape)
    }

    /// Computes `result` into a new tensor. The program has at least one input.
    pub fn evaluate(&self, result: Value, dtype: DType) -> Result<Tensor> {
        let first = self.inputs[0];
        let target =
            Tensor::allocate(self.name, first.context(), &self.shape(first.shape())?, dtype)?;
        self.launch(&self.inputs, result, &target)?;
        Ok(target)
    }

    /// Computes `result` into `target`, as if all inputs were read before anything is written.
    pub fn assign(&self, result: Value, target: &Tensor) -> Result<()> {
        let shape = self.shape(target.shape())?;
        if shape[..] != *target.shape() {
            let reason =
                format!("the result is {:?}, and the target {:?}", &shape[..], target.shape());
            return Err(Error::invalid(self.name, reason));
        }
        if target.layout().repeats_elements() {
            let reason =
                format!("the target is a broadcast view, with strides {:?}", target.strides());
            return Err(Error::invalid(self.name, reason));
        }
        let mut inputs = SmallVec::<[_; MAX_INPUTS]>::new();
        for &input in &self.inputs {
            // An element that is read and written by the same invocation needs no copy.
            let in_step =
                input.layout() == target.layout() && input.dtype().size() == target.dtype().size();
            let hazard = !in_step && input.span().overlaps(&target.span());
            inputs.push(if hazard { Cow::Owned(input.duplicate()?) } else { Cow::Borrowed(input) });
        }
        self.launch(
            &inputs.iter().map(|input| &**input).collect::<SmallVec<[_; MAX_INPUTS]>>(),
            result,
            target,
        )
    }

    /// Copies `i64` as its two words, which is all that a program can do with it.
    fn copy_wide(&self, inputs: &[&Tensor], target: &Tensor) -> Result<()> {
        let ([source], true) = (inputs, self.steps.is_empty()) else {
            return Err(Error::unsupported(self.name, "it does not take i64"));
        };
        super::check_alike(self.name, source, target)?;
        (0..2).try_for_each(|word| self.launch(&[&source.word(word)], Value(0), &target.word(word)))
    }

    fn launch(&self, inputs: &[&Tensor], result: Value, target: &Tensor) -> Result<()> {
        if inputs.iter().chain([&target]).any(|tensor| tensor.dtype() == DType::I64) {
            return self.copy_wide(inputs, target);
        }
        let mut operands = [target; MAX_INPUTS + 1];
        operands[1..=inputs.len()].copy_from_slice(inputs);
        let operands = &operands[..=inputs.len()];
        let (context, count) = (target.context(), target.len());
        let mut axes = SmallVec::new();
        // Most operands are whole and contiguous, and then there is nothing to collapse.
        if !operands.iter().all(|operand| operand.len() == count && operand.is_contiguous()) {
            axes = collapse::<{ MAX_INPUTS + 1 }>(target.shape(), |axis| {
                let back = target.rank() - 1 - axis;
                std::array::from_fn(|i| {
                    operands.get(i).map_or(0, |o| o.layout().broadcast_stride(back))
                })
            });
        }
        if axes.is_empty() {
            axes.push((count, [1; MAX_INPUTS + 1]));
        }
        let (inner_size, inner_strides) = axes[0];
        let loads_by_vector = |i: usize| {
            let rows_aligned = axes[1..].iter().all(|axis| axis.1[i] % LANES == 0);
            inner_strides[i] == 1 && rows_aligned && operands[i].is_aligned(LANES)
        };
        let vectors = (axes.len() == 1 || inner_size % LANES == 0)
            && (0..operands.len()).all(|i| inner_strides[i] == 0 || loads_by_vector(i));

        let words = self.scalars.len() + axes.len() * (1 + operands.len());
        let mut table = [0; MAX_TABLE_WORDS];
        let (scalars, entries) = table.split_at_mut(self.scalars.len());
        scalars.copy_from_slice(&self.scalars);
        for (entry, (size, strides)) in entries.chunks_mut(1 + operands.len()).zip(&axes) {
            entry[0] = *size as u32;
            entry[1..].iter_mut().zip(strides).for_each(|(word, &stride)| *word = stride as u32);
        }
        let spilled = words > TABLE_WORDS;

        let moves_bits =
            self.steps.is_empty() && matches!(inputs, [only] if only.dtype() == target.dtype());
        let code = if moves_bits { raw_type_code } else { type_code };
        let input_type = |i: usize| {
            let repeats = if vectors && inner_strides[i + 1] == 0 { codes::REPEATS } else { 0 };
            inputs.get(i).map_or(0, |input| code(input.dtype()) | repeats)
        };
        let input = |i: usize| inputs.get(i).map_or(Arg::Unused, |input| input.input());
        let bytes: usize = operands.iter().map(|operand| operand.dtype().size()).sum();
        let grid = Grid::linear(self.name, count, local_size(context))
            .with_work(count as u64 * bytes as u64 * WORK_PER_BYTE);
        kernels::Elementwise {
            lanes: LANES as u32,
            vectors,
            rank: axes.len() as u32,
            spilled,
            input_count: inputs.len() as u32,
            scalar_count: self.scalars.len() as u32,
            step_count: self.steps.len() as u32,
            result: result.0,
            output_type: code(target.dtype()),
            input_types: std::array::from_fn(input_type),
            steps: std::array::from_fn(|i| self.steps.get(i).copied().unwrap_or(0)),
            target: target.output(),
            input0: input(0),
            input1: input(1),
            input2: input(2),
            input3: input(3),
            spilled_table: if spilled {
                Arg::Block(bytemuck::cast_slice(&table[..words]))
            } else {
                Arg::Unused
            },
            count: count as u32,
            table: std::array::from_fn::<_, TABLE_WORDS, _>(|i| table[i]),
        }
        .launch(context, Grid { tile: [LANES as u32, 1, 1], ..grid })
    }
}
