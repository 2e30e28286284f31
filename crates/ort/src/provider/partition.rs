//! Chooses the nodes that vkiln takes, and says why it leaves the others.

use std::collections::{BTreeMap, HashMap, HashSet};

use prost::Message;
use vkiln::engine::EngineBuilder;

use super::graph::{Graph, Node, ValueInfo};
use super::runtime::is_at_least;
use super::serialize;
use super::stages::{self, Site};
use crate::failure::Result;
use crate::types;

/// Parts of the names of operators whose work outweighs the copies of their operands.
const HEAVY: [&str; 11] =
    ["MatMul", "Gemm", "Conv", "Attention", "Einsum", "LSTM", "GRU", "RNN", "Loop", "Scan", "If"];
/// Operators that cost the CPU next to nothing.
const FREE: [&str; 7] =
    ["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Dropout"];
/// Copying a tensor to or from the device takes about as long as so many element-wise passes on the CPU.
const PASSES_A_COPY: usize = 2;
const MAX_LISTED: usize = 20;

#[derive(Default)]
pub struct Partition {
    /// Each in topological order.
    pub groups: Vec<Vec<Node>>,
    /// By operator and reason: the first such node's name, and how many there are.
    left: BTreeMap<(String, String), (String, usize)>,
}

impl Partition {
    fn leave(&mut self, node: Node, reason: &str) {
        let first_result = || node.outputs().ok()?.into_iter().flatten().next()?.name().ok();
        let name = node.name().ok().filter(|name| !name.is_empty()).or_else(first_result);
        let (op, name) = (node.op().unwrap_or_default(), name.unwrap_or_default());
        self.left.entry((op, reason.into())).or_insert((name, 0)).1 += 1;
    }

    /// What was left and why, if anything was.
    pub fn report(&self) -> Option<String> {
        let left: usize = self.left.values().map(|entry| entry.1).sum();
        let taken: usize = self.groups.iter().map(Vec::len).sum();
        let mut lines =
            vec![format!("vkiln leaves {left} of {} nodes to other providers:", left + taken)];
        for ((op, reason), (name, count)) in self.left.iter().take(MAX_LISTED) {
            let more = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            lines.push(format!("{} {name:?}{more}: {reason}", op.escape_debug()));
        }
        lines.extend((self.left.len() > MAX_LISTED).then(|| "and more".into()));
        (left > 0).then(|| lines.join("\n  "))
    }
}

/// A graph's nodes, and who reads what.
struct Wiring<'a> {
    graph: Graph,
    builder: &'a EngineBuilder,
    nodes: Vec<Node>,
    sites: Vec<Site>,
    /// By node: each result that is used, with its readers. `None` stands for the graph's caller.
    results: Vec<Vec<(ValueInfo, Vec<Option<usize>>)>>,
}

impl<'a> Wiring<'a> {
    fn of(graph: Graph, builder: &'a EngineBuilder) -> Result<Self> {
        let nodes = graph.nodes()?;
        let (mut sites, mut results) =
            (vec![Site::default(); nodes.len()], vec![Vec::new(); nodes.len()]);
        let mut producers = HashMap::<String, (usize, usize)>::new();
        let mut read = |producers: &HashMap<_, (usize, usize)>,
                        results: &mut Vec<Vec<(_, Vec<_>)>>,
                        value: ValueInfo,
                        reader: Option<usize>|
         -> Result<()> {
            let producer = producers.get(&value.name()?).copied();
            producer.inspect(|&(node, result)| results[node][result].1.push(reader));
            match (producer, reader) {
                (Some((node, _)), Some(reader)) => {
                    sites[node].consumers.push(reader);
                    sites[reader].producers.push(node);
                }
                (None, Some(reader)) => sites[reader].reads_input |= !value.is_constant()?,
                (_, None) => {}
            }
            Ok(())
        };
        for (place, node) in nodes.iter().enumerate() {
            node.reads()?
                .into_iter()
                .try_for_each(|value| read(&producers, &mut results, value, Some(place)))?;
            for value in node.outputs()?.into_iter().flatten() {
                producers.insert(value.name()?, (place, results[place].len()));
                results[place].push((value, Vec::new()));
            }
        }
        graph
            .outputs()?
            .into_iter()
            .try_for_each(|value| read(&producers, &mut results, value, None))?;
        Ok(Self { graph, builder, nodes, sites, results })
    }

    /// What others read of the results of `group`, which is sorted.
    fn outputs(&self, group: &[usize]) -> Vec<ValueInfo> {
        let is_outside = |reader: &Option<usize>| {
            reader.is_none_or(|reader| group.binary_search(&reader).is_err())
        };
        let results = group.iter().flat_map(|&node| &self.results[node]);
        results.filter(|result| result.1.iter().any(is_outside)).map(|result| result.0).collect()
    }

    fn nodes(&self, group: &[usize]) -> Vec<Node> {
        group.iter().map(|&node| self.nodes[node]).collect()
    }

