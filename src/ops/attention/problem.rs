//! Checks attention's arguments, and puts them into the form that its kernels read.

use std::ops::Range;

use super::lengths::DeviceLengths;
use super::{AttentionOptions, Causal, NAME, NanRows, extents};
use crate::ops::tuning::Name;
use crate::ops::{check_alike, check_float};
use crate::runtime::Context;
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Dims, MAX_ELEMENTS, Tensor, broadcast_shapes, check_shape};
use crate::{Error, Result};

/// A larger head_dim would keep one invocation for too long.
const MAX_HEAD_DIM: usize = 4096;
/// With fewer queries than this, a head does not fill a workgroup, so GQA's heads are packed.
const PACKED_BELOW_Q_LEN: usize = 64;

fn broadcasts(from: &[usize], to: &[usize]) -> bool {
    broadcast_shapes(from, to).is_some_and(|both| both[..] == *to)
}

/// The leading axes of a shape that has at least two, and its heads, tokens and head_dim.
pub(super) fn split(shape: &[usize]) -> (&[usize], [usize; 3]) {
    match *shape {
        [ref batch @ .., heads, tokens, head_dim] => (batch, [heads, tokens, head_dim]),
        _ => (&[], [1, shape[0], shape[1]]),
    }
}

/// The result's shape, or what is wrong with the queries, keys, values and options.
pub(super) fn check([q, k, v]: [&Tensor; 3], options: &AttentionOptions) -> Result<Dims> {
    check_float(NAME, q)?;
    check_alike(NAME, q, k).and(check_alike(NAME, q, v))?;
    let shapes = |what: &str| {
        format!("{what}: queries {:?}, keys {:?}, values {:?}", q.shape(), k.shape(), v.shape())
    };
    let invalid = |what: &str| Err(Error::invalid(NAME, shapes(what)));
    if q.rank() < 2 || k.rank() != q.rank() || v.rank() != q.rank() {
        return invalid("all three need one rank, of two or more");
    }
    let (batch, [heads, q_len, head_dim]) = split(q.shape());
    let ((k_batch, [kv_heads, kv_len, k_head_dim]), (v_batch, values)) =
        (split(k.shape()), split(v.shape()));
    if head_dim != k_head_dim {
        return invalid("queries and keys differ in head_dim");
    } else if values[..2] != [kv_heads, kv_len] {
        return invalid("keys and values differ in their heads or tokens");
    } else if !heads.is_multiple_of(kv_heads) {
        return invalid("the KV heads do not divide the queries' heads");
    } else if !broadcasts(k_batch, batch) || !broadcasts(v_batch, batch) {
        return invalid("the batches do not broadcast to the queries'");
    }
    let with_last = |len| Dims::from_iter(q.shape()[..q.rank() - 1].iter().copied().chain([len]));
    DeviceLengths::check(options, q, batch, kv_len)?;
    if let Some((probability, key)) = options.dropout {
        q.context().check_same(key.context(), NAME)?;
        if !(0.0..1.0).contains(&probability) || (key.dtype(), key.shape()) != (DType::U32, &[4]) {
            let reason = format!(
                "dropout takes a probability from 0 to below 1 and a key of u32[4], and got {probability} and {key:?}"
            );
            return Err(Error::invalid(NAME, reason));
        }
    }
    if let Some(mask) = options.mask {
        q.context().check_same(mask.context(), NAME)?;
        if ![DType::Bool, DType::F32, q.dtype()].contains(&mask.dtype()) {
            return invalid(&format!(
                "the mask is {mask:?}, and has to be bool or f32, or like {q:?}"
            ));
        } else if !broadcasts(mask.shape(), &with_last(kv_len)) {
            let (found, scores) = (mask.shape(), with_last(kv_len));
            return invalid(&format!("the mask {found:?} does not broadcast to {:?}", &scores[..]));
        }
    }
    if head_dim.max(values[2]) > MAX_HEAD_DIM || q_len + kv_len >= MAX_ELEMENTS {
        let limits =
            format!("the limits are a head_dim of {MAX_HEAD_DIM} and {MAX_ELEMENTS} tokens in all");
        return Err(Error::unsupported(NAME, shapes(&limits)));
    }
    let shape = with_last(values[2]);
    check_shape(&shape).map_err(|reason| Error::unsupported(NAME, reason)).map(|()| shape)
}

