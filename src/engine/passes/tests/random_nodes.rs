//! Random nodes, many of which do not fit their inputs.

use fastrand::Rng;

use crate::engine::model::Attribute::{Int, Ints, Text};
use crate::engine::model::ValueId;
use crate::engine::testing::{Sketch, floats, ints, noise};

/// Adds some nodes that read `x`, whose shape is `shape` in one run, and perhaps `other`.
/// Returns their result, which is of floats.
pub fn add(s: &mut Sketch, rng: &mut Rng, [x, other]: [ValueId; 2], shape: &[usize]) -> ValueId {
    let (rank, width) = (shape.len() as i64, shape.last().copied().unwrap_or(1));
    let (axis, any) = (rng.i64(-rank.max(1)..rank.max(1)), rng.i64(0..3));
    let size = |rng: &mut Rng| {
        if rng.u8(..4) == 0 { Ok(rng.i64(-1..3)) } else { Err(rng.i64(0..rank.max(1))) }
    };
    match rng.u32(0..24) {
        0 => s.node(["Relu", "Tanh", "Identity"][rng.usize(..3)], &[x], &[]),
        1 | 2 => s.node(["Add", "Mul"][rng.usize(..2)], &[x, other], &[]),
        3 | 4 => {
            let mut order = Vec::from_iter(0..rank);
            rng.shuffle(&mut order);
            s.permuted(x, &order)
        }
        5 | 6 => {
            let mut sizes = Vec::from_iter((0..rng.usize(..4)).map(|_| size(rng)));
            sizes.insert(rng.usize(..=sizes.len()), Ok(-1));
            s.reshaped(x, if rng.bool() { x } else { other }, &sizes)
        }
        7 => s.with_ints(["Unsqueeze", "Squeeze"][rng.usize(..2)], x, &[&[axis]]),
        8 => s.node("Flatten", &[x], &[("axis", Int(axis))]),
        9 => {
            let bounds = [rng.i64(-3..3), [i64::MAX, i64::MIN, -1, 2, 5][rng.usize(..5)]];
            s.with_ints(
                "Slice",
                x,
                &[&bounds[..1], &bounds[1..], &[axis], &[[1, 1, 2, -1][rng.usize(..4)]]],
            )
        }
        10 => {
            // Up to a bound that is computed from another shape.
            let len = s.target(other, &[Err(any)]);
            let end = s.with_ints(
                ["Add", "Sub", "Div", "Mod", "Min", "Max"][rng.usize(..6)],
                len,
                &[&[2]],
            );
            let [start, axis] = [0, axis].map(|number| s.constant(ints(&[number])));
            s.node("Slice", &[x, start, end, axis], &[])
        }
        11 => s.node("Concat", &[x, if rng.bool() { x } else { other }], &[("axis", Int(axis))]),
        12 => s.nodes("Split", &[Some(x)], &[("axis", Int(axis)), ("num_outputs", Int(2))], 2)
            [rng.usize(..2)],
        13 => {
            let target = s.target(other, &Vec::from_iter((0..rng.usize(1..4)).map(|_| size(rng))));
            s.node(["Expand", "Tile"][rng.usize(..2)], &[x, target], &[])
        }
        14 => s.with_ints("Pad", x, &[&Vec::from_iter((0..2 * rank).map(|_| rng.i64(-1..2)))]),
        15 => {
            let axes = s.constant(ints(&[axis]));
            s.node("ReduceSum", &[x, axes], &[("keepdims", Int(rng.i64(0..2)))])
        }
        16 => {
            let at = s.positions(other, any);
            s.node("Gather", &[x, at], &[("axis", Int(axis))])
        }
        17 => {
            let [a, b] = [(); 2].map(|()| s.with_noise("MatMul", x, &[width, 8]));
            let scaled = s.with_number("Mul", a, 0.5);
            s.node("Sub", &[scaled, b], &[])
        }
        18 => s.gated(x, [width, 8]),
        19 => {
            let qkv = [2, 2, 2].map(|heads| s.heads(x, width, heads));
            s.attended(qkv, |_, scores| scores)
        }
        20 | 21 => {
            let numbers = |rng: &mut Rng, count, low| {
                Ints((0..count).map(|_| rng.i64(low..low + 2)).collect())
            };
            let kernel = Vec::from_iter((2..rank).map(|_| rng.usize(1..3)));
            let mut attributes = vec![
                ("strides", numbers(rng, rank - 2, 1)),
                ("kernel_shape", Ints(kernel.iter().map(|&taps| taps as i64).collect())),
            ];
            attributes.push(if rng.bool() {
                ("auto_pad", Text("SAME_UPPER".into()))
            } else {
                ("pads", numbers(rng, 2 * rank - 4, 0))
            });
            let channels = shape.get(1).copied().unwrap_or(1);
            let weights = s.constant(noise(&[&[channels, channels], &kernel[..]].concat(), 1));
            match rng.usize(..3) {
                0 => s.node("AveragePool", &[x], &attributes),
                op => s.node(["Conv", "ConvTranspose"][op - 1], &[x, weights], &attributes),
            }
        }
        22 => {
            let scales =
                Vec::from_iter((0..rank).map(|_| [1.0, 1.0, 2.0, 0.5, 1.5][rng.usize(..5)]));
            let scales = s.constant(floats(&[rank as usize], &scales));
            s.nodes("Resize", &[Some(x), None, Some(scales)], &[], 1)[0]
        }
        _ => {
            let len = s.target(x, &[Err(axis)]);
            let condition =
                s.with_ints(["Greater", "Equal"][rng.usize(..2)], len, &[&[rng.i64(-1..4)]]);
            let negated = s.subgraph(|s| vec![s.node("Neg", &[x], &[])]);
            let doubled = s.subgraph(|s| vec![s.node("Concat", &[x, x], &[("axis", Int(axis))])]);
            s.node("If", &[condition], &[("then_branch", negated), ("else_branch", doubled)])
        }
    }
}
