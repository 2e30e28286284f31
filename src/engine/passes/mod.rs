//! Small passes over a model. Each takes time in proportion to the nodes, and works in subgraphs too.
//!
//! None depends on the precision, so that engines of one model can be compared node by node.

mod attention;
mod batch_norm;
mod epilogues;
mod fold;
mod gelu;
mod layer_norm;
mod lower;
mod precision;
mod prune;
mod rewrite;
mod schedule;
mod simplify;
mod swish;
#[cfg(test)]
mod tests;
mod types;
mod views;
mod weights;

pub(super) use precision::{choose_precision, keep_f32};
pub(super) use schedule::schedule;
pub(super) use types::{infer_types, refusals};
pub(super) use weights::{Role, roles};

use super::model::Model;
use crate::{Context, Result};

/// Rewrites a typed model into one that runs faster and gives the same results.
pub(super) fn optimise(model: &mut Model, context: &Context) -> Result<()> {
    lower::lower(model)?;
    tidy(model, context)?;
    let rules = [
        layer_norm::recognise,
        gelu::recognise,
        swish::recognise,
        attention::recognise,
        batch_norm::fold,
        epilogues::fuse,
    ];
    for rule in rules {
        rewrite::rewrite(model, rule);
        prune::prune(model);
    }
    weights::lay_out(model);
    Ok(())
}

/// Brings a model into the form that the rules look for, and infers its shapes.
fn tidy(model: &mut Model, context: &Context) -> Result<()> {
    simplify::simplify(model, context)?;
    rewrite::rewrite(model, views::merge);
    simplify::simplify(model, context)
}
