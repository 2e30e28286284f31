//! Changes of type.

use super::host::small;
use super::step::row;
use crate::Result;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node, onnx_type};
use crate::engine::ops::{Operator, Type};
use crate::engine::value::Value;
use crate::tensor::DType;

pub(super) const TABLE: &[Operator] = &[
    row("Cast", |call| cast(call, target(call.node)?)).types(TARGET),
    row("CastLike", cast_like).types(&[Type::Input(1)]),
    Operator::new("BitCast", bit_cast).types(TARGET).limited(HALVED_BITS, check_bit_cast),
];

const HALVED_BITS: &str = "The bits of f32 in an f16 engine";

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

fn check_bit_cast(node: &Node, model: &Model) -> Result<()> {
    let types = [input_type(node, model, 0)?, target(node)?];
    match model.halved && types.contains(&DType::F32) {
        true => Err(node.unsupported(HALVED_BITS)),
        false => Ok(()),
    }
}

fn bit_cast(call: &Call) -> Result<Outputs> {
    let (x, dtype) = (call.tensor(0)?, target(call.node)?);
    match (x.dtype(), dtype) {
        _ if call.run.on_device(dtype) != dtype => Err(call.node.unsupported(HALVED_BITS)),
        (from, to) if from.size() != to.size() => {
            Err(call.node.invalid(format!("{from} and {to} differ in width")))
        }
        (_, DType::Bool) => one(x.cast(dtype)?),
        _ => one(x.with_dtype(dtype)),
    }
}
