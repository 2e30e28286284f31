//! Copies that flip, repeat or mask a tensor, and the kernel that they share with padding.

use std::ops::RangeBounds;

use super::never_empty;
use crate::ops::order::Order;
use crate::ops::strided::{
    Axis, Table, collapse_around, item_grid, reciprocal, vector_width, with_best_items,
};
use crate::runtime::kernels::{self, codes};
use crate::tensor::{Dims, MAX_RANK, Tensor, check_shape};
use crate::{Error, Result};

/// Rearranged copies. Flipping and tiling keep a channels-last view of `[N, C, ...]` channels-last.
impl Tensor {
    /// A copy with the order along each of `axes` reversed.
    pub fn flip(&self, axes: impl AsRef<[isize]>) -> Result<Tensor> {
        let (axes, mut remap) = (axes.as_ref(), Remap::new("flip", codes::REMAP_FLIP, self));
        for &axis in axes {
            if remap.before[self.axis("flip", axis)?].replace(0).is_some() {
                let reason = format!("{axes:?} names an axis of {:?} twice", self.shape());
                return Err(Error::invalid("flip", reason));
            }
        }
        remap.run(self)
    }

    /// Every `step`-th index of a range of one axis, as a view.
    ///
    /// A negative step goes backwards from the range's last index, and gives a **copy**. To assign
    /// to such a slice, [`copy_from`](Self::copy_from) a flipped source into the forward one.
    ///
    /// ```
    /// let x = vkiln::Tensor::from_slice(&vkiln::context()?, &[0, 1, 2, 3, 4, 5], [6])?;
    /// x.slice_step(0, .., 2)?.copy_from(&x.slice_step(0, .., -2)?)?;
    /// assert_eq!(x.to_vec::<i32>()?, [5, 1, 3, 3, 1, 5]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn slice_step(
        &self,
        axis: isize,
        range: impl RangeBounds<usize>,
        step: isize,
    ) -> Result<Tensor> {
        let (axis, mut range) = self.range_of("slice_step", axis, range)?;
        let distance = step.unsigned_abs();
        match step {
            0 => Err(Error::invalid("slice_step", format!("the step through {self:?} is 0"))),
            1.. => Ok(self.stepped(axis, range, distance)),
            _ => {
                range.start += range.len().saturating_sub(1) % distance;
                self.stepped(axis, range, distance).flip([axis as isize])
            }
        }
    }

    /// A copy that is repeated `repeats[i]` times along each axis `i`.
    pub fn tile(&self, repeats: impl AsRef<[usize]>) -> Result<Tensor> {
        let (repeats, mut remap) = (repeats.as_ref(), Remap::new("tile", codes::REMAP_WRAP, self));
        if repeats.len() != self.rank() {
            let reason = format!("{repeats:?} is not a count for each axis of {:?}", self.shape());
            return Err(Error::invalid("tile", reason));
        }
        for (axis, &times) in repeats.iter().enumerate().filter(|(_, times)| **times != 1) {
            remap.shape[axis] = remap.shape[axis].saturating_mul(times);
            remap.before[axis] = Some(0);
        }
        remap.run(self)
    }

    /// A copy with zeros below a diagonal of the last two axes: the main one for 0, and those above
    /// it for positive numbers.
    pub fn triu(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle("triu", codes::REMAP_UPPER, diagonal)
    }

    /// A copy with zeros above a diagonal of the last two axes, counted as in [`triu`](Self::triu).
    pub fn tril(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle("tril", codes::REMAP_LOWER, diagonal)
    }

    fn triangle(&self, name: &'static str, mode: u32, diagonal: isize) -> Result<Tensor> {
        let mut remap = Remap::new(name, mode, self);
        remap.before[self.axis(name, -2)?..self.rank()].fill(Some(0));
        remap.diagonal = diagonal.clamp(i32::MIN as isize, i32::MAX as isize) as i32;
        remap.run(self)
    }
}

