//! Tests that need the seam in `vk`, or the journal.
