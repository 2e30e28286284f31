//! The result of a `SplitToSequence`. Exporters write that for `split`, `chunk` and `unbind`, and
//! mostly just pick its parts, which needs no length at build time.

use super::nodes::Nodes;
use crate::Result;
use crate::engine::Dim;
use crate::engine::model::{Attribute, Model, Node, ValueId};
use crate::engine::shapes::from_start;

/// The most parts that are listed.
const MAX_LISTED: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Parts {
    whole: ValueId,
    axis: i64,
    /// Each part's size, or one for all but the last. Without it they are 1.
    split: Option<ValueId>,
    keeps_axis: bool,
}

impl Parts {
    pub fn new(node: &Node, whole: ValueId, split: Option<ValueId>) -> Result<Self> {
        let (axis, keeps_axis) = (node.int("axis")?.unwrap_or(0), node.flag("keepdims", true)?);
        Ok(Self { whole, axis, split, keeps_axis: keeps_axis || split.is_some() })
    }

    /// The axis's length, as a list of one.
    fn length(self, nodes: &mut Nodes) -> Result<ValueId> {
        let inputs = [nodes.add("Shape", &[self.whole])?, nodes.list(&[self.axis])?];
        nodes.add("Gather", &inputs)
    }

    /// The size of each part, but that of the last may be too large.
    ///
    /// The rank of `split` is not known yet. Either kind is repeated until it covers the axis.
    fn sizes(self, nodes: &mut Nodes, split: ValueId) -> Result<ValueId> {
        let (given, length) = (nodes.reshaped(split, &[-1])?, self.length(nodes)?);
        let (zero, one) = (nodes.list(&[0])?, nodes.list(&[1])?);
        let sum = nodes.add("ReduceSum", &[given])?;
        let sum = nodes.add("Max", &[sum, one])?;
        let last = nodes.add("Sub", &[length, one])?;
        let last = nodes.add("Max", &[last, zero])?;
        let more = nodes.add("Div", &[last, sum])?;
        let times = nodes.add("Add", &[more, one])?;
        nodes.add("Expand", &[given, times])
    }

    pub fn count(self, nodes: &mut Nodes) -> Result<ValueId> {
        match self.split {
            None => self.length(nodes).and_then(|length| nodes.reshaped(length, &[])),
            Some(split) => self.sizes(nodes, split).and_then(|sizes| nodes.add("Size", &[sizes])),
        }
    }

    /// One part. A `Gather` refuses a position that is out of range.
    pub fn at(self, nodes: &mut Nodes, position: ValueId) -> Result<ValueId> {
        let position = nodes.reshaped(position, if self.keeps_axis { &[1] } else { &[] })?;
        let Some(split) = self.split else {
            return nodes.add_with(
                "Gather",
                &[self.whole, position],
                ("axis", Attribute::Int(self.axis)),
            );
        };
        let (sizes, zero, axes) =
            (self.sizes(nodes, split)?, nodes.list(&[0])?, nodes.list(&[self.axis])?);
        let before = nodes.add("Slice", &[sizes, zero, position])?;
        let (start, size) =
            (nodes.add("ReduceSum", &[before])?, nodes.add("Gather", &[sizes, position])?);
        let end = nodes.add("Add", &[start, size])?;
        nodes.add("Slice", &[self.whole, start, end, axes])
    }

    /// The sizes of all parts, if the model states them or the axis's length. `Split` checks them.
    fn stated_sizes(self, model: &Model) -> Option<Vec<i64>> {
        let step = match self.split.map(|split| &model[split].constant) {
            Some(Some(sizes)) if sizes.shape().len() == 1 => {
                return (sizes.len() <= MAX_LISTED).then(|| sizes.ints().collect());
            }
            Some(step) => Some(step.as_ref()?.single()? as usize).filter(|&step| step > 0)?,
            None => 1,
        };
        let whole = &model[self.whole];
        let fixed = whole
            .constant
            .as_ref()
            .map(|array| array.shape().iter().map(|&n| Dim::Fixed(n)).collect());
        let shape: Vec<Dim> = fixed.or_else(|| whole.shape.clone())?;
        let Dim::Fixed(length) = shape[from_start(self.axis, shape.len())?] else { return None };
        let sizes = (0..length).step_by(step).map(|start| step.min(length - start) as i64);
        (sizes.len() <= MAX_LISTED).then(|| sizes.collect())
    }

    /// All parts, if their number is known.
    pub fn listed(self, nodes: &mut Nodes) -> Result<Option<Vec<ValueId>>> {
        let Some(sizes) = self.stated_sizes(nodes.model()) else { return Ok(None) };
        let (parts, axes) =
            (nodes.split(self.whole, self.axis, &sizes)?, nodes.list(&[self.axis])?);
        let finish =
            |part| if self.keeps_axis { Ok(part) } else { nodes.add("Squeeze", &[part, axes]) };
        parts.into_iter().map(finish).collect::<Result<_>>().map(Some)
    }
}
