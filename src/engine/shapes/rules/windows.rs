//! Convolutions and poolings.

use super::{Facts, one};
use crate::engine::shapes::{Fact, Site, Size};

/// An attribute with `default` for each number that it lacks.
fn numbers(site: &Site, name: &str, default: i64) -> Option<impl Fn(usize) -> i64> {
    let given = site.node.ints(name).ok()?.unwrap_or_default();
    Some(move |index: usize| given.get(index).copied().unwrap_or(default))
}

/// Along each spatial axis: a window's extent, the stride, and the padding at both ends together.
/// That is `None` where it keeps the size but for the stride.
fn windows(site: &Site, kernel: &[Size]) -> Option<Vec<(Size, i64, Option<Size>)>> {
    let (strides, dilations) = (numbers(site, "strides", 1)?, numbers(site, "dilations", 1)?);
    let (pads, mode) = (numbers(site, "pads", 0)?, site.node.text("auto_pad").ok()?);
    let axis = |(axis, taps): (usize, &Size)| {
        let padding = match mode {
            Some("SAME_UPPER" | "SAME_LOWER") => None,
            Some("VALID") => Some(0i64.into()),
            _ => Some(Size::from(pads(axis)) + pads(kernel.len() + axis)),
        };
        ((taps.clone() - 1i64) * dilations(axis) + 1i64, strides(axis), padding)
    };
    Some(kernel.iter().enumerate().map(axis).collect())
}

/// How many windows fit along each axis of `image`.
fn slid(site: &Site, image: &[Size], kernel: &[Size]) -> Option<Vec<Size>> {
    let rounds_up = site.flag("ceil_mode", false)?;
    let count =
        |(size, (extent, stride, padding)): (&Size, (Size, i64, Option<Size>))| match padding {
            // Whether a last window that hangs over the end counts depends on where it starts.
            _ if rounds_up => Size::UNKNOWN,
            None => size.ceil_divided(stride),
            Some(padding) => {
                (size.clone() + padding - extent + stride).floor_divided(&stride.into())
            }
        };
    (image.len() == kernel.len())
        .then_some(image.iter().zip(windows(site, kernel)?).map(count).collect())
}

/// The result of a convolution whose filters are the input `weights`.
pub(crate) fn convolved(site: &Site, weights: usize) -> Option<Vec<Size>> {
    let [filters, _, kernel @ ..] = site.shape(weights)? else { return None };
    let unknown = vec![Size::UNKNOWN; kernel.len() + 2];
    let [batch, _, image @ ..] = site.shape(0).unwrap_or(&unknown) else { return None };
    Some([vec![batch.clone(), filters.clone()], slid(site, image, kernel)?].concat())
}

pub(crate) fn conv(site: &Site) -> Facts {
    one(convolved(site, if site.node.op == "QLinearConv" { 3 } else { 1 })?)
}

pub(crate) fn conv_transpose(site: &Site) -> Facts {
    let ([batch, _, image @ ..], [_, filters, kernel @ ..]) = (site.shape(0)?, site.shape(1)?)
    else {
        return None;
    };
    let extra = numbers(site, "output_padding", 0)?;
    let stated = site.node.ints("output_shape").ok()?.unwrap_or_default();
    let stated = &stated[stated.len().saturating_sub(image.len())..];
    let sizes = image.iter().zip(windows(site, kernel)?).enumerate();
    let sizes =
        sizes.map(|(axis, (size, (extent, stride, padding)))| match (stated.get(axis), padding) {
            (Some(&stated), _) => stated.into(),
            (_, None) => size.clone() * stride,
            (_, Some(padding)) => (size.clone() - 1i64) * stride + extent + extra(axis) - padding,
        });
    one([batch.clone(), filters.clone() * site.int("group", 1)?].into_iter().chain(sizes))
}

pub(crate) fn pool(site: &Site) -> Facts {
    let (planes, image) = site.shape(0)?.split_at_checked(2)?;
    let kernel = site.node.ints("kernel_shape").ok()??.iter().map(|&taps| taps.into());
    Some(vec![Fact::of([planes, &slid(site, image, &Vec::from_iter(kernel))?].concat()); 2])
}

pub(crate) fn grid_sample(site: &Site) -> Facts {
    let [_, places @ .., _] = site.shape(1)? else { return None };
    one([site.shape(0)?.get(..2)?, places].concat())
}
