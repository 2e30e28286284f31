//! Tensors: a type and a layout over shared storage.

mod dtype;
mod layout;
mod views;

use std::fmt;
use std::sync::Arc;

pub(crate) use dtype::sealed::Element as RawElement;
pub use dtype::{DType, Element};
pub(crate) use layout::{
    Dims, Layout, MAX_ELEMENTS, MAX_RANK, broadcast_shapes, check_shape, collapse,
    collapse_by_strides,
};

use crate::runtime::{
    Arg, Argument, Buffer, Context, DeviceValue, Resource, Span, Storage, sealed, transfer,
};
use crate::vk::MemoryKind;
use crate::{Error, Result};

/// An array of up to 8 axes in device memory.
///
/// A `Tensor` is a handle: clones and views share the memory, and making one costs no device work.
/// Operators take any view, return new tensors, and do not wait; [`to_vec`](Self::to_vec) does.
/// Axes count from 0, or from the end when negative.
///
/// ```
/// use vkiln::Tensor;
///
/// let context = vkiln::context()?;
/// let x = Tensor::from_slice(&context, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
/// let last_two_columns = x.slice(-1, 1..)?;
/// assert_eq!(last_two_columns.sum(0)?.to_vec::<f32>()?, [7.0, 9.0]);
/// # Ok::<(), vkiln::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    storage: Arc<Storage>,
    dtype: DType,
    layout: Layout,
}

impl Tensor {
    /// A tensor with unspecified values, for a kernel or a copy to fill.
    pub fn empty(context: &Context, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        Self::allocate("Tensor::empty", context, shape.as_ref(), dtype)
    }

    /// A tensor of zeros.
    pub fn zeros(context: &Context, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        let tensor = Self::allocate("Tensor::zeros", context, shape.as_ref(), dtype)?;
        transfer::zero(&tensor.storage, tensor.span().len)?;
        Ok(tensor)
    }

    /// A tensor with a copy of `items`, in row-major order.
    pub fn from_slice<T: Element>(
        context: &Context,
        items: &[T],
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let shape = shape.as_ref();
        check_len("Tensor::from_slice", shape, items.len())?;
        let tensor = Self::allocate("Tensor::from_slice", context, shape, T::DTYPE)?;
        transfer::upload(bytemuck::cast_slice(items), tensor.span())?;
        Ok(tensor)
    }

