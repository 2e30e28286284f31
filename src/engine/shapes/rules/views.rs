//! Operators that read a shape, take one, or give the same elements another.

use super::{Facts, broadcast_shapes, one, with_items};
use crate::engine::shapes::{Fact, MAX_ITEMS, Site, Size, from_start, product};
use crate::tensor::MAX_RANK;

fn reshaped(site: &Site, shape: impl IntoIterator<Item = Size>) -> Facts {
    with_items(shape, site.items(0).map(<[_]>::to_vec))
}

pub(crate) fn identity(site: &Site) -> Facts {
    Some(vec![site.fact(0)?.clone()])
}

pub(crate) fn shape(site: &Site) -> Facts {
    let Some(shape) = site.shape(0) else { return one([Size::UNKNOWN]) };
    let rank = shape.len() as i64;
    let bound = |name, default| {
        let axis = site.int(name, default)?;
        Some(if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize)
    };
    let sizes = shape.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    with_items([sizes.len().into()], Some(sizes.into()))
}

pub(crate) fn size(site: &Site) -> Facts {
    with_items([], site.shape(0).map(|shape| vec![product(shape)]))
}

pub(crate) fn reshape(site: &Site) -> Facts {
    let (old, asked, keeps_zeros) = (site.shape(0), site.items(1)?, site.flag("allowzero", false)?);
    let (zero, open) = (Size::from(0i64), Size::from(-1i64));
    let resolved = |(axis, size): (usize, &Size)| {
        let copied = old.and_then(|old| old.get(axis));
        // Past the old axes a 0 is an error.
        let zero_stays =
            keeps_zeros || old.is_some() && copied.is_none_or(|c| c.vanishes_with(size));
        match size.least() {
            Some(0) if *size == zero && !keeps_zeros => copied.cloned(),
            Some(1..) => Some(size.clone()),
            Some(0) if zero_stays => Some(size.clone()),
            _ => None,
        }
    };
    let mut shape = Vec::from_iter(asked.iter().enumerate().map(resolved));
    let in_doubt = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis].is_none()));
    if let (Some(old), &[axis]) = (old, &in_doubt[..]) {
        let others = product(&Vec::from_iter(shape.iter().flatten().cloned()));
        let rest = product(old).floor_divided(&others);
        // A size that might be 0 would copy an old one, and the elements would then not fit. They
        // would if another axis is empty too: only then can this be wrong.
        shape[axis] = (asked[axis] == open || asked[axis] == rest).then_some(rest);
    }
    reshaped(site, shape.into_iter().map(|size| size.unwrap_or(Size::UNKNOWN)))
}

pub(crate) fn flatten(site: &Site) -> Facts {
    let Some(shape) = site.shape(0) else { return one([Size::UNKNOWN; 2]) };
    let at_end = site.int("axis", 1)? == shape.len() as i64;
    let (outer, inner) = shape.split_at(if at_end { shape.len() } else { site.axis(1)? });
    one([product(outer), product(inner)])
}

pub(crate) fn squeeze(site: &Site) -> Facts {
    let old = site.shape(0)?;
    let mut axes = site.axes((13, 1), old.len())?;
    if axes.is_empty() {
        old.iter().try_for_each(|size| size.fixed().map(drop))?;
        axes.extend((0..old.len()).filter(|&axis| old[axis].is(1)));
    }
    reshaped(site, (0..old.len()).filter(|axis| !axes.contains(axis)).map(|axis| old[axis].clone()))
}

pub(crate) fn unsqueeze(site: &Site) -> Facts {
    let mut old = site.shape(0)?.iter().cloned();
    let rank = Some(old.len() + site.listed("axes", (13, 1))?.len()).filter(|&n| n <= MAX_RANK)?;
    let axes = site.axes((13, 1), rank)?;
    let size = |axis| if axes.contains(&axis) { Some(1usize.into()) } else { old.next() };
    reshaped(site, (0..rank).map(size).collect::<Option<Vec<_>>>()?)
}

/// For each axis of a `Transpose`'s result, the input's axis that it is.
pub(crate) fn permutation(site: &Site) -> Option<Vec<usize>> {
    let Some(given) = site.node.ints("perm").ok()? else {
        return Some((0..site.shape(0)?.len()).rev().collect());
    };
    let rank = Some(given.len()).filter(|&rank| rank <= MAX_RANK)?;
    let order = given.iter().map(|&axis| from_start(axis, rank)).collect::<Option<Vec<_>>>()?;
    (0..rank).all(|axis| order.contains(&axis)).then_some(order)
}

pub(crate) fn transpose(site: &Site) -> Facts {
    let size = |axis: usize| site.shape(0).and_then(|old| old.get(axis).cloned());
    reshaped(site, permutation(site)?.into_iter().map(|axis| size(axis).unwrap_or(Size::UNKNOWN)))
}

/// A list of `shape` that repeats one `item`.
fn filled(shape: Vec<Size>, item: Option<Size>) -> Facts {
    let len = product(&shape).fixed().filter(|&len| len <= MAX_ITEMS);
    with_items(shape, item.zip(len).map(|(item, len)| vec![item; len]))
}

pub(crate) fn expand(site: &Site) -> Facts {
    let single = site.items(0).filter(|items| items.len() == 1).map(|items| items[0].clone());
    filled(broadcast_shapes(site.shape(0)?, site.items(1)?), single)
}

pub(crate) fn constant_of_shape(site: &Site) -> Facts {
    let value = site.node.array("value").ok()?.and_then(|value| value.ints().next());
    filled(site.items(0)?.into(), value.map(Size::from))
}

pub(crate) fn range(site: &Site) -> Facts {
    let len = || {
        let [start, end, step] = [0, 1, 2].map(|input| site.items(input)?.first().cloned());
        let (distance, step) = (end? - start?, step?.fixed_int()?);
        let len = (distance * step.signum()).ceil_divided(step.checked_abs()?);
        Some(len.maximum(&0i64.into()))
    };
    one([len().unwrap_or(Size::UNKNOWN)])
}

pub(crate) fn tile(site: &Site) -> Facts {
    one(site.shape(0)?.iter().zip(site.items(1)?).map(|(size, times)| size.clone() * times.clone()))
}

pub(crate) fn one_hot(site: &Site) -> Facts {
    let mut shape = site.shape(0)?.to_vec();
    let depth = site.items(1).and_then(<[_]>::first).cloned().unwrap_or(Size::UNKNOWN);
    shape.insert(from_start(site.int("axis", -1)?, shape.len() + 1)?, depth);
    one(shape)
}

/// `DepthToSpace` and `SpaceToDepth`.
pub(crate) fn blocks(site: &Site) -> Facts {
    let ([batch, depth, height, width], side) = (site.shape(0)?, site.int("blocksize", 0)?) else {
        return None;
    };
    let (side, to_space) = (Size::from(side), site.node.op == "DepthToSpace");
    let scaled = |size: &Size, by: Size, grows| match grows {
        true => size.clone() * by,
        false => size.floor_divided(&by),
    };
    let sides = [height, width].map(|size| scaled(size, side.clone(), to_space));
    one([batch.clone(), scaled(depth, side.clone() * side, !to_space)].into_iter().chain(sides))
}

/// The attribute `shape` is the result's.
pub(crate) fn stated(site: &Site) -> Facts {
    Some(vec![Fact::of(site.node.ints("shape").ok()??.iter().map(|&size| size.into()))])
}

/// The result is a list whose length is the first input.
pub(crate) fn counted(site: &Site) -> Facts {
    one([site.items(0).and_then(<[_]>::first).cloned().unwrap_or(Size::UNKNOWN)])
}
