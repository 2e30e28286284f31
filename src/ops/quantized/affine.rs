//! Weights that are `scale · (level − zero point)`, in blocks along K: as ONNX and Burn have them, and as
//! a float matrix is quantised.

use super::layout::{BLOCK_LEN, Format};
use super::{NAME, Quantized, Source};
use crate::ops::check_float;
use crate::runtime::kernels::codes;
use crate::tensor::DType::{self, F16, F32, I8, U8};
use crate::tensor::{MAX_ELEMENTS, Tensor};
use crate::{Axes, Error, PadMode, Result};

/// How levels are grouped, for [`AffineBlocks`] and [`PackedWeights::quantize`](crate::PackedWeights::quantize).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Quantization {
    bits: usize,
    block_len: usize,
    symmetric: bool,
}

impl Quantization {
    /// Levels of 4 or 8 `bits`, with a scale for each `block_len` neighbours along K. That is a multiple
    /// of 16, or at least K.
    pub fn new(bits: usize, block_len: usize) -> Self {
        Self { bits, block_len, symmetric: true }
    }

    /// Whether quantising leaves out the zero points, as it does by default. They cost as much memory as
    /// the scales, and lower the error of blocks whose weights are not centred on 0.
    pub fn symmetric(self, symmetric: bool) -> Self {
        Self { symmetric, ..self }
    }

    /// The bits of a level.
    pub fn bits(self) -> usize {
        self.bits
    }

    /// The weights that share a scale.
    pub fn block_len(self) -> usize {
        self.block_len
    }

    /// The length of the layout's groups, each of which lies within one block, or what is wrong.
    fn group_len(self, k: usize) -> Result<usize> {
        let Self { bits, block_len, .. } = self;
        match block_len {
            _ if bits != 4 && bits != 8 => {
                Err(Error::unsupported(NAME, format!("levels have 4 or 8 bits, not {bits}")))
            }
            _ if block_len >= k.max(1) => Ok(k.clamp(BLOCK_LEN, MAX_ELEMENTS).next_power_of_two()),
            1.. if block_len % 16 == 0 => Ok(1 << block_len.trailing_zeros()),
            _ => Err(Error::unsupported(
                NAME,
                format!("blocks of {block_len} are no multiple of 16, and shorter than K, {k}"),
            )),
        }
    }
}

/// K × N weights as `scale · (level − zero point)`, with a row for each of their N columns.
#[derive(Clone, Debug)]
pub struct AffineBlocks {
    /// `[N, bytes]` of `u8`, or of `i8` for signed levels. With 4 bits, the first of two is in the low half.
    /// Levels past K are ignored.
    pub levels: Tensor,
    /// `[N, blocks]` of floats, or what broadcasts to that.
    pub scales: Tensor,
    /// Likewise, of any type. The default is the middle of the levels: 0 for signed ones, and else 8 or 128.
    pub zero_points: Option<Tensor>,
}

/// The bit to invert in a level that is `signed` or not, and what that adds to it.
fn recoding(bits: usize, signed: bool) -> (u32, f64) {
    match (bits, signed) {
        (4, true) => (8, 8.0),
        (8, false) => (0x80, -128.0),
        _ => (0, 0.0),
    }
}

/// `[N, K]` of levels as `[N, K / 2]` of bytes.
fn nibble_pairs(levels: &Tensor) -> Result<Tensor> {
    let even = match levels.shape()[1] % 2 {
        0 => levels.clone(),
        _ => levels.pad([(0, 1)], PadMode::Constant(0.into()))?,
    };
    let [low, high] = [0, 1].map(|first| even.stepped(1, first..even.shape()[1], 2));
    low.expr().and(15).or(high.expr().shl(4)).eval()
}

impl Quantized {
    pub fn from_affine(blocks: &AffineBlocks, how: Quantization, k: usize) -> Result<Self> {
        let (AffineBlocks { levels, scales, zero_points }, group_len) = (blocks, how.group_len(k)?);
        let n = match (levels.dtype(), levels.shape()) {
            (U8 | I8, &[n, bytes]) if bytes * 8 / how.bits >= k => n,
            _ => {
                let reason = format!(
                    "{levels:?} is not a matrix of bytes with {k} levels of {} bits in each row",
                    how.bits
                );
                return Err(Error::invalid(NAME, reason));
            }
        };
        check_float(NAME, scales)?;
        let (flip, added) = recoding(how.bits, levels.dtype() == I8);
        // An f16 holds any zero point of one byte.
        let is_small =
            scales.dtype() == F16 && zero_points.as_ref().is_none_or(|z| z.dtype().size() == 1);
        let (dtype, scales_code) =
            if is_small { (F16, codes::SCALES_F16) } else { (F32, codes::SCALES_F32) };
        let levels_code = if how.bits == 4 { codes::LEVELS_4 } else { codes::LEVELS_8 };
        let shift = if zero_points.is_some() { codes::SHIFT_ZERO_POINT } else { codes::SHIFT_NONE };
        let format = Format { group_len, ..Format::new(levels_code, scales_code, shift) };
        let packed = Self::allocate(levels.context(), format, [k, n])?;

        let (context, count) = (levels.context(), k.div_ceil(how.block_len));
        let repeats = if count == 1 { 1 } else { how.block_len / group_len };
        let by_group = |given: &Tensor, added: f64| {
            context.check_same(given.context(), NAME)?;
            let misfit = |_| {
                Error::invalid(
                    NAME,
                    format!("{given:?} is not one for each of {n} × {count} blocks"),
                )
            };
            let each = given
                .broadcast_to([n, count])
                .map_err(misfit)?
                .unsqueeze(2)?
                .broadcast_to([n, count, repeats])?;
            let exact = each.expr().cast(F32);
            let groups = if added == 0.0 { exact } else { exact + added }.cast(dtype).eval()?;
            match format.groups(k).saturating_sub(count * repeats) {
                0 => groups.reshape([n, count * repeats]),
                missing => groups
                    .reshape([n, count * repeats])?
                    .pad([(0, missing as isize)], PadMode::Edge),
            }
        };
        let parts =
            [Some(by_group(scales, 0.0)), zero_points.as_ref().map(|given| by_group(given, added))];
        let parts = parts.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        let parameters = Tensor::stack(&parts, 2)?.contiguous()?;
        let (codes, block) = (&levels.contiguous()?, [8 / how.bits, 1]);
        packed.pack(Source {
            format: codes::FROM_AFFINE,
            block,
            codes,
            parameters: Some(&parameters),
            flip,
        })?;
        Ok(packed)
    }