    /// A tensor of `dtype` with a copy of `bytes`, which need no alignment.
    ///
    /// The elements are in row-major order and the host's byte order. As a `bool`, any byte but 0
    /// is true.
    pub fn from_bytes(
        context: &Context,
        bytes: &[u8],
        shape: impl AsRef<[usize]>,
        dtype: DType,
    ) -> Result<Self> {
        const NAME: &str = "Tensor::from_bytes";
        let (shape, len) = (shape.as_ref(), bytes.len());
        if len % dtype.size() != 0 {
            let reason = format!("{len} bytes are no whole number of {dtype}, for {shape:?}");
            return Err(Error::invalid(NAME, reason));
        }
        check_len(NAME, shape, len / dtype.size())?;
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Self::from_slice(
                context,
                &Vec::from_iter(bytes.iter().map(|&b| b != 0)),
                shape,
            );
        }
        let tensor = Self::allocate(NAME, context, shape, dtype)?;
        transfer::upload(bytes, tensor.span())?;
        Ok(tensor)
    }

    /// A view of `buffer`'s items, in row-major order.
    pub fn from_buffer<T: Element + bytemuck::Pod>(
        buffer: &Buffer<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let shape = shape.as_ref();
        check_len("Tensor::from_buffer", shape, buffer.len())?;
        let (storage, offset) = buffer.storage();
        let layout =
            Layout { offset: offset as usize / size_of::<T>(), ..Layout::contiguous(shape) };
        Ok(Self { storage: storage.clone(), dtype: T::DTYPE, layout })
    }

    /// A view of a contiguous tensor's elements as a buffer.
    pub fn as_buffer<T: Element + bytemuck::Pod>(&self) -> Result<Buffer<T>> {
        self.check_element::<T>("as_buffer")?;
        self.check_contiguous()
            .map_err(|reason| Error::invalid("as_buffer", format!("the tensor {reason}")))?;
        let offset = self.span().offset - self.storage.span(0, 0).offset;
        Ok(Buffer::from_storage(self.storage.clone(), offset, self.len()))
    }

    #[inline]
    pub(crate) fn allocate(
        operation: &str,
        context: &Context,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Self> {
        if let Err(reason) = check_shape(shape) {
            if !shape.contains(&0) {
                let bytes = (layout::extent(shape) as u64).saturating_mul(dtype.size() as u64);
                context.check_allocation_size(bytes)?;
            }
            return Err(Error::unsupported(operation, reason));
        }
        let layout = Layout::contiguous(shape);
        let storage =
            Storage::new(context, layout.len() as u64 * dtype.size() as u64, MemoryKind::Device)?;
        Ok(Self { storage, dtype, layout })
    }

    /// The Context that owns the memory.
    pub fn context(&self) -> &Context {
        self.storage.context()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The distance in elements between neighbours along each axis.
    pub fn strides(&self) -> &[usize] {
        &self.layout.strides
    }

    /// The position of the first element in the storage, in elements.
    pub fn offset(&self) -> usize {
        self.layout.offset
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// Whether this can be updated in place with nobody seeing it: no other tensor, buffer, graph or
    /// owner outside vkiln has its memory, and no two of its elements are the same memory.
    ///
    /// ```
    /// let x = vkiln::Tensor::full(&vkiln::context()?, [4], 1.0f32)?;
    /// let half = x.slice(0, ..2)?;
    /// assert!(!half.is_exclusive());
    /// drop(x);
    /// assert!(half.is_exclusive());
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn is_exclusive(&self) -> bool {
        self.is_exclusive_besides(0)
    }

    /// The same, but for so many `owners` that the caller knows of.
    pub(crate) fn is_exclusive_besides(&self, owners: usize) -> bool {
        Arc::strong_count(&self.storage) == 1 + owners
            && !self.storage.is_foreign()
            && !self.layout.repeats_elements()
    }

    /// What is equal for the views of one allocation, while it lives.
    #[cfg(feature = "engine")]
    pub(crate) fn memory(&self) -> usize {
        Arc::as_ptr(&self.storage).addr()
    }

    /// The elements that its whole allocation has room for.
    #[cfg(feature = "engine")]
    pub(crate) fn capacity(&self) -> usize {
        self.storage.capacity() as usize / self.dtype.size()
    }

    /// Makes this count against no budget, if it is contiguous, all of its allocation and the one
    /// owner of that. Says whether it is.
    #[cfg(feature = "engine")]
    pub(crate) fn leave_budget(&mut self) -> bool {
        let is_whole =
            self.is_contiguous() && self.len() == self.capacity() && !self.storage.is_foreign();
        Arc::get_mut(&mut self.storage).filter(|_| is_whole).map(Storage::leave_budget).is_some()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Another view of the same storage, which has to lie inside it.
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self { storage: self.storage.clone(), dtype: self.dtype, layout }
    }

    /// The same bytes as another type of the same size.
    pub(crate) fn with_dtype(&self, dtype: DType) -> Self {
        assert_eq!(dtype.size(), self.dtype.size());
        Self { dtype, ..self.clone() }
    }

    /// Whether the two have each element in the same bytes.
    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
            && self.dtype.size() == other.dtype.size()
            && self.layout == other.layout
    }

    /// The bytes of the elements, if there are `len` of them side by side in row-major order.
    #[inline]
    pub(crate) fn contiguous_span(&self, len: usize) -> Option<Span<'_>> {
        let follows = |next, (size, stride)| (stride == next || size == 1).then_some(next * size);
        let size = self.dtype.size() as u64;
        (len > 0 && self.layout.axes().rev().try_fold(1, follows)? == len)
            .then(|| self.storage.span(self.layout.offset as u64 * size, len as u64 * size))
    }

    /// The bytes from the first element to the last.
    pub(crate) fn span(&self) -> Span<'_> {
        let (elements, size) = (self.layout.span() as u64, self.dtype.size() as u64);
        // An empty view's offset may lie past the storage.
        let offset = if elements == 0 { 0 } else { self.layout.offset as u64 };
        self.storage.span(offset * size, elements * size)
    }

    pub(crate) fn input(&self) -> Arg<'_> {
        Arg::Buffer { span: self.span(), writes: false }
    }

    pub(crate) fn output(&self) -> Arg<'_> {
        Arg::Buffer { span: self.span(), writes: true }
    }

    /// As [`output`](Self::output), for a kernel that writes every element and reads none this way.
    /// That rids them of any fault, unless the view has gaps.
    pub(crate) fn overwritten(&self) -> Arg<'_> {
        let is_dense = self.layout.span() == self.len() && !self.layout.repeats_elements();
        if is_dense { Arg::Overwritten(self.span()) } else { self.output() }
    }

    /// Whether the first element's address is a multiple of `elements` elements, a power of two.
    pub(crate) fn is_aligned(&self, elements: usize) -> bool {
        let (size, start) = (self.dtype.size() as u64, self.storage.span(0, 0).address());
        (start + self.layout.offset as u64 * size) & (elements as u64 * size - 1) == 0
    }

    /// `axis` counted from the start, or an error that names `operation`.
    pub(crate) fn axis(&self, operation: &str, axis: isize) -> Result<usize> {
        resolve_axis(axis, self.rank()).ok_or_else(|| {
            Error::invalid(operation, format!("{:?} has no axis {axis}", self.shape()))
        })
    }

    pub(crate) fn check_element<T: Element>(&self, operation: &str) -> Result<()> {
        if self.dtype == T::DTYPE {
            return Ok(());
        }
        let reason = format!("the tensor holds {}, not {}; cast it first", self.dtype, T::DTYPE);
        Err(Error::invalid(operation, reason))
    }

    fn check_contiguous(&self) -> Result<(), String> {
        if self.is_contiguous() {
            return Ok(());
        }
        let (shape, strides) = (self.shape(), self.strides());
        Err(format!("is a view of {shape:?} with strides {strides:?}; call `contiguous` first"))
    }
}

