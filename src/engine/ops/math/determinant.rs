//! Determinants, by elimination with partial pivoting in `f32`.

use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::Operator;
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Axes, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[Operator::new("Det", determinant)
    .shapes(rules::determinant)
    .limited(TOO_LARGE, |_, _| Ok(()))];

/// Each row takes some dispatches.
const MAX_ROWS: usize = 1024;
const TOO_LARGE: &str = "A matrix of more than 1,024 rows";

fn determinant(call: &Call) -> Result<Outputs> {
    let (x, context) = (call.tensor(0)?, call.run.context);
    let (batch, size) = match *x.shape() {
        [ref batch @ .., rows, columns] if rows == columns => (batch, rows),
        _ => return Err(call.node.invalid(format!("{x:?} does not hold square matrices"))),
    };
    if size > MAX_ROWS {
        return Err(call.node.unsupported(TOO_LARGE));
    }
    let count = batch.iter().product();
    let rows = Tensor::arange(context, 0, size as i64, 1, DType::I32)?.unsqueeze(1)?;
    let mut rest = x.cast(DType::F32)?.reshape([count, size, size])?;
    let mut product = Tensor::full(context, [count, 1, 1], 1f32)?;
    for size in (1..=size).rev() {
        let place = rest.slice(2, ..1)?.abs()?.argmax(Axes::keep(1))?;
        let pivot_row = rest.gather_elements(1, &place.broadcast_to([count, 1, size])?)?;
        let pivot = pivot_row.slice(2, ..1)?.expr();
        product = (place.expr().eq(0).select(&pivot, -&pivot) * product).eval()?;

        // The top row takes the pivot row's place.
        let moved = rows.slice(0, 1..size)?.expr().eq(&place);
        let below = moved.select(rest.slice(1, ..1)?, rest.slice(1, 1..)?).eval()?;
        let factors = pivot.eq(0).select(0, below.slice(2, ..1)?.expr() / &pivot);
        rest = (below.slice(2, 1..)?.expr() - factors * pivot_row.slice(2, 1..)?).eval()?;
    }
    one(product.cast(x.dtype())?.reshape(batch)?)
}
