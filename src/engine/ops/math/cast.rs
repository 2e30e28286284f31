//! Changes of type.

use super::host::small;
use super::step::row;
use crate::Result;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Node, onnx_type};
use crate::engine::ops::{Operator, Type};
use crate::engine::value::Value;
use crate::tensor::DType;

pub(super) const TABLE: &[Operator] = &[
    row("Cast", |call| cast(call, target(call.node)?)).types(TARGET),
    row("CastLike", cast_like).types(&[Type::Input(1)]),
];

const TARGET: &[Type] = &[Type::Rule(|node, _, _| target(node))];

/// The type that an attribute names, if it is there and is not ONNX's "undefined".
pub(super) fn type_attribute(node: &Node, name: &str) -> Result<Option<DType>> {
    let number = node.int(name)?.filter(|&number| number != 0);
    number.map(|number| onnx_type(number).map_err(|reason| node.unsupported(reason))).transpose()
}

fn target(node: &Node) -> Result<DType> {
    node.required("to", type_attribute)
}

fn cast_like(call: &Call) -> Result<Outputs> {
    // The device cannot tell a halved `f32` from an `f16`, and the wider loses nothing on the host.
    let may_be_halved = call.known(1).is_none() && call.dtype(1)? == call.run.on_device(DType::F32);
    let dtype = call.known(1).map_or(call.dtype(1)?, Array::dtype);
    cast(call, if may_be_halved { DType::F32 } else { dtype })
}

/// To `dtype`, as the model has it.
fn cast(call: &Call, dtype: DType) -> Result<Outputs> {
    let (x, on_device) = (call.value(0)?, call.run.on_device(dtype));
    match small(x) {
        Some(array) if array.dtype() == dtype => one(x.clone()),
        Some(array) => one(cast_on_host(array, dtype)?),
        None if call.dtype(0)? == on_device => one(x.clone()),
        None => one(Value::pending(call.expr(0)?.cast(on_device))?),
    }
}

fn cast_on_host(array: &Array, dtype: DType) -> Result<Array> {
    if !array.dtype().is_float() {
        return Array::from_ints(dtype, array.shape(), array.ints());
    }
    let (low, high) = integer_range(dtype).unwrap_or((f64::NEG_INFINITY, f64::INFINITY));
    Array::from_floats(dtype, array.shape(), array.floats().map(|item| item.clamp(low, high)))
}

/// The least and the greatest value of an integer type, to which floats saturate.
pub(super) fn integer_range(dtype: DType) -> Option<(f64, f64)> {
    match dtype {
        DType::I64 => Some((i64::MIN as f64, i64::MAX as f64)),
        DType::I32 => Some((i32::MIN.into(), i32::MAX.into())),
        DType::U32 => Some((0.0, u32::MAX.into())),
        DType::I8 => Some((i8::MIN.into(), i8::MAX.into())),
        DType::U8 => Some((0.0, u8::MAX.into())),
        _ => None,
    }
}
