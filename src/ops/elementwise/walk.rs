//! How the general kernel walks broadcast, strided tensors: in which order, and how many at a time.

use smallvec::SmallVec;

use super::program::MAX_INPUTS;
use crate::ops::divisor::Divisor;
use crate::runtime::kernels::codes::{REACH_EACH, REACH_ONE, REACH_PACK};
use crate::tensor::{DType, Tensor, collapse_by_strides};

/// The target and the inputs.
const TENSORS: usize = 1 + MAX_INPUTS;
/// The widest access that a shader has.
const ACCESS_BYTES: usize = 16;
const FEWEST_LANES: usize = 4;
/// Elements that are reached one by one each cost registers and code.
const MOST_SEPARATE_LANES: usize = 8;
/// So many steps on so few elements take one lane, which compiles in half the time and ends sooner.
const LONG_PROGRAM: usize = 8;
const FEW_ELEMENTS: usize = 1 << 13;

pub(super) type Table = SmallVec<[u32; 64]>;

pub(super) struct Walk {
    /// The elements that one invocation computes.
    pub lanes: usize,
    pub rank: usize,
    /// Each tensor's form as the shader reads it, but for its type.
    pub forms: [u32; TENSORS],
}

/// The lanes that fill one access of the widest type.
pub(super) fn most_lanes(inputs: &[&Tensor], target: &Tensor) -> usize {
    let widest = inputs.iter().fold(target.dtype().size(), |size, x| size.max(x.dtype().size()));
    (ACCESS_BYTES >> widest.ilog2()).max(FEWEST_LANES)
}

/// The bytes of which the address of a pack has to be a multiple.
pub(super) fn pack_alignment(dtype: DType, lanes: usize) -> u64 {
    (lanes * dtype.size()).min(ACCESS_BYTES) as u64
}

impl Walk {
    /// Appends the axes and the strides to `table`.
    pub fn plan(inputs: &[&Tensor], target: &Tensor, steps: usize, table: &mut Table) -> Self {
        let mut tensors = [target; TENSORS];
        tensors[1..=inputs.len()].copy_from_slice(inputs);
        let tensors = &tensors[..=inputs.len()];
        let mut axes = collapse_by_strides::<TENSORS>(target.shape(), |axis| {
            let back = target.rank() - 1 - axis;
            std::array::from_fn(|i| tensors.get(i).map_or(0, |x| x.layout().broadcast_stride(back)))
        });
        if axes.is_empty() {
            axes.push((1, [1; TENSORS]));
        }
        let ((inner_size, inner_strides), outer) = (axes[0], &axes[1..]);

        // A tensor without gaps has packs that may run on from one line into the next.
        let dense: [bool; TENSORS] = std::array::from_fn(|i| {
            let follows = |next, (size, strides): &(usize, [usize; TENSORS])| {
                (strides[i] == next).then_some(next * size)
            };
            i < tensors.len() && axes.iter().try_fold(1, follows).is_some()
        });
        let reach = |i: usize, lanes: usize| {
            let divides = |n: usize| n & (lanes - 1) == 0;
            let in_line = divides(inner_size);
            let lines_align =
                in_line && inner_strides[i] == 1 && outer.iter().all(|axis| divides(axis.1[i]));
            let alignment = pack_alignment(tensors[i].dtype(), lanes) as usize;
            if (dense[i] || lines_align)
                && tensors[i].is_aligned(alignment / tensors[i].dtype().size())
            {
                REACH_PACK
            } else if inner_strides[i] == 0 && (in_line || outer.is_empty()) {
                REACH_ONE
            } else {
                REACH_EACH
            }
        };
        let is_small = steps >= LONG_PROGRAM && target.len() <= FEW_ELEMENTS;
        let most = if is_small { 1 } else { most_lanes(inputs, target) };
        let widths = || [16, 8, FEWEST_LANES].into_iter().filter(|&lanes| lanes <= most);
        let packed = widths()
            .find(|&lanes| (0..tensors.len()).all(|i| reach(i, lanes) != REACH_EACH))
            .or_else(|| {
                widths()
                    .find(|&lanes| lanes <= MOST_SEPARATE_LANES && reach(0, lanes) == REACH_PACK)
            });

        let rank = if dense[..tensors.len()].contains(&false) { axes.len() } else { 0 };
        for &(size, _) in &axes[..rank.saturating_sub(1)] {
            table.extend_from_slice(&Divisor::words(size)[..2]);
        }
        let mut forms = [0; TENSORS];
        for (i, form) in forms[..tensors.len()].iter_mut().enumerate() {
            *form = packed.map_or(REACH_EACH, |lanes| reach(i, lanes)) << 4;
            if !dense[i] {
                *form |= (table.len() as u32 + 1) << 8;
                table.extend(axes.iter().map(|axis| axis.1[i] as u32));
            }
        }
        Self { lanes: packed.unwrap_or(most.min(MOST_SEPARATE_LANES)), rank, forms }
    }
}
