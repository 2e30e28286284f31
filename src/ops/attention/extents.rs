//! A mask's extents: for each few rows, the keys that it leaves alone and those that it hides.
//! `attention_extents.comp` finds them, and the kernel on matrix units then skips work by them.

use super::NAME;
use super::problem::{Problem, Sizes, strides};
use crate::Result;
use crate::ops::{local_size, type_code};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};

/// With fewer queries or keys, the dispatch costs more than it saves.
const MIN_Q_LEN: usize = 32;
const MIN_KV_LEN: usize = 96;
/// A padding mask is cheap to apply anyway.
const MIN_PADDED_KV_LEN: usize = 256;
/// More would keep an invocation for too long.
const MAX_KV_LEN: usize = 1 << 18;

/// The extents of the last mask, for the layers that share it. No mask may be written meanwhile.
#[derive(Debug, Default)]
pub(crate) struct MaskExtents(parking_lot::Mutex<Option<(Tensor, usize, Tensor)>>);

/// Whether to find the extents of a `mask` of four axes. One that differs by head is a bias.
pub(super) fn pay(sizes: &Sizes, mask: &Tensor) -> bool {
    let least = if sizes.key_padding_mask { MIN_PADDED_KV_LEN } else { MIN_KV_LEN };
    !sizes.lengths_on_device
        && strides::<2>(mask)[1] == 0
        && sizes.heads > 1
        && sizes.q_len >= MIN_Q_LEN
        && (least..=MAX_KV_LEN).contains(&sizes.kv_len)
}

impl MaskExtents {
    #[cfg(feature = "engine")]
    pub fn forget(&self) {
        self.0.lock().take();
    }

    pub(super) fn of(&self, problem: &Problem, mask: &Tensor) -> Result<Tensor> {
        let (mut last, kv_len) = (self.0.lock(), problem.sizes.kv_len);
        match &*last {
            Some((same, len, extents)) if same.is_same_view(mask) && *len == kv_len => {
                Ok(extents.clone())
            }
            _ => Ok(last.insert((mask.clone(), kv_len, find(problem, mask)?)).2.clone()),
        }
    }
}

fn find(problem: &Problem, mask: &Tensor) -> Result<Tensor> {
    let (context, sizes, [by_batch, _, by_query, by_key]) =
        (problem.context(), &problem.sizes, strides(mask));
    let [batch, rows] = [(by_batch, sizes.batch), (by_query, sizes.q_len)]
        .map(|(stride, size)| if stride == 0 { 1 } else { size });
    let groups = rows.div_ceil(codes::EXTENT_ROWS as usize);
    let extents = Tensor::allocate(NAME, context, &[batch, groups, 2], DType::U32)?;
    let grid = Grid::of_workgroups("attention_extents", [groups, batch, 1], local_size(context));
    kernels::AttentionExtents {
        mask_kind: sizes.mask,
        mask_type: type_code(mask.dtype()),
        mask: mask.input(),
        extents: extents.output(),
        rows: rows as u32,
        keys: sizes.kv_len as u32,
        strides: [by_batch, by_query, by_key],
    }
    .launch(context, grid.with_work(mask.span().len * WORK_PER_BYTE))?;
    Ok(extents)
}
