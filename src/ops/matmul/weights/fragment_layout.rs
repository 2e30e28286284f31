//! The fragment layout: which invocation holds which elements of a cooperative matrix. From it
//! follows the order in which weights are packed.
//!
//! Vulkan leaves the layout to the driver, so a shader is run to report it. It is used only if it
//! is a permutation of bits: each bit of an element's index and of an invocation's stands for one
//! bit of the row or of the column. A few small tables then describe it to the kernel.

use std::sync::{Arc, OnceLock};

use super::K_STEP;
use crate::ops::gemm::matrix_units;
use crate::runtime::{Context, Grid, kernels};
use crate::tensor::{DType, Tensor};
use crate::{Features, Result};

/// The elements of a fragment that one invocation holds.
const HELD: usize = 8;
/// `A_ORDER` of `ops/matmul/packed.glsl`.
const WORD_ORDER: [usize; 4] = [0, 2, 1, 3];

/// The layout of one kind of fragment, as `matmul_weights.comp` takes it.
///
/// An invocation holds the same set of `height` rows in each of `8 / height` columns. The other
/// public fields are tables with four bits an entry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FragmentLayout {
    pub height: u32,
    /// For each element: which of the invocation's columns it is in, times `height`, plus its place
    /// in that column.
    pub order: u32,
    /// The first invocation's columns.
    pub columns: u32,
    /// For each bit of an invocation's index, what it adds to those columns.
    pub column_bits: u32,
    /// Likewise, what it adds to the number of the set of rows.
    pub set_bits: u32,
    /// By row: the set of rows that it is in, and its number there.
    rows: Vec<[usize; 2]>,
}

/// A table with four bits an entry.
pub(in crate::ops) fn table(entries: impl IntoIterator<Item = usize>) -> u32 {
    entries.into_iter().enumerate().map(|(index, entry)| (entry as u32) << (4 * index)).sum()
}

/// Whether `places` is its own indices with their bits in another order.
fn permutes_bits(places: &[usize]) -> bool {
    let bits = || (0..places.len().ilog2()).map(|bit| 1 << bit);
    let moved =
        |index: usize| bits().filter(|bit| index & bit != 0).map(|bit| places[bit]).sum::<usize>();
    bits().all(|bit| places[bit].is_power_of_two())
        && bits().fold(0, |all, bit| all | places[bit]) == places.len() - 1
        && places.iter().enumerate().all(|(index, &place)| place == moved(index))
}

impl FragmentLayout {
    fn new(places: &[usize], side: usize) -> Self {
        let at = |index: usize| (places[index] % side, places[index] / side);
        let order = |element| (0..HELD).filter(|&other| at(other) < at(element)).count();
        let height = (0..HELD).filter(|&element| at(element).0 == 0).count();
        let mut columns: Vec<_> = (0..HELD).map(at).filter(|at| at.1 == 0).collect();
        columns.sort_unstable();
        // The first invocation of each set of rows.
        let firsts: Vec<_> = (0..places.len()).step_by(HELD).filter(|&i| at(i).0 == 0).collect();
        let mut rows = vec![[0; 2]; side];
        for (set, first) in firsts.iter().enumerate() {
            (0..HELD).for_each(|e| rows[at(first + e).1] = [set, order(e) % height]);
        }
        let bits = || (HELD.ilog2()..places.len().ilog2()).map(|bit| at(1 << bit));
        Self {
            height: height as u32,
            order: table((0..HELD).map(order)),
            columns: table(columns.iter().map(|at| at.0)),
            column_bits: table(bits().map(|at| at.0)),
            set_bits: table(bits().map(|at| rows[at.1][0])),
            rows,
        }
    }

    /// The set of rows that `row` is in, and its number there.
    pub fn place_of_row(&self, row: usize) -> [usize; 2] {
        self.rows[row]
    }
}

