//! Finds the layers of a transformer: nodes that treat each token alone, and attention between them.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::DType;
use crate::engine::array::Array;
use crate::engine::model::{Graph, Model, Node, ValueId};
use crate::engine::ops::fused::{ADD_NORM, ATTENTION, MATMUL, MATMUL_NORM, ROTATE};
use crate::engine::passes;
use crate::engine::request::Request;
use crate::engine::shapes::{Site, Size, product, rules};

const MATMULS: [&str; 3] = [MATMUL, MATMUL_NORM, "MatMul"];
/// Element-wise operators whose inputs all broadcast by NumPy's rule.
const POINTWISE: [&str; 17] = [
    "Add",
    "Cast",
    "Clip",
    "Div",
    "Erf",
    "Gelu",
    "Identity",
    "Mul",
    "Neg",
    "Pow",
    "Reciprocal",
    "Relu",
    "Sigmoid",
    "Sqrt",
    "Sub",
    "Swish",
    "Tanh",
];

/// A bit for each axis that runs along the tokens, counted from the last axis.
pub(super) type TokenAxes = u8;

pub(crate) struct Layers {
    /// The model's graph, with the layers' nodes in `first..end`.
    pub(super) graph: Graph,
    pub(super) first: usize,
    pub(super) end: usize,
    /// What they read of earlier nodes and of the inputs. The first has one axis, as long as the tokens.
    pub(super) reads: Vec<(ValueId, TokenAxes)>,
    /// What later nodes and the outputs take from them, each with its axis of tokens.
    pub(super) results: Vec<(ValueId, usize)>,
    /// The targets of their `Reshape`s, which hold for any length. These values are not the model's.
    pub(super) targets: Vec<(ValueId, Array)>,
    /// The pairs of `[input, axis]` that have to be equally long for all this to hold.
    equal_axes: Vec<[[usize; 2]; 2]>,
}

/// How a node carries its tokens through.
struct Passage {
    /// By input. One with no such axis has to be a constant.
    axes: Vec<TokenAxes>,
    target: Option<Array>,
}

struct Tokens<'a> {
    model: &'a Model,
    len: &'a Size,
}

/// Whether `size` is `part`, perhaps broadcast with others. They are then equal unless `part` is 1.
fn includes(size: &Size, part: &Size) -> bool {
    part.members().iter().all(|member| size.members().contains(member))
}

