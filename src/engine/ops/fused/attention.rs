//! Attention that a pass has recognised.

use crate::engine::array::Array;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::{AttentionOptions, Error, Result};

pub(super) fn attention(call: &Call) -> Result<Outputs> {
    let mut scale = f64::from(call.node.required("scale", Node::float)?);
    let mut side = |input, factor| {
        let (tensor, known) = (call.tensor(input)?, call.known(factor));
        match known.filter(|array| array.shape().len() <= tensor.rank()).and_then(Array::single) {
            Some(number) => scale *= number,
            None if call.has(factor) => return tensor.mul(&call.tensor(factor)?),
            None => {}
        }
        Ok(tensor)
    };
    let (queries, keys_across) = (side(0, 4)?, side(1, 5)?);
    let (values, mask, axis) =
        (call.tensor(2)?, call.optional(3)?, call.node.required("axis", Node::int)?);

    // Heads that are fewer but not one would be shared by the kernel, and refused by a matmul.
    let heads = |shape: &[usize]| shape.iter().nth_back(2).copied().unwrap_or(1);
    let broadcasts = [1, heads(queries.shape())].contains(&heads(values.shape()));
    if keys_across.rank() >= 2 && broadcasts && [-1, queries.rank() as i64 - 1].contains(&axis) {
        let options = AttentionOptions::new().scale(scale as f32).mask(mask.as_ref());
        match queries.attention(&keys_across.t()?, &values, options) {
            Err(Error::InvalidArgument { .. } | Error::Unsupported { .. }) => {}
            result => return one(result?),
        }
    }

    let scores = queries.matmul(&keys_across)?.expr().mul(scale);
    let scores = mask.iter().fold(scores, |scores, mask| scores.add(mask)).eval()?;
    let (shape, axis) = (scores.shape(), call.axis(axis, scores.rank())?);
    let weights = match call.node.flag("flattens", false)? {
        true => {
            let rows =
                [&shape[..axis], &shape[axis..]].map(|sizes| sizes.iter().product::<usize>());
            scores.reshape(rows)?.softmax(-1)?.reshape(shape)?
        }
        false => scores.softmax(axis as isize)?,
    };
    one(weights.matmul(&values)?)
}
