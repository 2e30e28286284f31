//! From any axes of any view to passes that each reduce one run of evenly spaced elements.
//!
//! Everything is done in the order of memory, so a permuted view costs no copy.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::pass::{Lines, Plan};
use super::{Axes, Reduction};
use crate::ops::tuning::run_best;
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Dims, Layout, Tensor, collapse};
use crate::{Error, Result};

/// Neighbouring axes that can be walked as one.
#[derive(Clone, Copy, Debug, Hash)]
struct Run {
    size: usize,
    stride: usize,
    reduced: bool,
}

/// Outermost first.
type Runs = SmallVec<[Run; 4]>;

/// Sorts strides from the outermost to the innermost. A broadcast axis counts as outermost.
pub(super) fn depth_in_memory(stride: usize) -> Reverse<usize> {
    Reverse(stride.wrapping_sub(1))
}

fn runs_of(tensor: &Tensor, axes: &[usize], reduced: bool) -> Runs {
    let shape: Dims = axes.iter().map(|&axis| tensor.shape()[axis]).collect();
    let runs = collapse(&shape, |i| [tensor.strides()[axes[i]]]).into_iter().rev();
    runs.map(|(size, [stride])| Run { size, stride, reduced }).collect()
}

fn sizes(runs: &[Run]) -> Dims {
    runs.iter().map(|run| run.size).collect()
}

/// The same runs without gaps, and merged where that allows.
fn packed(runs: &[Run]) -> Runs {
    let (mut packed, mut stride) = (Runs::new(), 1);
    for run in runs.iter().rev().filter(|run| run.size != 1) {
        match packed.last_mut() {
            Some(inner) if inner.reduced == run.reduced => inner.size *= run.size,
            _ => packed.push(Run { stride, ..*run }),
        }
        stride *= run.size;
    }
    packed.reverse();
    packed
}

/// The lines along the longest reduced run, which leaves the least for later passes, and the other
/// runs. `None` if those are more than the kernel's two axes can walk.
fn next_lines(runs: &Runs) -> Option<(Lines, Runs)> {
    let mut rest = runs.clone();
    let longest = (0..runs.len()).filter(|&i| runs[i].reduced).max_by_key(|&i| runs[i].size);
    let (len, stride) =
        longest.map(|i| rest.remove(i)).map_or((1, 0), |run| (run.size, run.stride));
    let ((inner, [inner_stride]), (outer, [outer_stride])) =
        match collapse(&sizes(&rest), |i| [rest[i].stride])[..] {
            [] => ((1, [0]), (1, [0])),
            [inner] => (inner, (1, [0])),
            [inner, outer] => (inner, outer),
            _ => return None,
        };
    Some((Lines { count: outer * inner, inner, outer_stride, inner_stride, len, stride }, rest))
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

    /// The centres and the spreads.
    pub fn run_pair(self, tensor: &Tensor, axes: &Axes) -> Result<(Tensor, Tensor)> {
        let results = self.results(tensor, axes)?;
        Ok((results.plane(1)?, results.plane(0)?))
    }

    fn results(self, tensor: &Tensor, axes: &Axes) -> Result<Results> {
        let (kept, mut reduced) = axes.partition(self.name, tensor)?;
        let len: usize = reduced.iter().map(|&axis| tensor.shape()[axis]).product();
        if len == 0 && matches!(self.code, codes::REDUCE_EXTREME | codes::REDUCE_INDEX) {
            let reason = format!("axes {:?} of {:?} hold no element", &reduced[..], tensor.shape());
            return Err(Error::invalid(self.name, reason));
        }
        let shape = axes.result_shape(tensor, &kept);

        let (mut source, mut order) = (tensor.clone(), kept.clone());
        if self.code != codes::REDUCE_INDEX {
            reduced.sort_by_key(|&axis| depth_in_memory(tensor.strides()[axis]));
        } else if runs_of(tensor, &reduced, true).len() > 1 {
            // An index counts along one run.
            source = tensor.with_axes(&[&kept[..], &reduced].concat()).duplicate()?;
            (order, reduced) = ((0..kept.len()).collect(), (kept.len()..tensor.rank()).collect());
        }
        let mut layout = source.with_axes(&order).layout().clone();
        let mut places: Dims = (0..order.len()).collect();
        places.sort_by_key(|&place| depth_in_memory(layout.strides[place]));
        let outputs = places.iter().rev().fold(1, |stride, &place| {
            layout.strides[place] = stride;
            stride * layout.shape[place]
        });
        let order: Dims = places.iter().map(|&place| order[place]).collect();

        let mut runs = runs_of(&source, &order, false);
        runs.extend(runs_of(&source, &reduced, true));
        runs.sort_by_key(|run| depth_in_memory(run.stride));
        if tensor.is_empty() {
            let run = |size, reduced| Run { size, stride: 0, reduced };
            runs = smallvec![run(outputs, false), run(0, true)];
        }
        let (context, problem) = (tensor.context(), (self.name, tensor.dtype(), &runs));
        let run = |plan| self.passes(source.clone(), runs.clone(), len, plan);
        let flat = run_best(context, problem, Plan::usual(context), || Plan::all(context), run)?;
        Ok(Results { flat, layout, shape })
    }

    /// Reduces `runs` of `source`, which have `len` elements for each result.
    fn passes(self, mut source: Tensor, mut runs: Runs, len: usize, plan: Plan) -> Result<Tensor> {
        let (dtype, mut reads_states) = (source.dtype(), false);
        loop {
            let Some((lines, mut rest)) = next_lines(&runs) else {
                let strides = runs.iter().map(|run| run.stride).collect();
                let layout = Layout { shape: sizes(&runs), strides, offset: source.offset() };
                (source, runs) = (source.with_layout(layout).duplicate()?, packed(&runs));
                continue;
            };
            let pass = plan.pass(&source, lines, dtype, reads_states);
            let allocate = |shape: &[usize], dtype| {
                Tensor::allocate(self.name, source.context(), shape, dtype)
            };
            if pass.chunks == 1 && !rest.iter().any(|run| run.reduced) {
                let planes = if self.writes == codes::WRITE_RESULT { 1 } else { 2 };
                let target = allocate(&[planes, lines.count], self.dtype)?;
                return pass.launch(self, len, &target).map(|()| target);
            }
            let states = allocate(&[pass.chunks, lines.count, 4], DType::U32)?;
            pass.launch(Self { writes: codes::WRITE_STATE, ..self }, len, &states)?;
            rest.insert(0, Run { size: pass.chunks, stride: 0, reduced: true });
            (source, runs, reads_states) = (states, packed(&rest), true);
        }
    }
}
