//! The fragment layouts as `quantized_fragments.comp` needs them, and the order of its input.

use std::sync::OnceLock;

use crate::Result;
use crate::ops::matmul::{FragmentLayout, FragmentLayouts, pack_blocks};
use crate::ops::quantized::layout::BLOCK_LEN;
use crate::runtime::Context;
use crate::tensor::{DType, MAX_ELEMENTS, Tensor};

#[derive(Clone, Copy, Debug)]
pub(in crate::ops) struct Layouts {
    pub side: usize,
    pub height: usize,
    /// The shader's `B_LAYOUT`.
    pub weights: [u32; 4],
    /// Its `A_LAYOUT`, if an invocation holds the same K of the input as of the weights. The input
    /// then need not be packed.
    pub input: Option<[u32; 4]>,
    /// The tables of `weights_pack.comp`, beside weights that are floats and beside others.
    packing: [[u32; 2]; 2],
}

#[derive(Default)]
struct Known(OnceLock<Option<Layouts>>);

fn constants(layout: &FragmentLayout) -> [u32; 4] {
    [layout.order, layout.columns, layout.column_bits, layout.set_bits]
}

impl Layouts {
    /// `None` if the kernel cannot run on this device.
    pub fn of(context: &Context) -> Result<Option<Self>> {
        let known = context.extension::<Known>();
        if let Some(&layouts) = known.0.get() {
            return Ok(layouts);
        }
        let found = FragmentLayouts::of(context, DType::F16)?.as_deref().map(Self::new);
        Ok(*known.0.get_or_init(|| found))
    }

    fn new(fragments: &FragmentLayouts) -> Self {
        let (side, b, a) = (fragments.side, &fragments.input, fragments.transposed_a());
        let height = b.height as usize;
        let packing = [false, true].map(|swaps| {
            let source = |index: usize| {
                let (k_fragment, [row, slot]) = (index / (side * side), fragments.packed_a(index));
                let [set, number] = b.place_of_row(slot);
                let k = set * BLOCK_LEN + k_fragment * height + number;
                (if swaps { k & !3 | k >> 1 & 1 | (k & 1) << 1 } else { k }) * side + row
            };
            FragmentLayouts::bit_tables(BLOCK_LEN * side / height * side, source)
        });
        let is_alike = (0..side).all(|slot| a.place_of_row(slot) == b.place_of_row(slot));
        let input = is_alike.then(|| constants(&a));
        Self { side, height, weights: constants(b), input, packing }
    }

    /// The elements in the kernel's step along K.
    pub fn step(&self) -> usize {
        BLOCK_LEN * self.side / self.height
    }

    /// Whether `[M, K]` still fits a tensor once it is padded.
    pub fn can_pack(&self, [m, k]: [usize; 2]) -> bool {
        m.next_multiple_of(self.side) * k.next_multiple_of(self.step()) <= MAX_ELEMENTS
    }

    /// `rows` in the order of the fragments.
    pub fn pack(&self, rows: &Tensor, beside_floats: bool) -> Result<Tensor> {
        pack_blocks(&rows.t()?, [self.step(), self.side], self.packing[usize::from(!beside_floats)])
    }
}
