//! Random tensors of GGUF's types, and the weights that they stand for.

use vkiln::DType::F32;
use vkiln::GgufType::{self, *};
use vkiln::{Context, PackedWeights, bf16, f16};

use crate::array::Array;

const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// A K × N matrix that follows from its seed.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub kind: GgufType,
    pub shape: [usize; 2],
    pub seed: u64,
}

impl Matrix {
    pub fn new(kind: GgufType, k: usize, n: usize) -> Self {
        Self { kind, shape: [k, n], seed: 1 }
    }

    /// Any bits, but for factors that keep the weights near 1 or below.
    pub fn bytes(self) -> Vec<u8> {
        let (mut random, size) = (fastrand::Rng::with_seed(self.seed), self.kind.block_bytes());
        let mut bytes = vec![0; self.shape[0] / self.kind.block_len() * self.shape[1] * size];
        random.fill(&mut bytes);
        let (places, greatest): (&[usize], f32) = match self.kind {
            F16 | BF16 => (&[0], 1.0),
            Q4_1 | Q5_1 => (&[0, 2], 0.05),
            Q4_K | Q5_K => (&[0, 2], 1e-3),
            Q6_K => (&[208], 3e-4),
            IQ4_XS => (&[0], 3e-4),
            Q8_0 | IQ4_NL => (&[0], 0.01),
            _ => (&[0], 0.1),
        };
        for (block, &at) in (0..bytes.len())
            .step_by(size)
            .flat_map(|block| places.iter().map(move |at| (block, at)))
        {
            let value = greatest * (2.0 * random.f32() - 1.0);
            let bits = if self.kind == BF16 {
                bf16::from_f32(value).to_bits()
            } else {
                f16::from_f32(value).to_bits()
            };
            bytes[block + at..][..2].copy_from_slice(&bits.to_le_bytes());
        }
        bytes
    }

    pub fn pack(self, context: &Context) -> vkiln::Result<PackedWeights> {
        PackedWeights::from_gguf(context, self.kind, &self.bytes(), self.shape)
    }

    pub fn weights(self) -> Array {
        let (bytes, [k, n]) = (self.bytes(), self.shape);
        let items =
            bytes.chunks(self.kind.block_bytes()).flat_map(|block| decode(self.kind, block));
        Array::new(F32, &[n, k], items.map(f64::from)).transpose(0, 1)
    }
}

/// The low halves of some bytes, and then the high ones.
fn nibbles(bytes: &[u8]) -> impl Iterator<Item = u8> {
    [0, 4].into_iter().flat_map(move |shift| bytes.iter().map(move |byte| byte >> shift & 15))
}

fn decode(kind: GgufType, block: &[u8]) -> Vec<f32> {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let with_fifth = |at: usize| {
        let fifth = move |index: usize| (block[at + index / 8] >> (index % 8) & 1) << 4;
        nibbles(&block[at + 4..]).enumerate().map(move |(index, low)| f32::from(low | fifth(index)))
    };
    let table = |code: u8| f32::from(IQ4_LEVELS[usize::from(code)]);
    match kind {
        F16 => vec![half(0)],
        BF16 => vec![bf16::from_le_bytes([block[0], block[1]]).to_f32()],
        Q4_0 => nibbles(&block[2..]).map(|q| half(0) * (f32::from(q) - 8.0)).collect(),
        Q4_1 => nibbles(&block[4..]).map(|q| half(0) * f32::from(q) + half(2)).collect(),
        Q5_0 => with_fifth(2).map(|q| half(0) * (q - 16.0)).collect(),
        Q5_1 => with_fifth(4).map(|q| half(0) * q + half(2)).collect(),
        Q8_0 => block[2..].iter().map(|&q| half(0) * f32::from(q as i8)).collect(),
        IQ4_NL => nibbles(&block[2..]).map(|q| half(0) * table(q)).collect(),
        IQ4_XS => {
            let weight = |(index, q): (usize, u8)| {
                let part = index / 32;
                let (low, high) = (
                    block[4 + part / 2] >> (part % 2 * 4) & 15,
                    block[2 + part / 4] >> (part % 4 * 2) & 3,
                );
                half(0) * (f32::from(low | high << 4) - 32.0) * table(q)
            };
            block[8..].chunks(16).flat_map(nibbles).enumerate().map(weight).collect()
        }
        Q6_K => {
            let weight = |(index, low): (usize, u8)| {
                let high = block[128 + index / 128 * 32 + index % 32] >> (index % 128 / 32 * 2) & 3;
                half(208)
                    * f32::from(block[192 + index / 16] as i8)
                    * (f32::from(low | high << 4) - 32.0)
            };
            block[..128].chunks(64).flat_map(nibbles).enumerate().map(weight).collect()
        }
        _ => {
            let weight = |(index, low): (usize, u8)| {
                let (part, packed) = (index / 32, &block[4..16]);
                let [scale, least] = match part {
                    0..4 => [packed[part] & 63, packed[part + 4] & 63],
                    _ => [
                        packed[part + 4] & 15 | packed[part - 4] >> 6 << 4,
                        packed[part + 4] >> 4 | packed[part] >> 6 << 4,
                    ],
                };
                let high = if kind == Q5_K { block[16 + index % 32] >> part & 1 } else { 0 };
                half(0) * f32::from(scale) * f32::from(low | high << 4) - half(2) * f32::from(least)
            };
            block[block.len() - 128..]
                .chunks(32)
                .flat_map(nibbles)
                .enumerate()
                .map(weight)
                .collect()
        }
    }
}
