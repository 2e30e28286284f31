//! Scaled dot-product attention, as flash attention: the scores are never stored.
//!
//! `problem.rs` checks the arguments, and `kernel.rs` chooses among the decode kernel, the one on
//! cooperative matrices and the tiled one. `split.rs` spreads a long KV cache over the device, and
//! `lengths.rs` reads its length there. `extents.rs` finds the tiles that a mask hides.
//! `training/` has the backward pass and dropout. shaders/ops/attention/attention.glsl has the method.

mod coopmat_tile;
mod extents;
mod kernel;
mod lengths;
mod problem;
mod split;
mod training;

pub(crate) use extents::MaskExtents;
use kernel::Kernel;
use problem::Problem;
pub use training::AttentionGradients;

use super::tuning::run_best;
use crate::Result;
use crate::tensor::Tensor;

const NAME: &str = "attention";

/// The options of [`Tensor::attention`]. By default every query sees every key.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct AttentionOptions<'a> {
    mask: Option<&'a Tensor>,
    causal: Option<Causal<'a>>,
    kv_len: Option<&'a Tensor>,
    scale: Option<f32>,
    dropout: Option<(f32, &'a Tensor)>,
    nan_rows: NanRows,
    extents: Option<&'a MaskExtents>,
}

/// What becomes of the rows of weights that a plain softmax would fill with NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(not(feature = "engine"), allow(dead_code, reason = "models ask for the others"))]
pub(crate) enum NanRows {
    /// A fully masked row gives zeros.
    #[default]
    ZeroIfMasked,
    /// All stay NaN.
    Kept,
    /// All count as zeros, as after `where(isnan(p), 0, p)`.
    Zero,
}

#[derive(Clone, Copy, Debug)]
enum Causal<'a> {
    AlignedAtEnd,
    Offset(isize),
    OnDevice(&'a Tensor),
}

impl<'a> AttentionOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mask that broadcasts to `[.., heads, q_len, kv_len]`: either `bool`, true for the keys that
    /// take part, or of `f32` or the queries' type, and then added to the scaled scores.
    pub fn mask(self, mask: impl Into<Option<&'a Tensor>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// Hides later keys, where the queries are the last of the sequence, as with a KV cache:
    /// the last query sees all keys, and each earlier one sees one less.
    pub fn causal(self, on: bool) -> Self {
        Self { causal: on.then_some(Causal::AlignedAtEnd), ..self }
    }

    /// Lets query `i` see only the keys up to `i + offset`. PyTorch's `is_causal` is an offset of 0.
    pub fn causal_offset(self, offset: isize) -> Self {
        Self { causal: Some(Causal::Offset(offset)), ..self }
    }

    /// [`causal_offset`](Self::causal_offset), from a tensor that the device reads.
    ///
    /// It is `i64`, `i32` or `u32`, and has one element or the shape of the queries' batch axes.
    /// Any value is valid. Keys that no query sees are not read.
    pub fn device_causal_offset(self, offset: &'a Tensor) -> Self {
        Self { causal: Some(Causal::OnDevice(offset)), ..self }
    }

    /// Takes the keys and values as a KV cache of which only the first `len` tokens are filled. The
    /// rest may hold anything. The device reads `len`, so one [`Graph`](crate::Graph) serves every
    /// step of a decoder, and its time follows the length and not the capacity.
    ///
    /// `len` is `i64`, `i32` or `u32`, and has one element or the shape of the queries' batch axes.
    /// [`causal`](Self::causal) aligns the queries with the end of the filled part. A
    /// [`mask`](Self::mask) spans the capacity.
    ///
    /// A length of 0 gives fully masked rows. If one is negative or past the capacity, the result,
    /// and whatever is computed from it, fails to read back with
    /// [`Error::Kernel`](crate::Error::Kernel).
    ///
    /// ```
    /// use vkiln::{AttentionOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let query = Tensor::full(&context, [1, 4], 1.0f32)?;
    /// let keys = Tensor::full(&context, [3, 4], 1.0f32)?;
    /// let values = Tensor::from_slice(&context, &[10.0, 20.0, f32::NAN], [3, 1])?;
    /// let len = Tensor::full(&context, [], 2)?;
    /// let mean = query.attention(&keys, &values, AttentionOptions::new().device_kv_len(&len))?;
    /// assert_eq!(mean.round()?.item::<f32>()?, 15.0);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn device_kv_len(self, len: impl Into<Option<&'a Tensor>>) -> Self {
        Self { kv_len: len.into(), ..self }
    }

    /// What the scores are multiplied by. The default is `1 / sqrt(head_dim)`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Sets each weight to zero with `probability`, after the softmax, and scales the others up to make up
    /// for it. Which ones follows from `key`, which is from [`Generator::key`](crate::Generator::key). Give the
    /// [backward pass](Tensor::attention_gradients) the same one.
    pub fn dropout(self, probability: f32, key: &'a Tensor) -> Self {
        Self { dropout: (probability != 0.0).then_some((probability, key)), ..self }
    }

    #[cfg(feature = "engine")]
    pub(crate) fn nan_rows(self, nan_rows: NanRows) -> Self {
        Self { nan_rows, ..self }
    }

    /// Where to keep what is found out about the mask, for later calls with the same one.
    #[cfg(feature = "engine")]
    pub(crate) fn extents(self, extents: &'a MaskExtents) -> Self {
        Self { extents: Some(extents), ..self }
    }

    /// Whether [`Tensor::attention`] takes these queries, keys and values.
    #[cfg(feature = "engine")]
    pub(crate) fn fit(&self, qkv: [&Tensor; 3]) -> bool {
        problem::check(qkv, self).is_ok()
    }
}

/// Attention.
impl Tensor {
    /// `softmax(scale · self · keysᵀ + mask) · values`, as flash attention: the scores are
    /// never stored.
    ///
    /// The queries are `[.., heads, q_len, head_dim]`, the keys `[.., kv_heads, kv_len, head_dim]`
    /// and the values `[.., kv_heads, kv_len, v_head_dim]`. If there are fewer KV heads, neighbouring
    /// heads share one (GQA). The leading axes of keys and values broadcast to the queries'.
    ///
    /// A fully masked row, which is a query that sees no key, gives zeros. The values of masked keys
    /// have to be finite. If the queries are a view of `[batch, q_len, heads, head_dim]`, the result
    /// lies in memory in that order too.
    ///
    /// ```
    /// use vkiln::{AttentionOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let alike = Tensor::full(&context, [2, 4], 1.0f32)?;
    /// let values = Tensor::from_slice(&context, &[10.0f32, 20.0], [2, 1])?;
    /// let means = alike.attention(&alike, &values, AttentionOptions::new().causal(true))?;
    /// assert_eq!(means.round()?.to_vec::<f32>()?, [10.0, 15.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn attention(
        &self,
        keys: &Tensor,
        values: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let shape = problem::check([self, keys, values], &options)?;
        if shape.contains(&0) || values.is_empty() {
            return Tensor::zeros(self.context(), shape, self.dtype());
        }
        let problem = Problem::new([self, keys, values], &options)?;
        if options.dropout.is_some() {
            return training::Training::new(&problem, &options)?.result()?.view(&shape);
        }
        let own = MaskExtents::default();
        let run =
            |kernel: Kernel| kernel.run(&problem, options.extents.unwrap_or(&own))?.view(&shape);
        let (key, default) = (|| problem.sizes.name(), Kernel::choose(&problem));
        run_best(self.context(), key, default, || Kernel::candidates(&problem), run)
    }
}
