//! A layer's queries, keys and values, from its input to its KV cache.

use super::kv_cache::NAME;
use super::rope::rotated;
use super::{KvCache, LinearOptions, Positions};
use crate::ops::quantized::{FusedKernel, Heads, Pairing};
use crate::{DType, Epilogue, Error, NormOptions, PackedWeights, Result, Tensor};

/// The weights of an attention layer's queries, keys and values, for [`KvCache::project`].
#[derive(Clone, Debug)]
pub struct QkvWeights {
    /// Their columns side by side, in as few matrices as their formats allow, each with its bias.
    parts: Vec<(PackedWeights, Option<Tensor>)>,
    query_columns: usize,
    key_columns: usize,
    head_norms: Option<([Tensor; 2], f32)>,
}

impl QkvWeights {
    /// The weights of each, with its optional bias. Neighbours that are quantised alike are copied into one
    /// matrix, and can then be dropped.
    pub fn new(layers: [(&PackedWeights, Option<&Tensor>); 3]) -> Result<Self> {
        let [queries, keys, values] = layers.map(|layer| layer.0.shape());
        let has_bias = |(weights, bias): &(&PackedWeights, Option<&Tensor>)| {
            bias.is_none_or(|bias| bias.dtype().is_float() && bias.shape() == &weights.shape()[1..])
        };
        if queries[0] != keys[0]
            || keys != values
            || queries[1].min(keys[1]) == 0
            || !layers.iter().all(has_bias)
        {
            return Err(Error::invalid(
                NAME,
                format!("{layers:?} are no queries, keys and values of one input"),
            ));
        }
        let joins = |a: &(&PackedWeights, Option<&Tensor>),
                     b: &(&PackedWeights, Option<&Tensor>)| {
            a.0.blocks().zip(b.0.blocks()).is_some_and(|(a, b)| a.joins(b))
                && a.1.is_some() == b.1.is_some()
        };
        let join = |run: &[(&PackedWeights, Option<&Tensor>)]| {
            let biases = run
                .iter()
                .filter_map(|layer| Some(layer.1?.cast(DType::F32)))
                .collect::<Result<Vec<_>>>()?;
            let bias = (!biases.is_empty()).then(|| Tensor::concat(&biases, 0)).transpose()?;
            let Some(first) = run[0].0.blocks().filter(|_| run.len() > 1) else {
                return Ok((run[0].0.clone(), bias));
            };
            let lines =
                Vec::from_iter(run.iter().filter_map(|layer| Some(&layer.0.blocks()?.lines)));
            Ok((PackedWeights::of_blocks(first.with_lines(Tensor::concat(&lines, 0)?)), bias))
        };
        let parts = layers.chunk_by(joins).map(join).collect::<Result<_>>()?;
        Ok(Self { parts, query_columns: queries[1], key_columns: keys[1], head_norms: None })
    }

    /// Takes each head of the queries and of the keys through an RMS norm with these weights before RoPE,
    /// as Qwen3 does. That takes dispatches of its own.
    #[must_use]
    pub fn head_norms(self, queries: &Tensor, keys: &Tensor, epsilon: f32) -> Self {
        Self { head_norms: Some(([queries.clone(), keys.clone()], epsilon)), ..self }
    }
}

