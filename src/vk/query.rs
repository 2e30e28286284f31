//! Timestamp queries.

use std::sync::Arc;

use ash::vk;

use super::{Device, failed};
use crate::Result;

/// A run of queries, reserved for one recording.
pub(crate) struct QueryPile {
    pub(super) pool: vk::QueryPool,
    pub(super) first: u32,
    pub(super) used: u32,
    len: u32,
}

impl QueryPile {
    pub fn remaining(&self) -> u32 {
        self.len - self.used
    }
}

/// Hands out piles of queries, and adds a `VkQueryPool` when it has none left.
pub(crate) struct QueryPool {
    device: Arc<Device>,
    pools: Vec<vk::QueryPool>,
    free: Vec<QueryPile>,
    piles_per_pool: u32,
    pile_len: u32,
}

impl QueryPool {
    pub fn new(device: &Arc<Device>, pool_len: u32, pile_len: u32) -> Self {
        let piles_per_pool = pool_len.div_ceil(pile_len);
        Self {
            device: device.clone(),
            pools: Vec::new(),
            free: Vec::new(),
            piles_per_pool,
            pile_len,
        }
    }

    pub fn take(&mut self) -> Result<QueryPile> {
        if let Some(pile) = self.free.pop() {
            return Ok(pile);
        }
        let (len, count) = (self.pile_len, self.piles_per_pool * self.pile_len);
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(count);
        // SAFETY: `count` is not zero.
        let pool = unsafe { self.device.raw.create_query_pool(&info, None) }
            .map_err(failed("vkCreateQueryPool"))?;
        // SAFETY: the pool is new. Resets are done on the host because copy engines cannot.
        unsafe { self.device.raw.reset_query_pool(pool, 0, count) };
        self.pools.push(pool);
        let pile = |index| QueryPile { pool, first: index * len, used: 0, len };
        self.free.extend((1..self.piles_per_pool).map(pile));
        Ok(pile(0))
    }

    /// Appends the timestamps of a pile whose work has finished to `ticks`, and takes it back.
    pub fn recycle(&mut self, pile: QueryPile, ticks: &mut Vec<u64>) -> Result<()> {
        if pile.used > 0 {
            let start = ticks.len();
            ticks.resize(start + pile.used as usize, 0);
            let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
            let raw = &self.device.raw;
            // SAFETY: the first `used` queries were written by work that has finished.
            unsafe {
                raw.get_query_pool_results(pile.pool, pile.first, &mut ticks[start..], flags)
                    .map_err(failed("vkGetQueryPoolResults"))?;
                raw.reset_query_pool(pile.pool, pile.first, pile.used);
            }
        }
        self.free.push(QueryPile { used: 0, ..pile });
        Ok(())
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.pools.len() * (self.piles_per_pool * self.pile_len) as usize
    }
}

impl Drop for QueryPool {
    fn drop(&mut self) {
        for &pool in &self.pools {
            // SAFETY: by the module's contract no submitted work refers to it.
            unsafe { self.device.raw.destroy_query_pool(pool, None) };
        }
    }
}
