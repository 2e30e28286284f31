//! Arithmetic: element-wise functions, reductions, losses, quantisation and signals.

mod along_axis;
mod arithmetic;
mod cast;
mod determinant;
pub(crate) mod doubles;
mod fourier;
mod functions;
mod host;
mod logic;
mod loss;
mod quantise;
mod random;
mod reduce;
mod step;
#[cfg(test)]
mod tests;
mod windows;

use super::Operator;
use crate::Result;
use crate::engine::call::Call;

pub(super) const TABLES: &[&[Operator]] = &[
    arithmetic::TABLE,
    cast::TABLE,
    determinant::TABLE,
    doubles::TABLE,
    fourier::TABLE,
    functions::TABLE,
    along_axis::TABLE,
    logic::TABLE,
    loss::TABLE,
    quantise::TABLE,
    random::TABLE,
    reduce::TABLE,
    windows::TABLE,
];

/// An input that is one integer, and decides a shape.
fn integer(call: &Call, index: usize) -> Result<i64> {
    match call.array(index)? {
        array if array.len() == 1 && !array.dtype().is_float() => Ok(array.int(0)),
        array => Err(call.node.invalid(format!("input {index} is {array:?}, not one integer"))),
    }
}

/// The same for a count.
fn count(call: &Call, index: usize) -> Result<usize> {
    let number = integer(call, index)?;
    usize::try_from(number)
        .map_err(|_| call.node.invalid(format!("input {index} is {number}, which is no count")))
}
