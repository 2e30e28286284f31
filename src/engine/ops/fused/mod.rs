//! vkiln's own operators, which the passes make. Plans hold them, so their meanings never change.
//!
//! The passes leave open what only a run can tell, such as whether a dynamic axis broadcasts. Where its
//! shapes do not suit the fused kernel, these compute the same result step by step.

mod add_norm;
mod attention;
mod blocks;
mod cache;
mod form;
mod gemm;
mod rotate;
mod shapes;

pub(crate) use blocks::Blocks;
pub(crate) use form::CONV_ATTRIBUTES;
pub(super) use form::check_form;
pub(super) use gemm::activation;
pub(super) use rotate::rotated;

use super::{Operator, Type};
use crate::DType;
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
/// Makes a `MATMUL`'s columns a gate and its value in turn, and the result `activation(gate) · value`.
pub(crate) const GATED: &str = "gated";
/// How many matmuls a `MATMUL` stands for. It changes nothing.
pub(crate) const SIBLINGS: &str = "siblings";
/// `MATMUL`, and then a layer norm of the last axis with `epsilon`, a scale and an optional shift.
pub(crate) const MATMUL_NORM: &str = "vkiln.MatMulNorm";
pub(crate) const SCALE: usize = 4;
/// `softmax((Q · q_factor)·(Kᵀ · k_factor) · scale + mask) · V`, of the inputs Q, Kᵀ, V and the
/// optional mask, q_factor and k_factor. The softmax is over `axis`, and all after it if it `flattens`.
pub(crate) const ATTENTION: &str = "vkiln.Attention";
/// Whether its weights go through `where(isnan(p), 0, p)`. Without the attribute, only those of a
/// fully masked row are zeros.
pub(crate) const NAN_GUARD: &str = "nan_guard";
/// A mask of this or less hides a score, and takes its place: in `f32` the sum would keep nothing of it.
pub(crate) const SWAMPING: f64 = -1e30;
/// The axis of `[batch, heads, tokens, head_dim]` along which a KV cache grows.
pub(crate) const TOKEN_AXIS: usize = 2;
/// The KV cache `past`, with each sequence's `new` tokens written at its own `start`. It grows by
/// them if that makes it as long as `total`, and else keeps its size.
pub(crate) const CACHE_WRITE: &str = "vkiln.CacheWrite";
/// Attention of Q over such a cache's K and V, with each sequence's start and length, and a bias.
pub(crate) const CACHE_ATTENTION: &str = "vkiln.CacheAttention";
/// How often each head of its Kᵀ and V is repeated, which then have four axes.
pub(crate) const GROUP: &str = "group";
/// RoPE of `[batch, heads, tokens, head_dim]` by cosines and sines, with `rotary_dim` and `interleaved`.
pub(crate) const ROTATE: &str = "vkiln.Rotate";
/// A layer norm, or with `rms` an RMS norm, of the last axis of X + residual. The inputs are X, a scale,
/// an optional shift and the residual.
pub(crate) const ADD_NORM: &str = "vkiln.AddNormalization";
/// The matrix `scales · (levels − zero points)`, of those inputs as [`crate::AffineBlocks`] has them.
pub(crate) const BLOCKS: &str = "vkiln.Blocks";
/// `MATMUL` of 8-bit integers in `f32`. Then come their zero points, and two scales for the sums.
pub(crate) const INTEGER_MATMUL: &str = "vkiln.IntegerMatMul";
/// `QLinearMatMul` with a bias, as `QLinearConv` has.
pub(crate) const Q_LINEAR_GEMM: &str = "vkiln.QLinearGemm";

pub(super) const TABLES: &[&[Operator]] = &[&[
    Operator::new(MATMUL, gemm::matmul).shapes(shapes::matmul).limited("", form::check),
    Operator::new(MATMUL_NORM, gemm::matmul_norm).shapes(shapes::matmul).limited("", form::check),
    Operator::new(CONV, |call| super::image::conv(call, true))
        .shapes(shapes::conv)
        .limited("", form::check),
    Operator::new(ATTENTION, attention::attention)
        .shapes(shapes::attention)
        .limited("", form::check),
    Operator::new(CACHE_WRITE, cache::write).shapes(cache::write_shape).limited("", form::check),
    Operator::new(CACHE_ATTENTION, cache::attention)
        .shapes(rules::like_input)
        .limited("", form::check),
    Operator::new(ROTATE, rotate::rotate).shapes(shapes::rotate).limited("", form::check),
    Operator::new(ADD_NORM, add_norm::add_norm).shapes(shapes::add_norm).limited("", form::check),
    Operator::new(BLOCKS, blocks::run)
        .shapes(blocks::shape)
        .types(&[Type::Input(1)])
        .limited("", form::check),
    Operator::new(INTEGER_MATMUL, gemm::integer_matmul)
        .shapes(shapes::integer_matmul)
        .types(&[Type::Is(DType::F32)])
        .limited("", form::check),
    Operator::new(Q_LINEAR_GEMM, super::nn::q_linear_matmul)
        .shapes(rules::matmul)
        .types(&[Type::Input(7)])
        .limited("", form::check),
]];
