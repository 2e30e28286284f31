use vkiln::Error;

use crate::fixtures::*;
use crate::onnx::*;

fn result(model: Proto) -> Vec<f32> {
    run(&build(model).unwrap(), &[1.0, -2.0]).unwrap()
}

fn cast(input: &str, to: i64, output: &str) -> Proto {
    node("Cast", &[input], output).attribute("to", proto().int(3, to))
}

#[test]
fn subgraphs_see_outer_values() {
    assert_runs_sample(&build(sample()).unwrap());
}

#[test]
fn a_long_chain_may_stand_backwards() {
    let name = |index: usize| match index {
        0 => "x".into(),
        10_000 => "y".into(),
        _ => index.to_string(),
    };
    let link = |index| node("Identity", &[&name(index)], &name(index + 1));
    assert_eq!(result(model(unary(&Vec::from_iter((0..10_000).rev().map(link))))), [1.0, -2.0]);
}

#[test]
fn an_input_with_an_initializer_is_a_constant() {
    let graph = unary(&[node("Add", &["x", "w"], "y")]).with(11, port("w", F32, &[2]));
    let engine = build(model(graph.initializer(floats("w", &[2], &[3.0, 4.0])))).unwrap();
    assert_eq!(Vec::from_iter(engine.inputs().iter().map(|p| p.to_string())), ["f32[n, 2]"]);
    assert_eq!(run(&engine, &[1.0, 1.0]).unwrap(), [4.0, 5.0]);
}

#[test]
fn an_old_opset_is_no_bar_to_operators_that_have_not_changed() {
    let old = proto().with(7, unary(&[node("Relu", &["x"], "y")])).with(8, opset(1));
    assert_eq!(result(old), [1.0, 0.0]);
}

#[test]
fn constants_come_in_many_forms() {
    let dense = |tensor| ("value", proto().with(5, tensor));
    let sparse = |indices| {
        let sparse = proto().with(1, floats("", &[1], &[7.0])).with(2, indices).ints(3, &[1, 2]);
        ("sparse_value", proto().with(22, sparse))
    };
    let cases = [
        (("value_int", proto().int(20, 2)), &[0.0][..]),
        (("value_ints", proto().ints(8, &[3, -4])), &[3.0, -4.0]),
        (("value_ints", proto().with(8, [3, 4])), &[3.0, 4.0]),
        (("value_floats", proto().float(7, 0.5).float(7, 2.0)), &[0.5, 2.0]),
        (dense(tensor("", F32, &[1]).float(4, 1.5)), &[1.5]),
        (dense(tensor("", 10, &[]).int(5, 0xc000)), &[-2.0]),
        (dense(tensor("", 12, &[]).int(11, 1 << 31)), &[2147483648.0]),
        (dense(tensor("", BOOL, &[2]).with(9, [0, 9])), &[0.0, 1.0]),
        (dense(tensor("", INT16, &[]).int(5, -300)), &[-300.0]),
        (dense(tensor("", DOUBLE, &[]).with(9, 0.1f64.to_le_bytes())), &[0.1]),
        (sparse(tensor("", I64, &[1]).int(7, 1)), &[0.0, 7.0]),
        (sparse(tensor("", I64, &[1, 2]).ints(7, &[0, 1])), &[0.0, 7.0]),
    ];
    for ((name, value), expected) in cases {
        let nodes = [node("Constant", &[], "c").attribute(name, value), cast("c", F32, "y")];
        assert_eq!(result(model(unary(&nodes))), expected, "{name}");
    }
}

#[test]
fn a_lacking_type_is_refused_where_it_would_show() {
    let with = |nodes: &[Proto]| {
        let odd = tensor("c", UINT64, &[]).with(9, u64::MAX.to_le_bytes());
        build(model(unary(nodes).initializer(odd)))
    };
    assert!(with(&[node("Relu", &["x"], "y")]).is_ok());
    assert_refused(with(&[cast("c", I64, "y")]), &["\"c\"", "uint64"]);
    let both = with(&[node("Add", &["c", "c"], "d"), node("Bake", &["d"], "y").with(3, "oven")]);
    assert!(matches!(both, Err(Error::Unsupported { .. })));
    assert_refused(both, &["uint64", "Bake", "oven", "opset 17"]);
    let input = graph(&[port("x", DOUBLE, &[1])], &[node("Neg", &["x"], "y")], &["y"]);
    assert_refused(build(model(input)), &["input \"x\"", "double"]);
}