/// The layouts of a device's square fragments of one type.
#[derive(Clone, Debug)]
pub(crate) struct FragmentLayouts {
    pub side: usize,
    /// By invocation and element: `row * side + column` in the weights' fragment.
    weights: Vec<usize>,
    pub input: FragmentLayout,
    pub sums: FragmentLayout,
}

/// The driver's answers for `f16` and `bf16`, once they were needed.
#[derive(Default)]
struct Probed([OnceLock<Option<Arc<FragmentLayouts>>>; 2]);

fn ask_driver(context: &Context, bf16: bool, side: u32) -> Result<Vec<u32>> {
    let places = Tensor::empty(context, [3, (side * side) as usize], DType::U32)?;
    let (fragment_m, fragment_n, fragment_k) = (side, side, side);
    let grid = Grid::of_workgroups("fragment_layout", [1; 3], context.matrix_lanes());
    kernels::FragmentLayout { bf16, fragment_m, fragment_n, fragment_k, places: places.output() }
        .launch(context, grid)?;
    places.to_vec()
}

impl FragmentLayouts {
    /// `None` if the kernel cannot run on this device.
    pub fn of(context: &Context, dtype: DType) -> Result<Option<Arc<Self>>> {
        let usable = matrix_units(context, dtype).filter(|(shape, units)| {
            units.has_known_layout
                && context.features().contains(Features::SUBGROUPS)
                && [shape.m, shape.n] == [shape.k; 2]
                && shape.k <= 16
                && shape.k * shape.k == HELD as u32 * units.subgroup_size
        });
        let Some(side) = usable.map(|(shape, _)| shape.k) else { return Ok(None) };
        let bf16 = dtype == DType::BF16;
        let probed = context.extension::<Probed>();
        let known = &probed.0[usize::from(bf16)];
        if known.get().is_none() {
            let places = context.aside(|| ask_driver(context, bf16, side))?;
            log::debug!("the fragment layouts of {dtype} are {places:?}");
            let places = Vec::from_iter(places.into_iter().map(|place| place as usize));
            known.get_or_init(|| Self::new(&places, side as usize).map(Arc::new));
        }
        Ok(known.get().cloned().flatten())
    }

    fn new(places: &[usize], side: usize) -> Option<Self> {
        let [weights, input, sums] = [0, 1, 2].map(|i| &places[i * side * side..][..side * side]);
        let found = [weights, input, sums].into_iter().all(permutes_bits).then(|| {
            let [input, sums] = [input, sums].map(|places| FragmentLayout::new(places, side));
            Self { side, weights: weights.into(), input, sums }
        });
        found.filter(|found| found.block_k() <= K_STEP)
    }

    /// The K of a packed block: what a subgroup covers by loading eight neighbours of an input row
    /// in each invocation.
    pub fn block_k(&self) -> usize {
        HELD / self.input.height as usize * self.side
    }

    /// The neighbours in a row of the result that an invocation gets from a panel.
    fn run(&self) -> usize {
        self.sums.height.max(4) as usize
    }

    /// The N of a packed block: a panel, which is the columns that are packed together.
    pub fn panel_n(&self) -> usize {
        self.run() / self.sums.height as usize * self.side
    }

    /// For each element of a packed `[block_k, panel_n]` block, its row-major index.
    pub fn packing(&self) -> Vec<u32> {
        (0..self.block_k() * self.panel_n()).map(|index| self.source(index)).collect()
    }

    /// The same as the tables of `weights_pack.comp`.
    pub fn packing_bits(&self) -> [u32; 2] {
        Self::bit_tables(self.block_k() * self.panel_n(), |index| self.source(index) as usize)
    }

    /// Those tables for a block of `len` elements, whose `source` permutes an index's bits.
    pub fn bit_tables(len: usize, source: impl Fn(usize) -> usize) -> [u32; 2] {
        let moved = |bit: u32| source(1 << bit).ilog2() as usize;
        [0..len.ilog2().min(8), 8..len.ilog2()].map(|bits| table(bits.map(moved)))
    }

