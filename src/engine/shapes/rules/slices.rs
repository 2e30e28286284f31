//! Operators that cut, join, pad and index.

use super::{Facts, one, same_rank, with_items};
use crate::engine::shapes::{Fact, Site, Size, from_start};
use crate::tensor::MAX_ELEMENTS;

/// What a `Slice` takes of one axis.
pub(crate) struct Cut {
    pub axis: usize,
    /// Its first index, if it goes forwards.
    pub start: Size,
    pub len: Size,
    pub step: i64,
}

/// An index that may count from the end of an axis of `len`, as one from 0 to `len`.
fn clamped(index: &Size, len: &Size) -> Size {
    let (zero, far) = (Size::from(0i64), MAX_ELEMENTS as i64);
    match index.fixed_int() {
        Some(index) if index >= far => len.clone(),
        Some(index) if index <= -far => zero,
        Some(..0) => (len.clone() + index.clone()).maximum(&zero),
        _ if index.is_at_least(&zero) => index.minimum(len),
        _ => Size::UNKNOWN,
    }
}

pub(crate) fn cuts(site: &Site) -> Option<Vec<Cut>> {
    let (shape, list) = (site.shape(0)?, |name, input| site.listed(name, (10, input)));
    let (starts, ends, steps) = (list("starts", 1)?, list("ends", 2)?, list("steps", 4)?);
    let axes = site.axes((10, 3), shape.len())?;
    let fits = |len: usize| len == 0 || len == starts.len();
    let cut = |index: usize| {
        let axis = axes.get(index).copied().unwrap_or(index);
        let (len, step) = (shape.get(axis)?, steps.get(index).map_or(Some(1), Size::fixed_int)?);
        let (start, end) = (clamped(&starts[index], len), clamped(ends.get(index)?, len));
        let reverses = (starts[index].fixed_int(), step) == (Some(-1), -1)
            && ends[index].fixed_int().is_some_and(|end| end < -(MAX_ELEMENTS as i64));
        let len = match step {
            1.. => (end.clone() - start.minimum(&end)).ceil_divided(step),
            _ if reverses => len.clone(),
            _ => Size::UNKNOWN,
        };
        Some(Cut { axis, start, len, step })
    };
    (fits(axes.len()) && fits(steps.len())).then(|| (0..starts.len()).map(cut).collect())?
}

pub(crate) fn slice(site: &Site) -> Facts {
    let (mut shape, Some(cuts)) = (site.shape(0)?.to_vec(), cuts(site)) else {
        return same_rank(site);
    };
    cuts.iter().for_each(|cut| shape[cut.axis] = cut.len.clone());
    let items = || {
        let [Cut { start, len, step: 1, .. }] = &cuts[..] else { return None };
        Some(site.items(0)?.get(start.fixed()?..)?.get(..len.fixed()?)?.to_vec())
    };
    with_items(shape, items())
}

pub(crate) fn split(site: &Site) -> Facts {
    let (shape, axis, count) = (site.shape(0)?, site.axis(0)?, site.node.outputs.len());
    let mut sizes = site.listed("split", (13, 1)).unwrap_or_else(|| vec![Size::UNKNOWN; count]);
    if sizes.is_empty() {
        let (len, zero) = (&shape[axis], Size::from(0i64));
        let is_even = !site.node.attributes.contains_key("num_outputs");
        let even = len.exactly_divided(&count.into());
        let even = even.or_else(|| is_even.then(|| len.floor_divided(&count.into())));
        let most = len.ceil_divided(count as i64);
        let uneven = |index| (len.clone() - most.clone() * index).maximum(&zero).minimum(&most);
        sizes.extend((0..count).map(|index| even.clone().unwrap_or_else(|| uneven(index))));
    }
    let mut rest = site.items(0);
    let part = |size: Size| {
        let taken = rest.zip(size.fixed()).and_then(|(rest, len)| rest.split_at_checked(len));
        let mut shape = shape.to_vec();
        (shape[axis], rest) = (size, taken.map(|halves| halves.1));
        Fact { items: taken.map(|halves| halves.0.into()), ..Fact::of(shape) }
    };
    Some(sizes.into_iter().map(part).collect())
}

