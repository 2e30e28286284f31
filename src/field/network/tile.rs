//! The tiles of `network_fused.comp`, within a device's registers and shared memory.

use super::{ALIGNMENT, Mlp};
use crate::field::feature_major::MAX_TILE_ROWS;
use crate::ops::{allows_matrix_subgroups, compiles_slowly};
use crate::vk::MatrixUnits;
use crate::{Context, MatrixShape};

/// The most registers that an invocation gives to a layer's sums, and to the weights' gradient.
const MAX_SUMS: usize = 64;
const MAX_GRADIENT: usize = 96;

/// How a workgroup's tile of rows is divided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    /// The fragments along the batch that one subgroup computes.
    pub fragments_n: usize,
    /// The subgroups of a workgroup.
    pub subgroups: usize,
    /// Whether all layers' activations and deltas stay in shared memory.
    pub on_chip: bool,
}

impl Tile {
    /// The tiles of the forward and of the backward pass, if both fit the device.
    pub fn choose(
        context: &Context,
        network: &Mlp,
        both: (MatrixShape, &MatrixUnits),
    ) -> Option<[Self; 2]> {
        let fragment_counts: &[usize] = if compiles_slowly(context) { &[1] } else { &[2, 1] };
        let tiles = |on_chip, counts: &'static [usize]| {
            counts.iter().flat_map(move |&subgroups| {
                fragment_counts.iter().map(move |&fragments_n| Tile {
                    fragments_n,
                    subgroups,
                    on_chip,
                })
            })
        };
        let fits = |backward| move |tile: &Tile| tile.fits(context, network, both, backward);
        let forward = tiles(false, &[2, 1]).find(fits(false))?;
        let backward = tiles(true, &[4]).chain(tiles(false, &[4, 2, 1])).find(fits(true))?;
        Some([forward, backward])
    }

    pub fn rows(self, fragment: MatrixShape) -> usize {
        self.fragments_n * self.subgroups * fragment.n as usize
    }

    fn is_in_registers(self, network: &Mlp, units: &MatrixUnits, registers: u32) -> bool {
        let (lanes, [a, b, _]) = (units.usual_lanes as usize, units.fragment_registers());
        let sums = network.width * self.fragments_n * units.usual_shape[1] as usize / lanes;
        let gradient =
            if self.on_chip { network.n_params().div_ceil(lanes * self.subgroups) } else { 0 };
        let others = (a + self.fragments_n as u32 * b + units.other_registers) as usize;
        sums <= MAX_SUMS
            && gradient <= MAX_GRADIENT
            && sums + gradient + others <= registers as usize
    }

    fn fits(
        self,
        context: &Context,
        network: &Mlp,
        (fragment, units): (MatrixShape, &MatrixUnits),
        backward: bool,
    ) -> bool {
        let (Mlp { inputs, width, hidden, outputs, .. }, rows) = (*network, self.rows(fragment));
        let neurons = match (backward, self.on_chip) {
            (false, _) => inputs.max(width),
            (true, false) => inputs.max(width) + outputs.max(width),
            (true, true) => inputs + 2 * hidden * width + outputs,
        };
        let shared_bytes = neurons * (rows + 8) * 2 + ALIGNMENT * (rows + 4) * 4;
        self.is_in_registers(network, units, context.description().registers)
            && rows <= MAX_TILE_ROWS
            && rows.is_multiple_of(fragment.k as usize)
            && shared_bytes <= context.limits().max_shared_memory as usize
            && allows_matrix_subgroups(context, self.subgroups as u32)
    }
}
