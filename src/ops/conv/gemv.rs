//! A 1×1 convolution of a few pixels, which is a GEMV.

use super::data_pass::DataPass;
use super::geometry::{Direction, Geometry};
use super::registers::is_pointwise;
use crate::Result;
use crate::ops::Epilogue;
use crate::tensor::Tensor;

/// The most rows that matmul's GEMV takes.
const MAX_PIXELS: usize = 4;

/// Whether the pass is such, and its result lies as a matmul's does.
pub(super) fn takes(pass: &DataPass, epilogue: &Epilogue) -> bool {
    let geometry @ Geometry { groups, batch, axes, .. } = pass.geometry;
    pass.direction == Direction::Forward
        && *groups == 1
        && axes.iter().all(is_pointwise)
        && geometry.windows() <= MAX_PIXELS
        && (geometry.windows() == *batch || pass.target().channels_last)
        && epilogue.residual.is_none()
}

/// `target` is dense.
pub(super) fn data(pass: &DataPass, epilogue: Epilogue, target: &Tensor) -> Result<()> {
    let as_matrix = |image: &Tensor| {
        let channels = image.shape()[1];
        image.with_axes(&[0, 2, 3, 4, 1]).reshape([image.len() / channels, channels])
    };
    as_matrix(&pass.source)?.matmul_into(
        &as_matrix(&pass.weights)?.t()?,
        epilogue,
        &as_matrix(target)?,
    )
}
