//! The sizes of a grid's levels, and how each is indexed.

use crate::field::config::{Grid, GridType};

/// By the number of axes, from 2: the largest resolution whose vertices 32 bits can count.
const MAX_COUNTED: [u32; 3] = [65_535, 1625, 255];
/// A level with few parameters is copied until it has about this many, since atomics on one cache
/// line wait for each other.
const SPREAD_PARAMS: u64 = 1 << 17;
const MAX_COPIES: u64 = 64;

/// As in `field/level.glsl`.
#[derive(Clone, Debug)]
pub(super) struct Level {
    scale: f32,
    pub entries: u64,
    first_entry: u64,
    hashed: bool,
    strides: [u32; 4],
    pub copies: u64,
    first_copy: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Levels {
    pub all: Vec<Level>,
    pub entries: u64,
    /// The entries of all copies.
    pub copied_entries: u64,
}

/// Whether a level is hashed, and its strides if not.
fn indexing(grid: &Grid, axes: usize, resolution: u32, entries: u64) -> (bool, [u32; 4]) {
    let (mut strides, mut stride) = ([0; 4], 1u32);
    let can_hash = grid.grid_type == GridType::Hash;
    if !grid.legacy_index && resolution > MAX_COUNTED[axes - 2] {
        return (can_hash, strides);
    }
    for place in &mut strides[..axes] {
        if !grid.legacy_index || u64::from(stride) <= entries {
            *place = stride;
            stride = stride.wrapping_mul(resolution);
        }
    }
    (can_hash && entries < stride.into(), strides)
}

impl Levels {
    pub fn new(grid: &Grid, axes: usize) -> Self {
        let mut levels = Self { all: Vec::new(), entries: 0, copied_entries: 0 };
        let volume = |side: u32| u64::from(side).saturating_pow(axes as u32);
        for index in 0..grid.n_levels {
            let scale = grid.level_scale(index);
            let resolution = (scale.ceil() as u32).saturating_add(1);
            let dense = volume(resolution).min(i32::MAX as u64).next_multiple_of(8);
            let entries = match grid.grid_type {
                GridType::Hash => dense.min(1 << grid.log2_hashmap_size),
                GridType::Tiled => dense.min(volume(grid.base_resolution)),
                GridType::Dense => dense,
            };
            let (hashed, strides) = indexing(grid, axes, resolution, entries);
            let wanted = SPREAD_PARAMS / (entries * u64::from(grid.n_features_per_level));
            let copies = 1 << wanted.clamp(1, MAX_COPIES).ilog2();
            let (first_entry, first_copy) = (levels.entries, levels.copied_entries);
            levels.all.push(Level {
                scale,
                entries,
                first_entry,
                hashed,
                strides,
                copies,
                first_copy,
            });
            levels.entries += entries;
            levels.copied_entries += if copies > 1 { copies * entries } else { 0 };
        }
        levels
    }

    /// The first level in which every vertex has the same entry.
    pub fn first_collapsed(&self) -> Option<usize> {
        self.all.iter().position(|level| !level.hashed && level.strides == [0; 4])
    }

    /// The table that the shaders read. The entries have to fit 32 bits.
    pub fn words(&self) -> Vec<u32> {
        let of = |level: &Level| {
            let head = [
                level.scale.to_bits(),
                level.entries as u32,
                level.first_entry as u32,
                level.hashed.into(),
            ];
            [head, level.strides, [level.copies as u32, level.first_copy as u32, 0, 0]]
        };
        self.all.iter().flat_map(of).flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_have_tiny_cuda_nn_s_sizes() {
        let fine = Grid::default().per_level_scale(Some(1.5));
        let own_test = fine.clone().n_levels(20).log2_hashmap_size(16).base_resolution(32);
        assert_eq!(2 * Levels::new(&own_test, 3).entries, 2_555_904);
        assert_eq!(2 * Levels::new(&Grid::default(), 3).entries, 14_229_504);
        // In f64 the fourth would be 55.
        let resolutions = Levels::new(&fine, 2).all.into_iter().map(|level| level.strides[1]);
        assert_eq!(Vec::from_iter(resolutions.take(6)), [16, 24, 36, 54, 81, 122]);
    }

    #[test]
    fn the_older_rule_leaves_the_default_s_last_four_levels_unhashed() {
        let unhashed = |legacy| {
            let levels = Levels::new(&Grid::default().legacy_index(legacy), 3).all;
            Vec::from_iter((0..16).filter(|&level| !levels[level].hashed))
        };
        assert_eq!(unhashed(false), [0, 1, 2]);
        assert_eq!(unhashed(true), [0, 1, 2, 12, 13, 14, 15]);
    }
}
