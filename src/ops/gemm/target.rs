//! What the `_into` forms of matmul and convolution share.
//!
//! Their kernels write a given tensor as they would a new one, if it is dense and they do not read
//! it. Any other target gets a copy of a new result.

use crate::ops::elementwise::check_target;
use crate::ops::epilogue::Epilogue;
use crate::ops::tuning::is_tuning;
use crate::tensor::Tensor;
use crate::{Error, Result};

/// An error unless `target` can take a result of `shape` that is computed from `input`.
pub(in crate::ops) fn check_result_target(
    name: &str,
    (input, epilogue): (&Tensor, &Epilogue),
    shape: &[usize],
    target: &Tensor,
) -> Result<()> {
    let dtype = epilogue.output_type(input.dtype());
    if (target.dtype(), target.shape()) != (dtype, shape) {
        let reason = format!(
            "the result is {dtype} {shape:?}, and the target {} {:?}; \
             give one of the result's type and shape",
            target.dtype(),
            target.shape()
        );
        return Err(Error::invalid(name, reason));
    }
    input.context().check_same(target.context(), name)?;
    check_target(name, [], target)
}

/// Whether a kernel may write `target` while it reads `operands` and `epilogue`.
pub(in crate::ops) fn may_write_directly(
    target: &Tensor,
    operands: &[&Tensor],
    epilogue: &Epilogue,
) -> bool {
    // The residual may be the target itself: each element is read before it is written, and only
    // its own result depends on it.
    let residual = epilogue.residual.filter(|residual| !residual.is_same_view(target));
    let mut inputs = operands.iter().copied().chain(epilogue.bias).chain(residual);
    // Tuning runs each kernel many times, and spoils the result in between.
    let overlaps =
        |input: &Tensor| input.span().overlaps(&target.span()) && !interleave(input, target);
    !is_tuning() && !target.is_empty() && !inputs.any(overlaps)
}

/// Whether two views of one storage are different columns of the same rows, as two slices of an
/// image's channels are.
fn interleave(a: &Tensor, b: &Tensor) -> bool {
    let axes = |x| Tensor::layout(x).axes().filter(|&(size, stride)| size > 1 && stride > 0);
    let mut strides = axes(a).chain(axes(b)).map(|axis| axis.1).filter(|&stride| stride > 1);
    let Some(pitch) = axes(b).map(|axis| axis.1).filter(|&stride| stride > 1).min() else {
        return false;
    };
    let width = |x| 1 + axes(x).filter(|axis| axis.1 == 1).map(|axis| axis.0 - 1).sum::<usize>();
    let distance = (a.offset() % pitch + pitch - b.offset() % pitch) % pitch;
    a.dtype().size() == b.dtype().size()
        && strides.all(|stride| stride % pitch == 0)
        && distance >= width(b)
        && distance + width(a) <= pitch
}
