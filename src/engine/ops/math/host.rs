//! Element-wise work on the small arrays that shapes are computed with.

use crate::engine::array::Array;
use crate::engine::value::Value;
use crate::tensor::{Dims, broadcast_shapes};

/// The most elements that are computed on the host.
const MAX_ELEMENTS: usize = 1024;

/// Whether the host may compute an array of this shape.
pub(super) fn is_small(shape: &[usize]) -> bool {
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size));
    len.is_some_and(|len| len <= MAX_ELEMENTS)
}

/// The elements, if they are known and few.
pub(super) fn small(value: &Value) -> Option<&Array> {
    value.known().filter(|array| is_small(array.shape()))
}

/// Small known arrays, and the small shape that they broadcast to.
pub(super) struct Broadcast<'a, const N: usize> {
    pub arrays: [&'a Array; N],
    pub shape: Dims,
}

impl<'a, const N: usize> Broadcast<'a, N> {
    /// `None` leaves the work, or the naming of a mistake, to the device's operators.
    pub fn of(values: [&'a Value; N]) -> Option<Self> {
        let mut arrays = [small(values.first()?)?; N];
        let mut shape = Dims::new();
        for (array, value) in arrays.iter_mut().zip(values) {
            *array = small(value)?;
            shape = broadcast_shapes(&shape, array.shape())?;
        }
        is_small(&shape).then_some(Self { arrays, shape })
    }

    /// For each element of the result, its operands as `read` gives them.
    pub fn items<T>(&self, read: fn(&Array, usize) -> T) -> impl Iterator<Item = [T; N]> {
        (0..self.shape.iter().product()).map(move |index| {
            self.arrays.map(|array| read(array, source_index(index, &self.shape, array.shape())))
        })
    }
}

/// Where element `index` of `shape` lies in an array of the shape `source`, which broadcasts to it.
pub(super) fn source_index(mut index: usize, shape: &[usize], source: &[usize]) -> usize {
    let (mut place, mut stride) = (0, 1);
    for (&size, &own) in shape.iter().rev().zip(source.iter().rev()) {
        place += index % size % own * stride;
        (index, stride) = (index / size, stride * own);
    }
    place
}
