//! Joining tensors.

use std::borrow::Borrow;

use smallvec::{SmallVec, smallvec};

use crate::ops::order::Order;
use crate::ops::strided::{reciprocal, vector_width, with_best_items};
use crate::ops::{check_alike, local_size};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{Dims, Tensor, collapse};
use crate::{Error, Result};

const STACK: &str = "stack";
/// The parts whose addresses fit in one dispatch's push constants.
const PARTS_AT_ONCE: usize = 14;
/// The words at the start of the shader's table that say where the parts end.
const END_WORDS: usize = 16;

/// Joining.
impl Tensor {
    /// `parts` one after another along `axis`. Their types and other sizes have to be the same.
    ///
    /// Channels-last views of `[N, C, ...]` give a channels-last result.
    ///
    /// ```
    /// use vkiln::Tensor;
    ///
    /// let x = Tensor::from_slice(&vkiln::context()?, &[1, 2, 3, 4], [2, 2])?;
    /// let joined = Tensor::concat(&[&x, &x.slice(1, ..1)?], 1)?;
    /// assert_eq!(joined.to_vec::<i32>()?, [1, 2, 1, 3, 4, 3]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn concat(parts: &[impl Borrow<Tensor>], axis: isize) -> Result<Tensor> {
        join("concat", &parts.iter().map(Borrow::borrow).collect::<SmallVec<[_; 8]>>(), axis)
    }

    /// The concatenation of the `parts`' channels, in this dense channels-last image if it fits. Some
    /// parts may be views of their own places in it, and others views of those.
    #[cfg(feature = "engine")]
    pub(crate) fn complete_concat(&self, parts: &[&Tensor]) -> Result<Tensor> {
        const NAME: &str = "concat";
        let (_, shape) = joined_shape(NAME, parts, 1)?;
        if (self.shape(), self.dtype()) != (&shape[..], parts[0].dtype()) {
            return join(NAME, parts, 1);
        }
        let order = Order::channels_last(self.rank());
        let target = (&order.view(self), &order, self.rank() - 1);
        fill(NAME, parts, target, crate::ops::strided::ITEMS).map(|()| self.clone())
    }

    /// `parts`, of one type and shape, along a new axis at position `axis` of the result.
    pub fn stack(parts: &[impl Borrow<Tensor>], axis: isize) -> Result<Tensor> {
        let raised = parts.iter().map(|part| {
            let (first, part): (&Tensor, &Tensor) = (parts[0].borrow(), part.borrow());
            if part.shape() != first.shape() {
                let reason = format!("shapes differ: {:?} and {:?}", first.shape(), part.shape());
                return Err(Error::invalid(STACK, reason));
            }
            part.with_new_axis(STACK, axis)
        });
        let raised = raised.collect::<Result<SmallVec<[_; 4]>>>()?;
        join(STACK, &raised.iter().collect::<SmallVec<[_; 8]>>(), axis)
    }
}

/// The axis, counted from the start, and the shape of the result.
fn joined_shape(name: &str, parts: &[&Tensor], axis: isize) -> Result<(usize, Dims)> {
    let first =
        *parts.first().ok_or_else(|| Error::invalid(name, "it needs at least one tensor"))?;
    let (axis, mut shape) = (first.axis(name, axis)?, Dims::from_slice(first.shape()));
    for part in &parts[1..] {
        check_alike(name, first, part)?;
        let (a, b) = (first.shape(), part.shape());
        if a.len() != b.len() || (0..a.len()).any(|i| i != axis && a[i] != b[i]) {
            let reason = format!("shapes differ beside axis {axis}: {a:?} and {b:?}");
            return Err(Error::invalid(name, reason));
        }
        shape[axis] = shape[axis].saturating_add(b[axis]);
    }
    Ok((axis, shape))
}

fn join(name: &'static str, parts: &[&Tensor], axis: isize) -> Result<Tensor> {
    let (axis, shape) = joined_shape(name, parts, axis)?;
    let first = parts[0];
    // Stacking renumbers the axes, so that the second is no longer the channels.
    let order = if name == STACK { Order::row_major(shape.len()) } else { Order::like(parts) };
    let shape = order.arrange(&shape);
    with_best_items(name, first, &shape, |items| {
        let target = Tensor::allocate(name, first.context(), &shape, first.dtype())?;
        fill(name, parts, (&target, &order, order.inverse[axis]), items)?;
        Ok(order.restore(&target))
    })
}

