//! How a quantised tensor lies on the device: as packed weights if the matmul kernels can take it, and
//! otherwise as its values and scales.

use burn_backend::quantization::{QuantLevel, QuantScheme};
use burn_backend::{DType, Shape, TensorMetadata};
use vkiln::DType::{I8, U8};
use vkiln::{AffineBlocks, PackedWeights, PadMode, Quantization, Result, Tensor};

use crate::{VkilnDevice, VkilnTensor};

/// A smaller matrix is not worth packing.
const MIN_PACKED: usize = 4096;
/// The kernels' blocks are a multiple of this.
const BLOCK_STEP: usize = 16;

/// A tensor as it was quantised, before any permutation.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub shape: Shape,
    levels: Levels,
    /// `[blocks, 1]` of `f32`, unless the packed weights hold them.
    scales: Option<VkilnTensor>,
    pub device: VkilnDevice,
}

#[derive(Clone, Debug)]
enum Levels {
    Bytes(VkilnTensor),
    /// Along one axis, two to a byte.
    Nibbles(VkilnTensor),
    /// Blocks run along the rows, so with those the weights are the matrix's transpose.
    Packed(Box<PackedWeights>, Quantization),
}

/// `[rows, len]` of small `i8` as `[rows, len / 2]`, with the first of two in the low half.
fn narrowed(levels: &Tensor) -> Result<Tensor> {
    let even = levels.pad([(0, levels.shape()[1] as isize % 2)], PadMode::Constant(0.into()))?;
    let [low, high] = [0, 1].map(|first| even.slice_step(1, first..even.shape()[1], 2));
    low?.expr().and(15).or(high?.expr().shl(4)).eval()
}

/// The inverse.
fn widened(pairs: &Tensor, len: usize) -> Result<Tensor> {
    let shifts = Tensor::from_slice(pairs.context(), &[0u8, 4], [2])?;
    let nibbles =
        pairs.unsqueeze(2)?.expr().cast(vkiln::DType::I32).and(255).cast(U8).shr(&shifts).and(15);
    let levels = (nibbles.xor(8).cast(I8) - 8).eval()?;
    levels.reshape([pairs.shape()[0], 2 * pairs.shape()[1]])?.slice(1, ..len)
}

impl Stored {
    pub fn new(values: VkilnTensor, scales: VkilnTensor, scheme: &QuantScheme) -> Self {
        let (shape, device, bits) =
            (values.shape(), values.device().clone(), scheme.value.size_bits().max(4));
        let len = shape.num_elements();
        let plain = |levels| Self {
            shape: shape.clone(),
            levels,
            scales: Some(scales.clone()),
            device: device.clone(),
        };
        // A failure stays in the tensors, for whatever reads them.
        let (Ok(levels), Ok(factors)) = (values.tensor(), scales.tensor()) else {
            return plain(Levels::Bytes(values));
        };
        let block_len = match (&shape[..], scheme.level) {
            _ if len < MIN_PACKED => None,
            (&[rows, _], QuantLevel::Tensor) => Some(rows),
            (&[_, columns], QuantLevel::Block(size)) => Some(size.num_elements()).filter(|&size| {
                size == columns || (size % BLOCK_STEP == 0 && columns.is_multiple_of(size))
            }),
            _ => None,
        };
        let Some(how) = block_len.map(|block_len| Quantization::new(bits, block_len)) else {
            return plain(match bits {
                4 if len > 1 => Levels::Nibbles(
                    values.derive([1, len.div_ceil(2)], |x| narrowed(&x.reshape([1, len])?)),
                ),
                _ => Levels::Bytes(values),
            });
        };
        let has_blocks = scheme.level != QuantLevel::Tensor;
        let pack = || {
            let lines = if has_blocks { levels.clone() } else { levels.t()? };
            let [count, k] = [0, 1].map(|axis| lines.shape()[axis]);
            let scales = if has_blocks {
                factors.reshape([count, k / how.block_len()])?
            } else {
                factors.clone()
            };
            let levels = if bits == 4 { narrowed(&lines)? } else { lines };
            PackedWeights::from_affine(&AffineBlocks { levels, scales, zero_points: None }, how, k)
        };
        match pack() {
            Ok(weights) => Self {
                scales: (!has_blocks).then(|| scales.clone()),
                ..plain(Levels::Packed(Box::new(weights), how))
            },
            Err(error) => plain(Levels::Bytes(VkilnTensor::new(
                &device,
                DType::I8,
                shape.clone(),
                Err(error),
            ))),
        }
    }

    /// The matrix or its transpose as packed weights, if it is stored so.
    pub fn weights(&self, transposed: bool) -> Option<Result<PackedWeights>> {
        let Levels::Packed(weights, _) = &self.levels else { return None };
        Some(if transposed == self.scales.is_none() {
            Ok((**weights).clone())
        } else {
            weights.t()
        })
    }

    /// The values as `i8`, and the scales as `[blocks, 1]`.
    pub fn parts(&self) -> (VkilnTensor, VkilnTensor) {
        let of = |dtype, shape: Shape, value| VkilnTensor::new(&self.device, dtype, shape, value);
        let (values, packed_scales) = match &self.levels {
            Levels::Bytes(values) => (values.clone(), Err(vkiln::Error::Abandoned)),
            Levels::Nibbles(pairs) => {
                let unpack = |pairs: &Tensor| {
                    widened(pairs, self.shape.num_elements())?.reshape(&self.shape[..])
                };
                (pairs.derive(self.shape.clone(), unpack), Err(vkiln::Error::Abandoned))
            }
            Levels::Packed(weights, how) => {
                let blocks = weights.to_affine(*how, I8);
                let values = blocks.clone().and_then(|AffineBlocks { levels, .. }| {
                    let lines = if how.bits() == 4 {
                        widened(&levels, weights.shape()[0])?
                    } else {
                        levels
                    };
                    if self.scales.is_none() { Ok(lines) } else { lines.t() }
                });
                let scales =
                    blocks.and_then(|blocks| blocks.scales.reshape([blocks.scales.len(), 1]));
                (of(DType::I8, self.shape.clone(), values), scales)
            }
        };
        (
            values,
            self.scales.clone().unwrap_or_else(|| of(DType::F32, [1, 1].into(), packed_scales)),
        )
    }
}
