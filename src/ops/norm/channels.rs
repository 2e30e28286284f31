//! Group and batch norm, whose weights go by channel.

use super::NormOptions;
use super::apply::Apply;
use super::options::{Operands, table};
use crate::ops::reduce::Reduction;
use crate::ops::{Axes, check_alike, check_float};
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Dims, Tensor};
use crate::{Error, Result};

/// Normalisation of `[batch, channels, ...]`. The weight and the bias have one value a channel.
///
/// If the channels are innermost in the input's memory, then so they are in the result's.
impl Tensor {
    /// `(self - mean) / sqrt(variance + epsilon) * weight + bias`, over each sample's `groups` equal
    /// groups of channels. With as many groups as channels this is instance norm.
    pub fn group_norm(&self, groups: usize, norm: NormOptions<'_>) -> Result<Tensor> {
        const NAME: &str = "group_norm";
        let channels = self.grouped_channel_count(NAME, groups)?;
        let operands = norm.operands(NAME, codes::NORM_MEAN_VARIANCE, self, &[channels])?;
        let (batch, group) = (self.shape()[0], channels / groups);
        self.by_channel(&operands, channels, group, |source| {
            let grouped = source.view([batch, groups, group, source.shape()[2]])?;
            Reduction::moments(NAME, DType::F32, 0).statistics_of(&grouped, &[2, 3].into())
        })
    }

    /// `(self - mean) / sqrt(variance + epsilon) * weight + bias`, with each channel's given `mean`
    /// and `variance`. These share a float type, which need not be the input's.
    ///
    /// ```
    /// use vkiln::{NormOptions, Tensor};
    ///
    /// let x = Tensor::from_slice(&vkiln::context()?, &[1.0f32, 10.0, 3.0, 30.0], [2, 2])?;
    /// let (mean, variance) = x.batch_statistics()?;
    /// let y = x.batch_norm(&mean, &variance, NormOptions::new(1e-5))?.to_vec::<f32>()?;
    /// assert_eq!(y.iter().map(|y| y.round()).collect::<Vec<_>>(), [-1.0, -1.0, 1.0, 1.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn batch_norm(
        &self,
        mean: &Tensor,
        variance: &Tensor,
        norm: NormOptions<'_>,
    ) -> Result<Tensor> {
        const NAME: &str = "batch_norm";
        let shape = [self.channel_count(NAME)?];
        check_alike(NAME, mean, variance)?;
        let operands = norm.operands(NAME, codes::NORM_MEAN_VARIANCE, self, &shape)?;
        let mean = table(NAME, "mean", mean, self, &shape)?;
        let variance = table(NAME, "variance", variance, self, &shape)?;
        self.by_channel(&operands, 0, 1, |_| Ok((mean, variance)))
    }

    /// Each channel's mean and uncorrected variance, as `f32`: what training gives to
    /// [`batch_norm`](Self::batch_norm).
    pub fn batch_statistics(&self) -> Result<(Tensor, Tensor)> {
        const NAME: &str = "batch_statistics";
        self.channel_count(NAME)?;
        Reduction::moments(NAME, DType::F32, 0)
            .statistics_of(self, &Axes::matching(self, |axis| axis != 1))
    }

    pub(super) fn grouped_channel_count(&self, name: &str, groups: usize) -> Result<usize> {
        let channels = self.channel_count(name)?;
        if groups == 0 || channels % groups != 0 {
            let reason =
                format!("the channels of {:?} do not make {groups} equal groups", self.shape());
            return Err(Error::invalid(name, reason));
        }
        Ok(channels)
    }

    pub(super) fn channel_count(&self, name: &str) -> Result<usize> {
        check_float(name, self)?;
        self.shape().get(1).copied().ok_or_else(|| {
            Error::invalid(
                name,
                format!("it takes [batch, channels, ...], and got {:?}", self.shape()),
            )
        })
    }

    /// Normalises with the `statistics` of a `[batch, channels, area]` view. Those of a sample's
    /// channel are at `(sample * sample_stride + channel) / group`.
    fn by_channel(
        &self,
        operands: &Operands,
        sample_stride: usize,
        group: usize,
        statistics: impl FnOnce(&Tensor) -> Result<(Tensor, Tensor)>,
    ) -> Result<Tensor> {
        if self.is_empty() {
            return Tensor::allocate(operands.name, self.context(), self.shape(), operands.output);
        }
        let (batch, channels) = (self.shape()[0], self.shape()[1]);
        let area = self.len() / (batch * channels);
        let channels_last = area == 1 || (channels > 1 && self.strides()[1] == 1);
        let with_residual = operands.with_residual(self)?;
        let (source, statistics, affine_strides) = if channels_last {
            let order: Dims = [0].into_iter().chain(2..self.rank()).chain([1]).collect();
            let source =
                with_residual.with_axes(&order).contiguous()?.view([batch, area, channels])?;
            let statistics = statistics(&source.t()?)?;
            (source, statistics, [0, 0, 1])
        } else {
            let source = with_residual.contiguous()?.view([batch, channels, area])?;
            let statistics = statistics(&source)?;
            (source, statistics, [0, 1, 0])
        };
        let statistic_strides = [sample_stride, affine_strides[1], affine_strides[2]];
        let pass = Apply { source, statistics, statistic_strides, group, affine_strides };
        let result = pass.apply(operands)?;
        if channels_last { result.t()? } else { result }.view(self.shape())
    }
}