/// Copies the parts into `target`, which is contiguous with its axes in `order`, unless they are there.
fn fill(
    name: &'static str,
    parts: &[&Tensor],
    (target, order, axis): (&Tensor, &Order, usize),
    items: u32,
) -> Result<()> {
    let (mut group, mut start) = (SmallVec::<[_; PARTS_AT_ONCE]>::new(), 0);
    for &source in parts.iter().filter(|part| !part.is_empty()) {
        if group.len() == PARTS_AT_ONCE {
            copy_parts(name, &std::mem::take(&mut group), target, items)?;
        }
        let (sizes, strides) = (order.arrange(source.shape()), order.arrange(source.strides()));
        let mut axes = collapse(&sizes, |axis| [strides[axis], target.strides()[axis]]);
        if axes.is_empty() {
            axes.push((1, [0; 2]));
        }
        let place = start * target.strides()[axis];
        let is_there = source.span().overlaps(&target.span())
            && source.offset() == target.offset() + place
            && axes.iter().all(|(_, [from, to])| from == to);
        group.extend((!is_there).then_some(Part { source, place, axes }));
        start += sizes[axis];
    }
    if group.is_empty() { Ok(()) } else { copy_parts(name, &group, target, items) }
}

struct Part<'a> {
    source: &'a Tensor,
    /// Of its first element in the target.
    place: usize,
    /// Sizes, with its own strides and the target's.
    axes: SmallVec<[(usize, [usize; 2]); 4]>,
}

impl Part<'_> {
    fn vector_width(&self) -> usize {
        let (row, [1, 1]) = self.axes[0] else { return 1 };
        let outer = self.axes[1..].iter().flat_map(|axis| axis.1);
        vector_width(&[self.source], outer.chain([row, self.place]))
    }
}

/// One dispatch for all, since a second that writes the same target would wait for the first.
fn copy_parts(name: &'static str, parts: &[Part], target: &Tensor, items: u32) -> Result<()> {
    let (context, local) = (target.context(), local_size(target.context()));
    let item_len = parts.iter().map(Part::vector_width).min().unwrap_or(1);
    let rank = parts.iter().map(|part| part.axes.len()).max().unwrap_or(1);
    let mut table: SmallVec<[u32; 128]> = smallvec![u32::MAX; END_WORDS];
    let (mut workgroups, mut bytes) = (0, 0);
    for (index, Part { source, place, axes }) in parts.iter().enumerate() {
        let count = source.len() / item_len;
        table.extend([count, workgroups, place / item_len, 0].map(|word| word as u32));
        for axis in 0..rank {
            let (size, strides) = axes.get(axis).copied().unwrap_or((1, [0; 2]));
            let (size, [from, to]) = if axis == 0 {
                (size / item_len, strides)
            } else {
                (size, strides.map(|s| s / item_len))
            };
            table.extend([size as u32, reciprocal(size), from as u32, to as u32]);
        }
        workgroups += count.div_ceil((local * items) as usize);
        table[index] = workgroups as u32;
        bytes += 2 * source.len() as u64 * source.dtype().size() as u64;
    }
    let part = |index: usize| parts.get(index).map_or(Arg::Unused, |part| part.source.input());
    let grid = Grid::of_workgroups(name, [workgroups, 1, 1], local);
    kernels::Concat {
        items,
        item_bytes: (item_len * target.dtype().size()) as u32,
        rank: rank as u32,
        target: target.output(),
        table: Arg::Block(bytemuck::cast_slice(&table)),
        part0: part(0),
        part1: part(1),
        part2: part(2),
        part3: part(3),
        part4: part(4),
        part5: part(5),
        part6: part(6),
        part7: part(7),
        part8: part(8),
        part9: part(9),
        part10: part(10),
        part11: part(11),
        part12: part(12),
        part13: part(13),
    }
    .launch(context, grid.with_work(bytes * WORK_PER_BYTE))
}
