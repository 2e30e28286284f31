//! Turns a reduction over any axes of any view into passes that each reduce one collapsed axis.
//!
//! Everything is done in the order of memory, so a permuted view costs no copy.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::pass::{Plan, Rows};
use super::{Axes, Reduction};
use crate::ops::tuning::{Name, run_best};
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Dims, Layout, Tensor, collapse};
use crate::{Error, Result};

/// Adjacent axes that are collapsed into one, because a single stride steps through them all.
#[derive(Clone, Copy, Debug)]
struct Dim {
    size: usize,
    stride: usize,
    reduced: bool,
}

/// Outermost first.
type CollapsedDims = SmallVec<[Dim; 4]>;

/// Sorts strides from the outermost to the innermost. A broadcast axis counts as outermost.
pub(super) fn memory_order(stride: usize) -> Reverse<usize> {
    Reverse(stride.wrapping_sub(1))
}

fn collapse_axes(tensor: &Tensor, axes: &[usize], reduced: bool) -> CollapsedDims {
    let shape: Dims = axes.iter().map(|&axis| tensor.shape()[axis]).collect();
    let dims = collapse(&shape, |i| [tensor.strides()[axes[i]]]).into_iter().rev();
    dims.map(|(size, [stride])| Dim { size, stride, reduced }).collect()
}

fn sizes(dims: &[Dim]) -> Dims {
    dims.iter().map(|dim| dim.size).collect()
}

/// The same axes with contiguous strides, merged where that makes it possible.
fn packed(dims: &[Dim]) -> CollapsedDims {
    let (mut packed, mut stride) = (CollapsedDims::new(), 1);
    for dim in dims.iter().rev().filter(|dim| dim.size != 1) {
        match packed.last_mut() {
            Some(inner) if inner.reduced == dim.reduced => inner.size *= dim.size,
            _ => packed.push(Dim { stride, ..*dim }),
        }
        stride *= dim.size;
    }
    packed.reverse();
    packed
}

/// The rows along the longest reduced axis, which leaves the least for later passes, and the other
/// axes. `None` if those do not collapse into the two that the kernel indexes.
fn next_rows(dims: &CollapsedDims) -> Option<(Rows, CollapsedDims)> {
    let mut rest = dims.clone();
    let longest = (0..dims.len()).filter(|&i| dims[i].reduced).max_by_key(|&i| dims[i].size);
    let (len, stride) =
        longest.map(|i| rest.remove(i)).map_or((1, 0), |dim| (dim.size, dim.stride));
    let ((inner, [inner_stride]), (outer, [outer_stride])) =
        match collapse(&sizes(&rest), |i| [rest[i].stride])[..] {
            [] => ((1, [0]), (1, [0])),
            [inner] => (inner, (1, [0])),
            [inner, outer] => (inner, outer),
            _ => return None,
        };
    Some((Rows { count: outer * inner, inner, outer_stride, inner_stride, len, stride }, rest))
}

/// Results in the order of the input's memory, and how to put them in that of its axes.
struct Results {
    /// One plane after another.
    flat: Tensor,
    /// Of one plane, over the axes that stay.
    layout: Layout,
    shape: Dims,
}

impl Results {
    fn plane(&self, index: usize) -> Result<Tensor> {
        let layout = Layout { offset: index * self.layout.len(), ..self.layout.clone() };
        self.flat.with_layout(layout).contiguous()?.view(&self.shape)
    }
}

impl Reduction {
    pub(super) fn run(self, tensor: &Tensor, axes: &Axes) -> Result<Tensor> {
        self.results(tensor, axes)?.plane(0)
    }

    /// The centres and the normalizers, as `normalize_apply.comp` takes them.
    pub fn statistics_of(self, tensor: &Tensor, axes: &Axes) -> Result<(Tensor, Tensor)> {
        let results = self.results(tensor, axes)?;
        Ok((results.plane(1)?, results.plane(0)?))
    }

