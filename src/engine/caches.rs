//! KV caches that grow in place.
//!
//! A cache is an input to which the model appends, and which it returns. Where the caller has made it a
//! [state](super::Inputs::state), the result is the start of an allocation with room to spare, and
//! the next run writes only what is new. That needs the run to be the allocation's one owner: no
//! other tensor can then see the write, or change the result afterwards.

use std::collections::{HashMap, HashSet};

use super::Dim;
use super::model::{Graph, Model, Node, ValueId};
use super::ops::fused::CACHE_WRITE;
use crate::runtime::without_budget;
use crate::tensor::{Dims, Layout, MAX_ELEMENTS, check_shape};
use crate::{Result, Tensor};

/// A new capacity is a multiple of this.
const CAPACITY_STEP: usize = 64;
/// Each new capacity costs a decoder a capture, so a short cache gets this one if it fits in `SMALL_BYTES`.
const SMALL_CAPACITY: usize = 256;
const SMALL_BYTES: usize = 1 << 20;

/// For each output, the input that it may be with something appended.
pub(super) fn appended_inputs(graph: &Graph) -> Vec<Option<usize>> {
    let mut producers = HashMap::new();
    graph.for_each_node(&mut |node| {
        producers.extend(
            node.outputs.iter().enumerate().filter_map(|(at, id)| Some(((*id)?, (node, at)))),
        );
    });
    let mut places = HashMap::<_, _>::from_iter(graph.inputs.iter().copied().zip(0..));
    let reads = element_reads(graph);
    rewritten(graph).iter().filter(|id| reads[id] > 1).for_each(|id| _ = places.remove(id));
    let find = |&output: &ValueId| {
        // Enough for the branches of a merged decoder.
        const MOST_STEPS: usize = 32;
        let mut worklist = vec![output];
        for _ in 0..MOST_STEPS {
            let Some(&(node, at)) = producers.get(&worklist.pop()?) else { continue };
            match &*node.op {
                "Identity" => worklist.extend(node.input(0)),
                "If" => {
                    worklist.extend(node.subgraphs().filter_map(|branch| branch.outputs.get(at)))
                }
                _ => {
                    if let Some(&place) = past_of(node, at).and_then(|past| places.get(&past)) {
                        return Some(place);
                    }
                }
            }
        }
        None
    };
    graph.outputs.iter().map(find).collect()
}

/// For each input, whether it has a dynamic size, and is `appended` to with its old rows left alone.
pub(super) fn growing_inputs(model: &Model, appended: &[Option<usize>]) -> Vec<bool> {
    let (rewritten, mut grows) = (rewritten(&model.graph), vec![false; model.graph.inputs.len()]);
    for &input in appended.iter().flatten() {
        let id = model.graph.inputs[input];
        let is_fixed = |dims: &Vec<Dim>| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
        grows[input] = !rewritten.contains(&id) && !model[id].shape.as_ref().is_some_and(is_fixed);
    }
    grows
}

/// How often each value's elements are read, by nodes and as outputs. `Shape` reads none.
pub(super) fn element_reads(graph: &Graph) -> HashMap<ValueId, usize> {
    let mut reads = HashMap::new();
    let mut count = |&id: &ValueId| *reads.entry(id).or_default() += 1;
    graph.outputs.iter().for_each(&mut count);
    graph.for_each_node(&mut |node| {
        node.inputs.iter().flatten().filter(|_| node.op != "Shape").for_each(&mut count);
        node.subgraphs().flat_map(|inner| &inner.outputs).for_each(&mut count);
    });
    reads
}

/// The values whose old rows a `CacheWrite` may overwrite.
fn rewritten(graph: &Graph) -> HashSet<ValueId> {
    let mut rewritten = HashSet::new();
    graph.for_each_node(&mut |node| {
        rewritten.extend(node.input(0).filter(|_| node.op == CACHE_WRITE))
    });
    rewritten
}

/// What the node's `output` is the continuation of.
fn past_of(node: &Node, output: usize) -> Option<ValueId> {
    match (&*node.op, output) {
        ("Concat", 0) if node.inputs.len() == 2 => node.input(0),
        (CACHE_WRITE, 0) => node.input(0),
        ("Attention", 1 | 2) => node.input(3 + output),
        _ => None,
    }
}

/// `past` with `count` more places along `axis`, which are not written yet. They lie behind it in its
/// own allocation if that has the room and `is_owned`.
pub(super) fn extended(past: &Tensor, is_owned: bool, axis: usize, count: usize) -> Result<Tensor> {
    let (old, mut shape) = (past.shape()[axis], Dims::from(past.shape()));
    shape[axis] = old + count;
    if is_owned && has_room(past, axis, &shape) {
        return Ok(past.with_layout(Layout { shape, ..past.layout().clone() }));
    }
    // Growing by half keeps the copies to twice the cache's size in all.
    let mut roomy = shape.clone();
    roomy[axis] = (shape[axis] + shape[axis] / 2 + 1).next_multiple_of(CAPACITY_STEP);
    let (context, dtype) = (past.context(), past.dtype());
    let row = others(&shape, axis).saturating_mul(dtype.size());
    if row <= SMALL_BYTES / SMALL_CAPACITY {
        roomy[axis] = roomy[axis].max(SMALL_CAPACITY);
    }
    let bytes = (row as u64).saturating_mul(roomy[axis] as u64);
    let fits = check_shape(&roomy).is_ok() && bytes <= context.limits().max_allocation;
    // It is the caller's, as any output is.
    let whole =
        without_budget(|| Tensor::empty(context, if fits { &roomy } else { &shape }, dtype))?;
    whole.stepped(axis, 0..old, 1).copy_from(past)?;
    Ok(whole.stepped(axis, 0..shape[axis], 1))
}

/// The elements at one place along `axis`.
fn others(shape: &[usize], axis: usize) -> usize {
    shape[..axis].iter().chain(&shape[axis + 1..]).fold(1, |all, &size| all.saturating_mul(size))
}

/// `past` with all the places along `axis` that [`extended`] has left it.
pub(super) fn room(past: &Tensor, axis: usize) -> Option<Tensor> {
    let mut shape = Dims::from(past.shape());
    shape[axis] = past.capacity().checked_div(others(&shape, axis))?;
    has_room(past, axis, &shape)
        .then(|| past.with_layout(Layout { shape, ..past.layout().clone() }))
}

/// Whether `past`'s strides and allocation also serve for the longer `shape`.
fn has_room(past: &Tensor, axis: usize, shape: &[usize]) -> bool {
    let layout = Layout { shape: shape.into(), ..past.layout().clone() };
    let inner = Layout::contiguous(&shape[axis..]);
    check_shape(shape).is_ok()
        && layout.strides[axis..] == inner.strides[..]
        && !layout.repeats_elements()
        && layout.offset + layout.span() <= past.capacity().min(MAX_ELEMENTS)
}
