//! The operators' shape rules, by family.

mod elementwise;
mod layers;
mod reductions;
mod slices;
mod views;
mod windows;

pub(crate) use elementwise::*;
pub(crate) use layers::*;
pub(crate) use reductions::*;
pub(crate) use slices::*;
pub(crate) use views::*;
pub(crate) use windows::*;

use super::{Fact, Site, Size};

pub(crate) type Facts = Option<Vec<Fact>>;

/// The result of a rule whose node has one output.
pub(crate) fn one(shape: impl IntoIterator<Item = Size>) -> Facts {
    Some(vec![Fact::of(shape)])
}

/// The same, for a list of integers whose elements may be known.
fn with_items(shape: impl IntoIterator<Item = Size>, items: Option<Vec<Size>>) -> Facts {
    Some(vec![Fact { items: items.map(Into::into), ..Fact::of(shape) }])
}

/// The first output has the shape of the first input.
pub(crate) fn like_input(site: &Site) -> Facts {
    one(site.shape(0)?.to_vec())
}

/// So have all outputs.
pub(crate) fn all_like_input(site: &Site) -> Facts {
    Some(vec![Fact::of(site.shape(0)?.to_vec()); site.node.outputs.len()])
}

/// The first output has the rank of the first input.
pub(crate) fn same_rank(site: &Site) -> Facts {
    one(vec![Size::UNKNOWN; site.shape(0)?.len()])
}

/// The shape that both broadcast to.
pub(crate) fn broadcast_shapes(a: &[Size], b: &[Size]) -> Vec<Size> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let (outer, inner) = long.split_at(long.len() - short.len());
    outer.iter().cloned().chain(inner.iter().zip(short).map(|(a, b)| a.broadcast(b))).collect()
}

/// What both branches of an `If` agree on.
pub(crate) fn branches(site: &Site) -> Facts {
    let outputs = |name| Some(&site.node.graph(name).ok()??.outputs);
    let common = |(&a, &b)| {
        let (a, b) = site.model.shape(a).zip(site.model.shape(b))?;
        let size = |(a, b): (&Size, &Size)| if a == b { a.clone() } else { Size::UNKNOWN };
        (a.len() == b.len()).then(|| Fact::of(a.iter().zip(b).map(size)))
    };
    let pairs = outputs("then_branch")?.iter().zip(outputs("else_branch")?);
    Some(pairs.map(|pair| common(pair).unwrap_or_default()).collect())
}
