//! Operators that shorten or remove axes.

use super::{Facts, one, with_items};
use crate::engine::shapes::{Fact, Site, Size, product};

fn reduced(shape: &[Size], keeps: bool, is_reduced: impl Fn(usize) -> bool) -> Vec<Size> {
    let size = |(axis, size): (usize, &Size)| match is_reduced(axis) {
        true => keeps.then(|| 1usize.into()),
        false => Some(size.clone()),
    };
    shape.iter().enumerate().filter_map(size).collect()
}

pub(crate) fn reduce(site: &Site) -> Facts {
    let (shape, keeps) = (site.shape(0)?, site.flag("keepdims", true)?);
    let since = if site.node.attributes.contains_key("axes") { u32::MAX } else { 0 };
    let axes = site.axes((since, 1), shape.len())?;
    let all = axes.is_empty() && !site.flag("noop_with_empty_axes", false)?;
    let items = site.items(0).filter(|_| site.node.op == "ReduceProd" && (all || !axes.is_empty()));
    let shape = reduced(shape, keeps, |axis| all || axes.contains(&axis));
    with_items(shape, items.map(|items| vec![product(items)]))
}

/// `ArgMax` and `ArgMin`.
pub(crate) fn arg_reduce(site: &Site) -> Facts {
    let along = site.axis(0)?;
    one(reduced(site.shape(0)?, site.flag("keepdims", true)?, |axis| axis == along))
}

pub(crate) fn global_pool(site: &Site) -> Facts {
    one(reduced(site.shape(0)?, true, |axis| axis >= 2))
}

pub(crate) fn top_k(site: &Site) -> Facts {
    let mut shape = site.shape(0)?.to_vec();
    let given = site.node.int("k").ok()?.map(Size::from);
    let count = given.or_else(|| site.items(1)?.first().cloned());
    shape[site.axis(-1)?] = count.unwrap_or(Size::UNKNOWN);
    Some(vec![Fact::of(shape); 2])
}

pub(crate) fn determinant(site: &Site) -> Facts {
    one(site.shape(0)?.split_last_chunk::<2>()?.0.to_vec())
}

/// The losses, which have an element for each target unless they are reduced.
pub(crate) fn loss(site: &Site) -> Facts {
    let is_reduced = site.node.text("reduction").ok()? != Some("none");
    let shape = if is_reduced { &[] } else { site.shape(1)? };
    Some(vec![Fact::of(shape.to_vec()), Fact::of(site.shape(0)?.to_vec())])
}

/// The quantised tensor, and its one scale and zero point.
pub(crate) fn dynamic_quantisation(site: &Site) -> Facts {
    Some(vec![
        site.shape(0).map_or_else(Fact::default, |shape| Fact::of(shape.to_vec())),
        Fact::of([]),
        Fact::of([]),
    ])
}
