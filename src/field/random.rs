//! PCG32 as tiny-cuda-nn seeds it, so that a seed gives the same parameters.

const MULTIPLIER: u64 = 0x5851_f42d_4c95_7f2d;
const INCREMENT: u64 = 3;

#[derive(Clone)]
pub(super) struct Pcg32(u64);

/// What some steps do to the state: a multiplier and an increment.
#[derive(Clone, Copy)]
struct Jump(u64, u64);

impl Jump {
    const NONE: Self = Self(1, 0);
    const STEP: Self = Self(MULTIPLIER, INCREMENT);

    fn apply(self, state: u64) -> u64 {
        state.wrapping_mul(self.0).wrapping_add(self.1)
    }

    fn then(self, next: Self) -> Self {
        Self(self.0.wrapping_mul(next.0), next.apply(self.1))
    }
}

impl Pcg32 {
    pub fn new(seed: u64) -> Self {
        Self(Jump::STEP.apply(INCREMENT.wrapping_add(seed)))
    }

    fn next(&mut self) -> u32 {
        let state = self.0;
        self.0 = Jump::STEP.apply(state);
        ((((state >> 18) ^ state) >> 27) as u32).rotate_right((state >> 59) as u32)
    }

    /// From 0 to below 1.
    pub fn uniform(&mut self) -> f32 {
        (self.next() >> 9) as f32 / (1 << 23) as f32
    }

    pub fn skip(&mut self, outputs: usize) {
        let mut jump = Jump::STEP;
        for bit in 0..usize::BITS {
            if outputs >> bit & 1 == 1 {
                self.0 = jump.apply(self.0);
            }
            jump = jump.then(jump);
        }
    }

    /// The table with which `draw` of `field/grid.glsl` reaches any output.
    pub fn jump_table(&self) -> Vec<u32> {
        let (mut table, mut unit) = (vec![self.0, 0], Jump::STEP);
        for _byte in 0..8 {
            unit = (0..256).fold(Jump::NONE, |jump, _| {
                table.extend([jump.0, jump.1]);
                jump.then(unit)
            });
        }
        table.into_iter().flat_map(|long| [long as u32, (long >> 32) as u32]).collect()
    }
}

/// The first of two words from C++'s `std::seed_seq{seed}`, with which tiny-cuda-nn's trainer starts.
pub(super) fn trainer_seed(seed: u32) -> u64 {
    let (mut words, fold) = ([0x8b8b_8b8b_u32; 2], |x: u32| x ^ x >> 27);
    for k in 0..2 {
        let mixed = fold(words[k]).wrapping_mul(1_664_525);
        let seeded = mixed.wrapping_add(if k == 0 { 1 } else { seed.wrapping_add(1) });
        words[1 - k] = words[1 - k].wrapping_add(mixed).wrapping_add(seeded);
        words[k] = seeded;
    }
    for k in 0..2 {
        let sum = words[k].wrapping_add(words[1 - k].wrapping_mul(2));
        let mixed = fold(sum).wrapping_mul(1_566_083_941);
        words[1 - k] ^= mixed ^ mixed.wrapping_sub(k as u32);
        words[k] = mixed.wrapping_sub(k as u32);
    }
    words[0].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_seed_starts_as_in_tiny_cuda_nn_and_skipping_agrees() {
        let (mut stepped, mut skipped) = (Pcg32::new(1337), Pcg32::new(1337));
        assert_eq!([(); 3].map(|()| stepped.next()), [634_364_130, 2_023_056_239, 747_258_445]);
        skipped.skip(3);
        assert_eq!(skipped.next(), stepped.next());
    }

    #[test]
    fn the_trainer_s_seed_is_that_of_libstdc_plus_plus() {
        assert_eq!([0, 1337, u32::MAX].map(trainer_seed), [2061087650, 2150097757, 3176832897,]);
    }
}
