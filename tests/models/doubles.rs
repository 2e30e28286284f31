//! `f64` that follows from constants and shapes.

use vkiln::engine::ExecutionContext;

use crate::fixtures::*;
use crate::onnx::*;

fn doubles(name: &str, dims: &[i64], items: &[f64]) -> Proto {
    tensor(name, DOUBLE, dims).with(9, Vec::from_iter(items.iter().flat_map(|x| x.to_le_bytes())))
}

fn cast(input: &str, to: i64, output: &str) -> Proto {
    node("Cast", &[input], output).attribute("to", proto().int(3, to))
}

fn with(nodes: &[Proto], constants: impl IntoIterator<Item = Proto>) -> Proto {
    model(constants.into_iter().fold(unary(nodes), Proto::initializer))
}

#[test]
fn each_kind_of_step_is_computed_with_all_its_digits() {
    const BIG: f64 = (1u64 << 40) as f64;
    let flag = |node: Proto, name| node.attribute(name, proto().int(3, 1));
    let filling = proto().with(5, doubles("", &[1], &[BIG + 9.0]));
    // Each gives `t`, of which the model returns what is above `big`. In `f32` that would be 0.
    let cases: [(&[Proto], &[f32]); 12] = [
        (
            &[
                node("Einsum", &["m", "m"], "p")
                    .attribute("equation", proto().with(4, "ik,kj->ji")),
                node("Add", &["p", "big"], "t"),
            ],
            &[7.0, 15.0, 10.0, 22.0],
        ),
        (&[node("Add", &["big", "m"], "t")], &[1.0, 2.0, 3.0, 4.0]),
        (&[node("Clip", &["v", "", "big"], "t")], &[0.0, -2.0]),
        (&[node("Max", &["v", "big", "m"], "t")], &[1.0, 0.0, 1.0, 0.0]),
        (&[node("Less", &["v", "big"], "c"), node("Where", &["c", "v", "big"], "t")], &[0.0, -2.0]),
        (&[node("Gather", &["v", "one"], "t")], &[-2.0]),
        (&[node("ReduceMean", &["v"], "t")], &[-0.5]),
        (&[cast("v", I64, "whole"), cast("whole", DOUBLE, "t")], &[1.0, -2.0]),
        (
            &[
                node("Shape", &["v"], "s"),
                node("ConstantOfShape", &["s"], "t").attribute("value", filling),
            ],
            &[9.0; 2],
        ),
        (
            &[node("MatMul", &["m", "m"], "p"), node("Add", &["p", "big"], "t")],
            &[7.0, 10.0, 15.0, 22.0],
        ),
        (
            &[flag(node("CumSum", &["m", "one"], "p"), "reverse"), node("Add", &["p", "big"], "t")],
            &[3.0, 2.0, 7.0, 4.0],
        ),
        (&[node("CastLike", &["one", "big"], "p"), node("Add", &["p", "big"], "t")], &[1.0]),
    ];
    for (index, (nodes, expected)) in cases.into_iter().enumerate() {
        let end = [node("Sub", &["t", "big"], "u"), node("CastLike", &["u", "x"], "y")];
        let constants = [
            doubles("big", &[], &[BIG]),
            doubles("v", &[2], &[BIG + 1.0, BIG - 2.0]),
            doubles("m", &[2, 2], &[1.0, 2.0, 3.0, 4.0]),
            tensor("one", I64, &[]).int(7, 1),
        ];
        let engine = build(with(&[nodes, &end].concat(), constants)).unwrap();
        assert_eq!(run(&engine, &[0.0; 2]).unwrap(), expected, "case {index}");
    }
}

#[test]
fn a_large_table_becomes_one_constant() {
    let nodes = [
        node("Range", &["zero", "end", "one"], "positions"),
        node("Unsqueeze", &["positions", "last"], "column"),
        cast("column", DOUBLE, "wide"),
        node("Mul", &["wide", "rates"], "angles"),
        node("Sin", &["angles"], "sines"),
        cast("sines", F32, "table"),
        node("Add", &["x", "table"], "y"),
    ];
    let int = |name, number| tensor(name, I64, &[]).int(7, number);
    let (last, rates) = (tensor("last", I64, &[1]).int(7, 1), [1000.1, 0.3]);
    let constants =
        [int("zero", 0), int("end", 9000), int("one", 1), last, doubles("rates", &[2], &rates)];
    let engine = build(with(&nodes, constants)).unwrap();
    let row = |position: i32| rates.map(|rate| (f64::from(position) * rate).sin() as f32);
    assert_eq!(run(&engine, &[0.0; 2]).unwrap(), Vec::from_iter((0..9000).flat_map(row)));
    assert_eq!(engine.weight_bytes(), 9000 * 2 * 4);
}

#[test]
fn a_dynamic_size_needs_no_wait_and_stays_in_a_plan() {
    let nodes = [
        node("Shape", &["x"], "shape"),
        cast("shape", DOUBLE, "sizes"),
        node("Mul", &["sizes", "scales"], "scaled"),
        cast("scaled", I64, "ends"),
        node("Slice", &["x", "starts", "ends"], "y"),
    ];
    // In `f32` the first scale is a half.
    let constants = [
        doubles("scales", &[2], &[0.5 - 1e-12, 1.0]),
        tensor("starts", I64, &[2]).ints(7, &[0, 0]),
    ];
    let plan = build(with(&nodes, constants)).unwrap().to_bytes().unwrap();
    let engine = vkiln::engine::Engine::builder().load_bytes(&plan).unwrap();
    assert_eq!(run(&engine, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]).unwrap(), [1.0, 2.0]);
    let shapes = ExecutionContext::new(&engine).output_shapes(&[("x", &[100, 2])]).unwrap();
    assert_eq!(shapes, [[49, 2]]);
}

#[test]
fn what_cannot_fold_is_refused() {
    let huge = [node("Range", &["c", "far", "c"], "t"), cast("t", F32, "y")];
    let still = [
        node("Sub", &["c", "c"], "zero"),
        node("Range", &["c", "far", "zero"], "t"),
        cast("t", F32, "y"),
    ];
    let cases: [(&[Proto], &[&str]); 5] = [
        (
            &[cast("x", DOUBLE, "t"), node("Exp", &["t"], "u"), cast("u", F32, "y")],
            &["Cast (node \"t\", opset 17): the type double, on what depends"],
        ),
        (&[node("Softmax", &["c"], "t"), cast("t", F32, "y")], &["Softmax", "double"]),
        (&[node("Neg", &["c"], "y")], &["the output \"y\": the type double"]),
        (&huge, &["elements of the type double"]),
        (&still, &["no range"]),
    ];
    for (nodes, words) in cases {
        assert_refused(
            build(with(nodes, [doubles("c", &[], &[1.0]), doubles("far", &[], &[1e15])])),
            words,
        );
    }
}
