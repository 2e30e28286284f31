//! Strided copies on the device.

use super::check_alike;
use super::elementwise::{Program, check_target};
use super::transpose::Transposition;
use super::window::spatial_rank;
use crate::Result;
use crate::tensor::{Dims, Layout, Tensor, check_len};

/// Copies.
impl Tensor {
    /// A contiguous copy in new memory.
    pub fn duplicate(&self) -> Result<Tensor> {
        const NAME: &str = "copy";
        if !self.is_contiguous()
            && let Some(tiles) = Transposition::of(self, &Layout::contiguous(self.shape()))
        {
            let target = || Tensor::allocate(NAME, self.context(), self.shape(), self.dtype());
            return tiles.run(NAME, self, target);
        }
        let mut program = Program::new(NAME);
        let value = program.input(self);
        program.evaluate(value, self.dtype())
    }

    /// This tensor itself if it is contiguous, and else a copy that is.
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.duplicate() }
    }

    /// The same for `[batch, channels, spatial..]` that lies with its channels innermost, which is the
    /// order that convolutions are fastest on. The shape stays as it is.
    pub fn channels_last(&self) -> Result<Tensor> {
        let rank = 2 + spatial_rank("channels_last", self.shape())?;
        let there = Dims::from_iter([0].into_iter().chain(2..rank).chain([1]));
        let stored = self.with_axes(&there).contiguous()?;
        // Axes of one element get the strides of this order too.
        let layout = Layout { offset: stored.offset(), ..Layout::contiguous(stored.shape()) };
        let back = Dims::from_iter([0, rank - 1].into_iter().chain(1..rank - 1));
        Ok(stored.with_layout(layout).with_axes(&back))
    }

    /// The same elements under another shape: a view if strides can express it, and else a copy.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        check_len("reshape", shape, self.len())?;
        match self.layout().reshaped(shape) {
            Some(layout) => Ok(self.with_layout(layout)),
            None => self.duplicate()?.view(shape),
        }
    }

    /// Overwrites this view with `source`, which is broadcast to its shape and may overlap it.
    pub fn copy_from(&self, source: &Tensor) -> Result<()> {
        const NAME: &str = "copy_from";
        check_alike(NAME, self, source)?;
        check_target(NAME, [source.shape()], self)?;
        if !source.span().overlaps(&self.span())
            && let Some(tiles) = Transposition::of(source, self.layout())
        {
            return tiles.run(NAME, source, || Ok(self.clone())).map(drop);
        }
        let mut program = Program::new(NAME);
        let value = program.input(source);
        program.assign(value, self)
    }
}
