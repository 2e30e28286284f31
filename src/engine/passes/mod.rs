//! Small passes over a model. Each takes time in proportion to the nodes, and works in subgraphs too.
//!
//! None depends on the precision, so that engines of one model can be compared node by node.

mod attention;
mod batch_norm;
mod epilogues;
mod fold;
mod gates;
mod gelu;
mod heads;
mod image;
mod layer_norm;
mod linear;
mod lower;
mod precision;
mod prune;
mod quantized;
mod rewrite;
mod rope;
mod scales;
mod schedule;
mod scores;
mod siblings;
mod simplify;
mod specialise;
mod swish;
#[cfg(test)]
mod tests;
mod types;
mod views;
mod weights;

pub(super) use image::place;
pub(super) use precision::{choose_precision, keep_f32};
pub(super) use prune::prune_graph;
pub(super) use schedule::{reschedule, schedule};
pub(super) use specialise::with_equal_sizes;
pub(super) use types::{infer_types, refusals};
pub(super) use weights::{Role, arranged_filters, roles};

use rewrite::{Rewriter, Rule};

use super::model::{Model, Node};
use crate::{Context, Result};

/// Rewrites a typed model into one that runs faster and gives the same results.
pub(super) fn optimise(model: &mut Model, context: &Context) -> Result<()> {
    lower::lower(model)?;
    let spare_elements = &mut fold::allowance(model);
    let mut dequantises = false;
    model.graph.for_each_node(&mut |node| dequantises |= node.op == quantized::DEQUANTIZE);
    if dequantises {
        simplify::simplify(model, context, spare_elements, Some(quantized::DEQUANTIZE))?;
        apply(model, &[quantized::recognise, quantized::keep_quantised]);
    }
    tidy(model, context, spare_elements)?;
    quantized::share_equal_weights(model);
    apply(model, &[layer_norm::recognise, gelu::recognise, swish::recognise, rope::recognise]);
    tidy(model, context, spare_elements)?;
    apply(
        model,
        &[
            quantized::fold_scales,
            quantized::fuse_dequantisation,
            attention::recognise,
            batch_norm::fold,
            image::recognise_group_norm,
            image::fold_affine,
            fuse_into_linear,
            gates::fuse,
            layer_norm::absorb_sum,
            image::activate_group_norm,
            image::recognise_squeeze_excite,
            image::fuse_late_residual,
            image::pad_channels,
        ],
    );
    rewrite::rewrite_graphs(model, &siblings::merge);
    tidy(model, context, spare_elements)?;
    weights::lay_out(model);
    Ok(())
}

fn apply(model: &mut Model, rules: &[Rule]) {
    for &rule in rules {
        rewrite::rewrite(model, rule);
        prune::prune(model);
    }
}

/// A scale may come between a bias and a residual, so one walk sees to both.
fn fuse_into_linear(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    scales::fold(rewriter, node).or_else(|| epilogues::fuse(rewriter, node))
}

/// Brings a model into the form that the rules look for, and infers its shapes.
fn tidy(model: &mut Model, context: &Context, spare_elements: &mut usize) -> Result<()> {
    simplify::simplify(model, context, spare_elements, None)?;
    rewrite::rewrite(model, views::unflatten_gemm);
    rewrite::rewrite(model, views::merge);
    simplify::simplify(model, context, spare_elements, None)
}
