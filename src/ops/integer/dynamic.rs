//! ONNX's `DynamicQuantizeLinear`.

use std::cmp::Reverse;

use crate::ops::gemm::in_whole_runs;
use crate::ops::local_size;
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::DType::{F32, U8, U32};
use crate::{Result, Tensor};

const NAME: &str = "quantize_dynamic";
/// Up to so many runs of four elements, one workgroup does it all in one dispatch.
const MAX_LONE_QUADS: usize = 512;
const QUADS_PER_WORKGROUP: usize = 256;
/// Each workgroup reads the ranges of all.
const MAX_WORKGROUPS: usize = 256;

impl Tensor {
    /// Floats as `u8` levels that span their range and 0, with the scale and the zero point. The levels
    /// have the same order in memory.
    pub(crate) fn quantize_dynamically(&self) -> Result<[Tensor; 3]> {
        let context = self.context();
        let mut order = Vec::from_iter(0..self.rank());
        order.sort_by_key(|&axis| Reverse(self.strides()[axis]));
        let stored = self.with_axes(&order);
        let source = match self.is_empty() {
            true => Tensor::zeros(context, [4], F32)?,
            false => in_whole_runs(NAME, &stored.cast(F32)?.reshape([self.len()])?, 4)?,
        };
        let quads = source.len() / 4;
        let workgroups = if quads <= MAX_LONE_QUADS {
            1
        } else {
            quads.div_ceil(QUADS_PER_WORKGROUP).min(MAX_WORKGROUPS)
        };
        let levels = Tensor::allocate(NAME, context, source.shape(), U8)?;
        let (scale, zero_point) =
            (Tensor::allocate(NAME, context, &[], F32)?, Tensor::allocate(NAME, context, &[], U8)?);
        let grid = || {
            Grid::of_workgroups(NAME, [workgroups, 1, 1], local_size(context))
                .with_work(source.span().len * WORK_PER_BYTE)
        };
        let both = || kernels::QuantizeDynamic {
            measures: true,
            quantizes: true,
            source: source.input(),
            ranges: Arg::Unused,
            target: levels.overwritten(),
            scale: scale.overwritten(),
            zero_point: zero_point.overwritten(),
            quads: quads as u32,
            workgroups: workgroups as u32,
        };
        if workgroups == 1 {
            both().launch(context, grid())?;
        } else {
            let ranges = Tensor::allocate(NAME, context, &[workgroups, 2], U32)?;
            kernels::QuantizeDynamic {
                quantizes: false,
                target: ranges.overwritten(),
                scale: Arg::Unused,
                zero_point: Arg::Unused,
                ..both()
            }
            .launch(context, grid())?;
            kernels::QuantizeDynamic { measures: false, ranges: ranges.input(), ..both() }
                .launch(context, grid())?;
        }
        let mut back = Vec::from_iter(0..self.rank());
        back.sort_by_key(|&place| order[place]);
        Ok([
            levels.slice(0, ..self.len())?.view(stored.shape())?.with_axes(&back),
            scale,
            zero_point,
        ])
    }
}
