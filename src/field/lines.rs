//! Features as the kernels pass them on: `[feature, row]`, so that a feature's rows are neighbours.

use crate::runtime::Arg;
use crate::{Context, DType, Result, Tensor};

/// A line's memory holds whole tiles of a fused network.
pub(super) const MAX_TILE_ROWS: usize = 128;

pub(super) fn allocate(
    context: &Context,
    [lines, rows]: [usize; 2],
    dtype: DType,
) -> Result<Tensor> {
    let shape = [lines, rows.next_multiple_of(MAX_TILE_ROWS)];
    Tensor::allocate("field", context, &shape, dtype)?.slice(1, ..rows)
}

/// A `[feature, row]` view, copied unless its rows are neighbours.
pub(super) fn from_view(view: Tensor) -> Result<Tensor> {
    if view.strides()[1] == 1 { Ok(view) } else { view.duplicate() }
}

/// The elements from one line to the next.
pub(super) fn pitch(lines: Option<&Tensor>) -> u32 {
    lines.map_or(0, |lines| lines.strides()[0] as u32)
}

pub(super) fn optional(tensor: Option<&Tensor>) -> Arg<'_> {
    tensor.map_or(Arg::Unused, Tensor::input)
}

/// `tensor` in row-major order, at an address that suits any access.
pub(super) fn aligned(tensor: &Tensor) -> Result<Tensor> {
    let fits = tensor.is_contiguous() && tensor.is_aligned(16 / tensor.dtype().size());
    if fits { Ok(tensor.clone()) } else { tensor.duplicate() }
}
