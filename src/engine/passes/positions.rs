//! Keeps arithmetic on positions in `f32` in a halved model.
//!
//! `f16` cannot count past 2,048, and rounds an angle of 1,000 by a quarter of a radian. A value is
//! exact if it comes from integers and small constants alone, so that no layer is among its sources.
//! Exact values stay wide on their way into a sine, a cosine, a comparison or an integer.

use crate::engine::model::{Model, Node, ValueId};
use crate::tensor::DType::F32;

pub(crate) fn keep_wide(model: &mut Model) {
    if !model.halved {
        return;
    }
    let is_whole = |id: ValueId| model[id].dtype.is_some_and(|dtype| !dtype.is_float());
    let is_source =
        |id| is_whole(id) || model[id].constant.as_ref().is_some_and(|array| array.dtype() == F32);
    let mut exact: Vec<_> = (0..model.values.len() as u32).map(ValueId).map(is_source).collect();
    let reads_exact = |node: &Node, exact: &[bool]| {
        node.subgraphs().next().is_none()
            && node.inputs.iter().flatten().all(|id| exact[id.index()])
    };
    for node in &model.graph.nodes {
        if reads_exact(node, &exact) {
            let singles = node.outputs.iter().flatten().filter(|&&id| model[id].dtype == Some(F32));
            singles.for_each(|id| exact[id.index()] = true);
        }
    }

    let (mut needed, mut wide) = (vec![false; exact.len()], Vec::new());
    for (index, node) in model.graph.nodes.iter().enumerate().rev() {
        let magnifies = match &*node.op {
            "Shape" | "Size" => false,
            op => ["Sin", "Cos"].contains(&op) || node.output(0).is_some_and(is_whole),
        };
        let serves = node.outputs.iter().flatten().any(|id| needed[id.index()]);
        if (magnifies || serves) && reads_exact(node, &exact) {
            let floats = node.inputs.iter().flatten().filter(|&&id| !is_whole(id));
            floats.for_each(|id| needed[id.index()] = true);
            wide.push(index);
        }
    }
    wide.into_iter().for_each(|index| model.graph.nodes[index].schedule.wide = true);
}
