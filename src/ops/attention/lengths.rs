//! The length of a KV cache and the causal offset, where they are tensors on the device.
//!
//! A small dispatch of its own checks them. So the main kernels, whose push constants are full, take
//! one address and report no faults. It reads only the lengths, so it needs no barrier after the
//! cache's writes.

use super::problem::Problem;
use super::split::{SPLIT_STEP, SplitKv, min_split_keys};
use super::{AttentionOptions, Causal, NAME};
use crate::ops::index::check_index_type;
use crate::ops::{local_size, type_code};
use crate::runtime::kernels;
use crate::runtime::{Arg, Grid};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// Each tensor has one axis, with one element or one for each batch entry.
#[derive(Clone)]
pub(super) struct DeviceLengths {
    kv_lens: Option<Tensor>,
    causal_offsets: Option<Tensor>,
    aligned_at_end: bool,
}

/// The tensors of `options`: the lengths and the causal offsets.
fn given<'a>(options: &AttentionOptions<'a>) -> [Option<&'a Tensor>; 2] {
    match options.causal {
        Some(Causal::OnDevice(offsets)) => [options.kv_len, Some(offsets)],
        _ => [options.kv_len, None],
    }
}

impl DeviceLengths {
    /// Says what is wrong with the tensors of `options`, for queries with these `batch` axes.
    pub fn check(
        options: &AttentionOptions,
        q: &Tensor,
        batch: &[usize],
        capacity: usize,
    ) -> Result<()> {
        for (what, tensor) in ["KV lengths", "causal offsets"].into_iter().zip(given(options)) {
            let Some(tensor) = tensor else { continue };
            q.context().check_same(tensor.context(), NAME)?;
            check_index_type(NAME, what, tensor)?;
            if tensor.len() != 1 && tensor.shape() != batch {
                let found = tensor.shape();
                let reason =
                    format!("{what} {found:?} need one element, or the batch's shape {batch:?}");
                return Err(Error::invalid(NAME, reason));
            }
        }
        if options.kv_len.is_some() && capacity == 0 {
            let reason = "a KV cache with a length on the device needs a capacity of 1 or more";
            return Err(Error::invalid(NAME, reason));
        }
        Ok(())
    }

    /// `None` if the host knows both. `options` have passed [`Self::check`].
    pub fn new(options: &AttentionOptions) -> Result<Option<Self>> {
        let flat = |tensor: Option<&Tensor>| tensor.map(|x| x.reshape([x.len()])).transpose();
        let [kv_lens, causal_offsets] = given(options);
        if kv_lens.is_none() && causal_offsets.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            kv_lens: flat(kv_lens)?,
            causal_offsets: flat(causal_offsets)?,
            aligned_at_end: matches!(options.causal, Some(Causal::AlignedAtEnd)),
        }))
    }

    /// The `Lengths` of `ops/attention/lengths.glsl`, for each batch entry.
    pub fn resolve(&self, problem: &Problem, split: SplitKv) -> Result<Tensor> {
        let (context, sizes) = (problem.context(), &problem.sizes);
        let result = Tensor::allocate(NAME, context, &[sizes.batch, 4], DType::U32)?;
        let (kv_lens, causal_offsets) = (self.kv_lens.as_ref(), self.causal_offsets.as_ref());
        let type_of = |tensor: Option<&Tensor>| type_code(tensor.map_or(DType::U32, Tensor::dtype));
        let stride_of =
            |tensor: Option<&Tensor>| tensor.map_or(0, |x| x.layout().broadcast_stride(0) as u32);
        kernels::AttentionLengths {
            kv_lens: kv_lens.map_or(Arg::Unused, Tensor::input),
            causal_offsets: causal_offsets.map_or(Arg::Unused, Tensor::input),
            result: result.output(),
            fault: kv_lens.map_or(Arg::Unused, |_| Arg::FaultWord),
            kv_len_type: type_of(kv_lens),
            kv_len_stride: stride_of(kv_lens),
            causal_offset_type: type_of(causal_offsets),
            causal_offset_stride: stride_of(causal_offsets),
            batch: sizes.batch as u32,
            q_len: sizes.q_len as u32,
            capacity: sizes.kv_len as u32,
            aligned_at_end: self.aligned_at_end.into(),
            causal_offset: problem.causal_offset,
            splits: split.splits as u32,
            split_step: SPLIT_STEP as u32,
            min_split_keys: min_split_keys(sizes) as u32,
            max_split_keys: split.keys_per_split as u32,
        }
        .launch(context, Grid::linear("attention_lengths", sizes.batch, local_size(context)))?;
        Ok(result)
    }
}