/// From `a` to `b`.
fn function(name: &str, nodes: &[Proto]) -> Proto {
    named(name).with(4, "a").with(5, "b").all(7, nodes).with(9, opset(17)).with(10, "own")
}

fn call(name: &str, input: &str, output: &str) -> Proto {
    node(name, &[input], output).with(7, "own")
}

#[test]
fn functions_are_inlined_with_their_attributes() {
    let leaky = node("LeakyRelu", &["a"], "b").attribute("alpha", proto().with(21, "slope"));
    let leak = function("Leak", &[leaky]).with(11, named("slope").float(2, 0.5));
    let steep = call("Leak", "a", "t").attribute("slope", proto().float(2, 8.0));
    let twice = function("Twice", &[steep, call("Leak", "t", "b")]);
    assert_eq!(
        result(model(unary(&[call("Twice", "x", "y")])).all(25, &[leak, twice])),
        [1.0, -8.0]
    );
}

#[test]
fn functions_may_not_grow_without_end() {
    let start = || model(unary(&[call("0", "x", "y")]));
    assert_refused(build(start().with(25, function("0", &[call("0", "a", "b")]))), &["nested"]);
    let doubling = |level: u32| {
        let next = (level + 1).to_string();
        function(&level.to_string(), &[call(&next, "a", "t"), call(&next, "t", "b")])
            .with(8, [b' '; 9999])
    };
    assert_refused(build(start().all(25, &Vec::from_iter((0..15).map(doubling)))), &["absurd"]);
}

#[test]
fn subgraphs_nest_sixteen_deep() {
    let nested = |depth| {
        let leaf = || node("Identity", &["x"], "inner");
        let inner = (1..depth).fold(leaf(), |inner, _| branch("c", inner, leaf(), "inner"));
        let yes = tensor("c", BOOL, &[]).int(5, 1);
        model(unary(&[branch("c", inner, leaf(), "y")]).initializer(yes))
    };
    assert_eq!(result(nested(16)), [1.0, -2.0]);
    for depth in [17, 2000] {
        assert_refused(build(nested(depth)), &["nested more than 16 deep"]);
    }
}

#[test]
fn each_cut_is_refused() {
    let whole = sample().0;
    assert_refused(build([]), &["empty"]);
    (1..whole.len()).for_each(|len| assert_refused(build(&whole[..len]), &["cut short"]));
}

#[test]
fn bad_models_name_their_fault() {
    let neg = |input, output| node("Neg", &[input], output);
    let weight = |tensor| model(unary(&[neg("w", "y")]).initializer(tensor));
    let input = |dims: &[i64]| model(graph(&[port("x", F32, dims)], &[], &["x"]));
    let sparse = proto().with(1, floats("w", &[0], &[])).with(2, tensor("", I64, &[0]));
    let cases = [
        (Proto(b"version https://git-lfs.github.com/spec/v1\noid".into()), "Git LFS pointer"),
        (Proto(b"<!DOCTYPE html>".into()), "not ONNX"),
        (proto().int(1, 8).varint(7 << 3 | 2).varint(u64::MAX), "damaged"),
        (model(unary(&[neg("y", "t"), neg("t", "y")])), "cycle"),
        (model(unary(&[branch("x", neg("y", "inner"), neg("x", "inner"), "y")])), "cycle"),
        (model(unary(&[neg("ghost", "y")])), "\"ghost\""),
        (model(unary(&[neg("x", "y"), neg("x", "y")])), "defined twice"),
        (proto().with(7, unary(&[node("Add", &["x", "x"], "y")])).with(8, opset(6)), "opset 6"),
        (weight(floats("w", &[1 << 40], &[1.0])), "it has 4"),
        (weight(floats("w", &[1 << 40, 1 << 40], &[1.0])), "absurd"),
        (weight(floats("w", &[-1], &[1.0])), "absurd"),
        (model(unary(&[]).with(15, sparse.int(3, 1 << 30))), "absurd"),
        (input(&[1 << 40, 1 << 40]), "past the limit"),
        (input(&[1; 9]), "axes"),
    ];
    cases.into_iter().for_each(|(model, word)| assert_refused(build(model), &[word]));
}