/// All that the choice of a kernel depends on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub dtype: DType,
    pub batch: usize,
    pub heads: usize,
    /// The query heads that share one KV head.
    pub gqa_group: usize,
    pub q_len: usize,
    /// With a length on the device, this is the cache's capacity.
    pub kv_len: usize,
    pub head_dim: usize,
    pub v_head_dim: usize,
    /// One of `codes::MASK_*`.
    pub mask: u32,
    pub causal: bool,
    pub lengths_on_device: bool,
    /// Whether there is a mask, and all the rows of a workgroup have the same one, as with padding.
    pub key_padding_mask: bool,
    /// Whether the kernel on matrix units goes by the mask's extents.
    pub mask_extents: bool,
}

impl Sizes {
    /// The problem's name in the tuning file.
    pub fn name(&self) -> Name {
        let Self {
            dtype,
            batch,
            heads,
            gqa_group,
            q_len,
            kv_len,
            head_dim,
            v_head_dim,
            mask,
            causal,
            lengths_on_device,
            key_padding_mask,
            mask_extents,
        } = *self;
        Name::new(NAME)
            .with("dtype", dtype)
            .with("batch", batch)
            .with("heads", heads)
            .with("gqa_group", gqa_group)
            .with("q_len", q_len)
            .with("kv_len", kv_len)
            .with_list("head_dims", [head_dim, v_head_dim])
            .with("mask", mask)
            .with("causal", causal)
            .with("lengths_on_device", lengths_on_device)
            .with("key_padding_mask", key_padding_mask)
            .with("mask_extents", mask_extents)
    }

    /// The heads that become consecutive rows, so that those in one workgroup share their loads.
    pub fn packed_heads(&self) -> usize {
        if self.q_len < PACKED_BELOW_Q_LEN { self.gqa_group } else { 1 }
    }

    /// The queries of those heads together.
    pub fn rows(&self) -> usize {
        self.q_len * self.packed_heads()
    }
}

/// Attention with nothing empty. Its tensors have four axes, and those of `qkv` end contiguously.
#[derive(Clone)]
pub(super) struct Problem {
    pub qkv: [Tensor; 3],
    pub mask: Option<Tensor>,
    pub device_lengths: Option<DeviceLengths>,
    pub sizes: Sizes,
    /// Query `i` sees the keys up to `i + causal_offset`, unless `device_lengths` say otherwise.
    pub causal_offset: i32,
    pub scale: f32,
    pub nan_rows: NanRows,
    /// Whether the result is stored as `[batch, q_len, heads, head_dim]`.
    pub tokens_first: bool,
}

/// `tensor` with its leading axes as one, which is either of size 1 or the whole `batch`.
fn with_four_axes(tensor: &Tensor, batch: &[usize]) -> Result<Tensor> {
    let (own, last) = tensor.shape().split_at(tensor.rank().saturating_sub(3));
    let mut shape = [own.iter().product(), 1, 1, 1];
    shape[4 - last.len()..].copy_from_slice(last);
    let whole = batch.iter().product();
    if shape[0] == 1 || shape[0] == whole {
        return tensor.reshape(shape);
    }
    shape[0] = whole;
    let repeated = [batch, last].concat();
    check_shape(&repeated).map_err(|reason| {
        Error::unsupported(NAME, format!("{tensor:?} has to be copied, but {reason}"))
    })?;
    tensor.broadcast_to(repeated)?.reshape(shape)
}

/// The strides of a tensor of four axes, with 0 along those of one element.
pub(super) fn strides<const N: usize>(tensor: &Tensor) -> [u32; N] {
    std::array::from_fn(|axis| tensor.layout().broadcast_stride(3 - axis) as u32)
}