impl KvCache {
    /// Projects `x`, which is `[sequences, tokens, K]`, rotates the queries and keys, and appends the keys
    /// and values. It returns the queries as [`attend`](Self::attend) takes them, in the cache's type.
    ///
    /// The `options` give the norm before and the operands' type. For one or two rows and weights that are
    /// quantised or from GGUF, all this is one dispatch for each format among the weights.
    pub fn project(
        &self,
        x: &Tensor,
        weights: &QkvWeights,
        options: LinearOptions,
        positions: &Positions,
    ) -> Result<Tensor> {
        let ([sequences, heads, _, head_dim], tokens) =
            (std::array::from_fn(|axis| self.keys().shape()[axis]), positions.tokens);
        let (QkvWeights { parts, query_columns, key_columns, .. }, dtype) =
            (weights, self.keys().dtype());
        let m = parts.iter().try_fold(0, |_, part| part.0.result_of(x).map(|result| result.0))?;
        let rotary_dim = positions.angles.as_ref().map_or(0, |angles| 2 * angles.0.shape()[2]);
        let fits = x.shape()[..x.rank() - 1] == [sequences, tokens]
            && positions.starts.len() == sequences
            && *key_columns == heads * head_dim
            && query_columns % head_dim == 0
            && rotary_dim <= head_dim;
        if !fits || options.epilogue.bias.or(options.epilogue.residual).is_some() {
            let reason = format!(
                "{x:?} times {query_columns} + 2 × {key_columns} columns, with no epilogue and RoPE of {rotary_dim}, has to be \
                 {} sequences of {tokens} tokens for {:?}",
                positions.starts.len(),
                self.keys()
            );
            return Err(Error::invalid(NAME, reason));
        }
        options.check(x)?;
        x.context()
            .check_same(self.keys().context(), NAME)
            .and(x.context().check_same(positions.starts.context(), NAME))?;
        let by_head = |columns: &Tensor| {
            Ok::<_, Error>(
                columns
                    .view([sequences, tokens, columns.shape()[2] / head_dim, head_dim])?
                    .with_axes(&[0, 2, 1, 3]),
            )
        };

        let kernels = parts.iter().map(|part| options.kernel((x, m), &part.0));
        if let Some(kernels) = kernels.collect::<Result<Option<Vec<_>>>>()?
            && weights.head_norms.is_none()
            && head_dim % 2 == 0
        {
            // A norm in a dispatch of its own serves all the parts.
            let (x, options) = match kernels[0] {
                FusedKernel::Gemv => (x.clone(), options),
                FusedKernel::Fragments(_) => {
                    (options.operand(x, &parts[0].0)?, LinearOptions::new())
                }
            };
            let queries =
                Tensor::allocate(NAME, x.context(), &[sequences, tokens, *query_columns], dtype)?;
            let mut routes = Heads {
                first_column: 0,
                query_columns: *query_columns,
                angles: positions.angles.as_ref().map(|angles| (&angles.0, angles.1)),
                starts: &positions.starts,
                caches: [self.keys(), self.values()],
            };
            for (part, bias) in parts {
                let finish = Epilogue::new().bias(bias.as_ref()).output(dtype).prepare(
                    NAME,
                    &queries,
                    part.shape()[1],
                )?;
                let fused = options.fused((&x, m), part, Pairing::Qkv(&routes))?;
                fused.iter().try_for_each(|fused| fused.run_into(&queries, &finish))?;
                routes.first_column += part.shape()[1];
            }
            return by_head(&queries);
        }

        let (operand, mut all) = (options.operand(x, &parts[0].0)?, Vec::new());
        for (part, bias) in parts {
            let sums = operand.linear(
                part,
                LinearOptions::new().epilogue(Epilogue::new().bias(bias.as_ref())).output(dtype),
            )?;
            let mut first = 0;
            while first < part.shape()[1] {
                let end = first + if all.is_empty() { query_columns } else { key_columns };
                all.push(by_head(&sums.slice(2, first..end)?)?);
                first = end;
            }
        }
        if let Some((norms, epsilon)) = &weights.head_norms {
            for (heads, weight) in all.iter_mut().zip(norms) {
                let by_token = heads.with_axes(&[0, 2, 1, 3]);
                *heads = by_token
                    .rms_norm(-1, NormOptions::new(*epsilon).weight(weight).output(dtype))?
                    .with_axes(&[0, 2, 1, 3]);
            }
        }
        let [queries, keys] = rotated([&all[0], &all[1]], positions)?;
        self.append(&keys, &all[2], positions).map(|()| queries)
    }
}
