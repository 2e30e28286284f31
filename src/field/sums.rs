//! The sums of a parameter gradient.

use std::ops::Range;

use crate::ops::{local_size, type_code};
use crate::runtime::{Grid, WORK_PER_BYTE, kernels};
use crate::{Context, DType, Result, Tensor};

/// The parameters of a workgroup whose invocations share their parts.
const SPLIT_ELEMENTS: u32 = 16;

/// A gradient in `f32` that kernels add to.
#[derive(Clone)]
pub(super) struct Sums {
    pub gradient: Tensor,
    /// They set its first word if what they add is not finite. A whole gradient has a second word for
    /// its parts, so that their kernels need no barrier against the network's.
    pub overflow: Tensor,
}

impl Sums {
    pub fn zeros(context: &Context, len: usize) -> Result<Self> {
        let gradient = Tensor::zeros(context, [len], DType::F32)?;
        Ok(Self { gradient, overflow: Tensor::zeros(context, [2], DType::U32)? })
    }

    pub fn part(&self, range: Range<usize>) -> Result<Self> {
        let overflow = self.overflow.slice(0, self.overflow.len() - 1..)?;
        Ok(Self { gradient: self.gradient.slice(0, range)?, overflow })
    }

    /// Adds contiguous floats, from parameter `first` on.
    pub fn add(&self, first: usize, source: &Tensor) -> Result<()> {
        self.add_parts(first, &source.view([1, source.len()])?)
    }

    /// Adds all rows of a contiguous matrix of floats, from parameter `first` on.
    pub fn add_parts(&self, first: usize, source: &Tensor) -> Result<()> {
        let (context, parts, count) = (source.context(), source.shape()[0], source.shape()[1]);
        let threads = local_size(context);
        let splits = if parts > 1 { threads / SPLIT_ELEMENTS } else { 1 };
        let workgroups = count.div_ceil((threads / splits) as usize);
        let grid = Grid::of_workgroups("field_accumulate", [workgroups, 1, 1], threads);
        kernels::FieldAccumulate {
            element_type: type_code(source.dtype()),
            splits,
            source: source.input(),
            gradient: self.gradient.slice(0, first..first + count)?.output(),
            overflow: self.overflow.slice(0, ..1)?.output(),
            count: count as u32,
            parts: parts as u32,
        }
        .launch(context, grid.with_work(4 * (source.len() + 2 * count) as u64 * WORK_PER_BYTE))
    }
}
