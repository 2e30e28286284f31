//! One layer's keys and values.

use std::ops::RangeBounds;

use super::Positions;
use crate::{AttentionOptions, Context, DType, DeviceValue, Error, Result, Tensor};

pub(super) const NAME: &str = "KvCache";

/// The keys and values of one attention layer, for several sequences. It has a fixed capacity, and
/// [`Positions`] say how much of it is filled. Clones and views share its memory.
///
/// Tokens that begin below 0 or end past the capacity are not written, and are a fault: the cache and
/// whatever is computed from it then fail to read back until it is [cleared](Self::clear).
///
/// ```
/// use vkiln::{AttentionOptions, DType, KvCache, Positions, Tensor};
///
/// let context = vkiln::context()?;
/// let cache = KvCache::new(&context, [1, 1, 16, 4], DType::F32)?;
/// let (mut length, mut means) = (Tensor::zeros(&context, [1], DType::I32)?, Vec::new());
/// let alike = Tensor::full(&context, [1, 1, 1, 4], 1.0f32)?;
/// for value in [10.0f32, 20.0] {
///     let positions = Positions::new(&length, 1, None)?;
///     cache.append(&alike, &alike.mul(value)?, &positions)?;
///     means.push(cache.attend(&alike, &positions, AttentionOptions::new())?.mean(..)?.round()?.item::<f32>()?);
///     length = positions.lengths().clone();
/// }
/// assert_eq!(means, [10.0, 15.0]);
/// # Ok::<(), vkiln::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct KvCache {
    keys: Tensor,
    values: Tensor,
}

impl KvCache {
    /// An empty cache of `[sequences, KV heads, capacity, head_dim]` floats.
    pub fn new(context: &Context, shape: [usize; 4], dtype: DType) -> Result<Self> {
        if !dtype.is_float() || shape.contains(&0) {
            return Err(Error::invalid(
                NAME,
                format!("it holds floats, and cannot be {dtype}{shape:?}"),
            ));
        }
        let blank = || Tensor::allocate(NAME, context, &shape, dtype);
        Ok(Self { keys: blank()?, values: blank()? })
    }

    /// The keys. Those past a sequence's length hold anything.
    pub fn keys(&self) -> &Tensor {
        &self.keys
    }

    /// The values, likewise.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The tokens that each sequence has room for.
    pub fn capacity(&self) -> usize {
        self.keys.shape()[2]
    }

    /// A view of some `sequences`, with room for only their first `capacity` tokens. Attention over 256
    /// or fewer takes one dispatch less.
    pub fn view(&self, sequences: impl RangeBounds<usize>, capacity: usize) -> Result<Self> {
        let range = self.keys.range_of(NAME, 0, sequences)?.1;
        if range.is_empty() || capacity == 0 {
            return Err(Error::invalid(NAME, "a view needs a sequence and room for a token"));
        }
        let view = |whole: &Tensor| whole.slice(0, range.clone())?.slice(2, ..capacity);
        Ok(Self { keys: view(&self.keys)?, values: view(&self.values)? })
    }

    /// Overwrites it with zeros, which also rids it of a fault.
    pub fn clear(&self) -> Result<()> {
        self.keys.fill(0).and_then(|()| self.values.fill(0))
    }

    /// Writes `[sequences, KV heads, tokens, head_dim]` of each at the `positions`, in the cache's type.
    /// The keys have been [rotated](Tensor::rope) already.
    pub fn append(&self, keys: &Tensor, values: &Tensor, positions: &Positions) -> Result<()> {
        for new in [keys, values] {
            positions.check(NAME, new)?;
            if [0, 1, 3].iter().any(|&axis| new.shape()[axis] != self.keys.shape()[axis])
                || !new.dtype().is_float()
            {
                return Err(Error::invalid(NAME, format!("{:?} cannot take {new:?}", self.keys)));
            }
        }
        let append = |cache: &Tensor, new: &Tensor| {
            cache.slice_assign(2, &positions.starts, &new.cast(cache.dtype())?)
        };
        append(&self.keys, keys).and_then(|()| append(&self.values, values))
    }

    /// Causal [attention](Tensor::attention) of the step's `[sequences, heads, tokens, head_dim]` over the
    /// cache, which has their keys and values by now. The `options` may give a scale and a mask.
    pub fn attend(
        &self,
        queries: &Tensor,
        positions: &Positions,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        positions.check(NAME, queries)?;
        queries.attention(
            &self.keys,
            &self.values,
            options.causal(true).device_kv_len(&positions.lengths),
        )
    }
}

impl DeviceValue for KvCache {
    fn visit_contexts(&self, visit: &mut dyn FnMut(&Context)) {
        self.keys.visit_contexts(visit);
    }
}
