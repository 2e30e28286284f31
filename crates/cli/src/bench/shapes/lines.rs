//! Operators that memory bounds.

use vkiln::{NormOptions, Result};

use super::{Spec, Work, unravel};
use crate::bench::cases::EPSILON;

pub fn add(spec: &Spec) -> Result<Work> {
    let shape @ [rows, columns] = spec.sizes();
    let [left, right] = match spec.form {
        "row" => [shape, [1, columns]],
        "column" => [shape, [rows, 1]],
        _ => [[rows, 1], [1, columns]],
    };
    let ((a, x), (b, y)) = (spec.input(1, left, [0, 1])?, spec.input(2, right, [0, 1])?);
    let expected = move |index| {
        let [row, column] = unravel(index, shape);
        a.at([row % left[0], column % left[1]]) + b.at([row % right[0], column % right[1]])
    };
    let rate = spec.bytes(x.len() + y.len() + rows * columns);
    Ok(Work { run: Box::new(move || x.add(&y)), expected: Box::new(expected), rate })
}

pub fn transpose(spec: &Spec) -> Result<Work> {
    let [batch, rows, columns] = spec.sizes();
    let (host, x) = spec.input(1, [batch, columns, rows], [0, 2, 1])?;
    let (expected, rate) =
        (move |i| host.at(unravel(i, [batch, columns, rows])), spec.bytes(2 * x.len()));
    Ok(Work { run: Box::new(move || x.contiguous()), expected: Box::new(expected), rate })
}

/// Softmax, layer norm, sum or cumsum along the rows or the columns.
pub fn along(spec: &Spec) -> Result<Work> {
    let (shape, axis) = (spec.sizes::<2>(), usize::from(spec.form == "rows"));
    // Terms of both signs would cancel, and leave a relative error that says nothing.
    let (host, x) =
        spec.input_from(if spec.operator.ends_with("sum") { 0.0 } else { -1.0 }, 1, shape, [0, 1])?;
    let (len, operator) = (shape[axis], spec.operator.to_owned());
    let expected = move |index| {
        let place = if operator == "sum" { [index; 2] } else { unravel(index, shape) };
        let at = |i| host.at(if axis == 1 { [place[0], i] } else { [i, place[1]] });
        let sum = |of: &dyn Fn(f64) -> f64| (0..len).map(|i| of(at(i))).sum::<f64>();
        match &*operator {
            "sum" => sum(&|x| x),
            "cumsum" => (0..=place[axis]).map(at).sum(),
            "softmax" => at(place[axis]).exp() / sum(&f64::exp),
            _ => {
                let mean = sum(&|x| x) / len as f64;
                let variance = sum(&|x| (x - mean).powi(2)) / len as f64;
                (at(place[axis]) - mean) / (variance + f64::from(EPSILON)).sqrt()
            }
        }
    };
    let (axis, rate) = (
        axis as isize,
        spec.bytes(x.len() + if spec.operator == "sum" { x.len() / len } else { x.len() }),
    );
    let run: Box<dyn Fn() -> _> = match spec.operator {
        "sum" => Box::new(move || x.sum(axis)),
        "cumsum" => Box::new(move || x.cumsum(axis)),
        "softmax" => Box::new(move || x.softmax(axis)),
        _ => Box::new(move || x.layer_norm(axis, NormOptions::new(EPSILON))),
    };
    Ok(Work { run, expected: Box::new(expected), rate })
}
