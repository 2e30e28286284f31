//! The filter for one axis of a resize, or of its gradient, as a table of weights on the device.

use super::affine::Affine;
use super::options::{Coordinates, Curve, ResizeOptions, Rounding};
use crate::ops::local_size;
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Context, Grid};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// One invocation adds up all the taps of a position, to normalise them.
const MAX_TAPS: i128 = 1 << 14;
/// About the multiply-adds in evaluating a curve.
const WORK_PER_TAP: u64 = 32;

/// An axis before and after resizing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lengths {
    pub original: usize,
    pub resized: usize,
    /// As a fraction.
    pub scale: (i128, i128),
}

/// Position `p` of the result is the weighted sum of `width` neighbours in the source.
pub(super) struct Filter {
    pub axis: usize,
    /// The result's length.
    pub size: usize,
    pub width: usize,
    /// See `resize_weights.comp`.
    pub weights: Tensor,
}

impl Lengths {
    /// The map from a resized position to its coordinate on the original axis. The denominator is
    /// even.
    fn coordinates(self, mode: Coordinates) -> Affine {
        let (len, size, (p, q)) = (self.original as i128, self.resized as i128, self.scale);
        let affine = |slope, intercept, half| Affine { slope, intercept, denominator: 2 * half };
        match mode {
            Coordinates::Asymmetric => affine(2 * q, 0, p),
            Coordinates::PytorchHalfPixel if size == 1 => affine(0, 0, 1),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => affine(2 * q, q - p, p),
            Coordinates::HalfPixelSymmetric => affine(2 * q, q - p + len * p - size * q, p),
            Coordinates::AlignCorners if size == 1 || len == 1 => affine(0, 0, 1),
            Coordinates::AlignCorners => affine(2 * (len - 1), 0, size - 1),
        }
    }

    /// The map whose floor is the nearest original position.
    pub fn nearest(self, mode: Coordinates, rounding: Rounding) -> Affine {
        let coordinate = self.coordinates(mode);
        let one = coordinate.denominator;
        coordinate.raised(match rounding {
            Rounding::Floor => 0,
            Rounding::HalfDown => one / 2 - 1,
            Rounding::HalfUp => one / 2,
            Rounding::Ceil => one - 1,
        })
    }

    /// For the gradient: the map from an original position to the first resized one that reads it,
    /// and the most resized positions that read any one. The two ends are also read in place of
    /// what lies past them.
    fn readers(self, first_tap: Affine, taps: i128) -> (Affine, usize) {
        if first_tap.slope == 0 || self.original == 1 {
            return (Affine::ZERO, self.resized);
        }
        let first_reader = first_tap.raised((taps - 1) * first_tap.denominator).inverse();
        let inner = (taps * first_tap.denominator + first_tap.slope - 1) / first_tap.slope;
        let of_first = first_tap.inverse().floor_at(1);
        let of_last = self.resized as i128 - first_reader.floor_at(self.original - 1);
        (first_reader, inner.max(of_first).max(of_last).min(self.resized as i128) as usize)
    }
}

impl Filter {
    /// Starts computing the weights of an axis that is not empty; `None` if it stays as it is.
    pub fn new(
        name: &'static str,
        context: &Context,
        options: &ResizeOptions,
        (axis, lengths): (usize, Lengths),
        is_gradient: bool,
    ) -> Result<Option<Self>> {
        let Lengths { original, resized, scale: (p, q) } = lengths;
        let too = |what: &str| {
            Error::unsupported(name, format!("{original} to {resized} elements is too {what}"))
        };
        let coordinate = lengths.coordinates(options.coordinates);
        let (shape, radius, cubic_a) = match options.curve {
            Curve::Nearest(_) => (codes::RESIZE_NEAREST, 0, 0.0),
            Curve::Linear => (codes::RESIZE_LINEAR, 1, 0.0),
            Curve::Cubic(a) => (codes::RESIZE_CUBIC, 2, a),
            Curve::Lanczos3 => (codes::RESIZE_LANCZOS, 3, 0.0),
        };
        let widens = options.antialias && p < q && radius > 0;
        if original == resized && coordinate.is_identity() && !widens {
            return Ok(None);
        }
        let radius = if widens { (radius * q + p - 1) / p } else { radius };
        let (taps, one) = ((2 * radius).max(1), coordinate.denominator);
        if taps > MAX_TAPS {
            return Err(too("far for antialiasing; take two steps"));
        }
        let first_tap = match options.curve {
            Curve::Nearest(rounding) => lengths.nearest(options.coordinates, rounding),
            _ => coordinate.raised((1 - radius) * one),
        };
        let ((size, source_size), (first_read, width)) = match is_gradient {
            true => ((original, resized), lengths.readers(first_tap, taps)),
            false => ((resized, original), (first_tap, original.min(taps as usize))),
        };
        let words = |affine: Affine, count| affine.words(count).ok_or_else(|| too("long"));
        let (first_tap, first_read) = (words(first_tap, resized)?, words(first_read, size)?);
        let weights = Tensor::allocate(name, context, &[width + 1, size], DType::U32)?;
        let grid = Grid::linear("resize_weights", width * size, local_size(context));
        kernels::ResizeWeights {
            weights: weights.output(),
            size: size as u32,
            source_size: source_size as u32,
            width: width as u32,
            is_gradient: is_gradient.into(),
            shape,
            exclude_outside: (options.exclude_outside && radius > 0).into(),
            taps: taps as u32,
            spacing: if widens { (p as f64 / q as f64) as f32 } else { 1.0 },
            cubic_a,
            first_tap,
            first_read,
        }
        .launch(context, grid.with_work(weights.len() as u64 * taps as u64 * WORK_PER_TAP))?;
        Ok(Some(Self { axis, size, width, weights }))
    }
}
