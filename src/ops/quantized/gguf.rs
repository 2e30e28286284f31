//! GGUF's tensor types, and the layout that each is repacked into.

use std::fmt;

use super::layout::Format;
use super::{NAME, Quantized, Source};
use crate::runtime::Context;
use crate::runtime::kernels::codes::*;
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// So much of a matrix is uploaded at a time, so that the device never holds a large one twice.
const UPLOAD_BYTES: usize = 16 << 20;

/// A type of GGUF's tensors that [`PackedWeights::from_gguf`](crate::PackedWeights::from_gguf) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, missing_docs, reason = "the names are GGUF's")]
#[non_exhaustive]
#[repr(u32)]
pub enum GgufType {
    F16 = FROM_F16,
    BF16 = FROM_BF16,
    Q4_0 = FROM_Q4_0,
    Q4_1 = FROM_Q4_1,
    Q5_0 = FROM_Q5_0,
    Q5_1 = FROM_Q5_1,
    Q8_0 = FROM_Q8_0,
    Q4_K = FROM_Q4_K,
    Q5_K = FROM_Q5_K,
    Q6_K = FROM_Q6_K,
    IQ4_NL = FROM_IQ4_NL,
    IQ4_XS = FROM_IQ4_XS,
}

impl GgufType {
    /// Every type.
    pub const ALL: &[Self] = {
        use GgufType::*;
        &[F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS]
    };

    /// The type that a GGUF file gives this number.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&known| known as u32 == number)
    }

    /// The weights of one block.
    pub fn block_len(self) -> usize {
        self.describe().0[0]
    }

    /// The bytes of one block.
    pub fn block_bytes(self) -> usize {
        self.describe().0[1]
    }

    fn describe(self) -> ([usize; 2], Format) {
        let of = Format::new;
        match self {
            Self::F16 => ([1, 2], of(LEVELS_F16, SCALES_NONE, SHIFT_NONE)),
            Self::BF16 => ([1, 2], of(LEVELS_BF16, SCALES_NONE, SHIFT_NONE)),
            Self::Q4_0 => ([32, 18], of(LEVELS_4, SCALES_F16, SHIFT_NONE)),
            Self::Q4_1 => ([32, 20], of(LEVELS_4, SCALES_F16, SHIFT_OFFSET)),
            Self::Q5_0 => ([32, 22], of(LEVELS_5, SCALES_F16, SHIFT_NONE)),
            Self::Q5_1 => ([32, 24], of(LEVELS_5, SCALES_F16, SHIFT_OFFSET)),
            Self::Q8_0 => ([32, 34], of(LEVELS_8, SCALES_F16, SHIFT_NONE)),
            Self::Q4_K => ([256, 144], of(LEVELS_4, SCALES_NESTED, SHIFT_OFFSET)),
            Self::Q5_K => ([256, 176], of(LEVELS_5, SCALES_NESTED, SHIFT_OFFSET)),
            Self::Q6_K => {
                ([256, 210], Format { group_len: 16, ..of(LEVELS_6, SCALES_NESTED, SHIFT_NONE) })
            }
            Self::IQ4_NL => ([32, 18], of(LEVELS_IQ4, SCALES_F16, SHIFT_NONE)),
            Self::IQ4_XS => ([256, 136], of(LEVELS_IQ4, SCALES_NESTED, SHIFT_OFFSET)),
        }
    }
}

impl fmt::Display for GgufType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Quantized {
    pub fn from_gguf(
        context: &Context,
        kind: GgufType,
        bytes: &[u8],
        [k, n]: [usize; 2],
    ) -> Result<Self> {
        let (block @ [block_len, block_bytes], format) = kind.describe();
        let line_bytes = (k / block_len).saturating_mul(block_bytes);
        if k % block_len != 0 || line_bytes.checked_mul(n) != Some(bytes.len()) {
            let reason = format!(
                "{} bytes are not {n} rows of {k} weights in {kind}, whose blocks hold {block_len} in {block_bytes} bytes",
                bytes.len()
            );
            return Err(Error::invalid(NAME, reason));
        }
        let packed = Self::allocate(context, format, [k, n])?;
        let step = (UPLOAD_BYTES / line_bytes).max(1);
        for (first, part) in (0..).step_by(step).zip(bytes.chunks(step * line_bytes)) {
            let count = part.len() / line_bytes;
            let codes = Tensor::from_bytes(context, part, [count, line_bytes], DType::U8)?;
            let source =
                Source { format: kind as u32, block, codes: &codes, parameters: None, flip: 0 };
            packed.with_lines(packed.lines.stepped(0, first..first + count, 1)).pack(source)?;
        }
        Ok(packed)
    }
}
