//! The attributes that place the windows of convolutions and poolings.

use super::size;
use crate::engine::model::{Model, Node};
use crate::tensor::Dims;
use crate::{ConvOptions, PoolOptions, Result};

pub(super) const LIMITS: &str = "More than 3 spatial axes";
const MAX_SPATIAL_RANK: usize = 3;

/// Refuses too many spatial axes, where the attributes or the weights tell of them.
pub(super) fn few_axes(node: &Node, model: &Model) -> Result<()> {
    let weights = node.input(1).and_then(|id| model[id].constant.as_ref());
    let rank = node.ints("kernel_shape")?.map_or(0, <[_]>::len);
    match rank.max(weights.map_or(0, |weights| weights.shape().len().saturating_sub(2))) {
        0..=MAX_SPATIAL_RANK => Ok(()),
        rank => Err(node.unsupported(format!("{rank} spatial axes"))),
    }
}

/// The sizes after the batch and the channels.
pub(super) fn spatial<'a>(node: &Node, shape: &'a [usize]) -> Result<&'a [usize]> {
    let sizes = shape.get(2..).filter(|sizes| !sizes.is_empty());
    sizes.ok_or_else(|| node.invalid(format!("{shape:?} is not [batch, channels, spatial..]")))
}

/// An attribute of `len` sizes, each at least `least`, which is also their default.
fn sizes(node: &Node, name: &str, len: usize, least: i64) -> Result<Dims> {
    match node.ints(name)? {
        None | Some([]) => Ok(Dims::from_elem(least as usize, len)),
        Some(values) if values.len() == len => {
            values.iter().map(|&value| size(node, name, value, least)).collect()
        }
        Some(values) => {
            Err(node.invalid(format!("{name} needs {len} numbers, and has {}", values.len())))
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Given,
    /// As much as keeps the size, but for the stride. An odd element goes at the end.
    SameUpper,
    /// The same, with an odd element at the start.
    SameLower,
}

/// Each list has a size for each spatial axis.
pub(in crate::engine::ops) struct Windows {
    image: Dims,
    kernel: Dims,
    strides: Dims,
    dilations: Dims,
    before: Dims,
    after: Dims,
    /// What a transposed convolution adds at the end.
    extra: Dims,
    padding: Padding,
}

impl Windows {
    /// The attributes as they stand. The kernel is that of the `weights`, if there are any.
    fn read(node: &Node, input: &[usize], weights: Option<&[usize]>) -> Result<Self> {
        let image = Dims::from(spatial(node, input)?);
        let rank = image.len();
        let stated = sizes(node, "kernel_shape", rank, 1)?;
        let is_stated = node.ints("kernel_shape")?.is_some_and(|sizes| !sizes.is_empty());
        let kernel = match weights {
            Some(weights) => spatial(node, weights)?.into(),
            None if is_stated => stated.clone(),
            None => return Err(node.invalid("kernel_shape is missing")),
        };
        if kernel.len() != rank || kernel.contains(&0) || is_stated && kernel != stated {
            let reason = format!("a kernel of {kernel:?} does not fit {input:?} or kernel_shape");
            return Err(node.invalid(reason));
        }
        let mut pads = sizes(node, "pads", 2 * rank, 0)?;
        let padding = match node.text("auto_pad")?.unwrap_or_default() {
            "" | "NOTSET" => Padding::Given,
            "SAME_UPPER" => Padding::SameUpper,
            "SAME_LOWER" => Padding::SameLower,
            "VALID" => {
                pads.fill(0);
                Padding::Given
            }
            other => return Err(node.invalid(format!("auto_pad cannot be {other:?}"))),
        };
        Ok(Self {
            strides: sizes(node, "strides", rank, 1)?,
            dilations: sizes(node, "dilations", rank, 1)?,
            before: pads[..rank].into(),
            after: pads[rank..].into(),
            extra: Dims::from_elem(0, rank),
            image,
            kernel,
            padding,
        })
    }

    /// Windows that slide over `input`.
    pub fn sliding(node: &Node, input: &[usize], weights: Option<&[usize]>) -> Result<Self> {
        let mut windows = Self::read(node, input, weights)?;
        if windows.padding != Padding::Given {
            for axis in 0..windows.image.len() {
                let image = windows.image[axis];
                let reach = windows.reach(axis, image.div_ceil(windows.strides[axis]));
                windows.share_padding(axis, reach.saturating_sub(image));
            }
        }
        Ok(windows)
    }

    /// The windows of a transposed convolution, one for each element of `input`.
    pub fn spreading(node: &Node, input: &[usize], weights: &[usize]) -> Result<Self> {
        let mut windows = Self::read(node, input, Some(weights))?;
        let rank = windows.image.len();
        windows.extra = sizes(node, "output_padding", rank, 0)?;
        let wanted: Dims = match node.ints("output_shape")?.unwrap_or_default().len() {
            0 if windows.padding == Padding::Given => return Ok(windows),
            0 => (0..rank).map(|i| windows.image[i].saturating_mul(windows.strides[i])).collect(),
            // Some exporters name the batch and the channels too.
            len if len == rank + 2 => sizes(node, "output_shape", len, 1)?[2..].into(),
            _ => sizes(node, "output_shape", rank, 1)?,
        };
        for (axis, wanted) in wanted.into_iter().enumerate() {
            let full = windows.reach(axis, windows.image[axis]).saturating_add(windows.extra[axis]);
            windows.share_padding(axis, full.saturating_sub(wanted));
            windows.extra[axis] += wanted.saturating_sub(full);
        }
        Ok(windows)
    }

    /// The elements from the start of the first of `count` windows to the end of the last.
    fn reach(&self, axis: usize, count: usize) -> usize {
        let span = (self.kernel[axis] - 1).saturating_mul(self.dilations[axis]).saturating_add(1);
        count.saturating_sub(1).saturating_mul(self.strides[axis]).saturating_add(span)
    }

    fn share_padding(&mut self, axis: usize, total: usize) {
        let before = if self.padding == Padding::SameUpper { total / 2 } else { total.div_ceil(2) };
        (self.before[axis], self.after[axis]) = (before, total - before);
    }

    /// Adds the padding that a last window of `ceil_mode` would hang over.
    pub fn pad_overhang(&mut self) {
        for axis in 0..self.image.len() {
            let (stride, end) = (self.strides[axis], self.image[axis] + self.before[axis]);
            let room = (end + self.after[axis]).saturating_sub(self.reach(axis, 1));
            let count = (room.div_ceil(stride) + 1).min(end.div_ceil(stride));
            self.after[axis] = self.after[axis].max(self.reach(axis, count).saturating_sub(end));
        }
    }

    /// The elements of one window.
    pub fn taps(&self) -> f64 {
        self.kernel.iter().map(|&size| size as f64).product()
    }

    pub fn conv(&self, groups: usize) -> ConvOptions {
        ConvOptions::new()
            .stride(&self.strides[..])
            .dilation(&self.dilations[..])
            .uneven_padding(&self.before[..], &self.after[..])
            .output_padding(&self.extra[..])
            .groups(groups)
    }

    pub fn pool(&self) -> PoolOptions {
        PoolOptions::new(&self.kernel[..])
            .stride(&self.strides[..])
            .dilation(&self.dilations[..])
            .uneven_padding(&self.before[..], &self.after[..])
    }
}