impl Tokens<'_> {
    /// The one axis of `id` that is as long as the tokens.
    fn axis(&self, id: ValueId) -> Option<usize> {
        let shape = self.model.shape(id)?;
        let mut axes = (0..shape.len()).filter(|&axis| includes(&shape[axis], self.len));
        axes.next().filter(|_| axes.next().is_none())
    }

    fn axes(&self, id: ValueId) -> Option<TokenAxes> {
        let axis = self.axis(id)?;
        1u8.checked_shl((self.model.shape(id)?.len() - 1 - axis) as u32)
    }

    /// `None` unless each token's results follow from that token alone, or the node is attention.
    fn passage(&self, node: &Node) -> Option<Passage> {
        let (site, result) = (Site { node, model: self.model }, self.axes(node.output(0)?)?);
        node.outputs.iter().flatten().try_for_each(|&id| self.axis(id).map(drop))?;
        let mut axes = vec![result; node.inputs.len()];
        if POINTWISE.contains(&&*node.op) {
            return Some(Passage { axes, target: None });
        }
        let (input, mut target) = (node.input(0)?, None);
        let (axis, own) = (self.axis(input)?, self.axes(input)?);
        let holds = match &*node.op {
            op if MATMULS.contains(&op) => {
                *axes.get_mut(1)? = 0;
                own == result && own > 1 && site.shape(1)?.len() == 2
            }
            ADD_NORM | ROTATE => own == result && own > 1,
            "LayerNormalization" | "RMSNormalization" => own == result && site.axis(-1)? > axis,
            ATTENTION => {
                axes.iter_mut().zip([2, 1, 2, 3, 2, 1]).for_each(|(axes, due)| *axes = due);
                let is_laid_out = |input: usize| {
                    site.shape(input).is_some_and(|shape| shape.len() == 4)
                        && node.input(input).and_then(|id| self.axes(id)) == Some(axes[input])
                };
                (0..3).all(is_laid_out) && result == 2 && site.constant(3).is_none()
            }
            view => {
                axes.fill(0);
                axes[0] = own;
                match view {
                    "Transpose" | "Squeeze" | "Unsqueeze" => true,
                    "Split" | "Gather" => site.axis(0)? != axis,
                    "Slice" => rules::cuts(&site)?.iter().all(|cut| cut.axis != axis),
                    "Reshape" => target.insert(self.target(input, node.output(0)?)?).len() > 0,
                    _ => false,
                }
            }
        };
        // A reshape's own target is replaced.
        let counted = if target.is_some() { 1 } else { axes.len() };
        let is_given = |input| {
            axes[input] != 0 || node.input(input).is_none_or(|id| self.model[id].is_constant())
        };
        (holds && (0..counted).all(is_given)).then_some(Passage { axes, target })
    }

    /// A target that reshapes `from` as `to` at any length, if that keeps each token's elements to it.
    fn target(&self, from: ValueId, to: ValueId) -> Option<Array> {
        let (old, new) = (self.model.shape(from)?, self.model.shape(to)?);
        let (old_axis, new_axis) = (self.axis(from)?, self.axis(to)?);
        let are_equal = |a: &[Size], b: &[Size]| product(a).is_known() && product(a) == product(b);
        let keeps = are_equal(&old[..old_axis], &new[..new_axis])
            && are_equal(&old[old_axis + 1..], &new[new_axis + 1..]);
        let item = |(axis, size): (usize, &Size)| match size.fixed_int() {
            _ if axis == new_axis => Some(-1),
            Some(fixed) => (fixed > 0).then_some(fixed),
            None => (old.get(axis) == Some(size)).then_some(0),
        };
        let items = new.iter().enumerate().map(item).collect::<Option<Vec<_>>>()?;
        Array::from_ints(DType::I64, &[items.len()], items).ok().filter(|_| keeps)
    }
}

/// Where a node runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Before,
    Layers,
    After,
}

impl Layers {
    /// The error says why not: they have to hold most of the model's matmuls, and attention over a dynamic length.
    pub fn of(model: &mut Model) -> Result<Self, String> {
        if !model.graph.nodes.iter().any(|node| node.op == ATTENTION) {
            return Err("no attention was recognised outside subgraphs".into());
        }
        let mut mixing = None;
        let (found, equal_axes) = model.with_equal_names(|model| Self::find(model, &mut mixing));
        found.map(|found| Self { equal_axes, ..found }).ok_or_else(|| match mixing {
            Some(title) => format!("{title} may mix tokens"),
            None => "its layers have no dynamic axis of tokens".into(),
        })
    }

    pub fn suit(&self, request: &Request) -> bool {
        let size = |[input, axis]: [usize; 2]| request.inputs[input].shape()[axis];
        self.equal_axes.iter().all(|&[first, other]| size(first) == size(other))
    }

