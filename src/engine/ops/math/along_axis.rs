//! Operators along one axis: argmin and argmax, scans, softmax and top-k.

use smallvec::smallvec;

use super::{count, integer};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Axes, Result, ScanOptions, SortOrder, Tensor};

const INDEX: Type = Type::Is(DType::I64);

pub(super) const TABLE: &[Operator] = &[
    Operator::new("ArgMax", |call| arg_min_max(call, Tensor::argmax, Tensor::argmax_last))
        .shapes(rules::arg_reduce)
        .types(&[INDEX]),
    Operator::new("ArgMin", |call| arg_min_max(call, Tensor::argmin, Tensor::argmin_last))
        .shapes(rules::arg_reduce)
        .types(&[INDEX]),
    Operator::new("CumProd", |call| scan(call, Tensor::cumprod)).shapes(rules::like_input),
    Operator::new("CumSum", |call| scan(call, Tensor::cumsum)).shapes(rules::like_input),
    Operator::new("Hardmax", |call| normalise(call, hardmax)).shapes(rules::like_input),
    Operator::new("LogSoftmax", |call| softmax(call, true)).shapes(rules::like_input),
    Operator::new("Softmax", |call| softmax(call, false)).shapes(rules::like_input),
    Operator::new("TopK", top_k).shapes(rules::top_k).types(&[Type::Input(0), INDEX]),
];

type Along<T> = fn(&Tensor, T) -> Result<Tensor>;

fn axis(call: &Call, default: i64) -> Result<isize> {
    let axis = call.node.int("axis")?.unwrap_or(default);
    Ok(call.axis(axis, call.shape(0)?.len())? as isize)
}

fn arg_min_max(call: &Call, first: Along<Axes>, last: Along<Axes>) -> Result<Outputs> {
    let axis = axis(call, 0)?;
    let axes = if call.node.flag("keepdims", true)? { Axes::keep(axis) } else { axis.into() };
    let find = if call.node.flag("select_last_index", false)? { last } else { first };
    one(find(&call.tensor(0)?, axes)?.cast(DType::I64)?)
}

fn scan(call: &Call, accumulate: Along<ScanOptions>) -> Result<Outputs> {
    let x = call.tensor(0)?;
    let scan = ScanOptions::along(call.axis(integer(call, 1)?, x.rank())? as isize)
        .exclusive(call.node.flag("exclusive", false)?)
        .reverse(call.node.flag("reverse", false)?);
    one(accumulate(&x, scan)?.cast(x.dtype())?)
}

fn softmax(call: &Call, logarithm: bool) -> Result<Outputs> {
    let output = call.result_type()?;
    normalise(call, |x, axis| x.strict_softmax(axis, logarithm, output))
}

fn normalise(call: &Call, function: impl Fn(&Tensor, isize) -> Result<Tensor>) -> Result<Outputs> {
    // Before opset 13, all axes from the named one on count as one.
    let flattens = call.node.opset < 13;
    let (x, axis) = (call.tensor(0)?, axis(call, if flattens { 1 } else { -1 })?);
    if x.is_empty() {
        return one(x);
    }
    let row_len: usize = x.shape()[axis as usize..].iter().product();
    if !flattens || row_len == x.shape()[axis as usize] {
        return one(function(&x, axis)?);
    }
    one(function(&x.reshape([x.len() / row_len, row_len])?, 1)?.reshape(x.shape())?)
}

fn hardmax(x: &Tensor, axis: isize) -> Result<Tensor> {
    let mut along = vec![1; x.rank() - axis as usize];
    along[0] = x.shape()[axis as usize];
    let indices = Tensor::arange(x.context(), 0, along[0] as i64, 1, DType::I32)?.view(along)?;
    x.argmax(Axes::keep(axis))?.expr().eq(indices).cast(x.dtype()).eval()
}

fn top_k(call: &Call) -> Result<Outputs> {
    let node = call.node;
    let k = match node.opset {
        ..10 => usize::try_from(node.required("k", Node::int)?)
            .map_err(|_| node.invalid("k is negative"))?,
        _ => count(call, 1)?,
    };
    let order =
        if node.flag("largest", true)? { SortOrder::Descending } else { SortOrder::Ascending };
    let (values, indices) = call.tensor(0)?.top_k(k, axis(call, -1)?, order)?;
    let mut outputs: Outputs = smallvec![values.into()];
    if call.wants(1) {
        outputs.push(indices.cast(DType::I64)?.into());
    }
    Ok(outputs)
}
