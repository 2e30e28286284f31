//! Sequences that are rewritten to plain nodes.

use vkiln::Result;
use vkiln::engine::{Engine, ExecutionContext};

use crate::fixtures::*;
use crate::onnx::*;

/// Five rows.
const X: [f32; 10] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];

fn int(node: Proto, name: &str, value: i64) -> Proto {
    node.attribute(name, proto().int(3, value))
}

/// The numbers from -3 to 3 are constants of those names.
fn engine(nodes: &[Proto]) -> Result<Engine> {
    let numbers = (-3..=3).map(|number| tensor(&number.to_string(), I64, &[]).int(7, number));
    let graph = unary(nodes).initializer(tensor("sizes", I64, &[3]).ints(7, &[1, 0, 4]));
    build(model(numbers.fold(graph, Proto::initializer)))
}

/// The shape, which has to be known without the device, and the elements.
fn result(nodes: &[Proto]) -> (Vec<usize>, Vec<f32>) {
    let engine = engine(nodes).unwrap();
    let shapes = ExecutionContext::new(&engine).output_shapes(&[("x", &[5, 2])]).unwrap();
    (shapes[0].to_vec(), run(&engine, &X).unwrap())
}

fn split(by: &str) -> Proto {
    node("SplitToSequence", &["x", by], "s")
}

#[test]
fn parts_of_an_axis_of_any_length_can_be_picked_and_counted() {
    /// A split, a position, that part's shape and elements, and the number of parts.
    type Case = (Proto, &'static str, &'static [usize], &'static [f32], f32);
    let cases: [Case; 8] = [
        (split("2"), "0", &[2, 2], &X[..4], 3.0),
        (split("2"), "1", &[2, 2], &X[4..8], 3.0),
        (split("2"), "-1", &[1, 2], &X[8..], 3.0),
        (split("1"), "-2", &[1, 2], &X[6..8], 5.0),
        (split("sizes"), "1", &[0, 2], &[], 3.0),
        (split("sizes"), "-1", &[4, 2], &X[2..], 3.0),
        (split(""), "3", &[1, 2], &X[6..8], 5.0),
        (
            int(int(split(""), "keepdims", 0), "axis", -1),
            "1",
            &[5],
            &[1.0, 3.0, 5.0, 7.0, 9.0],
            2.0,
        ),
    ];
    for (split, position, shape, items, count) in cases {
        let found = result(&[split.clone(), node("SequenceAt", &["s", position], "y")]);
        assert_eq!(found, (shape.into(), items.into()));
        let length =
            [split, node("SequenceLength", &["s"], "n"), int(node("Cast", &["n"], "y"), "to", F32)];
        assert_eq!(result(&length), (vec![], vec![count]));
    }
}

#[test]
fn items_are_inserted_erased_and_joined() {
    let nodes = [
        int(int(split(""), "keepdims", 0), "axis", 1),
        node("SequenceAt", &["s", "0"], "even"),
        node("Neg", &["even"], "negated"),
        node("SequenceEmpty", &[], "none"),
        node("SequenceInsert", &["none", "negated"], "one"),
        node("SequenceConstruct", &["even", "even"], "two"),
        node("SequenceLength", &["two"], "length"),
        node("Sub", &["length", "2"], "first"),
        node("SequenceAt", &["one", "first"], "picked"),
        node("SequenceInsert", &["s", "picked", "-1"], "three"),
        node("Identity", &["three"], "same"),
        node("SequenceErase", &["same", "first"], "rest"),
        int(int(node("ConcatFromSequence", &["rest"], "y"), "axis", -1), "new_axis", 1),
    ];
    let expected = vec![0.0, 1.0, -2.0, 3.0, -4.0, 5.0, -6.0, 7.0, -8.0, 9.0];
    assert_eq!(result(&nodes), (vec![5, 2], expected));
    let shorter = node("SequenceErase", &["s"], "t");
    let joined = int(node("ConcatFromSequence", &["t"], "y"), "axis", 0);
    assert_eq!(result(&[split("sizes"), shorter, joined]), (vec![1, 2], vec![0.0, 1.0]));
}

#[test]
fn a_loop_picks_parts_by_its_counter() {
    let inner = [node("SequenceAt", &["s", "i"], "row"), node("Identity", &["go"], "on")];
    let body = graph(&[named("i"), named("go")], &inner, &["on", "row"]);
    let nodes = [
        int(split(""), "keepdims", 0),
        node("SequenceLength", &["s"], "n"),
        node("Loop", &["n", ""], "y").attribute("body", proto().with(6, body)),
    ];
    assert_eq!(result(&nodes), (vec![5, 2], X.into()));
}

#[test]
fn bad_and_open_ended_sequences_are_refused() {
    let pair = || node("SequenceConstruct", &["x", "x"], "s");
    let join = || int(node("ConcatFromSequence", &["s"], "y"), "axis", 0);
    let cases: [(&[Proto], &str); 7] = [
        (&[pair(), node("SequenceAt", &["s", "2"], "y")], "2 items have no position 2"),
        (&[pair(), node("SequenceErase", &["s", "-3"], "y")], "no position -3"),
        (
            &[pair(), node("Size", &["x"], "n"), node("SequenceAt", &["s", "n"], "y")],
            "position that is not known",
        ),
        (&[split("2"), join()], "length is not known"),
        (&[node("SequenceEmpty", &[], "s"), join()], "is empty"),
        (&[pair(), node("Neg", &["s"], "y")], "Neg (node \"y\", opset 17): the type sequence"),
        (&[node("SequenceConstruct", &["x"], "y")], "the output \"y\": the type sequence"),
    ];
    cases.into_iter().for_each(|(nodes, words)| assert_refused(engine(nodes), &[words]));
    let past = engine(&[split("2"), node("SequenceAt", &["s", "3"], "y")]).unwrap();
    assert_refused(run(&past, &X), &["no index 3"]);

    let grow =
        |step: u32| node("SequenceInsert", &[&format!("s{step}"), "x"], &format!("s{}", step + 1));
    let start = [node("SequenceEmpty", &[], "s0"), node("Neg", &["x"], "y")];
    assert_refused(engine(&Vec::from_iter((0..5000).map(grow).chain(start))), &["absurd"]);
}
