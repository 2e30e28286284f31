//! nn operators.

use super::Operator;

pub(super) const TABLES: &[&[Operator]] = &[];