fn resolve_axis(axis: isize, rank: usize) -> Option<usize> {
    let from_start = if axis < 0 { rank.checked_add_signed(axis)? } else { axis as usize };
    (from_start < rank).then_some(from_start)
}

/// An error unless `shape` is allowed and has `len` elements.
///
/// Go on with this very slice: a caller's `AsRef` may give another each time.
pub(crate) fn check_len(operation: &str, shape: &[usize], len: usize) -> Result<()> {
    check_shape(shape).map_err(|reason| Error::unsupported(operation, reason))?;
    match shape.iter().product::<usize>() {
        same if same == len => Ok(()),
        other => {
            Err(Error::invalid(operation, format!("{shape:?} has {other} elements, not {len}")))
        }
    }
}

impl DeviceValue for Tensor {
    fn visit_contexts(&self, visit: &mut dyn FnMut(&Context)) {
        self.span().visit(visit);
    }
}

impl Resource for Tensor {}

impl sealed::Resource for Tensor {
    fn argument(&self, writes: bool) -> Result<Argument<'_>, String> {
        self.check_contiguous()?;
        Ok(Argument(Arg::Buffer { span: self.span(), writes }))
    }

    fn signedness(&self) -> Option<bool> {
        matches!(self.dtype, DType::U32 | DType::I32).then_some(self.dtype == DType::I32)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor<{}>{:?}", self.dtype, self.shape())
    }
}
