//! vkiln's own operators, which the passes make. Plans hold them, so their meanings never change.
//!
//! The passes do not know shapes. Where a run's shapes do not suit the fused kernel, these compute
//! the same result step by step.

mod attention;
mod cache;
mod form;
mod gemm;
mod shapes;

pub(crate) use form::CONV_ATTRIBUTES;

use super::Operator;
use crate::engine::shapes::rules;

pub(crate) const OPSET: u32 = 1;
/// `activation(A·B + bias + residual)`, with B transposed if `transB` is set.
pub(crate) const MATMUL: &str = "vkiln.MatMul";
/// `activation(Conv(X, W, bias) + residual)`, with `Conv`'s attributes.
pub(crate) const CONV: &str = "vkiln.Conv";
/// The optional inputs of both, and the attributes with the activation's name and its numbers.
pub(crate) const BIAS: usize = 2;
pub(crate) const RESIDUAL: usize = 3;
pub(crate) const ACTIVATION: &str = "activation";
pub(crate) const PARAMETERS: &str = "parameters";
/// `MATMUL`, and then a layer norm of the last axis with `epsilon`, a scale and an optional shift.
pub(crate) const MATMUL_NORM: &str = "vkiln.MatMulNorm";
pub(crate) const SCALE: usize = 4;
/// `softmax((Q · q_factor)·(Kᵀ · k_factor) · scale + mask) · V`, of the inputs Q, Kᵀ, V and the
/// optional mask, q_factor and k_factor. The softmax is over `axis`, and all after it if it `flattens`.
pub(crate) const ATTENTION: &str = "vkiln.Attention";
/// Whether its weights go through `where(isnan(p), 0, p)`. Without the attribute, only those of a
/// fully masked row are zeros.
pub(crate) const NAN_GUARD: &str = "nan_guard";
/// The KV cache `past`, with each sequence's `new` tokens written at its own `start`. It grows by
/// them if that makes it as long as `total`, and else keeps its size.
pub(crate) const CACHE_WRITE: &str = "vkiln.CacheWrite";
/// Attention of Q over such a cache's K and V, with each sequence's start and length, and a bias.
pub(crate) const CACHE_ATTENTION: &str = "vkiln.CacheAttention";

pub(super) const TABLES: &[&[Operator]] = &[&[
    Operator::new(MATMUL, gemm::matmul).shapes(shapes::matmul).limited("", form::check),
    Operator::new(MATMUL_NORM, gemm::matmul_norm).shapes(shapes::matmul).limited("", form::check),
    Operator::new(CONV, gemm::conv).shapes(shapes::conv).limited("", form::check),
    Operator::new(ATTENTION, attention::attention)
        .shapes(shapes::attention)
        .limited("", form::check),
    Operator::new(CACHE_WRITE, cache::write).shapes(cache::write_shape).limited("", form::check),
    Operator::new(CACHE_ATTENTION, cache::attention)
        .shapes(rules::like_input)
        .limited("", form::check),
]];