pub(crate) fn concat(site: &Site) -> Facts {
    let inputs = 0..site.node.inputs.len();
    let mut shape = inputs.clone().find_map(|input| site.shape(input))?.to_vec();
    let (axis, mut len) = (from_start(site.int("axis", 0)?, shape.len())?, Size::from(0i64));
    for input in inputs.clone() {
        let part = site.shape(input).unwrap_or_default();
        len = len + part.get(axis).cloned().unwrap_or(Size::UNKNOWN);
        let fixed = shape.iter_mut().zip(part).filter(|pair| pair.1.fixed().is_some());
        fixed.for_each(|(size, other)| *size = other.clone());
    }
    shape[axis] = len;
    let items = inputs.map(|input| site.items(input)).collect::<Option<Vec<_>>>();
    with_items(shape, items.map(|lists| lists.concat()))
}

pub(crate) fn gather(site: &Site) -> Facts {
    let (old, axis) = (site.shape(0)?, site.axis(0)?);
    let items = || {
        let list = site.items(0)?;
        site.ints(1)?.iter().map(|&i| Some(list[from_start(i, list.len())?].clone())).collect()
    };
    with_items([&old[..axis], site.shape(1)?, &old[axis + 1..]].concat(), items())
}

pub(crate) fn gather_elements(site: &Site) -> Facts {
    one(site.shape(1)?.to_vec())
}

pub(crate) fn gather_nd(site: &Site) -> Facts {
    let (tuple, outer) = site.shape(1)?.split_last()?;
    let skipped = usize::try_from(site.int("batch_dims", 0)?).ok()?.checked_add(tuple.fixed()?)?;
    one([outer, site.shape(0)?.get(skipped..)?].concat())
}

pub(crate) fn pad(site: &Site) -> Facts {
    let mut shape = site.shape(0)?.to_vec();
    let (Some(pads), Some(mut axes)) =
        (site.listed("pads", (11, 1)), site.axes((0, 3), shape.len()))
    else {
        return same_rank(site);
    };
    axes.extend((0..shape.len()).filter(|_| !site.has(3)));
    for (index, &axis) in axes.iter().enumerate() {
        let [before, after] = [index, axes.len() + index].map(|at| pads.get(at).cloned());
        shape[axis] = shape[axis].clone() + before? + after?;
    }
    one(shape)
}

pub(crate) fn resize(site: &Site) -> Facts {
    let (old, is_old) = (site.shape(0)?, site.node.op == "Upsample" || site.node.opset < 11);
    let sizes = || {
        let has = |name| site.node.attributes.contains_key(name);
        let policy = site.node.text("keep_aspect_ratio_policy").ok()?;
        (!has("axes") && !has("scales") && matches!(policy, None | Some("stretch")))
            .then_some(())?;
        let scales = if is_old { 1 } else { 2 };
        if !site.has(scales) || site.constant(scales)?.len() == 0 {
            return Some(site.items(3)?.to_vec());
        }
        let crops =
            site.node.text("coordinate_transformation_mode").ok()? == Some("tf_crop_and_resize");
        // The product is an `f32` that is rounded down, and exact for a power of two.
        let scaled = |(size, scale): (&Size, f64)| match (scale.log2().fract() == 0.0, size.fixed())
        {
            (true, _) if scale >= 1.0 => size.clone() * scale as i64,
            (true, _) => size.floor_divided(&(scale.recip() as i64).into()),
            (_, Some(len)) if len as f64 * scale < 1e7 => {
                ((len as f64 * scale) as f32 as i64).into()
            }
            _ => Size::UNKNOWN,
        };
        (!crops).then_some(old.iter().zip(site.constant(scales)?.floats()).map(scaled).collect())
    };
    sizes().map_or_else(|| same_rank(site), one)
}

pub(crate) fn nonzero(site: &Site) -> Facts {
    one([site.shape(0).map_or(Size::UNKNOWN, |shape| shape.len().max(1).into()), Size::UNKNOWN])
}

/// `Compress` and `Unique`, which keep some slices along `axis`, or some of all elements.
pub(crate) fn selection(site: &Site) -> Facts {
    let mut shape = vec![Size::UNKNOWN];
    if site.node.attributes.contains_key("axis") {
        shape = site.shape(0)?.to_vec();
        shape[site.axis(0)?] = Size::UNKNOWN;
    }
    let list = Fact::of([Size::UNKNOWN]);
    Some(vec![Fact::of(shape), list.clone(), list.clone(), list])
}
