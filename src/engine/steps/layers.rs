//! Divides a decoder into what depends on the length of its KV caches, and the layers, which do not.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::caches::element_reads;
use crate::engine::model::{Graph, Model, Node, ValueId};
use crate::engine::ops::fused::{ADD_NORM, ATTENTION, MATMUL, ROTATE, TOKEN_AXIS};
use crate::engine::passes;
use crate::engine::request::Request;

/// Exporters take the length from the first layer's cache, which then has to run eagerly. A model that
/// measures more caches than this is not replayed.
const MAX_CUTS: usize = 8;

pub(crate) struct Layers {
    /// The model's graph for caches of one length, with the layers last.
    pub graph: Graph,
    /// The layers' first node.
    pub(super) first: usize,
    /// The inputs that have to be equally long.
    caches: Vec<usize>,
    /// Those that the layers append to, each with its output.
    pub(super) appends: Vec<(usize, usize)>,
    /// The layers' other outputs.
    pub(super) results: Vec<usize>,
    /// What they read of earlier nodes and of the inputs, besides the caches and their masks.
    pub(super) reads: Vec<ValueId>,
    pub(super) masks: Vec<ValueId>,
}

/// What a value of the layers is.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Cache,
    TransposedCache,
    Other,
}

impl Layers {
    /// `appended` gives each output's input, as [`appended_inputs`](crate::engine::caches::appended_inputs) does.
    pub fn of(model: &mut Model, appended: &[Option<usize>]) -> Option<Self> {
        let inputs = model.graph.inputs.clone();
        let is_cache = |&input: &usize| model.shape(inputs[input]).is_some_and(|s| s.len() == 4);
        let mut caches = Vec::from_iter(appended.iter().flatten().copied().filter(is_cache));
        caches.sort_unstable();
        caches.dedup();
        let pasts = Vec::from_iter(caches.iter().map(|&input| inputs[input]));
        let mut graph = passes::with_equal_sizes(model, &pasts, TOKEN_AXIS)?;

        let appendable = appendable(&graph, &pasts);
        let mut cut = 0;
        let mut kinds = (0..MAX_CUTS).find_map(|_| {
            classify(&graph.nodes[cut..], &appendable).map_err(|misfit| cut += misfit + 1).ok()
        })?;
        widen(&graph, &mut kinds);
        let is_layer = |node: &Node| node.outputs.iter().flatten().any(|id| kinds.contains_key(id));
        let (mut layers, earlier): (Vec<_>, Vec<_>) = graph.nodes.drain(..).partition(is_layer);

        let results = earlier.iter().flat_map(|node| node.outputs.iter().flatten());
        let mut unread = FxHashSet::from_iter(inputs.iter().chain(results).copied());
        let (mut reads, mut masks, mut appended_here) = (Vec::new(), Vec::new(), Vec::new());
        for node in &mut layers {
            let is_cache =
                |id: Option<ValueId>| id.and_then(|id| kinds.get(&id)) == Some(&Kind::Cache);
            node.schedule.reads_caches = node.op == ATTENTION && is_cache(node.input(2));
            let (past, mask) = (
                node.input(0).filter(|_| node.op == "Concat" && is_cache(node.output(0))),
                node.input(3).filter(|_| node.schedule.reads_caches),
            );
            appended_here.extend(past);
            masks.extend(mask.filter(|mask| !masks.contains(mask)));
            let mut own = past.or(mask);
            node.for_each_read(&mut |id| {
                if own.take_if(|own| *own == id).is_none() && unread.remove(&id) {
                    reads.push(id);
                }
            });
        }

        let (mut appends, mut results) = (Vec::new(), Vec::new());
        for (output, id) in graph.outputs.iter().enumerate() {
            match kinds.get(id) {
                Some(Kind::Cache) => appends.push((appended[output]?, output)),
                Some(Kind::TransposedCache) => return None,
                Some(Kind::Other) => results.push(output),
                None => {}
            }
        }
        let are_returned_once = appends.len() == appended_here.len()
            && FxHashSet::from_iter(appends.iter().map(|append| append.0)).len() == appends.len();
        if appends.is_empty() || !are_returned_once || masks.iter().any(|id| reads.contains(id)) {
            return None;
        }
        log::debug!(
            "{} of {} nodes are layers that a step can replay",
            layers.len(),
            layers.len() + earlier.len()
        );
        let first = earlier.len();
        graph.nodes = earlier;
        graph.nodes.extend(layers);
        passes::reschedule(&mut graph);
        Some(Self { graph, first, caches, appends, results, reads, masks })
    }

