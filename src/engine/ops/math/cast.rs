//! Changes of type.

use super::host::small;
use super::step::row;
use crate::Result;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node, onnx_type};
use crate::engine::ops::{Operator, Type};
use crate::engine::shapes::rules;
use crate::engine::value::Value;
use crate::tensor::DType;

pub(super) const TABLE: &[Operator] = &[
    row("Cast", |call| cast(call, target(call.node)?)).types(TARGET),
    row("CastLike", |call| cast(call, call.dtype(1)?)).types(&[Type::Input(1)]),
    Operator::new("BitCast", bit_cast).shapes(rules::like_input).types(TARGET),
];

const TARGET: &[Type] = &[Type::Rule(|node, _, _| target(node))];

/// The type that an attribute names, if it is there and is not ONNX's "undefined".
pub(super) fn type_attribute(node: &Node, name: &str) -> Result<Option<DType>> {
    let number = node.int(name)?.filter(|&number| number != 0);
    number.map(|number| onnx_type(number).map_err(|reason| node.unsupported(reason))).transpose()
}

/// The type that the model gives an input.
pub(super) fn input_type(node: &Node, model: &Model, index: usize) -> Result<DType> {
    let dtype = node.input(index).and_then(|id| model[id].dtype);
    dtype.ok_or_else(|| node.invalid(format!("input {index} is missing, or has no type")))
}

fn target(node: &Node) -> Result<DType> {
    node.required("to", type_attribute)
}

fn cast(call: &Call, dtype: DType) -> Result<Outputs> {
    let x = call.value(0)?;
    match small(x) {
        Some(array) if array.dtype() == dtype => one(x.clone()),
        Some(array) => one(cast_on_host(array, dtype)?),
        None if call.dtype(0)? == dtype => one(x.clone()),
        None => one(Value::pending(call.expr(0)?.cast(dtype))?),
    }
}

fn cast_on_host(array: &Array, dtype: DType) -> Result<Array> {
    if !array.dtype().is_float() {
        return Array::from_ints(dtype, array.shape(), array.ints());
    }
    let [low, high] = integer_range(dtype)
        .map_or([f64::NEG_INFINITY, f64::INFINITY], |range| range.map(|bound| bound as f64));
    Array::from_floats(dtype, array.shape(), array.floats().map(|item| item.clamp(low, high)))
}

/// The least and the greatest value of an integer type, to which floats saturate.
pub(super) fn integer_range(dtype: DType) -> Option<[i64; 2]> {
    match dtype {
        DType::I64 => Some([i64::MIN, i64::MAX]),
        DType::I32 => Some([i32::MIN, i32::MAX].map(i64::from)),
        DType::U32 => Some([0, u32::MAX.into()]),
        DType::I8 => Some([i8::MIN, i8::MAX].map(i64::from)),
        DType::U8 => Some([0, u8::MAX.into()]),
        _ => None,
    }
}

fn bit_cast(call: &Call) -> Result<Outputs> {
    let (x, dtype) = (call.tensor(0)?, target(call.node)?);
    match (x.dtype(), dtype) {
        (from, to) if from.size() != to.size() => {
            Err(call.node.invalid(format!("{from} and {to} differ in width")))
        }
        (_, DType::Bool) => one(x.cast(dtype)?),
        _ => one(x.with_dtype(dtype)),
    }
}
