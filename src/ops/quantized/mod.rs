//! Quantised weights: their layout on the device, what they are packed from, and the kernels that multiply
//! by them. [`PackedWeights`](crate::PackedWeights) is their public face.

mod affine;
mod fragments;
mod fused;
mod gemm;
mod gemv;
mod gguf;
mod layout;
mod pairing;

pub use affine::{AffineBlocks, Quantization};
pub(super) use fused::{Fused, FusedKernel};
pub(super) use gemv::Gemv;
pub use gguf::GgufType;
use layout::Format;
pub(super) use pairing::{Heads, Pairing};

use super::{local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Context, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, MAX_ELEMENTS, Tensor};
use crate::{Error, Result};

const NAME: &str = "PackedWeights";

/// A matrix as lines of blocks. Each line stands alone, so joining or picking lines moves only words.
#[derive(Clone)]
pub(crate) struct Quantized {
    /// `[lines, pitch]` of `u32`, contiguous.
    pub lines: Tensor,
    format: Format,
    /// The weights of a line.
    len: usize,
    /// Whether a line is a row of the K × N matrix, and not a column.
    pub is_transposed: bool,
}

/// What `quantized_pack.comp` reads.
struct Source<'a> {
    /// One of `codes::FROM_*`.
    format: u32,
    /// The weights and the bytes of its blocks.
    block: [usize; 2],
    /// `[lines, bytes]`, contiguous.
    codes: &'a Tensor,
    parameters: Option<&'a Tensor>,
    flip: u32,
}

/// A grid with an invocation for each of `count` items of each line.
fn by_line(name: &'static str, count: usize, target: &Tensor) -> Grid {
    let threads = local_size(target.context()).min(count.next_power_of_two().max(32) as u32);
    Grid::of_workgroups(name, [count.div_ceil(threads as usize), target.len() / count, 1], threads)
        .with_work(8 * target.span().len * WORK_PER_BYTE)
}

impl Quantized {
    fn check_shape(shape: [usize; 2]) -> Result<()> {
        match shape.iter().all(|size| (1..=MAX_ELEMENTS).contains(size)) {
            true => Ok(()),
            false => {
                Err(Error::unsupported(NAME, format!("quantised weights cannot be {shape:?}")))
            }
        }
    }

    fn allocate(context: &Context, format: Format, [len, count]: [usize; 2]) -> Result<Self> {
        Self::check_shape([len, count])?;
        let lines = Tensor::allocate(NAME, context, &[count, format.pitch(len)], DType::U32)?;
        Ok(Self { lines, format, len, is_transposed: false })
    }

    /// Other lines of the same kind.
    pub fn with_lines(&self, lines: Tensor) -> Self {
        Self { lines, ..*self }
    }

    /// `[K, N]`.
    pub fn shape(&self) -> [usize; 2] {
        let count = self.lines.shape()[0];
        if self.is_transposed { [count, self.len] } else { [self.len, count] }
    }

    /// Whether the columns of both can be the lines of one matrix.
    pub fn joins(&self, other: &Self) -> bool {
        (self.format, self.len) == (other.format, other.len)
            && !self.is_transposed
            && !other.is_transposed
    }

    /// The type that holds each weight exactly.
    pub fn dtype(&self) -> DType {
        match self.format.levels {
            codes::LEVELS_F16 => DType::F16,
            codes::LEVELS_BF16 => DType::BF16,
            _ => DType::F32,
        }
    }

    fn pitch(&self) -> u32 {
        self.lines.shape()[1] as u32
    }

    fn pack(&self, Source { format, block, codes, parameters, flip }: Source) -> Result<()> {
        let halves = |plane: &Tensor| plane.len() * plane.dtype().size() / 2 / plane.shape()[0];
        kernels::QuantizedPack {
            source_format: format,
            source_len: block[0] as u32,
            source_bytes: block[1] as u32,
            format: [self.format.levels, self.format.scales, self.format.shift],
            source: codes.input(),
            parameters: parameters.map_or(Arg::Unused, Tensor::input),
            packed: self.lines.overwritten(),
            len: self.len as u32,
            pitch: self.pitch(),
            source_pitch: codes.shape()[1] as u32,
            parameter_halves: parameters.map_or(0, halves) as u32,
            flip,
        }
        .launch(codes.context(), by_line("quantized_pack", self.pitch() as usize, &self.lines))
    }

    /// A `part` of every `stride`-th weight, with a row for each line.
    fn unpack(&self, part: u32, stride: usize, dtype: DType) -> Result<Tensor> {
        let (context, count) = (self.lines.context(), self.len.div_ceil(stride));
        let target = Tensor::allocate(NAME, context, &[self.lines.shape()[0], count], dtype)?;
        if !target.is_empty() {
            kernels::QuantizedUnpack {
                part,
                output_type: type_code(dtype),
                format: self.format.constants(),
                weights: self.lines.input(),
                target: target.overwritten(),
                len: self.len as u32,
                pitch: self.pitch(),
                group_shift: self.format.group_shift(),
                count: count as u32,
                stride: stride as u32,
            }
            .launch(context, by_line("quantized_unpack", count, &target))?;
        }
        Ok(target)
    }

    /// The weights as floats of `dtype`, with a row for each line.
    pub fn dequantize(&self, dtype: DType) -> Result<Tensor> {
        self.unpack(codes::UNPACK_WEIGHTS, 1, dtype)
    }
}
