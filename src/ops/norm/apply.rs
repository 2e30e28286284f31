//! Normalises with statistics that are already known.

use super::options::{Operands, optional};
use crate::Result;
use crate::ops::divisor::Divisor;
use crate::ops::tuning::{Candidate, Name, run_best};
use crate::ops::{Activation, checks_overflow, local_size, overflow_word, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Grid, WORK_PER_BYTE};
use crate::tensor::Tensor;

pub(super) struct Apply {
    /// Contiguous, with three axes, and not empty.
    pub source: Tensor,
    /// The centres and the normalizers that the shader describes: contiguous, and of one type.
    pub statistics: (Tensor, Tensor),
    /// The stride of the statistics along each of the source's axes, times `group`.
    pub statistic_strides: [usize; 3],
    pub group: usize,
    /// The strides of the weight and the bias.
    pub affine_strides: [usize; 3],
}

/// The vec4s that one invocation normalises.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Unroll(usize);

impl Candidate for Unroll {
    fn name(self) -> Name {
        Name::new("apply").with("unroll", self.0)
    }
}

impl Apply {
    /// The normalised source. The residual is not added here.
    pub fn apply(mut self, operands: &Operands) -> Result<Tensor> {
        if !self.source.is_aligned(4) {
            self.source = self.source.duplicate()?;
        }
        let source = &self.source;
        let problem = || {
            Name::new(operands.name)
                .with("output", operands.output)
                .with_list("shape", source.shape())
                .with_list("statistic_strides", self.statistic_strides)
                .with("affine", operands.affine().count())
        };
        let unrolls = || [1, 2, 4].map(Unroll).into();
        run_best(source.context(), problem, Unroll(2), unrolls, |unroll| {
            self.launch(operands, unroll)
        })
    }

    /// How a vec4 of elements loads its values from tables with these `strides`.
    fn look_up(&self, strides: [usize; 3], is_aligned: bool) -> u32 {
        match (self.source.shape()[2] % 4, strides[2]) {
            (0, 0) => codes::LOOK_UP_BROADCAST,
            (0, _) if is_aligned => codes::LOOK_UP_VECTOR,
            _ => codes::LOOK_UP_SCALAR,
        }
    }

    fn launch(&self, operands: &Operands, Unroll(unroll): Unroll) -> Result<Tensor> {
        let Self { source, statistics: (centres, normalizers), group, .. } = self;
        let (context, threads) = (source.context(), local_size(source.context()));
        let target = Tensor::allocate(operands.name, context, source.shape(), operands.output)?;
        let work = 3 * source.len() as u64 * source.dtype().size() as u64 * WORK_PER_BYTE;
        let groups = [source.len().div_ceil(4 * unroll * threads as usize), 1, 1];
        let statistics_aligned = *group == 1 && centres.is_aligned(4) && normalizers.is_aligned(4);
        let affine_aligned = operands.affine().all(|table| table.is_aligned(4));
        // In channels-last, the four channels of a vec4 may all be of one group.
        let statistic_look_up = match self.statistic_strides[2] == 1 && group % 4 == 0 {
            true => codes::LOOK_UP_BROADCAST,
            false => self.look_up(self.statistic_strides, statistics_aligned),
        };
        let detects_overflow = checks_overflow(operands.output);
        kernels::NormalizeApply {
            norm: operands.code,
            input_type: type_code(source.dtype()),
            output_type: type_code(operands.output),
            detects_overflow,
            masked_is_nan: operands.masked_is_nan,
            statistic_type: type_code(centres.dtype()),
            affine_type: operands.affine_type(),
            statistic_look_up,
            affine_look_up: self.look_up(self.affine_strides, affine_aligned),
            has_weight: operands.weight.is_some(),
            has_bias: operands.bias.is_some(),
            grouped: *group > 1,
            unroll: unroll as u32,
            epilogue: Activation::constants(operands.activation),
            source: source.input(),
            centres: centres.input(),
            normalizers: normalizers.input(),
            weight: optional(&operands.weight),
            bias: optional(&operands.bias),
            target: target.output(),
            fault: overflow_word(detects_overflow),
            count: source.len() as u32,
            middle: Divisor::words(source.shape()[1]),
            inner: Divisor::words(source.shape()[2]),
            statistic_strides: self.statistic_strides.map(|stride| stride as u32),
            affine_strides: self.affine_strides.map(|stride| stride as u32),
            group: Divisor::words(*group),
            epsilon: operands.epsilon,
        }
        .launch(context, Grid::of_workgroups(operands.name, groups, threads).with_work(work))?;
        Ok(target)
    }
}