    /// `mixing` becomes the first node that ends the layers.
    fn find(model: &Model, mixing: &mut Option<String>) -> Option<Self> {
        let nodes = &model.graph.nodes;
        let queries = nodes.iter().find(|node| node.op == ATTENTION)?.input(0)?;
        let q_len = model.shape(queries)?.iter().nth_back(1).filter(|len| len.fixed().is_none())?;
        // The queries' length may have been broadcast with that of RoPE's angles.
        let matmuls = nodes.iter().filter(|node| MATMULS.contains(&&*node.op));
        let mut sizes = matmuls.filter_map(|node| model.shape(node.output(0)?)).flatten();
        let len = sizes.find(|size| includes(q_len, size))?;
        let tokens = Tokens { model, len };

        let (mut stages, mut staged) = (FxHashMap::default(), Vec::new());
        let (mut reads, mut targets) = (Vec::<(ValueId, TokenAxes)>::new(), Vec::new());
        let mut read_axes = FxHashMap::default();
        for node in nodes {
            let stage_of = |id: ValueId| stages.get(&id).copied().unwrap_or(Stage::Before);
            let passage = tokens.passage(node);
            let data =
                if passage.as_ref().is_some_and(|p| p.target.is_some()) { 1 } else { usize::MAX };
            let mut latest = Stage::Before;
            match data {
                1 => latest = stage_of(node.input(0)?),
                _ => node.for_each_read(&mut |id| latest = latest.max(stage_of(id))),
            }
            // The layers begin with matmuls, so embeddings and masks are left before them.
            let joins = latest == Stage::Layers
                || (latest == Stage::Before && MATMULS.contains(&&*node.op));
            let mut node = node.clone();
            let stage = match passage.filter(|_| joins) {
                Some(Passage { axes, target }) => {
                    for (id, axes) in node.inputs.iter().zip(axes).take(data) {
                        let is_read = |&id: &ValueId| {
                            stage_of(id) == Stage::Before && !model[id].is_constant()
                        };
                        match id.filter(is_read).map(|id| (id, read_axes.insert(id, axes))) {
                            Some((id, None)) => reads.push((id, axes)),
                            Some((_, Some(other))) if other != axes => return None,
                            _ => {}
                        }
                    }
                    if let Some(target) = target {
                        let id = ValueId((model.values.len() + targets.len()) as u32);
                        *node.inputs.get_mut(1)? = Some(id);
                        node.attributes.remove("allowzero");
                        targets.push((id, target));
                    }
                    Stage::Layers
                }
                None if latest == Stage::Before => Stage::Before,
                None => {
                    if latest == Stage::Layers {
                        mixing.get_or_insert_with(|| node.title());
                    }
                    Stage::After
                }
            };
            stages.extend(node.outputs.iter().flatten().map(|&id| (id, stage)));
            staged.push((stage, node));
        }

        staged.sort_by_key(|node| node.0);
        let (inputs, outputs) = (model.graph.inputs.clone(), model.graph.outputs.clone());
        let mut graph =
            Graph { inputs, outputs, nodes: staged.into_iter().map(|node| node.1).collect() };
        passes::prune_graph(&mut graph, &mut vec![false; model.values.len() + targets.len()]);
        passes::reschedule(&mut graph);
        let stage = |node: &Node| node.outputs.iter().flatten().map(|id| stages[id]).next();
        let [first, end] = [Stage::Layers, Stage::After]
            .map(|bound| graph.nodes.partition_point(|node| stage(node) < Some(bound)));

        let (mut taken, mut read) =
            (FxHashSet::from_iter(graph.outputs.iter().copied()), FxHashSet::default());
        graph.nodes[end..]
            .iter()
            .for_each(|node| node.for_each_read(&mut |id| _ = taken.insert(id)));
        let layers = &graph.nodes[first..end];
        read.extend(layers.iter().flat_map(|node| node.inputs.iter().flatten().copied()));
        reads.retain(|(id, _)| read.contains(id));
        let made = layers.iter().flat_map(|node| node.outputs.iter().flatten().copied());
        let results = made.filter(|id| taken.contains(id)).map(|id| Some((id, tokens.axis(id)?)));
        let results = results.collect::<Option<_>>()?;

        let count = |nodes: &[Node], ops: &[&str]| {
            nodes.iter().filter(|node| ops.contains(&&*node.op)).count()
        };
        let pays =
            count(layers, &[ATTENTION]) > 0 && 2 * count(layers, &MATMULS) > count(nodes, &MATMULS);
        log::debug!("{} of {} nodes treat tokens alone", layers.len(), graph.nodes.len());
        let leads = reads.first().is_some_and(|&(id, axes)| {
            tokens.axes(id) == Some(axes)
                && model.shape(id).is_some_and(|shape| shape.contains(len))
        });
        (pays && leads).then_some(Self {
            graph,
            first,
            end,
            reads,
            results,
            targets,
            equal_axes: Vec::new(),
        })
    }
}
