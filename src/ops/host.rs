//! Copies between a tensor and the host's memory.

use crate::runtime::{Context, Readback, transfer};
use crate::tensor::{Element, RawElement, Tensor, check_len};
use crate::{Error, Result};

/// To and from the host.
impl Tensor {
    /// The elements in row-major order, after waiting for the work that writes them.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_element::<T>("to_vec")?;
        let mut items = transfer::host_vec::<<T as RawElement>::Raw>(self.len())?;
        transfer::download(self.contiguous()?.span(), bytemuck::cast_slice_mut(&mut items))?;
        Ok(items.into_iter().map(T::from_raw).collect())
    }

    /// Starts reading the elements back in row-major order, and returns a future of them.
    pub fn to_vec_async<T: Element>(&self) -> Result<Readback<T>> {
        self.check_element::<T>("to_vec_async")?;
        Readback::start(self.contiguous()?.span(), |bytes| {
            Ok(transfer::decode(bytes)?.into_iter().map(T::from_raw).collect())
        })
    }

    /// The elements of any type as bytes, in row-major order, after waiting for them.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let contiguous = self.contiguous()?;
        let mut bytes = transfer::host_vec(contiguous.span().len as usize)?;
        transfer::download(contiguous.span(), &mut bytes).map(|()| bytes)
    }

    /// The same into `bytes`, which has to be just as long.
    pub fn read_bytes(&self, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() != self.len() * self.dtype().size() {
            let reason = format!("{self:?} does not take {} bytes", bytes.len());
            return Err(Error::invalid("read_bytes", reason));
        }
        transfer::download(self.contiguous()?.span(), bytes)
    }

    /// Fails as a read-back would if there is a fault behind the elements, such as an index out of range.
    ///
    /// It copies nothing, and waits only until the kernels behind them that can fault have run. Call it before an
    /// update in place whose old values you cannot do without.
    pub fn check_faults(&self) -> Result<()> {
        self.context().check_not_capturing("check_faults")?;
        self.span().suspects().check()
    }

    /// Starts reading the elements back as bytes, and returns a future of them.
    pub fn to_bytes_async(&self) -> Result<Readback<u8>> {
        Readback::start(self.contiguous()?.span(), transfer::decode)
    }

    /// Overwrites this view with `items` in row-major order, which may be changed once this
    /// returns.
    pub fn write<T: Element>(&self, items: &[T]) -> Result<()> {
        self.check_element::<T>("write")?;
        check_len("write", self.shape(), items.len())?;
        if self.is_contiguous() {
            return transfer::upload(bytemuck::cast_slice(items), self.span());
        }
        self.copy_from(&Tensor::from_slice(self.context(), items, self.shape())?)
    }

    /// This tensor itself if it is on `context`, and else a copy there.
    ///
    /// The copy goes through the host, so this waits for the work that writes the elements.
    pub fn to_context(&self, context: &Context) -> Result<Tensor> {
        if context == self.context() {
            return Ok(self.clone());
        }
        let copy = Tensor::allocate("to_context", context, self.shape(), self.dtype())?;
        transfer::copy_across(self.contiguous()?.span(), copy.span())?;
        Ok(copy)
    }

    /// The one element of a tensor that has no more, after waiting for it.
    pub fn item<T: Element>(&self) -> Result<T> {
        check_len("item", self.shape(), 1)?;
        self.check_element::<T>("item")?;
        Ok(self.to_vec()?[0])
    }
}
