//! Pooling and its gradients.

use burn_backend::ops::MaxPool2dWithIndices;
use burn_backend::{Element, Shape, get_device_settings};
use vkiln::{PadMode, PoolOptions, Result, Scalar, Tensor};

use super::conv::Spacing;
use crate::{Vkiln, VkilnTensor};

pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub ceil: bool,
}

pub fn resized(x: &VkilnTensor, [height, width]: [usize; 2]) -> Shape {
    [x.size(0), x.size(1), height, width].into()
}

impl Window {
    fn options(&self) -> PoolOptions {
        let options = PoolOptions::new(self.kernel).stride(self.stride).padding(self.padding);
        options.dilation(self.dilation).ceil_mode(self.ceil)
    }

    fn shape(&self, x: &VkilnTensor) -> Shape {
        let spacing = Spacing::each(self.stride, self.padding, self.dilation);
        resized(x, [0, 1].map(|i| spacing[i].windows(x.size(i + 2), self.kernel[i], self.ceil)))
    }

    /// With `ceil`, Burn also counts a last window that starts past the input, and vkiln does not.
    fn completed(
        &self,
        x: &VkilnTensor,
        pooled: Tensor,
        empty: impl Into<Scalar>,
    ) -> Result<Tensor> {
        let missing = |(&whole, &found): (&usize, &usize)| (0, whole as isize - found as isize);
        match self.shape(x) {
            shape if shape[..] == *pooled.shape() => Ok(pooled),
            shape => {
                let widths = Vec::from_iter(shape.iter().zip(pooled.shape()).map(missing));
                pooled.pad(widths, PadMode::Constant(empty.into()))
            }
        }
    }

    /// Without such windows, for an input of `shape`.
    fn trimmed(&self, shape: &Shape, pooled: &Tensor) -> Result<Tensor> {
        (0..2).try_fold(pooled.clone(), |pooled, i| {
            let starts = (shape[i + 2] + self.padding[i]).div_ceil(self.stride[i].max(1));
            let len = pooled.shape()[i + 2];
            pooled.slice(i as isize + 2, ..len - usize::from(self.ceil && len > starts.max(1)))
        })
    }

    pub fn average(&self, x: VkilnTensor, counts_padding: bool) -> VkilnTensor {
        let options = self.options().count_padding(counts_padding);
        x.derive(self.shape(&x), |image| self.completed(&x, image.avg_pool(&options)?, 0))
    }

    pub fn average_gradient(
        &self,
        shape: Shape,
        gradient: VkilnTensor,
        counts_padding: bool,
    ) -> VkilnTensor {
        let options = self.options().count_padding(counts_padding);
        gradient.derive(shape.clone(), |y| {
            self.trimmed(&shape, y)?.channels_last()?.avg_pool_gradient(shape, &options)
        })
    }

    pub fn max(&self, x: VkilnTensor) -> VkilnTensor {
        x.derive(self.shape(&x), |image| {
            self.completed(&x, image.max_pool(&self.options())?, f32::NEG_INFINITY)
        })
    }

    pub fn max_with_indices<F: Element, I: Element>(
        &self,
        x: VkilnTensor,
    ) -> MaxPool2dWithIndices<Vkiln<F, I>> {
        let dtype = get_device_settings::<Vkiln<F, I>>(x.device()).int_dtype;
        let (output, indices) = x.derive_with_indices(dtype, self.shape(&x), |image| {
            let (values, indices) = image.max_pool_with_indices(&self.options())?;
            Ok((self.completed(&x, values, f32::NEG_INFINITY)?, self.completed(&x, indices, -1)?))
        });
        MaxPool2dWithIndices { output, indices }
    }

    pub fn max_gradient(
        &self,
        shape: Shape,
        gradient: VkilnTensor,
        indices: VkilnTensor,
    ) -> VkilnTensor {
        gradient.derive(shape.clone(), |y| {
            let indices = self.trimmed(&shape, &indices.tensor()?)?.cast(vkiln::DType::I32)?;
            self.trimmed(&shape, y)?.channels_last()?.max_pool_gradient(
                &indices,
                shape,
                &self.options(),
            )
        })
    }
}

pub fn adaptive(x: VkilnTensor, size: [usize; 2]) -> VkilnTensor {
    x.derive(resized(&x, size), |x| x.avg_pool(&PoolOptions::adaptive(size)))
}

pub fn adaptive_gradient(shape: Shape, gradient: VkilnTensor) -> VkilnTensor {
    let options = PoolOptions::adaptive([gradient.size(2), gradient.size(3)]);
    gradient.derive(shape.clone(), |y| y.channels_last()?.avg_pool_gradient(shape, &options))
}
