//! Broadcasting, and the arithmetic that models do on shapes.

use super::{Facts, broadcast_shapes, with_items};
use crate::engine::shapes::{Site, Size, product};
use crate::tensor::DType;

pub(crate) fn elementwise(site: &Site) -> Facts {
    let count = if site.node.op == "CastLike" { 1 } else { site.node.inputs.len() };
    let inputs = (0..count).filter(|&input| site.has(input));
    let shape = (inputs.clone())
        .try_fold(Vec::new(), |shape, input| Some(broadcast_shapes(&shape, site.shape(input)?)))?;
    let items = || {
        let lists = inputs.map(|input| site.items(input)).collect::<Option<Vec<_>>>()?;
        let dtype = site.model[site.node.output(0)?].dtype?;
        let item = |index: usize| {
            let operands = lists.iter().map(|list| list.get(index % list.len().max(1)));
            compute(&site.node.op, dtype, &operands.collect::<Option<Vec<_>>>()?)
        };
        Some((0..product(&shape).fixed()?).map(|i| item(i).unwrap_or(Size::UNKNOWN)).collect())
    };
    let items = items();
    with_items(shape, items)
}

/// One element of a result of `dtype`, with `bool` as 0 and 1.
fn compute(op: &str, dtype: DType, operands: &[&Size]) -> Option<Size> {
    let less = |a: &Size, b: &Size| match a.is_at_least(b) {
        true => Some(false),
        false => b.is_at_least(&(a.clone() + 1i64)).then_some(true),
    };
    let equal = |a: &Size, b: &Size| match a == b {
        true => Some(true),
        false => (less(a, b) == Some(true) || less(b, a) == Some(true)).then_some(false),
    };
    let truth = |holds: bool| Size::from(i64::from(holds));
    let zero = &Size::from(0i64);
    Some(match (op, operands) {
        ("Cast" | "CastLike", &[a]) if dtype == DType::Bool => truth(!equal(a, zero)?),
        ("Cast" | "CastLike", &[a]) => a.clone(),
        ("Neg", &[a]) => -a.clone(),
        ("Add", &[a, b]) => a.clone() + b.clone(),
        ("Sub", &[a, b]) => a.clone() - b.clone(),
        ("Mul", &[a, b]) => a.clone() * b.clone(),
        // It truncates, which for these is rounding down.
        ("Div", &[a, b]) if a.is_at_least(zero) && b.is_positive() => a.floor_divided(b),
        ("Mod", &[a, b]) if a.is_at_least(zero) && b.is_positive() => {
            a.clone() - a.floor_divided(b) * b.clone()
        }
        ("Min", &[a, b]) => a.minimum(b),
        ("Max", &[a, b]) => a.maximum(b),
        ("Equal", &[a, b]) => truth(equal(a, b)?),
        ("Less", &[a, b]) | ("Greater", &[b, a]) => truth(less(a, b)?),
        ("GreaterOrEqual", &[a, b]) | ("LessOrEqual", &[b, a]) => truth(!less(a, b)?),
        ("Where", &[condition, a, b]) => if condition.fixed()? != 0 { a } else { b }.clone(),
        _ => return None,
    })
}
