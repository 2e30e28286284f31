//! Squeeze-and-excite in two dispatches: each channel of an image is scaled by a gate, which two small
//! layers compute from the channels' means.

use super::window::{spatial_rank, vector_width_along, with_three_axes};
use super::{Activation, check_float, checks_overflow, local_size, overflow_word, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

const NAME: &str = "squeeze_excite";
/// The fewest and the most pixels of one invocation.
const PIXELS: [usize; 2] = [4, 1024];
/// The workgroups that keep a compute unit busy.
const FULL_UNIT: usize = 4;
/// Every workgroup of the second kernel adds up all parts of its image, so it should have few.
const FEW_PARTS: usize = 256;

/// The layers, whose tensors are `f32`.
pub(crate) struct Excitation<'a> {
    /// `[channels, hidden]` and `[hidden]`.
    pub first: [&'a Tensor; 2],
    pub activation: Option<Activation>,
    /// `[hidden, channels]` and `[channels]`.
    pub second: [&'a Tensor; 2],
    /// The slope and the offset of a hard sigmoid. Without them the gate is the sigmoid.
    pub hard_gate: Option<[f32; 2]>,
}

impl Excitation<'_> {
    pub const MAX_HIDDEN: usize = codes::EXCITE_MAX_HIDDEN as usize;
    /// This bounds the parts that a workgroup adds up.
    pub const MAX_CHANNELS: usize = 1 << 14;

    /// The number of hidden units, if the layers fit `channels`.
    fn hidden(&self, channels: usize) -> Result<usize> {
        let (hidden, all) = (self.first[1].len(), [self.first, self.second].concat());
        let shapes: [&[usize]; 4] =
            [&[channels, hidden], &[hidden], &[hidden, channels], &[channels]];
        let fit = |(tensor, shape): (&&Tensor, &[usize])| {
            (tensor.dtype(), tensor.shape()) == (DType::F32, shape)
        };
        if all.iter().zip(shapes).all(fit)
            && (1..=Self::MAX_HIDDEN).contains(&hidden)
            && channels <= Self::MAX_CHANNELS
        {
            return Ok(hidden);
        }
        Err(Error::invalid(NAME, format!("the layers {all:?} do not fit {channels} channels")))
    }
}

impl Tensor {
    /// The scaled image, as channels-last `dtype`.
    pub(crate) fn squeeze_excite(&self, layers: &Excitation, dtype: DType) -> Result<Tensor> {
        check_float(NAME, self)?;
        spatial_rank(NAME, self.shape())?;
        let (context, [batch, channels]) = (self.context(), [0, 1].map(|axis| self.shape()[axis]));
        let (hidden, source) = (layers.hidden(channels)?, self.channels_last()?);
        let target = Tensor::allocate_channels_last(NAME, context, self.shape(), dtype)?;
        if self.is_empty() {
            return Ok(target);
        }
        let [first, hidden_bias] = layers.first.map(Tensor::contiguous);
        let [second, gate_bias] = layers.second.map(Tensor::contiguous);

        let (pixels, threads) = (self.len() / (batch * channels), local_size(context));
        let width = vector_width_along(&with_three_axes(&source), 1, 8);
        let slices = channels.div_ceil(codes::EXCITE_SLICE as usize);
        let runs = (channels / width).div_ceil(slices);
        let step = threads as usize / runs;
        let wanted =
            (context.description().filling(FULL_UNIT) / batch).min(FEW_PARTS).div_ceil(slices);
        let each = pixels.div_ceil(wanted.max(1) * step).next_multiple_of(PIXELS[0]).min(PIXELS[1]);
        let (chunk, chunks) = (each * step, pixels.div_ceil(each * step));
        let parts = Tensor::allocate(NAME, context, &[batch, chunks * slices, hidden], DType::F32)?;
        let grid = |name| {
            Grid::of_workgroups(name, [slices, chunks, batch], threads)
                .with_work(2 * source.span().len * WORK_PER_BYTE)
        };
        kernels::Squeeze {
            input_type: type_code(source.dtype()),
            width: width as u32,
            source: source.input(),
            weights: first?.input(),
            parts: parts.overwritten(),
            pixels: pixels as u32,
            chunk: chunk as u32,
            channels: channels as u32,
            runs: runs as u32,
            hidden: hidden as u32,
            chunks: chunks as u32,
            slices: slices as u32,
        }
        .launch(context, grid("squeeze"))?;
        let ([slope, offset], detects_overflow) =
            (layers.hard_gate.unwrap_or_default(), checks_overflow(dtype));
        kernels::Excite {
            input_type: type_code(source.dtype()),
            output_type: type_code(dtype),
            width: width as u32,
            detects_overflow,
            hard_gate: layers.hard_gate.is_some(),
            epilogue: Activation::constants(layers.activation),
            source: source.input(),
            parts: parts.input(),
            hidden_bias: hidden_bias?.input(),
            weights: second?.input(),
            gate_bias: gate_bias?.input(),
            target: target.overwritten(),
            fault: overflow_word(detects_overflow),
            pixels: pixels as u32,
            chunk: chunk as u32,
            channels: channels as u32,
            runs: runs as u32,
            hidden: hidden as u32,
            part_count: (chunks * slices) as u32,
            slope,
            offset,
        }
        .launch(context, grid("excite"))?;
        Ok(target)
    }
}