/// Whether each row starts on a whole vector of `len` elements.
pub(super) fn starts_aligned(tensor: &Tensor, len: usize) -> bool {
    tensor.is_aligned(len)
        && strides::<3>(tensor).iter().all(|&stride| (stride as usize).is_multiple_of(len))
}

/// `tensor` with four axes, in rows that are contiguous, and aligned if their length allows it.
pub(super) fn by_rows(tensor: &Tensor, batch: &[usize]) -> Result<Tensor> {
    let tensor = with_four_axes(tensor, batch)?;
    let &[batch, heads, tokens, head_dim] = tensor.shape() else { return Ok(tensor) };
    // With a head_dim of 0 all scores are zero.
    if head_dim == 0 {
        return Tensor::zeros(tensor.context(), [batch, heads, tokens, 1], tensor.dtype());
    }
    let aligned = head_dim % 8 != 0 || starts_aligned(&tensor, 8);
    if aligned && (head_dim == 1 || tensor.strides()[3] == 1) {
        Ok(tensor)
    } else {
        tensor.duplicate()
    }
}

impl Problem {
    /// The arguments have passed [`check`].
    pub fn new([q, k, v]: [&Tensor; 3], options: &AttentionOptions) -> Result<Self> {
        let (batch, [heads, q_len, head_dim]) = split(q.shape());
        let [kv_heads, kv_len, v_head_dim] = split(v.shape()).1;
        let by_rows = |tensor| by_rows(tensor, batch);
        let last = kv_len as isize - q_len as isize;
        let causal_offset = options.causal.map_or(isize::MAX, |causal| match causal {
            // The device cuts the length to what the last query sees, so here too it is only the
            // earlier queries that need a causal mask.
            Causal::OnDevice(_) => last,
            Causal::AlignedAtEnd => last,
            Causal::Offset(offset) => offset,
        });
        let mask = options.mask.map_or(codes::MASK_NONE, |mask| match mask.dtype() {
            DType::Bool => codes::MASK_BOOL,
            _ => codes::MASK_ADDITIVE,
        });
        let device_lengths = DeviceLengths::new(options)?;
        let mut sizes = Sizes {
            dtype: q.dtype(),
            batch: batch.iter().product(),
            heads,
            gqa_group: heads / kv_heads,
            q_len,
            kv_len,
            head_dim: head_dim.max(1),
            v_head_dim,
            mask,
            causal: causal_offset < kv_len as isize - 1,
            lengths_on_device: device_lengths.is_some(),
            key_padding_mask: false,
            mask_extents: false,
        };
        let mask = options.mask.map(|mask| with_four_axes(mask, batch)).transpose()?;
        sizes.key_padding_mask =
            mask.as_ref().map(strides).is_some_and(|[_, by_head, by_query]| {
                !sizes.causal && by_query == 0 && (by_head == 0 || sizes.packed_heads() == 1)
            });
        sizes.mask_extents = mask.as_ref().is_some_and(|mask| extents::pay(&sizes, mask));
        Ok(Self {
            qkv: [by_rows(q)?, by_rows(k)?, by_rows(v)?],
            mask,
            device_lengths,
            sizes,
            causal_offset: causal_offset.clamp(-(q_len as isize), kv_len as isize) as i32,
            scale: options.scale.unwrap_or((head_dim.max(1) as f64).sqrt().recip() as f32),
            nan_rows: options.nan_rows,
            tokens_first: q.rank() == 4 && q.strides()[1] < q.strides()[2],
        })
    }

    /// The attention whose values, and so whose results, are just these columns.
    pub fn with_value_columns(&self, columns: Range<usize>) -> Result<Self> {
        let mut part = self.clone();
        part.sizes.v_head_dim = columns.len();
        part.qkv[2] = self.qkv[2].slice(3, columns)?;
        Ok(part)
    }

    pub fn context(&self) -> &Context {
        self.qkv[0].context()
    }

    /// Whether all rows are made of whole, aligned vectors of `len` elements.
    pub fn is_aligned(&self, len: usize) -> bool {
        self.qkv.iter().all(|tensor| tensor.shape()[3] % len == 0 && starts_aligned(tensor, len))
    }
}
