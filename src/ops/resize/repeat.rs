//! Nearest upsampling by whole factors. It only repeats elements, so it is a copy of a broadcast view, and
//! needs no table of weights.

use super::filter::Lengths;
use super::options::{Curve, ResizeOptions};
use crate::Result;
use crate::tensor::{Layout, MAX_RANK, Tensor};

/// Whether the resize of `rank` axes, whose last have these `lengths`, is such.
pub(super) fn repeats(rank: usize, lengths: &[Lengths], options: &ResizeOptions) -> bool {
    let Curve::Nearest(rounding) = options.curve else { return false };
    let is_repeated = |axis: &Lengths| {
        let (map, times) =
            (axis.nearest(options.coordinates, rounding), axis.resized / axis.original);
        // A map with this slope is right everywhere, if it is for the first element's copies.
        axis.resized == times * axis.original
            && map.slope * times as i128 == map.denominator
            && [map.floor_at(0), map.floor_at(times - 1)] == [0, 0]
    };
    let grown = lengths.iter().filter(|axis| axis.resized != axis.original).count();
    rank + grown <= MAX_RANK
        && lengths.iter().all(|axis| {
            (1..=axis.resized).contains(&axis.original) && (axis.original == 1 || is_repeated(axis))
        })
}

/// Fills `target`, each of whose sizes is a multiple of the `source`'s.
pub(super) fn repeat_into(source: &Tensor, target: &Tensor) -> Result<()> {
    let [mut from, mut to] =
        [source, target].map(|x| Layout { offset: x.offset(), ..Layout::contiguous(&[]) });
    for ((len, stride), (resized, step)) in source.layout().axes().zip(target.layout().axes()) {
        let times = resized / len;
        for (size, strides) in [(len, [stride, step * times]), (times, [0, step])] {
            for (layout, stride) in
                [&mut from, &mut to].into_iter().zip(strides).filter(|_| size > 1)
            {
                layout.shape.push(size);
                layout.strides.push(stride);
            }
        }
    }
    target.with_layout(to).copy_from(&source.with_layout(from))
}
