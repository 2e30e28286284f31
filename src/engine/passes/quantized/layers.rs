//! The QDQ form: a layer whose operands are dequantised and whose result is quantised is an integer layer.

use super::Dequantised;
use crate::engine::array::Array;
use crate::engine::model::{Node, ValueId};
use crate::engine::ops::Q_LINEAR_SCALES;
use crate::engine::ops::fused::{OPSET, Q_LINEAR_GEMM};
use crate::engine::passes::rewrite::{Rewriter, new_node};
use crate::tensor::DType::{F32, I8, I32, U8};

/// How far a bias's scale may be from that of the sums: a few roundings in `f32`.
const SCALE_TOLERANCE: f64 = 1e-6;

/// Replaces the `QuantizeLinear` that ends such a layer.
pub(crate) fn recognise(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    let (y_scale, y_zero) =
        (node.input(1).filter(|_| node.op == "QuantizeLinear")?, node.input(2)?);
    let (step, zero) = (rewriter.constant(y_scale)?, rewriter.constant(y_zero)?);
    let is_lowest = match zero.dtype() {
        U8 => zero.single()? == 0.0,
        I8 => zero.single()? == -128.0,
        _ => return None,
    };
    (step.dtype() == F32 && step.single()? > 0.0).then_some(())?;
    let mut layer = rewriter.single_use_producer(node.input(0)?)?;
    // Saturation does what it does.
    if layer.op == "Relu" && is_lowest {
        layer = rewriter.single_use_producer(layer.input(0)?)?;
    }
    let layer = layer.clone();
    let (x, w) =
        (Dequantised::of(rewriter, layer.input(0)?)?, Dequantised::of(rewriter, layer.input(1)?)?);
    let (rank, is_one) = (rewriter.shape(w.levels)?.len(), |name| {
        layer.float(name).is_ok_and(|x| x.unwrap_or(1.0) == 1.0)
    });
    let transposes = w.is_transposed != (layer.op == "Gemm" && layer.flag("transB", false).ok()?);
    let (mut fused, channel_axis) = match &*layer.op {
        "Conv" => (Node { op: "QLinearConv".into(), opset: 10, ..layer.clone() }, 0),
        "MatMul" if rank >= 2 => {
            (new_node("QLinearMatMul", 21, &[], []), rank - 1 - usize::from(transposes))
        }
        "Gemm"
            if is_one("alpha")
                && is_one("beta")
                && !layer.flag("transA", false).ok()?
                && rank == 2 =>
        {
            (rewriter.shape(x.levels)?.len() == 2).then_some(())?;
            (new_node(Q_LINEAR_GEMM, OPSET, &[], []), usize::from(!transposes))
        }
        _ => return None,
    };
    let channels = rewriter.shape(w.levels)?.get(channel_axis)?.fixed()?;
    let is_plain = [&x, &w]
        .iter()
        .all(|side| side.is_of_bytes() && side.scale.dtype() == F32 && side.block_len == 0)
        && x.axis.is_none()
        && !x.is_transposed
        && w.axis.is_none_or(|axis| axis == channel_axis && w.scale.shape() == [channels]);
    is_plain.then_some(())?;
    let bias = layer
        .input(2)
        .map_or(Some(None), |bias| integer_bias(rewriter, bias, [&x, &w], channels).map(Some))?;

    let weights = if transposes { rewriter.apply("Transpose", &[w.levels])? } else { w.levels };
    let mut constant = |array: Array| {
        Some(rewriter.model.add_constant(format!("{}/parameter", layer.name), array))
    };
    fused.inputs.clear();
    for (levels, side) in [(x.levels, x), (weights, w)] {
        let zero = side.zero.or_else(|| Array::from_ints(side.dtype, &[], [0]).ok())?;
        let [scale, zero] = [side.scale, zero]
            .map(|array| array.reshaped(&[array.len()]).ok().and_then(&mut constant));
        fused.inputs.extend([Some(levels), scale, zero]);
    }
    fused.inputs.extend([y_scale, y_zero].into_iter().chain(bias).map(Some));
    Some(fused)
}

/// The levels of a bias that counts in the steps of the sums.
fn integer_bias(
    rewriter: &Rewriter,
    bias: ValueId,
    [x, w]: [&Dequantised; 2],
    channels: usize,
) -> Option<ValueId> {
    let bias = Dequantised::of(rewriter, bias)
        .filter(|bias| bias.dtype == I32 && bias.zero_is(0) && bias.block_len == 0)?;
    (rewriter.vector(bias.levels)?.len() == channels && [1, channels].contains(&bias.scale.len()))
        .then_some(())?;
    let at = |scale: &Array, channel: usize| scale.float(channel % scale.len());
    let agrees = |channel| {
        (at(&x.scale, 0) * at(&w.scale, channel) / at(&bias.scale, channel) - 1.0).abs()
            < SCALE_TOLERANCE
    };
    (0..channels).all(agrees).then_some(bias.levels)
}

/// Moves an integer layer's three constant scales into that of its weights, so that no run computes it.
pub(crate) fn fold_scales(rewriter: &mut Rewriter, node: &Node) -> Option<Node> {
    ["QLinearConv", "QLinearMatMul", Q_LINEAR_GEMM].contains(&&*node.op).then_some(())?;
    let [x, w, y] = Q_LINEAR_SCALES
        .map(|input| rewriter.constant(node.input(input)?).filter(|scale| scale.dtype() == F32));
    let (x, w, y) = (x?.single()? as f32, w?, y?.single()? as f32);
    let factor =
        Array::from_floats(F32, w.shape(), w.floats().map(|w| f64::from(x * w as f32 / y))).ok()?;
    let (one, factor) = (
        rewriter.number(F32, 1.0)?,
        rewriter.model.add_constant(format!("{}/factor", node.name), factor),
    );
    let mut folded = node.clone();
    for (input, id) in Q_LINEAR_SCALES.into_iter().zip([one, factor, one]) {
        folded.inputs[input] = Some(id);
    }
    Some(folded)
}
