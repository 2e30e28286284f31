//! Arithmetic in `f64`, on the host. Devices need not have that type, so such values travel as the
//! `i64` that has their bits, which the operators that only move elements take as they are.

mod functions;
mod products;

use functions::{Doubles, Function};

use super::cast::{input_type, integer_range, type_attribute};
use crate::Result;
use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{ALWAYS_FOLD, KEEP_F32, Model, Node};
use crate::engine::ops::{Operator, Type, fused};
use crate::engine::shapes::{Fact, Site, rules};
use crate::tensor::DType;

/// Applies the ONNX operator that `OPERATOR` names, with its attributes. `BITS` lists the inputs that
/// are `f64`. So is the result, unless the attribute `to` or the second input of a `CastLike` gives its type.
pub(crate) const NAME: &str = "vkiln.F64";
pub(crate) const OPERATOR: &str = "operator";
pub(crate) const BITS: &str = "f64_inputs";
/// Those of the ONNX operators that mean anything here.
pub(crate) const ATTRIBUTES: [&str; 10] = [
    "axes",
    "equation",
    "exclusive",
    "fmod",
    "keepdims",
    "max",
    "min",
    "noop_with_empty_axes",
    "reverse",
    "to",
];

pub(super) const TABLE: &[Operator] =
    &[Operator::new(NAME, run).types(&[Type::Rule(result_type)]).shapes(shapes).limited("", check)];

/// Whether the host computes this ONNX operator.
pub(crate) fn computes(op: &str) -> bool {
    Function::of(op).is_some()
}

fn function(node: &Node) -> Result<Function> {
    let name = node.required(OPERATOR, Node::text)?;
    Function::of(name).ok_or_else(|| node.unsupported(format!("the operator {name:?}")))
}

fn is_cast_like(node: &Node) -> bool {
    node.text(OPERATOR).is_ok_and(|name| name == Some("CastLike"))
}

fn check(node: &Node, _: &Model) -> Result<()> {
    let is_known = |name: &str| {
        ATTRIBUTES.contains(&name) || [OPERATOR, BITS, ALWAYS_FOLD, KEEP_F32].contains(&name)
    };
    match node.attributes.keys().find(|name| !is_known(name)) {
        Some(name) => Err(node.unsupported(format!("the attribute {name:?}"))),
        None if node.opset != fused::OPSET => Err(node.unsupported("its opset")),
        None => function(node).map(drop),
    }
}

fn result_type(node: &Node, model: &Model, _: usize) -> Result<DType> {
    match is_cast_like(node) {
        true => input_type(node, model, 1),
        false => Ok(type_attribute(node, "to")?.unwrap_or(DType::I64)),
    }
}

fn shapes(site: &Site) -> Option<Vec<Fact>> {
    match function(site.node).ok()? {
        Function::Unary(_) | Function::CumSum => rules::like_input(site),
        Function::Binary(_) => rules::elementwise(site),
        _ => None,
    }
}

/// An input of any type.
fn input(call: &Call, index: usize) -> Result<Doubles> {
    let (has_bits, shape) = (call.node.ints(BITS)?.unwrap_or_default(), call.shape(index)?);
    // A broadcast of billions costs the device nothing, and must not be read back.
    functions::check_size(call, shape.iter().product())?;
    let array = call.array(index)?;
    let items = match has_bits.contains(&(index as i64)) {
        true => array.ints().map(|bits| f64::from_bits(bits as u64)).collect(),
        false => array.floats().collect(),
    };
    Ok(Doubles { shape: shape.into(), items })
}

fn run(call: &Call) -> Result<Outputs> {
    let Doubles { shape, items } = function(call.node)?.apply(call)?;
    let target = match is_cast_like(call.node) {
        true => Some(call.dtype(1)?),
        false => type_attribute(call.node, "to")?,
    };
    let items = items.into_iter();
    one(match target.map(|dtype| (dtype, integer_range(dtype))) {
        None => Array::from_ints(DType::I64, &shape, items.map(|item| item.to_bits() as i64)),
        Some((dtype, Some([low, high]))) => {
            Array::from_ints(dtype, &shape, items.map(|item| (item as i64).clamp(low, high)))
        }
        Some((dtype, None)) => Array::from_floats(dtype, &shape, items),
    }?)
}