    /// The row and the column in an A fragment of the element that is packed at `index`.
    pub fn packed_a(&self, index: usize) -> [usize; 2] {
        let element = WORD_ORDER[index % HELD / 2] * 2 + index % 2;
        let place = self.weights[index % self.weights.len() / HELD * HELD + element];
        [place / self.side, place % self.side]
    }

    /// The layout of an A fragment with K as its rows, as in a B fragment.
    pub fn transposed_a(&self) -> FragmentLayout {
        let turned = |place: &usize| place % self.side * self.side + place / self.side;
        FragmentLayout::new(&Vec::from_iter(self.weights.iter().map(turned)), self.side)
    }

    fn source(&self, index: usize) -> u32 {
        let (size, fragments) = (self.side * self.side, self.panel_n() / self.side);
        let (k_fragment, fragment) = (index / size / fragments, index / size % fragments);
        let [row, slot] = self.packed_a(index);
        let [set, number] = self.sums.rows[row];
        let column = set * self.run() + fragment * self.sums.height as usize + number;
        let [set, number] = self.input.rows[slot];
        let k = set * HELD + k_fragment * self.input.height as usize + number;
        (k * self.panel_n() + column) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The registers of PTX's `mma.m16n8k16`, twice side by side: the weights, the input and the sums.
    fn nvidia() -> Vec<usize> {
        let place = |index: usize| {
            let (kind, lane, e) = (index / 256, index / HELD % 32, index % HELD);
            let (group, pair) = (lane / 4, lane % 4 * 2 + e % 2);
            let (second, upper) = (e / 2 % 2 * 8, e / 4 * 8);
            match kind {
                1 => (pair + second) * 16 + group + upper,
                _ => (group + second) * 16 + pair + upper,
            }
        };
        (0..3 * 256).map(place).collect()
    }

    fn entry(table: u32, index: usize) -> usize {
        (table >> (4 * index) & 15) as usize
    }

    /// Element `index` of a fragment as the shader sees it: its column, its set, and its number there.
    fn locate(layout: &FragmentLayout, index: usize) -> [usize; 3] {
        let (lane, place) = (index / HELD, entry(layout.order, index % HELD));
        let of_lane =
            |table| (0..5).map(|bit| (lane >> bit & 1) * entry(table, bit)).sum::<usize>();
        let height = layout.height as usize;
        let column = of_lane(layout.column_bits) + entry(layout.columns, place / height);
        [column, of_lane(layout.set_bits), place % height]
    }

    #[test]
    fn each_packed_weight_meets_its_own_k_and_column_on_nvidia() {
        let places = nvidia();
        let layouts = FragmentLayouts::new(&places, 16).unwrap();
        assert_eq!([layouts.block_k(), layouts.panel_n()], [32, 32]);
        assert!(permutes_bits(&Vec::from_iter(layouts.packing().iter().map(|&at| at as usize))));
        let holder = |kind: usize, place| places[kind * 256..].iter().position(|&p| p == place);
        for (index, source) in layouts.packing().into_iter().enumerate() {
            let (k_fragment, fragment, lane, half) =
                (index / 512, index / 256 % 2, index / 8 % 32, index % 8);
            let word = WORD_ORDER.iter().position(|&word| word == half / 2).unwrap();
            let place = places[lane * HELD + word * 2 + half % 2];
            for row in 0..16 {
                let input = locate(&layouts.input, holder(1, place % 16 * 16 + row).unwrap());
                let sum = locate(&layouts.sums, holder(2, place / 16 * 16 + row).unwrap());
                let k = input[1] * 8 + k_fragment * 4 + input[2];
                let column = sum[1] * 4 + fragment * 2 + sum[2];
                assert_eq!([input[0], sum[0], source as usize], [row, row, k * 32 + column]);
            }
        }
    }

    #[test]
    fn a_layout_that_is_no_permutation_of_bits_is_not_used() {
        let mut places = nvidia();
        places.swap(300, 301);
        assert!(FragmentLayouts::new(&places, 16).is_none());
    }
}