    fn results(self, tensor: &Tensor, axes: &Axes) -> Result<Results> {
        let (kept, mut reduced) = axes.partition(self.name, tensor)?;
        let len: usize = reduced.iter().map(|&axis| tensor.shape()[axis]).product();
        if len == 0 && matches!(self.code, codes::REDUCE_MIN_MAX | codes::REDUCE_ARG_MIN_MAX) {
            let reason = format!("axes {:?} of {:?} hold no element", &reduced[..], tensor.shape());
            return Err(Error::invalid(self.name, reason));
        }
        let shape = axes.result_shape(tensor, &kept);

        let (mut source, mut order) = (tensor.clone(), kept.clone());
        if self.code != codes::REDUCE_ARG_MIN_MAX {
            reduced.sort_by_key(|&axis| memory_order(tensor.strides()[axis]));
        } else if collapse_axes(tensor, &reduced, true).len() > 1 {
            // An index counts along a single axis, so make the reduced axes contiguous.
            source = tensor.with_axes(&[&kept[..], &reduced].concat()).duplicate()?;
            (order, reduced) = ((0..kept.len()).collect(), (kept.len()..tensor.rank()).collect());
        }
        let mut layout = source.with_axes(&order).layout().clone();
        let mut permutation: Dims = (0..order.len()).collect();
        permutation.sort_by_key(|&index| memory_order(layout.strides[index]));
        let outputs = permutation.iter().rev().fold(1, |stride, &index| {
            layout.strides[index] = stride;
            stride * layout.shape[index]
        });
        let order: Dims = permutation.iter().map(|&index| order[index]).collect();

        let mut dims = collapse_axes(&source, &order, false);
        dims.extend(collapse_axes(&source, &reduced, true));
        dims.sort_by_key(|dim| memory_order(dim.stride));
        if tensor.is_empty() {
            let dim = |size, reduced| Dim { size, stride: 0, reduced };
            dims = smallvec![dim(outputs, false), dim(0, true)];
        }
        let context = tensor.context();
        let problem = || {
            Name::new(self.name)
                .with("dtype", tensor.dtype())
                .with_list("shape", dims.iter().map(|dim| dim.size))
                .with_list("strides", dims.iter().map(|dim| dim.stride))
                .with_list("reduced", dims.iter().map(|dim| dim.reduced))
        };
        let is_across_rows =
            next_rows(&dims).is_some_and(|(rows, _)| rows.stride > 1 && rows.inner_stride == 1);
        let default = match self.code == codes::REDUCE_MOMENTS && is_across_rows {
            true => Plan::usual(context).with_longer_chunks(),
            false => Plan::usual(context),
        };
        let run = |plan| self.passes(source.clone(), dims.clone(), len, plan);
        let flat = run_best(context, problem, default, || Plan::all(context), run)?;
        Ok(Results { flat, layout, shape })
    }

    /// Reduces `source` in as many passes as its `dims` need. There are `len` elements for each
    /// result.
    fn passes(
        self,
        mut source: Tensor,
        mut dims: CollapsedDims,
        len: usize,
        plan: Plan,
    ) -> Result<Tensor> {
        let (dtype, mut reads_states) = (source.dtype(), false);
        loop {
            let Some((rows, mut rest)) = next_rows(&dims) else {
                let strides = dims.iter().map(|dim| dim.stride).collect();
                let layout = Layout { shape: sizes(&dims), strides, offset: source.offset() };
                (source, dims) = (source.with_layout(layout).duplicate()?, packed(&dims));
                continue;
            };
            let pass = plan.pass(&source, rows, dtype, reads_states);
            let allocate = |shape: &[usize], dtype| {
                Tensor::allocate(self.name, source.context(), shape, dtype)
            };
            if pass.chunks == 1 && !rest.iter().any(|dim| dim.reduced) {
                let planes = if self.writes == codes::WRITE_RESULT { 1 } else { 2 };
                let target = allocate(&[planes, rows.count], self.dtype)?;
                return pass.launch(self, len, &target).map(|()| target);
            }
            let states = allocate(&[pass.chunks, rows.count, 4], DType::U32)?;
            pass.launch(Self { writes: codes::WRITE_STATE, ..self }, len, &states)?;
            rest.insert(0, Dim { size: pass.chunks, stride: 0, reduced: true });
            (source, dims, reads_states) = (states, packed(&rest), true);
        }
    }
}
