//! Pooling and its gradients.

mod options;
mod pass;

pub use options::PoolOptions;
use pass::{Kind, Pass, Pooled};

use super::check_float;
use super::window::{Axis, from_three_axes, with_three_axes};
use crate::tensor::{DType, Dims, Tensor};
use crate::{Error, Result};

/// Pooling, as in PyTorch and ONNX.
///
/// An input is `[batch, channels, spatial..]`, with 1 to 3 spatial axes. If its channels are
/// innermost in memory, so are the result's.
impl Tensor {
    /// The greatest element of each window, or NaN if it has one. It takes any type.
    ///
    /// Padding counts for nothing, and a window of nothing else gives the type's lowest value.
    ///
    /// ```
    /// use vkiln::{PoolOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let x = Tensor::from_slice(&context, &[1.0f32, 4.0, 3.0, 2.0, 5.0], [1, 1, 5])?;
    /// let pairs = PoolOptions::new(2).ceil_mode(true);
    /// assert_eq!(x.max_pool(&pairs)?.to_vec::<f32>()?, [4.0, 3.0, 5.0]);
    /// assert_eq!(x.avg_pool(&pairs)?.to_vec::<f32>()?, [2.5, 2.5, 5.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn max_pool(&self, options: &PoolOptions) -> Result<Tensor> {
        Ok(pool("max_pool", Kind::Max, self, options)?.0)
    }

    /// [`max_pool`](Self::max_pool), and where each maximum is, as `i32`.
    ///
    /// An index counts row-major over the spatial axes of its own image and channel. Of equal
    /// elements it names the first, and for a window of nothing but padding it is -1.
    pub fn max_pool_with_indices(&self, options: &PoolOptions) -> Result<(Tensor, Tensor)> {
        match pool("max_pool_with_indices", Kind::MaxWithIndices, self, options)? {
            (values, Some(indices)) => Ok((values, indices)),
            _ => unreachable!("this kind always writes indices"),
        }
    }

    /// The mean of each window of floats, summed in `f32`; 0 if it has nothing but padding.
    pub fn avg_pool(&self, options: &PoolOptions) -> Result<Tensor> {
        check_float("avg_pool", self)?;
        Ok(pool("avg_pool", Kind::Mean { counts_padding: options.count_padding }, self, options)?.0)
    }

    /// The gradient of [`max_pool`](Self::max_pool)'s input, where `self` is that of its result.
    ///
    /// `indices` are those of [`max_pool_with_indices`](Self::max_pool_with_indices). One that lies
    /// outside its window is ignored.
    pub fn max_pool_gradient(
        &self,
        indices: &Tensor,
        input_shape: impl AsRef<[usize]>,
        options: &PoolOptions,
    ) -> Result<Tensor> {
        const NAME: &str = "max_pool_gradient";
        self.context().check_same(indices.context(), NAME)?;
        if indices.dtype() != DType::I32 || indices.shape() != self.shape() {
            let reason = format!("{self:?} needs i32 indices of its shape, and got {indices:?}");
            return Err(Error::invalid(NAME, reason));
        }
        gradient(NAME, Kind::Max, self, Some(indices), input_shape.as_ref(), options)
    }

    /// The gradient of [`avg_pool`](Self::avg_pool)'s input, where `self` is that of its result.
    pub fn avg_pool_gradient(
        &self,
        input_shape: impl AsRef<[usize]>,
        options: &PoolOptions,
    ) -> Result<Tensor> {
        let kind = Kind::Mean { counts_padding: options.count_padding };
        gradient("avg_pool_gradient", kind, self, None, input_shape.as_ref(), options)
    }
}

fn pool(name: &'static str, kind: Kind, input: &Tensor, options: &PoolOptions) -> Result<Pooled> {
    let (axes, uneven) = options.axes(name, input.shape())?;
    let source = &with_three_axes(input);
    let pass = Pass { name, kind, gradient: false, axes, uneven, source, indices: None };
    let is_whole = |axis: &Axis| {
        (axis.windows, axis.taps, axis.dilation, axis.padding) == (1, axis.image, 1, 0)
    };
    let (values, indices) = if axes.iter().all(is_whole) { global(&pass)? } else { pass.run()? };
    let result = |tensor| from_three_axes(&tensor, input.rank() - 2);
    Ok((result(values), indices.map(result)))
}

/// One window for each whole image, which the reductions share among many invocations.
fn global(pass: &Pass) -> Result<Pooled> {
    const SPATIAL: [isize; 3] = [2, 3, 4];
    let (source, shape) = (pass.source, pass.target());
    let values = match pass.kind {
        Kind::Mean { .. } => source.mean(SPATIAL)?,
        Kind::Max | Kind::MaxWithIndices => source.max(SPATIAL)?,
    };
    let indices = (pass.kind == Kind::MaxWithIndices).then(|| shape.view(&source.argmax(SPATIAL)?));
    Ok((shape.view(&values)?, indices.transpose()?))
}

fn gradient(
    name: &'static str,
    kind: Kind,
    gradient: &Tensor,
    indices: Option<&Tensor>,
    input: &[usize],
    options: &PoolOptions,
) -> Result<Tensor> {
    check_float(name, gradient)?;
    let ((axes, uneven), found) = (options.axes(name, input)?, gradient.shape());
    let windows = axes[5 - input.len()..].iter().map(|axis| axis.windows);
    let result: Dims = input[..2].iter().copied().chain(windows).collect();
    if result[..] != *found {
        let reason =
            format!("input {input:?} gives {:?}, but the gradient is {found:?}", &result[..]);
        return Err(Error::invalid(name, reason));
    }
    let (source, indices) = (&with_three_axes(gradient), indices.map(with_three_axes));
    let pass = Pass { name, kind, gradient: true, axes, uneven, source, indices: indices.as_ref() };
    Ok(from_three_axes(&pass.run()?.0, input.len() - 2))
}
