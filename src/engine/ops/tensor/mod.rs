//! Operators that move elements about without arithmetic, and control flow.

mod arguments;
mod host;
mod making;
mod shapes;
mod slices;

use super::Operator;

pub(super) const TABLES: &[&[Operator]] = &[shapes::TABLE, slices::TABLE, making::TABLE];
