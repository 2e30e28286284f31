//! What the kernels built on `team.glsl` share: several invocations, a team, take one line.

/// Lanes enough to cover whole sectors of memory with each access.
pub(super) const COALESCED: usize = 8;
/// Lines that are neighbours in memory are read by up to this many invocations side by side.
pub(super) const SIDE_BY_SIDE: usize = 32;
