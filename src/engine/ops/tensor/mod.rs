//! Operators that move elements about without arithmetic, and control flow.

mod arguments;
mod blocks;
mod control;
mod crop;
mod finding;
mod host;
mod indexing;
mod making;
mod padding;
mod resize;
mod shapes;
mod slices;
#[cfg(test)]
mod tests;

pub(in crate::engine) use control::note_empty_outputs;

use super::Operator;

pub(super) const TABLES: &[&[Operator]] = &[
    shapes::TABLE,
    slices::TABLE,
    making::TABLE,
    padding::TABLE,
    indexing::TABLE,
    finding::TABLE,
    blocks::TABLE,
    resize::TABLE,
    control::TABLE,
];
