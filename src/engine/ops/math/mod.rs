//! Arithmetic: element-wise functions, reductions, losses, quantisation and signals.

mod arithmetic;
mod cast;
mod functions;
mod host;
mod logic;
mod step;

use super::Operator;

pub(super) const TABLES: &[&[Operator]] =
    &[arithmetic::TABLE, cast::TABLE, functions::TABLE, logic::TABLE];
