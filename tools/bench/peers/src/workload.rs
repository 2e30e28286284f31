//! The sizes of the cases.

use crate::adapter::Kind;

/// Elements in the small add of the dispatch and round-trip cases.
pub const SMALL_ELEMENTS: usize = 1024;
/// Launches of a large kernel for each timed wait, so that the wait's own cost is spread thin.
pub const LAUNCHES: usize = 10;

/// Elements that one workgroup of either add shader covers.
const GROUP_ELEMENTS: usize = 1024;
/// The largest power of two that every device accepts as a grid's width.
const MAX_GRID_WIDTH: usize = 1 << 15;

/// The sizes that depend on the device.
#[derive(Clone, Copy)]
pub struct Workload {
    /// Dependent dispatches in a chain.
    pub chain_steps: usize,
    /// Elements in the large add and in a transfer.
    pub large_elements: usize,
    /// Whether these are below the sizes that define the cases.
    pub shrunk: bool,
}

impl Workload {
    /// The full sizes, or smaller ones for a software device.
    pub fn for_device(kind: Kind) -> Self {
        match kind {
            Kind::Software => Self { chain_steps: 200, large_elements: 1 << 20, shrunk: true },
            _ => Self { chain_steps: 2000, large_elements: 1 << 27, shrunk: false },
        }
    }
}

/// The workgroups in x and y that an add shader needs for `elements`.
pub fn grid(elements: usize) -> [u32; 2] {
    let groups = elements.div_ceil(GROUP_ELEMENTS);
    let width = groups.clamp(1, MAX_GRID_WIDTH);
    [width as u32, groups.div_ceil(width) as u32]
}