/// A copy in which each coordinate of the result leads to one of the source.
pub(super) struct Remap {
    name: &'static str,
    /// One of `codes::REMAP_*`.
    mode: u32,
    /// The result's.
    pub shape: Dims,
    /// For each axis that the mode applies to, where the source starts in the result.
    pub before: [Option<usize>; MAX_RANK],
    /// The bits of the element for the places that lead nowhere.
    pub fill: u64,
    diagonal: i32,
    /// Where the result goes, if not into a new tensor. It is new or laid out as one.
    pub target: Option<Tensor>,
}

impl Remap {
    /// A plain copy so far.
    pub fn new(name: &'static str, mode: u32, source: &Tensor) -> Self {
        let shape = source.shape().into();
        Self { name, mode, shape, before: [None; MAX_RANK], fill: 0, diagonal: 0, target: None }
    }

    pub fn run(&self, source: &Tensor) -> Result<Tensor> {
        let (name, context) = (self.name, source.context());
        check_shape(&self.shape).map_err(|reason| Error::unsupported(name, reason))?;
        // A triangle needs its two axes innermost.
        let order = match self.mode {
            codes::REMAP_UPPER | codes::REMAP_LOWER => Order::row_major(source.rank()),
            _ if self.target.is_some() => Order::row_major(source.rank()),
            _ => Order::like(&[source]),
        };
        let (shape, strides) = (order.arrange(&self.shape), order.arrange(source.strides()));
        let mut axes = collapse_around(&shape, &strides, |i| self.before[order.axes[i]].is_some());
        if axes.is_empty() {
            axes.push(Axis { size: 1, stride: 0, apart: None });
        }
        let mapping = |axis: &Axis| {
            let axis = order.axes[axis.apart?];
            Some([source.shape()[axis], self.before[axis]?])
        };
        // The other modes change the order of neighbours, or part them at any place.
        let keeps_runs = matches!(self.mode, codes::REMAP_CONSTANT | codes::REMAP_WRAP);
        let mut item_len = 1;
        if axes[0].stride == 1 && (keeps_runs || axes[0].apart.is_none()) {
            let row = mapping(&axes[0]).into_iter().flatten().chain([axes[0].size]);
            item_len = vector_width(&[source], row.chain(axes[1..].iter().map(|axis| axis.stride)));
        }

        let (mut table, mut mapped) = (Table::default(), 0);
        for (index, axis) in axes.iter().enumerate() {
            let (per_step, per_stride) = if index == 0 { (item_len, 1) } else { (1, item_len) };
            table.push_size(axis.size / per_step);
            table.push([axis.stride / per_stride]);
            if let Some([len, before]) = mapping(axis).map(|pair| pair.map(|n| n / per_step)) {
                let period = len.saturating_sub(usize::from(self.mode == codes::REMAP_REFLECT));
                table.push([len, before, reciprocal(period) as usize]);
                mapped |= 1 << index;
            }
        }
        // An item may hold many elements.
        let fill = self.fill * (u64::MAX / (u64::MAX >> (64 - 8 * source.dtype().size())));
        with_best_items(name, source, &self.shape, |items| {
            let new = || Tensor::allocate(name, context, &shape, source.dtype());
            let target = self.target.clone().map_or_else(new, Ok)?;
            let (count, item_bytes) = (target.len() / item_len, item_len * source.dtype().size());
            kernels::Remap {
                items,
                item_bytes: item_bytes as u32,
                mode: self.mode,
                rank: axes.len() as u32,
                mapped,
                spilled: table.spills(),
                source: never_empty(source, &target),
                target: target.overwritten(),
                spilled_table: table.block(),
                count: count as u32,
                diagonal: self.diagonal,
                fill: [fill as u32, (fill >> 32) as u32],
                table: table.inline(),
            }
            .launch(context, item_grid(name, context, (count, item_bytes), items))?;
            Ok(order.restore(&target))
        })
    }
}