    /// The inverse of [`from_affine`](Self::from_affine), with scales and zero points in `f32`.
    pub fn to_affine(&self, how: Quantization, levels_type: DType) -> Result<AffineBlocks> {
        let (levels_code, group_len) = (self.format.levels, how.group_len(self.len)?);
        let fits = levels_code == if how.bits == 4 { codes::LEVELS_4 } else { codes::LEVELS_8 }
            && [codes::SCALES_F16, codes::SCALES_F32].contains(&self.format.scales)
            && self.format.shift != codes::SHIFT_OFFSET
            && group_len == self.format.group_len;
        if !fits || ![U8, I8].contains(&levels_type) {
            return Err(Error::invalid(
                NAME,
                format!("these weights are not {levels_type} in {how:?}"),
            ));
        }
        let (flip, added) = recoding(how.bits, levels_type == I8);
        let levels = self.unpack(codes::UNPACK_LEVELS, 1, U8)?.xor(flip)?;
        let levels =
            if how.bits == 4 { nibble_pairs(&levels)? } else { levels }.with_dtype(levels_type);
        let part = |code| self.unpack(code, how.block_len.min(self.len), F32);
        let zero_points = (self.format.shift == codes::SHIFT_ZERO_POINT)
            .then(|| part(codes::UNPACK_ZERO_POINTS)?.sub(added));
        Ok(AffineBlocks {
            levels,
            scales: part(codes::UNPACK_SCALES)?,
            zero_points: zero_points.transpose()?,
        })
    }

    /// Rounds each weight of the `[N, K]` matrix to the nearest level of its block.
    pub fn quantize(rows: &Tensor, how: Quantization) -> Result<Self> {
        let [n, k] = [0, 1].map(|axis| rows.shape()[axis]);
        how.group_len(k).and(Self::check_shape([k, n]))?;
        let (block_len, top) = (how.block_len.min(k), f64::from((1 << how.bits) - 1));
        let (count, middle) = (k.div_ceil(block_len), (top + 1.0) / 2.0);
        let padded = match count * block_len - k {
            0 => rows.clone(),
            missing => rows.pad([(0, missing as isize)], PadMode::Constant(0.into()))?,
        };
        let x = padded.reshape([n, count, block_len])?;
        let low = x.min(Axes::keep(2))?.expr().cast(F32).minimum(0);
        let high = x.max(Axes::keep(2))?.expr().cast(F32).maximum(0);
        // There is one more level below the middle than above. The scale's sign turns it to the longer side.
        let exact = match how.symmetric {
            true => high.gt(-&low).select(-&high, -&low) / middle,
            false => &high / top - &low / top,
        };
        let dtype = if rows.dtype() == F16 { F16 } else { F32 };
        // Up by f16's least step, or a subnormal scale might round far down and clip.
        let least_step = if dtype == F16 { 0.5f64.powi(25) } else { 0.0 };
        let scales = (&exact + exact.sign() * least_step).cast(dtype).eval()?;
        let step = scales.expr().cast(F32);
        let step = step.eq(0).select(1, &step).eval()?;
        let zero_points = (!how.symmetric)
            .then(|| (-low / &step).round().clamp(0, top).cast(U8).eval())
            .transpose()?;
        let zero = zero_points.as_ref().map_or(middle.into(), |zero| zero.expr().cast(F32));
        let levels = ((x.expr().cast(F32) / &step).round() + zero).clamp(0, top).cast(U8).eval()?;
        let levels = levels.reshape([n, count * block_len])?;
        let blocks = AffineBlocks {
            levels: if how.bits == 4 { nibble_pairs(&levels)? } else { levels },
            scales: scales.squeeze(2)?,
            zero_points: zero_points.map(|zero| zero.squeeze(2)).transpose()?,
        };
        Self::from_affine(&blocks, how, k)
    }
}
