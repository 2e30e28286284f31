//! Strided copies, fills and read-back.

use super::check_alike;
use super::elementwise::Program;
use crate::Result;
use crate::runtime::{Context, transfer};
use crate::tensor::{Element, RawElement, Tensor, check_len};

/// Copies.
impl Tensor {
    /// A tensor with `value` in every element.
    pub fn full<T: Element>(
        context: &Context,
        shape: impl AsRef<[usize]>,
        value: T,
    ) -> Result<Tensor> {
        let tensor = Tensor::allocate("full", context, shape.as_ref(), T::DTYPE)?;
        let mut program = Program::new("full");
        let value = program.scalar(value.to_f64(), T::DTYPE)?;
        program.assign(value, &tensor)?;
        Ok(tensor)
    }

    /// A contiguous copy in new memory.
    pub fn duplicate(&self) -> Result<Tensor> {
        let mut program = Program::new("copy");
        let value = program.input(self);
        program.evaluate(value, self.dtype())
    }

    /// This tensor itself if it is contiguous, and else a copy that is.
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.duplicate() }
    }

    /// The same elements under another shape: a view if strides can express it, and else a copy.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        check_len("reshape", shape.as_ref(), self.len())?;
        match self.layout().reshaped(shape.as_ref()) {
            Some(layout) => Ok(self.with_layout(layout)),
            None => self.duplicate()?.view(shape),
        }
    }

    /// Overwrites this view with `source`, which is broadcast to its shape and may overlap it.
    pub fn copy_from(&self, source: &Tensor) -> Result<()> {
        check_alike("copy_from", self, source)?;
        let mut program = Program::new("copy_from");
        let value = program.input(source);
        program.assign(value, self)
    }

    /// The elements in row-major order, after waiting for the work that writes them.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_element::<T>("to_vec")?;
        let mut items = transfer::host_vec::<<T as RawElement>::Raw>(self.len())?;
        transfer::download(self.contiguous()?.span(), bytemuck::cast_slice_mut(&mut items))?;
        Ok(items.into_iter().map(T::from_raw).collect())
    }

    /// The one element of a tensor that has no more, after waiting for it.
    pub fn item<T: Element>(&self) -> Result<T> {
        check_len("item", self.shape(), 1)?;
        self.check_element::<T>("item")?;
        Ok(self.to_vec()?[0])
    }
}
