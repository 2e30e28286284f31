//! Feature-major matrices, `[feature, row]`, in which the kernels pass features to each other.

use crate::runtime::Arg;
use crate::{Context, DType, Result, Tensor};

/// Each feature's rows are padded to a multiple of this, so that they hold whole tiles of a fused
/// network.
pub(super) const MAX_TILE_ROWS: usize = 128;

/// The pitch that [`allocate`] gives.
pub(super) fn padded(rows: usize) -> usize {
    rows.next_multiple_of(MAX_TILE_ROWS)
}

pub(super) fn allocate(
    context: &Context,
    [features, rows]: [usize; 2],
    dtype: DType,
) -> Result<Tensor> {
    let shape = [features, padded(rows)];
    Tensor::allocate("field", context, &shape, dtype)?.slice(1, ..rows)
}

/// A `[feature, row]` view, copied unless each feature is contiguous.
pub(super) fn from_view(view: Tensor) -> Result<Tensor> {
    if view.strides()[1] == 1 { Ok(view) } else { view.duplicate() }
}

/// The elements from one feature to the next.
pub(super) fn pitch(matrix: Option<&Tensor>) -> u32 {
    matrix.map_or(0, |matrix| matrix.strides()[0] as u32)
}

pub(super) fn optional(tensor: Option<&Tensor>) -> Arg<'_> {
    tensor.map_or(Arg::Unused, Tensor::input)
}

/// `tensor` in row-major order, at an address that suits any access.
pub(super) fn aligned(tensor: &Tensor) -> Result<Tensor> {
    let fits = tensor.is_contiguous() && tensor.is_aligned(16 / tensor.dtype().size());
    if fits { Ok(tensor.clone()) } else { tensor.duplicate() }
}
