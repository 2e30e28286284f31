//! Recognises a group norm as exporters spell it, and moves an activation into it.

use crate::engine::array::Array;
use crate::engine::model::{Attribute, Node};
use crate::engine::ops::fused::{ACTIVATION, OPSET, PARAMETERS};
use crate::engine::ops::image::GROUP_NORM;
use crate::engine::passes::epilogues::activation;
use crate::engine::passes::rewrite::{Rewriter, new_node};

/// From this opset on, the scale and the bias are by channel.
const BY_CHANNEL: u32 = 21;
/// A model may declare any number of channels, and the pass makes constants that long.
const MAX_CHANNELS: usize = 1 << 16;

/// An instance norm between a reshape to `[batch, groups, ..]` and one back. Those would copy a
/// channels-last image.
pub(in crate::engine::passes) fn recognise_group_norm(
    rewriter: &mut Rewriter,
    node: &Node,
) -> Option<Node> {
    let norm = rewriter.single_use_producer(node.input(0).filter(|_| node.op == "Reshape")?);
    let norm = norm.filter(|norm| norm.op == "InstanceNormalization")?;
    let x = rewriter.made_by(norm.input(0)?, "Reshape")?.input(0)?;
    let (shape, grouped) = (rewriter.shape(x)?, rewriter.shape(norm.input(0)?)?);
    let ([batch, channels, ..], [same_batch, groups, _, ..]) = (shape, grouped) else {
        return None;
    };
    let (channels, groups) = (channels.fixed()?, groups.fixed()?);
    let fits = batch == same_batch
        && rewriter.shape(node.output(0)?)? == shape
        && (1..=MAX_CHANNELS).contains(&channels)
        && channels.is_multiple_of(groups);
    let by_channel = |input| {
        let table =
            rewriter.vector(norm.input(input)?).filter(|table| fits && table.len() == groups)?;
        let numbers = (0..channels).map(|channel| table.float(channel / (channels / groups)));
        Array::from_floats(table.dtype(), &[channels], numbers).ok()
    };
    let (tables, epsilon) =
        ([by_channel(1)?, by_channel(2)?], norm.attributes.get("epsilon").cloned());
    let [scale, bias] =
        tables.map(|table| rewriter.model.add_constant(format!("{}/table", node.name), table));
    let groups = ("num_groups", Attribute::Int(groups as i64));
    let mut new = new_node("GroupNormalization", BY_CHANNEL, &[x, scale, bias].map(Some), [groups]);
    new.attributes.extend(epsilon.map(|epsilon| ("epsilon".into(), epsilon)));
    Some(new)
}

/// The groups of a group or instance norm whose scale and bias are by channel.
pub(super) fn norm_groups(rewriter: &Rewriter, node: &Node) -> Option<i64> {
    match (&*node.op, &node.inputs[..]) {
        ("GroupNormalization", [Some(_), Some(_), Some(_)]) if node.opset >= BY_CHANNEL => {
            node.int("num_groups").ok()?
        }
        ("InstanceNormalization", [Some(x), Some(_), Some(_)]) => {
            rewriter.shape(*x)?.get(1)?.fixed_int().filter(|&channels| channels > 0)
        }
        _ => None,
    }
}

pub(in crate::engine::passes) fn activate_group_norm(
    rewriter: &mut Rewriter,
    node: &Node,
) -> Option<Node> {
    let norm = rewriter.single_use_producer(node.input(0)?)?;
    let (groups, (name, parameters)) = (norm_groups(rewriter, norm)?, activation(rewriter, node)?);
    let attributes = [
        ("num_groups", Attribute::Int(groups)),
        ("epsilon", Attribute::Float(norm.float("epsilon").ok()?.unwrap_or(1e-5))),
        (ACTIVATION, Attribute::Text(name.into())),
        (PARAMETERS, Attribute::Floats(parameters)),
    ];
    Some(new_node(GROUP_NORM, OPSET, &norm.inputs, attributes))
}
