//! Tensors with a copy on the host, and the steps that change both alike.
//!
//! The host keeps one number for each *cell*, a run of equal elements, so that large tensors cost
//! it no more than small ones. Cells are whole vectors long, which keeps to one pipeline an
//! operator.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Buffer, Context, Result, Tensor};

/// A view of a tensor, and the same view of its model.
#[derive(Clone)]
pub struct Mirror {
    pub tensor: Tensor,
    cells: Arc<Mutex<Vec<u32>>>,
    range: Range<usize>,
}

fn expand(cells: &[u32], cell_len: usize) -> Vec<u32> {
    cells.iter().map(|&cell| [cell].repeat(cell_len)).collect::<Vec<_>>().concat()
}

/// Panics unless `found` is `cells`, element for element.
pub fn assert_cells(found: &[u32], cells: &[u32]) {
    let expected = expand(cells, found.len() / cells.len());
    if found != expected {
        let at = found.iter().zip(&expected).position(|(a, b)| a != b);
        let values = at.map(|at| (found[at], expected[at]));
        panic!("element {at:?} of {} differs: (device, model) = {values:?}", found.len());
    }
}

impl Mirror {
    pub fn new(tensor: Tensor, cells: Vec<u32>) -> Self {
        Self { tensor, range: 0..cells.len(), cells: Arc::new(Mutex::new(cells)) }
    }

    pub fn upload(context: &Context, cells: Vec<u32>, cell_len: usize) -> Result<Self> {
        let items = expand(&cells, cell_len);
        Ok(Self::new(Tensor::from_slice(context, &items, [items.len()])?, cells))
    }

    /// The number of cells.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    fn cell_len(&self) -> usize {
        self.tensor.len() / self.len()
    }

    /// A view of `len` cells, at a random place.
    pub fn part(&self, rng: &mut fastrand::Rng, len: usize) -> Self {
        let (skip, cell_len) = (rng.usize(..=self.len() - len), self.cell_len());
        let tensor = self.tensor.slice(0, skip * cell_len..(skip + len) * cell_len).unwrap();
        let start = self.range.start + skip;
        Self { tensor, cells: self.cells.clone(), range: start..start + len }
    }

    pub fn buffer(&self) -> Buffer<u32> {
        self.tensor.as_buffer().unwrap()
    }

    pub fn expected(&self) -> Vec<u32> {
        self.cells.lock()[self.range.clone()].to_vec()
    }

    /// What `self - other` should be.
    pub fn minus(&self, other: &Mirror) -> Vec<u32> {
        self.expected().iter().zip(other.expected()).map(|(a, b)| a.wrapping_sub(b)).collect()
    }

    /// Reads the tensor back on the current stream, and compares it with the model.
    pub fn verify(&self) -> Result<()> {
        assert_cells(&self.buffer().to_vec()?, &self.expected());
        Ok(())
    }

    /// Changes the model under one lock, so that racing threads lose no update.
    fn update(&self, operands: Vec<u32>, combine: fn(u32, u32) -> u32) {
        for (cell, operand) in self.cells.lock()[self.range.clone()].iter_mut().zip(operands) {
            *cell = combine(*cell, operand);
        }
    }
}

/// A change to the first view. The views have one length, and may overlap.
pub enum Step {
    Upload(Mirror, Vec<u32>),
    Copy(Mirror, Mirror),
    AddNumber(Mirror, u32),
    Add(Mirror, Mirror),
    /// Through a temporary, which is dropped while it is still to be read.
    Difference(Mirror, Mirror, Mirror),
}

impl Step {
    pub fn needs_kernel(&self) -> bool {
        !matches!(self, Self::Upload(..) | Self::Copy(..))
    }

    pub fn on_device(&self) -> Result<()> {
        match self {
            Self::Upload(to, cells) => to.tensor.write(&expand(cells, to.cell_len())),
            Self::Copy(to, from) => to.buffer().copy_from(&from.buffer()),
            Self::AddNumber(to, number) => to.tensor.add_assign(*number),
            Self::Add(to, other) => to.tensor.add_assign(&other.tensor),
            Self::Difference(to, a, b) => {
                to.buffer().copy_from(&a.tensor.sub(&b.tensor)?.as_buffer()?)
            }
        }
    }

    pub fn on_host(&self) {
        let replace = |_, new| new;
        match self {
            Self::Upload(to, cells) => to.update(cells.clone(), replace),
            Self::Copy(to, from) => to.update(from.expected(), replace),
            Self::AddNumber(to, number) => to.update(vec![*number; to.len()], u32::wrapping_add),
            Self::Add(to, other) => to.update(other.expected(), u32::wrapping_add),
            Self::Difference(to, a, b) => to.update(a.minus(b), replace),
        }
    }

    pub fn run(&self) -> Result<()> {
        self.on_host();
        self.on_device()
    }
}
