//! Recognises squeeze-and-excite, once its 1×1 convolutions have their epilogues.

use super::is_conv;
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::ops::fused::{ACTIVATION, BIAS, OPSET, PARAMETERS, RESIDUAL};
use crate::engine::ops::image::{HARD_GATE, SQUEEZE_EXCITE};
use crate::engine::passes::rewrite::{Rewriter, either_order, new_node};
use crate::ops::Excitation;
use crate::tensor::DType;

pub(in crate::engine::passes) fn recognise_squeeze_excite(
    rewriter: &mut Rewriter,
    node: &Node,
) -> Option<Node> {
    let (mut new, layers) = either_order(node, "Mul", |x, gates| {
        let (second, hard_gate) = gate(rewriter, gates)?;
        let first = rewriter.single_use_producer(second.input(0)?)?;
        let mean = rewriter.single_use_producer(first.input(0)?)?;
        if mean.input(0) != Some(x) || !is_spatial_mean(rewriter, mean) {
            return None;
        }
        let shape = rewriter.shape(x)?;
        let channels = shape.get(1)?.fixed().filter(|&count| count <= Excitation::MAX_CHANNELS)?;
        let hidden = *rewriter.constant(first.input(1)?)?.shape().first()?;
        if channels == 0 || !(1..=Excitation::MAX_HIDDEN).contains(&hidden) {
            return None;
        }
        let layers = [
            dense_layer(rewriter, first, shape.len(), [channels, hidden])?,
            dense_layer(rewriter, second, shape.len(), [hidden, channels])?,
        ];
        let mut new = new_node(SQUEEZE_EXCITE, OPSET, &[Some(x)], []);
        for name in [ACTIVATION, PARAMETERS].into_iter().filter(|_| first.op != "Conv") {
            new.attributes.extend(first.attributes.get(name).map(|own| (name.into(), own.clone())));
        }
        new.attributes
            .extend(hard_gate.map(|gate| (HARD_GATE.into(), Attribute::Floats(gate.into()))));
        Some((new, layers))
    })?;
    for array in layers.into_iter().flatten() {
        new.inputs.push(Some(rewriter.model.add_constant(format!("{}/layer", node.name), array)));
    }
    Some(new)
}

/// The convolution that makes `gates`, and the slope and the offset if their sigmoid is a hard one.
fn gate<'a>(rewriter: &'a Rewriter, gates: ValueId) -> Option<(&'a Node, Option<[f32; 2]>)> {
    let last = rewriter.single_use_producer(gates)?;
    if last.op != "HardSigmoid" {
        return (last.op != "Conv" && last.text(ACTIVATION).ok()? == Some("sigmoid"))
            .then_some((last, None));
    }
    let number = |name, default| Some(last.float(name).ok()?.unwrap_or(default));
    let conv = rewriter.single_use_producer(last.input(0)?).filter(|conv| conv.op == "Conv")?;
    Some((conv, Some([number("alpha", 0.2)?, number("beta", 0.5)?])))
}

/// Whether the node averages an image over all of its 1 to 3 spatial axes, and keeps them.
fn is_spatial_mean(rewriter: &Rewriter, node: &Node) -> bool {
    let site = rewriter.site(node);
    let Some(rank @ 3..=5) = site.shape(0).map(<[_]>::len) else { return false };
    let is_spatial =
        |axes: &[usize]| axes.len() == rank - 2 && (2..rank).all(|axis| axes.contains(&axis));
    node.op == "GlobalAveragePool"
        || (node.op == "ReduceMean"
            && site.flag("keepdims", true) == Some(true)
            && site.axes((18, 1), rank).is_some_and(|axes| is_spatial(&axes)))
}

/// The `[inputs, outputs]` matrix and the bias, as `f32`, of a convolution that is a dense layer on one pixel.
fn dense_layer(
    rewriter: &Rewriter,
    conv: &Node,
    rank: usize,
    [inputs, outputs]: [usize; 2],
) -> Option<[Array; 2]> {
    let weights = rewriter.constant(conv.input(1).filter(|_| is_conv(conv))?)?;
    let all_are = |name, usual: i64, len: usize| {
        conv.ints(name).is_ok_and(|list| list.is_none_or(|list| list == vec![usual; len]))
    };
    let is_dense = weights.shape() == [&[outputs, inputs][..], &vec![1; rank - 2]].concat()
        && conv.input(RESIDUAL).is_none()
        && conv.int("group").ok()?.unwrap_or(1) == 1
        && all_are("pads", 0, 2 * (rank - 2))
        && ["kernel_shape", "strides", "dilations"].iter().all(|name| all_are(name, 1, rank - 2));
    let bias = match conv.input(BIAS).filter(|_| is_dense) {
        Some(id) => Some(rewriter.vector(id).filter(|bias| bias.len() == outputs)?),
        None => is_dense.then_some(None)?,
    };
    let matrix =
        (0..inputs * outputs).map(|at| weights.float(at % outputs * inputs + at / outputs));
    let bias = (0..outputs).map(|at| bias.map_or(0.0, |bias| bias.float(at)));
    Some([
        Array::from_floats(DType::F32, &[inputs, outputs], matrix).ok()?,
        Array::from_floats(DType::F32, &[outputs], bias).ok()?,
    ])
}