    /// Why the engine refuses `group`, if it does. Any other failure is left for the session to report.
    fn refusal(&self, group: &[usize]) -> Option<String> {
        let (nodes, outputs) = (self.nodes(group), self.outputs(group));
        if nodes.iter().any(|node| node.is_taken().unwrap_or(true)) {
            return Some("another provider has it".into());
        } else if outputs.is_empty() {
            return Some("nothing reads its results".into());
        } else if !fuses_subgraphs()
            && nodes.iter().any(|node| node.subgraphs().is_ok_and(|all| !all.is_empty()))
        {
            return Some(
                "only ONNX Runtime 1.27 and later can hand over a node with subgraphs".into(),
            );
        }
        let failure = match serialize::model(self.graph, &nodes, &outputs) {
            Ok(model) => match self.builder.check_bytes(&model.encode_to_vec()) {
                Ok(())
                | Err(vkiln::Error::OutOfMemory { .. } | vkiln::Error::DeviceLost { .. }) => {
                    return None;
                }
                Err(vkiln::Error::Unsupported { reason, .. }) => reason,
                Err(error) => error.to_string(),
            },
            Err(failure) => failure.message,
        };
        // Without the names, so that nodes with one reason share a line.
        let reasons = failure.lines().skip(usize::from(failure.contains('\n')));
        let reason = |line: &'_ str| {
            line.rsplit_once("): ")
                .or(line.rsplit_once("\": "))
                .map_or(line, |split| split.1)
                .trim()
                .to_owned()
        };
        let mut reasons = Vec::from_iter(reasons.map(reason));
        reasons.dedup();
        Some(reasons.join("; "))
    }

    /// Whether a connected `part` saves the CPU more than it costs in copies.
    fn pays(&self, part: &[usize]) -> Result<bool> {
        let (mut passes, mut inputs) = (0, HashSet::new());
        let results = part.iter().flat_map(|&node| &self.results[node]);
        let own = results.map(|result| result.0.name()).collect::<Result<HashSet<_>>>()?;
        for &node in part {
            let op = self.nodes[node].op()?;
            if HEAVY.iter().any(|heavy| op.contains(heavy)) {
                return Ok(true);
            }
            // Integers are mostly shapes, which are too small to count.
            passes += usize::from(
                !FREE.contains(&&*op) && self.results[node].iter().any(|result| is_float(result.0)),
            );
            for value in self.nodes[node].reads()? {
                let name = value.name()?;
                inputs.extend((!own.contains(&name) && !value.is_constant()?).then_some(name));
            }
        }
        Ok(passes >= PASSES_A_COPY * (inputs.len() + self.outputs(part).len()).max(1))
    }
}

/// Earlier versions leave what the subgraphs read out of the fused node's inputs.
fn fuses_subgraphs() -> bool {
    is_at_least(27, 0)
}

fn is_float(value: ValueInfo) -> bool {
    value
        .tensor_type()
        .and_then(|kind| types::dtype(kind.element))
        .is_ok_and(|dtype| dtype.is_float())
}

/// Whether ONNX Runtime can run a plugin's nodes in `graph`. Operators such as BeamSearch and SequenceMap run their
/// subgraphs in ways of their own.
fn is_open(graph: Graph) -> Result<bool> {
    let Some(parent) = graph.parent()? else { return Ok(true) };
    let is_control_flow =
        parent.domain()?.is_empty() && ["If", "Loop", "Scan"].contains(&&*parent.op()?);
    Ok(is_control_flow && !graph.is_in_ort_format()?)
}

/// Why a plugin can take only the whole of `graph`, if so.
fn indivisible(graph: Graph) -> Result<Option<&'static str>> {
    Ok(if !is_at_least(23, 1) {
        Some("ONNX Runtime 1.23.0 cannot split a model with a plugin")
    } else if graph.is_in_ort_format()? {
        Some("ONNX Runtime cannot split an .ort file with a plugin; use the .onnx file")
    } else {
        None
    })
}

pub fn partition(graph: Graph, builder: &EngineBuilder) -> Result<Partition> {
    let (mut partition, parent) = (Partition::default(), graph.parent()?);
    if !is_open(graph)? {
        return Ok(partition);
    }
    let mut wiring = Wiring::of(graph, builder)?;
    let all = Vec::from_iter(0..wiring.nodes.len());
    if wiring.refusal(&all).is_none() {
        // ONNX Runtime asks about subgraphs first. One that is whole goes with its If or Loop.
        partition.groups.extend((parent.is_none() || !fuses_subgraphs()).then_some(wiring.nodes));
        return Ok(partition);
    } else if let Some(reason) = indivisible(graph)? {
        wiring.nodes.iter().for_each(|&node| partition.leave(node, reason));
        return Ok(partition);
    }
    for node in all {
        let refusal = wiring.refusal(&[node]);
        if let (Some(reason), false) = (&refusal, wiring.nodes[node].is_taken()?) {
            partition.leave(wiring.nodes[node], reason);
        }
        wiring.sites[node].is_supported = refusal.is_none();
    }
    for parts in stages::group(&wiring.sites) {
        let mut group = Vec::new();
        for mut part in parts {
            part.sort_unstable();
            match wiring.pays(&part)? {
                true => group.extend(part),
                false => wiring.nodes(&part).into_iter().for_each(|node| {
                    partition.leave(node, "the copies around it would cost more than it saves")
                }),
            }
        }
        group.sort_unstable();
        match wiring.refusal(&group) {
            None => partition.groups.push(wiring.nodes(&group)),
            Some(reason) => wiring
                .nodes(&group)
                .into_iter()
                .for_each(|node| partition.leave(node, &format!("its part was refused: {reason}"))),
        }
    }
    Ok(partition)
}
