//! Passes for quantised models: integer layers are recognised, and weights stay quantised.

mod dynamic;
mod layers;
mod sharing;
mod weights;

pub(super) use dynamic::fuse_dequantisation;
pub(super) use layers::{fold_scales, recognise};
pub(super) use sharing::share_equal_weights;
pub(super) use weights::keep_quantised;

use super::rewrite::Rewriter;
use crate::engine::array::Array;
use crate::engine::model::ValueId;
use crate::tensor::DType;

pub(super) const DEQUANTIZE: &str = "DequantizeLinear";

/// A `DequantizeLinear` whose scale and zero point are constants, and perhaps a transpose after it.
struct Dequantised {
    levels: ValueId,
    dtype: DType,
    scale: Array,
    zero: Option<Array>,
    /// That of the levels along which the scale varies, if it does.
    axis: Option<usize>,
    /// 0 if there are no blocks.
    block_len: usize,
    /// Whether the levels are a matrix, and the value is its transpose.
    is_transposed: bool,
}

impl Dequantised {
    fn of(rewriter: &Rewriter, value: ValueId) -> Option<Self> {
        let transpose = rewriter.made_by(value, "Transpose").filter(|node| {
            rewriter.shape(value).is_some_and(|shape| shape.len() == 2)
                && matches!(node.ints("perm"), Ok(None | Some([1, 0])))
        });
        let node =
            rewriter.made_by(transpose.map_or(Some(value), |node| node.input(0))?, DEQUANTIZE)?;
        let (levels, scale) = (node.input(0)?, rewriter.constant(node.input(1)?)?.clone());
        let zero =
            node.input(2).map_or(Some(None), |id| rewriter.constant(id).cloned().map(Some))?;
        let axis = if scale.len() == 1 { None } else { Some(rewriter.site(node).axis(1)?) };
        let block_len = usize::try_from(node.int("block_size").ok()?.unwrap_or(0)).ok()?;
        let dtype = rewriter.model[levels].dtype?;
        let fits = |zero: &Array| {
            zero.dtype() == dtype
                && (zero.shape() == scale.shape() || zero.len() * scale.len() == 1)
        };
        (rewriter.model[value].dtype == Some(scale.dtype()) && zero.as_ref().is_none_or(fits))
            .then_some(Self {
                levels,
                dtype,
                scale,
                zero,
                axis,
                block_len,
                is_transposed: transpose.is_some(),
            })
    }

    fn is_of_bytes(&self) -> bool {
        matches!(self.dtype, DType::U8 | DType::I8)
    }

    fn zero_is(&self, level: i64) -> bool {
        self.zero.as_ref().map_or(level == 0, |zero| zero.ints().all(|item| item == level))
    }
}
