//! Matmul, linear layers and cross products.

use burn_backend::{Shape, TensorMetadata};
use vkiln::{Epilogue, Error, Result, Tensor};

use crate::VkilnTensor;
use crate::tensor::{broadcast, optional};

fn matmul_shape(a: &VkilnTensor, b: &VkilnTensor) -> Shape {
    let [(a_batch, a_sides), (b_batch, b_sides)] =
        [a, b].map(|side| side.dims().split_at(side.rank().saturating_sub(2)));
    let mut shape = broadcast(a_batch, b_batch);
    shape.extend(a_sides.iter().rev().skip(1).chain(b_sides.iter().skip(1)).copied());
    shape
}

pub fn integer_matmul(a: VkilnTensor, b: VkilnTensor) -> VkilnTensor {
    a.derive(matmul_shape(&a, &b), |a| of_integers(a, &b.tensor()?))
}

/// As sums of products, over a part of K at a time, which bounds the memory.
fn of_integers(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    const PRODUCTS_AT_ONCE: usize = 1 << 24;
    let (a, b) = (a.unsqueeze(-1)?, b.unsqueeze(-3)?);
    let k = a.shape()[a.rank() - 2];
    if k != b.shape()[b.rank() - 2] {
        return Err(Error::other(format!("matmul: inner sizes differ: {a:?} and {b:?}")));
    }
    let results = broadcast(a.shape(), b.shape()).num_elements() / k.max(1);
    let step = (PRODUCTS_AT_ONCE / results.max(1)).max(1);
    let part = |first: usize| {
        let range = first..k.min(first + step);
        a.slice(-2, range.clone())?.mul(&b.slice(-2, range)?)?.sum(-2)
    };
    let total = part(0)?;
    (step..k).step_by(step).try_for_each(|first| total.add_assign(&part(first)?))?;
    Ok(total)
}

pub fn linear(x: VkilnTensor, weight: VkilnTensor, bias: Option<VkilnTensor>) -> VkilnTensor {
    x.derive(matmul_shape(&x, &weight), |rows| {
        let bias = optional(&bias.map(|bias| bias.cast_like(&x)))?;
        let epilogue = Epilogue::new().bias(bias.as_ref());
        match weight.packed().filter(|_| weight.rank() <= x.rank()) {
            Some(weights) => rows.matmul_weights(&weights?, epilogue),
            None => rows.matmul_with(&weight.clone().cast_like(&x).tensor()?, epilogue),
        }
    })
}

/// One matmul over all rows of the batch.
pub fn weight_gradient(x: VkilnTensor, gradient: VkilnTensor) -> VkilnTensor {
    let gradient = gradient.cast_like(&x);
    let width = |tensor: &VkilnTensor| tensor.size(tensor.rank().wrapping_sub(1));
    let rows = x.dims().iter().rev().skip(1).product();
    let matrix = |tensor: &VkilnTensor| tensor.tensor()?.reshape([rows, width(tensor)]);
    x.derive([width(&x), width(&gradient)], |_| matrix(&x)?.t()?.matmul(&matrix(&gradient)?))
}

/// The sum over all axes but `kept`.
pub fn bias_gradient(gradient: &VkilnTensor, kept: usize) -> VkilnTensor {
    let others = Vec::from_iter((0..gradient.rank() as isize).filter(|&i| i != kept as isize));
    gradient.derive([gradient.size(kept)], |gradient| gradient.sum(&others[..]))
}

pub fn cross(a: VkilnTensor, b: VkilnTensor, dim: usize) -> VkilnTensor {
    let (axis, b) = (dim as isize, b.cast_like(&a));
    a.derive(broadcast(a.dims(), b.dims()), |a| {
        let b = &b.tensor()?;
        let at = |x: &Tensor, i: usize| x.slice(axis, i % 3..=i % 3).map(|part| part.expr());
        let component =
            |i: usize| (at(a, i + 1)? * at(b, i + 2)? - at(a, i + 2)? * at(b, i + 1)?).eval();
        Tensor::concat(&[component(0)?, component(1)?, component(2)?], axis)
    })
}