    /// The caches' length, if they all have one.
    pub fn length(&self, request: &Request) -> Option<usize> {
        let mut lengths =
            self.caches.iter().map(|&input| request.inputs[input].shape()[TOKEN_AXIS]);
        lengths.next().filter(|&first| lengths.all(|other| other == first))
    }
}

/// Those of the `pasts` whose elements only one node reads.
fn appendable(graph: &Graph, pasts: &[ValueId]) -> FxHashSet<ValueId> {
    let readers = element_reads(graph);
    pasts.iter().copied().filter(|past| readers.get(past) == Some(&1)).collect()
}

/// The values that follow from an append among the `nodes`. The error is the first node that reads a cache
/// in a way that would show its room to spare.
fn classify(nodes: &[Node], pasts: &FxHashSet<ValueId>) -> Result<FxHashMap<ValueId, Kind>, usize> {
    let mut kinds = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        let (mut follows, mut caches) = (false, 0);
        node.for_each_read(&mut |id| {
            follows |= kinds.contains_key(&id);
            caches += usize::from(kinds.get(&id).is_some_and(|&kind| kind != Kind::Other));
        });
        let input = |index| node.input(index).and_then(|id| kinds.get(&id).copied());
        let appends = node.op == "Concat"
            && matches!(node.inputs[..], [Some(past), Some(_)] if pasts.contains(&past))
            && matches!(node.int("axis"), Ok(Some(2 | -2)));
        let kind = match (&*node.op, caches, input(0)) {
            (_, 0, _) if appends => Kind::Cache,
            _ if !follows => continue,
            (_, 0, _) => Kind::Other,
            ("Identity", _, Some(kind)) => kind,
            ("Transpose", _, Some(Kind::Cache))
                if matches!(node.ints("perm"), Ok(Some([0, 1, 3, 2]))) =>
            {
                Kind::TransposedCache
            }
            (ATTENTION, 2, _)
                if [1, 2, 3].map(input)
                    == [Some(Kind::TransposedCache), Some(Kind::Cache), None] =>
            {
                Kind::Other
            }
            _ => return Err(index),
        };
        kinds.extend(node.outputs.iter().flatten().map(|&id| (id, kind)));
    }
    Ok(kinds)
}

/// Adds the projections before the first append. They would be replayed with any later layer too.
fn widen(graph: &Graph, kinds: &mut FxHashMap<ValueId, Kind>) {
    let mut needed_earlier = FxHashSet::from_iter(graph.outputs.iter().copied());
    for node in graph.nodes.iter().rev() {
        let outputs = || node.outputs.iter().flatten();
        let projects = [MATMUL, ROTATE, ADD_NORM, "MatMul", "Transpose", "Reshape", "Split"]
            .contains(&&*node.op)
            || ["RMSNormalization", "LayerNormalization"].contains(&&*node.op);
        if outputs().any(|id| kinds.contains_key(id)) {
            needed_earlier.extend(node.input(3).filter(|_| node.op == ATTENTION));
        } else if projects && !outputs().any(|id| needed_earlier.contains(id)) {
            kinds.extend(outputs().map(|&id| (id, Kind::Other)));
        } else {
            needed_earlier.extend(node.inputs.iter().flatten());
        }
    }
}
