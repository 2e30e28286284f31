//! Free lists by size.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::storage::Block;
use crate::Result;

const SMALLEST_BLOCK: u64 = 256;
/// Sizes between two powers of two, so that rounding wastes an eighth at most.
const SIZES_PER_DOUBLING: u64 = 8;
/// Lists are oldest first, so if these few are still in use the rest most likely are too.
const CANDIDATES: usize = 4;

/// The size of the block that serves a request.
pub(crate) fn block_size(bytes: u64) -> u64 {
    let step = (1 << bytes.max(1).ilog2()) / SIZES_PER_DOUBLING;
    bytes.max(1).next_multiple_of(step.max(SMALLEST_BLOCK))
}

#[derive(Default)]
pub(crate) struct FreeBlocks {
    by_size: FxHashMap<u64, VecDeque<Box<Block>>>,
    bytes: u64,
}

impl FreeBlocks {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn put(&mut self, block: Box<Block>) {
        self.bytes += block.raw.size();
        self.by_size.entry(block.raw.size()).or_default().push_back(block);
    }

    /// The oldest block of `size` that is `ready`; or else the oldest that `will_do`, given how many
    /// of that size there are.
    pub(super) fn take(
        &mut self,
        size: u64,
        ready: impl Fn(&Block) -> Result<bool>,
        will_do: impl Fn(&Block, usize) -> bool,
    ) -> Result<Option<Box<Block>>> {
        let Some(list) = self.by_size.get_mut(&size) else { return Ok(None) };
        let mut fallback = None;
        let mut choice = None;
        for (index, block) in list.iter().enumerate() {
            if ready(block)? {
                choice = Some(index);
                break;
            }
            fallback = fallback.or_else(|| will_do(block, list.len()).then_some(index));
            if fallback.is_some() && index + 1 >= CANDIDATES {
                break;
            }
        }
        let block = choice.or(fallback).and_then(|index| list.remove(index));
        self.bytes -= block.as_ref().map_or(0, |_| size);
        Ok(block)
    }

    pub(super) fn into_blocks(self) -> impl Iterator<Item = Box<Block>> {
        self.by_size.into_values().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::block_size;

    #[test]
    fn rounding_wastes_at_most_an_eighth() {
        assert_eq!([0, 1, 256, 257].map(block_size), [256, 256, 256, 512]);
        for bytes in (11..33).flat_map(|bits| [1 << bits, (1 << bits) + 1, (3 << (bits - 1)) - 1]) {
            let size = block_size(bytes);
            assert!(size >= bytes && size - bytes <= bytes / 8, "{bytes} -> {size}");
            assert_eq!(block_size(size), size);
        }
    }
}
