//! Division by multiplication, for sizes that a kernel divides by for each element.

use bytemuck::{Pod, Zeroable};

/// The `Divisor` of `include/divisor.glsl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// For a `value` below 2^31. Dividing by 0 leaves a number as it is.
    pub fn new(value: usize) -> Self {
        let divisor = value.max(1) as u64;
        let shift = divisor.next_power_of_two().ilog2();
        let multiplier = (((1 << shift) - divisor) << 32) / divisor + 1;
        Self { value: value as u32, multiplier: multiplier as u32, shift }
    }

    /// As a push constant.
    pub fn words(value: usize) -> [u32; 3] {
        bytemuck::cast(Self::new(value))
    }
}
