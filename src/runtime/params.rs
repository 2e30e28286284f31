//! Uniform blocks.

use bytemuck::Pod;

/// The contents of a kernel's `uniform` block, as a `#[repr(C)]` struct laid out by `std140`.
///
/// Each dispatch takes its own copy, in memory that its batch owns. So a clone is a copy, and
/// changing or dropping a `Params` never disturbs work in flight.
///
/// ```
/// let mut params = vkiln::Params::new([1.0f32, 2.0]);
/// let copy = params.clone();
/// params.set([3.0, 4.0]);
/// assert_eq!((params.get(), copy.get()), (&[3.0, 4.0], &[1.0, 2.0]));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Params<T> {
    value: T,
}

impl<T: Pod> Params<T> {
    /// A block that holds `value`.
    pub fn new(value: T) -> Self {
        Self { value }
    }

    /// The value that the next dispatch will see.
    pub fn get(&self) -> &T {
        &self.value
    }

    /// Replaces the value for later dispatches.
    pub fn set(&mut self, value: T) {
        self.value = value;
    }
}
