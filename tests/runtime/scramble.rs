//! The host's side of `tests/shaders/scramble.comp`.

pub const SPIRV: &[u8] = include_bytes!("../shaders/spirv/scramble.spv");

/// A key that is far from those of other numbers.
pub fn key(number: u32) -> u32 {
    number.wrapping_mul(0x9e37_79b8)
}

/// What the shader writes.
pub fn expected(seed: u32, key: u32) -> u32 {
    (0..24).fold(seed, |item, i| {
        (item ^ item >> 7).wrapping_mul(key.wrapping_add(2 * i) | 0x4000_0001).wrapping_add(i)
    })
}
