//! The gradients of a deformable convolution, composed of gathers, scatters and matmuls in `f32`.
//!
//! The axes here are `[batch, offset groups, channels of a group, corners, taps, positions]`.

use super::{ConvOptions, Deformation, Direction, Layer};
use crate::tensor::DType::{F32, I32};
use crate::{Axes, Combine, Error, Expr, Result, Tensor};

const NAME: &str = "deform_conv_gradients";

/// What [`Tensor::deform_conv_gradients`] gives. Each has the shape and type of the tensor that it is for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeformConvGradients {
    /// Of the input.
    pub input: Tensor,
    /// Of the weight.
    pub weight: Tensor,
    /// Of the offsets.
    pub offsets: Tensor,
    /// Of the mask, if there is one.
    pub mask: Option<Tensor>,
}

/// The four pixels around each sample, along one axis.
struct Corners {
    /// As `[batch, offset groups, 1, all the rest]`.
    pixels: Expr,
    /// Each one's share of the sample, and how that changes with the offset.
    shares: Expr,
    slopes: Tensor,
}

fn floats(tensor: &Tensor, shape: impl AsRef<[usize]>) -> Result<Tensor> {
    tensor.cast(F32)?.reshape(shape)
}

impl Layer<'_> {
    /// The sizes of the axes above.
    fn sizes(&self) -> [usize; 6] {
        let (groups, geometry) = (self.deformation.groups, &self.geometry);
        let positions = self.along(|axis| axis.windows).iter().product();
        [geometry.batch, groups, self.input.shape()[1] / groups, 4, geometry.taps(), positions]
    }

    /// Along y if `axis` is 0, and otherwise along x.
    fn corners(&self, axis: usize) -> Result<Corners> {
        let [batch, groups, _, _, taps, positions] = self.sizes();
        let [_, _, x] = self.geometry.axes;
        let own = self.geometry.axes[1 + axis];
        // The row or column of each element of a grid of `width`.
        let index = |width: usize, shape: [usize; 3]| {
            let len = shape.iter().product::<usize>() as i64;
            let all = Tensor::arange(self.input.context(), 0, len, 1, I32)?.view(shape)?.expr();
            let index = if axis == 0 { all / width as i64 } else { all.rem(width as i64) };
            Ok::<_, Error>(index.cast(F32))
        };
        let start = index(x.windows, [1, 1, positions])? * own.stride as f64;
        let tap = index(x.taps, [1, taps, 1])? * own.dilation as f64;
        let offsets = floats(self.deformation.offsets, [batch, groups, 1, 1, taps, 2, positions])?;
        let moved = offsets.slice(5, axis..=axis)?.squeeze(5)?;
        let place = (start + tap - own.padding as f64 + moved).eval()?.expr();
        let upper = index(2, [4, 1, 1])?.eval()?.expr();
        let pixels = (place.floor() + &upper).eval()?;
        Ok(Corners {
            shares: 1.0 - (place - &pixels).abs(),
            slopes: (upper * 2.0 - 1.0).eval()?,
            pixels: pixels.reshape([batch, groups, 1, 4 * taps * positions])?.expr(),
        })
    }

    /// By the input, the weight, the offsets and the mask, in any shapes of their sizes.
    fn gradients(&self, weight: &Tensor, gradient: &Tensor) -> Result<[Tensor; 4]> {
        let sizes @ [batch, groups, channels, _, taps, positions] = self.sizes();
        let ([height, width], y, x) =
            (self.along(|axis| axis.image), self.corners(0)?, self.corners(1)?);
        let [image, samples] =
            [height * width, 4 * taps * positions].map(|len| [batch, groups, channels, len]);
        let within = |pixels: &Expr, side: usize| pixels.ge(0).and(pixels.lt(side as i64));
        let inside = within(&y.pixels, height).and(within(&x.pixels, width)).eval()?;
        let indices = y.pixels.cast(I32) * width as i64 + x.pixels.cast(I32);
        let indices = inside.expr().select(indices, 0).eval()?.broadcast_to(samples)?;
        let values = floats(self.input, image)?.gather_elements(-1, &indices)?;
        let values = values.where_else(&inside, 0)?.reshape(sizes)?;
        let unmasked = (&y.shares * &x.shares * &values).eval()?.sum(Axes::keep(3))?;
        let mask = match self.deformation.mask {
            Some(mask) => floats(mask, [batch, groups, 1, 1, taps, positions])?.expr(),
            None => 1.0.into(),
        };

        let (weight_groups, filters) = (self.geometry.groups, self.geometry.filters);
        let k = self.geometry.channels * taps;
        let columns = (&mask * &unmasked).eval()?.reshape([batch, weight_groups, k, positions])?;
        let gradient = floats(gradient, [batch, weight_groups, filters, positions])?;
        let by_weight = gradient.matmul(&columns.t()?)?.sum(0)?;
        let by_columns = floats(weight, [weight_groups, filters, k])?.t()?.matmul(&gradient)?;
        let by_columns = by_columns.reshape(unmasked.shape())?;
        let by_mask = by_columns.mul(&unmasked)?.sum(2)?;

        let by_samples = mask * by_columns;
        let along = |own: &Corners, other: &Corners| {
            (&by_samples * &values * &own.slopes * &other.shares).eval()?.sum([2, 3])
        };
        let by_offsets = Tensor::stack(&[along(&y, &x)?, along(&x, &y)?], 3)?;
        let updates = (by_samples * &y.shares * &x.shares).eval()?.reshape(samples)?;
        let by_input = Tensor::zeros(self.input.context(), image, F32)?;
        let updates = updates.where_else(&inside, 0)?;
        by_input.scatter_elements_assign(-1, &indices, &updates, Combine::Add)?;
        Ok([by_input, by_weight, by_offsets, by_mask])
    }
}

/// Deformable convolution.
impl Tensor {
    /// The gradients of [`deform_conv`](Self::deform_conv)'s tensors, where `self` is that of its result.
    pub fn deform_conv_gradients(
        &self,
        input: &Tensor,
        weight: &Tensor,
        deformation: Deformation,
        options: &ConvOptions,
    ) -> Result<DeformConvGradients> {
        let layer = Layer::new(NAME, [input, weight], deformation, options)?;
        crate::ops::check_alike(NAME, self, input)?;
        let result = &layer.geometry.result_shape(Direction::Forward, 2)[..];
        if self.shape() != result {
            let reason =
                format!("the result is {result:?}, but the gradient is {:?}", self.shape());
            return Err(Error::invalid(NAME, reason));
        }
        let all = (!input.is_empty()).then(|| layer.gradients(weight, self)).transpose()?;
        let like = |index: usize, own: &Tensor| match &all {
            Some(all) => all[index].reshape(own.shape())?.cast(own.dtype()),
            None => Tensor::zeros(own.context(), own.shape(), own.dtype()),
        };
        Ok(DeformConvGradients {
            input: like(0, input)?,
            weight: like(1, weight)?,
            offsets: like(2, deformation.offsets)?,
            mask: deformation.mask.map(|mask| like(3, mask)).transpose()?,
        })
    }
}
