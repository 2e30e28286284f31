//! How quantised weights lie on the device. `ops/quantized/layout.glsl` describes the planes of a line.

use crate::ops::tuning::Name;
use crate::runtime::kernels::codes;

pub(super) const BLOCK_LEN: usize = codes::BLOCK_LEN as usize;

/// The `FORMAT` constants of the shaders, and their `group_shift`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Format {
    /// One of `codes::LEVELS_*`, `SCALES_*` and `SHIFT_*` each.
    pub levels: u32,
    pub scales: u32,
    pub shift: u32,
    /// The weights that share a scale: half a block, or a power of two of blocks.
    pub group_len: usize,
}

impl Format {
    pub const fn new(levels: u32, scales: u32, shift: u32) -> Self {
        Self { levels, scales, shift, group_len: BLOCK_LEN }
    }

    pub fn constants(self) -> [u32; 4] {
        [self.levels, self.scales, self.shift, self.block_groups() as u32]
    }

    pub fn block_groups(self) -> usize {
        (BLOCK_LEN / self.group_len).max(1)
    }

    pub fn group_shift(self) -> u32 {
        (self.group_len / BLOCK_LEN).max(1).ilog2()
    }

    /// Whether the levels are the weights themselves, in 16 bits.
    pub fn is_float(self) -> bool {
        self.scales == codes::SCALES_NONE
    }

    /// The vectors of 16 bytes that hold a block's codes.
    pub fn code_planes(self) -> usize {
        match self.levels {
            codes::LEVELS_8 => 2,
            _ if self.is_float() => 4,
            _ => 1,
        }
    }

    /// The scales of a line of `len` weights. Those of a last block that is not full count too.
    pub fn groups(self, len: usize) -> usize {
        len.next_multiple_of(BLOCK_LEN).div_ceil(self.group_len)
    }

    /// The words from line to line.
    pub fn pitch(self, len: usize) -> usize {
        let blocks = len.div_ceil(BLOCK_LEN);
        let high_words = match self.levels {
            codes::LEVELS_5 => blocks,
            codes::LEVELS_6 => 2 * blocks,
            _ => 0,
        };
        let parameters = self.groups(len) * if self.shift == codes::SHIFT_NONE { 1 } else { 2 };
        let parameter_words = match self.scales {
            codes::SCALES_F16 => parameters.div_ceil(2),
            codes::SCALES_F32 => parameters,
            codes::SCALES_NESTED => blocks.div_ceil(2) + blocks.div_ceil(8),
            _ => 0,
        };
        4 * (self.code_planes() * blocks + high_words.div_ceil(4) + parameter_words.div_ceil(4))
    }

    /// Adds itself to the name of a problem in the tuning file.
    pub fn named(self, name: Name) -> Name {
        name.with_list("format", self.constants()).with("group", self.group_len)
    }
}
