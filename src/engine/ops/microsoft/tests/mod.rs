//! The lowerings against plain computations on the host. tools/models/operators.py compares many more
//! forms with ONNX Runtime.

mod attention;
mod layers;
mod quantized;
mod refusals;

use crate::Result;
use crate::engine::array::Array;
use crate::engine::model::{Attribute, ValueId};
use crate::engine::testing::{self, Sketch};
use crate::tensor::DType;

type Attributes<'a> = &'a [(&'a str, Attribute)];

fn int32(shape: &[usize], items: &[i64]) -> Array {
    Array::from_ints(DType::I32, shape, items.iter().copied()).unwrap()
}

/// The `f32` array whose elements `item` gives for their indices.
fn tabulate<const N: usize>(shape: [usize; N], item: impl Fn([usize; N]) -> f64) -> Array {
    let items = (0..shape.iter().product()).map(|flat: usize| {
        item(std::array::from_fn(|axis| {
            flat / shape[axis + 1..].iter().product::<usize>() % shape[axis]
        }))
    });
    Array::from_floats(DType::F32, &shape, items).unwrap()
}

fn at(array: &Array, index: &[usize]) -> f64 {
    assert_eq!(index.len(), array.shape().len());
    array.float(index.iter().zip(array.shape()).fold(0, |flat, (index, size)| flat * size + index))
}

/// A model of one node of `com.microsoft`, whose inputs are the model's.
fn sketch(
    op: &str,
    inputs: &[Option<&Array>],
    attributes: Attributes,
    outputs: usize,
) -> (Sketch, Vec<ValueId>) {
    let mut s = Sketch::new(1);
    let ids = Vec::from_iter(inputs.iter().map(|x| x.map(|x| s.input(x.dtype(), x.shape().len()))));
    let outputs = s.nodes(&format!("com.microsoft.{op}"), &ids, attributes, outputs);
    (s, outputs)
}

/// Runs that with the inputs' ranks declared and without, which has to give the same.
fn run(
    op: &str,
    inputs: &[Option<&Array>],
    attributes: Attributes,
    outputs: usize,
) -> Result<Vec<Array>> {
    let (mut s, outputs) = sketch(op, inputs, attributes, outputs);
    let inputs = Vec::from_iter(inputs.iter().flatten().copied().cloned());
    let ranked = s.run(&outputs, &inputs)?;
    s.model.values.iter_mut().for_each(|value| value.shape = None);
    for (found, expected) in s.run(&outputs, &inputs).unwrap().iter().zip(&ranked) {
        testing::assert_close(found, expected, 1e-5);
    }
    Ok(ranked)
}
