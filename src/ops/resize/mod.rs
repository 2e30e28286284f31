//! Resizing by interpolation, and its gradient.
//!
//! Both are separable: along each axis, an output is a weighted sum of adjacent inputs. A small
//! kernel tabulates each axis's filter, with all the options folded in, and a second kernel applies
//! the filters.

mod affine;
mod filter;
mod options;
mod passes;
mod repeat;

use smallvec::SmallVec;

use filter::{Filter, Lengths};
use options::Curve;
pub use options::{Coordinates, ResizeOptions, Rounding};
use passes::Plan;

use super::check_float;
use super::order::Order;
use super::tuning::{Name, run_best};
use crate::tensor::{Dims, Tensor, check_shape};
use crate::{Error, Result};

/// Resizing.
impl Tensor {
    /// Resizes the last axes, as ONNX's Resize and PyTorch's `interpolate`.
    ///
    /// The nearest element can be of any type, and interpolation takes floats. A channels-last view
    /// of `[N, C, ...]` gives a channels-last result, and anything else a contiguous one.
    ///
    /// ```
    /// use vkiln::{ResizeOptions, Tensor};
    ///
    /// let x = Tensor::from_slice(&vkiln::context()?, &[0.0f32, 4.0], [1, 1, 2])?;
    /// assert_eq!(x.resize(&ResizeOptions::by([2.0]))?.to_vec::<f32>()?, [0.0, 0.0, 4.0, 4.0]);
    /// assert_eq!(x.resize(&ResizeOptions::to([4]).linear())?.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn resize(&self, options: &ResizeOptions) -> Result<Tensor> {
        let (lengths, resized) = lengths("resize", self.shape(), options)?;
        resample("resize", self, &resized, &lengths, options, false)
    }

    /// Whether the result is channels-last and only repeats elements, so that
    /// [`repeat_into`](Self::repeat_into) can make it.
    #[cfg(feature = "engine")]
    pub(crate) fn resize_repeats_pixels(&self, options: &ResizeOptions) -> Result<bool> {
        let (lengths, _) = lengths("resize", self.shape(), options)?;
        Ok(Order::like(&[self]).axes.last() == Some(&1)
            && repeat::repeats(self.rank(), &lengths, options))
    }

    #[cfg(feature = "engine")]
    pub(crate) fn repeat_into(&self, target: &Tensor) -> Result<()> {
        repeat::repeat_into(self, target)
    }

    /// The gradient of [`resize`](Self::resize) for an input of `input_shape`, given this one for
    /// its result. It uses no atomics, and is the same from run to run.
    pub fn resize_gradient(
        &self,
        input_shape: impl AsRef<[usize]>,
        options: &ResizeOptions,
    ) -> Result<Tensor> {
        const NAME: &str = "resize_gradient";
        let original = input_shape.as_ref();
        check_shape(original).map_err(|reason| Error::unsupported(NAME, reason))?;
        let (lengths, resized) = lengths(NAME, original, options)?;
        if resized[..] != *self.shape() {
            let (resized, given) = (&resized[..], self.shape());
            let reason = format!("{original:?} is resized to {resized:?}, and got {given:?}");
            return Err(Error::invalid(NAME, reason));
        }
        resample(NAME, self, original, &lengths, options, true)
    }
}

/// What `options` do to the last axes of `shape`, and the shape that comes of it.
fn lengths(
    name: &str,
    shape: &[usize],
    options: &ResizeOptions,
) -> Result<(SmallVec<[Lengths; 3]>, Dims)> {
    let (sizes, scales) = (options.sizes.as_deref(), options.scales.as_deref());
    let misfit = |why: &str| {
        let sizes = sizes.map_or(String::new(), |sizes| format!(" to {sizes:?}"));
        let scales = scales.map_or(String::new(), |scales| format!(" by {scales:?}"));
        Error::invalid(name, format!("{shape:?} cannot be resized{sizes}{scales}: {why}"))
    };
    let count = sizes.map(<[_]>::len).or(scales.map(<[_]>::len)).unwrap_or(0);
    if scales.is_some_and(|scales| scales.len() != count) {
        return Err(misfit("each size needs one scale"));
    }
    if matches!(options.curve, Curve::Cubic(a) if !a.is_finite()) {
        return Err(misfit("the cubic's coefficient is not finite"));
    }
    let first = shape.len().checked_sub(count).ok_or_else(|| misfit("it has too few axes"))?;
    let (mut all, mut result) = (SmallVec::new(), Dims::from_slice(shape));
    for (i, &original) in shape[first..].iter().enumerate() {
        let scaled = scales.map(|scales| original as f64 * scales[i]);
        let resized = sizes.map_or(scaled.unwrap_or(0.0) as usize, |sizes| sizes[i]);
        let scale = match scales {
            Some(scales) => affine::fraction(scales[i])
                .ok_or_else(|| misfit("a scale lies between 2^-31 and 2^31"))?,
            None => (resized as i128, original as i128),
        };
        if sizes.is_some() && scaled.is_some_and(|scaled| (scaled - resized as f64).abs() >= 1.0) {
            return Err(misfit("the sizes and the scales disagree"));
        }
        if original == 0 && resized > 0 {
            return Err(misfit("an empty axis has nothing to interpolate"));
        }
        result[first + i] = resized;
        all.push(Lengths { original, resized, scale });
    }
    check_shape(&result).map_err(|reason| Error::unsupported(name, reason))?;
    Ok((all, result))
}

/// Resizes `source` to `shape`, or takes the gradient back to it.
fn resample(
    name: &'static str,
    source: &Tensor,
    shape: &[usize],
    lengths: &[Lengths],
    options: &ResizeOptions,
    is_gradient: bool,
) -> Result<Tensor> {
    let (context, rank) = (source.context(), source.rank());
    let copies = !is_gradient && matches!(options.curve, Curve::Nearest(_));
    if !copies {
        check_float(name, source)?;
    }
    if source.is_empty() || shape.contains(&0) {
        return Tensor::zeros(context, shape, source.dtype());
    }
    let order = Order::like(&[source]);
    if copies && repeat::repeats(rank, lengths, options) {
        let target =
            order.restore(&Tensor::allocate(name, context, &order.arrange(shape), source.dtype())?);
        return repeat::repeat_into(source, &target).map(|()| target);
    }
    // From here on, axes are numbered in the order that the result has in memory.
    let mut filters = SmallVec::<[_; 3]>::new();
    for (&axis, &lengths) in order.inverse[rank - lengths.len()..].iter().zip(lengths) {
        filters.extend(Filter::new(name, context, options, (axis, lengths), is_gradient)?);
    }
    let ordered = order.view(source);
    if filters.is_empty() {
        return Ok(order.restore(&ordered.duplicate()?));
    }
    let problem = || {
        Name::new(name)
            .with("dtype", source.dtype())
            .with_list("shape", source.shape())
            .with_list("strides", source.strides())
            .with_list("result", shape)
            .with_list("taps", filters.iter().map(|filter| filter.width))
    };
    run_best(context, problem, Plan::DEFAULT, Plan::all, |plan| {
        Ok(order.restore(&plan.run(name, &ordered, &filters, copies)?))
    })
}
