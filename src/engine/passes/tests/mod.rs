//! Each pass alone: what it leaves, and that the results stay the same.

mod blocks;
mod quantized;
mod random;
mod random_nodes;
mod transformers;

use super::rewrite::{Rule, rewrite};
use super::*;
use crate::DType::F32;
use crate::engine::Engine;
use crate::engine::array::Array;
use crate::engine::model::Attribute::{Float, Int, Ints};
use crate::engine::model::ValueId;
use crate::engine::testing::{Sketch, assert_close, floats, ints, noise, run};

/// Applies `pass`, checks the results against those without it, and returns the operators left.
fn after(
    sketch: &Sketch,
    outputs: &[ValueId],
    inputs: &[Array],
    pass: impl Fn(&mut Model),
) -> Vec<String> {
    let mut model = sketch.finish(outputs);
    infer_types(&mut model).unwrap();
    let results = |model: &Model| {
        run(&Engine::new(model.clone(), crate::context().unwrap(), None).unwrap(), inputs).unwrap()
    };
    let expected = results(&model);
    model.infer_shapes();
    pass(&mut model);
    prune::prune(&mut model);
    results(&model)
        .iter()
        .zip(&expected)
        .for_each(|(found, expected)| assert_close(found, expected, 2e-5));
    model.graph.nodes.into_iter().map(|node| node.op).collect()
}

fn by(rule: Rule) -> impl Fn(&mut Model) {
    move |model| rewrite(model, rule)
}

impl Sketch {
    pub fn with_number(&mut self, op: &str, x: ValueId, number: f64) -> ValueId {
        let number = self.constant(floats(&[], &[number]));
        self.node(op, &[x, number], &[])
    }

    pub fn with_noise(&mut self, op: &str, x: ValueId, shape: &[usize]) -> ValueId {
        let other = self.constant(noise(shape, self.model.values.len() as u64));
        self.node(op, &[x, other], &[])
    }
}

#[test]
fn constants_fold_but_broadcasts_and_copies_do_not_stay() {
    let mut s = Sketch::new(17);
    let (x, weights) = (s.input(F32, 2), s.constant(noise(&[3, 2], 1)));
    let turned = s.node("Transpose", &[weights], &[]);
    let copy = s.node("Identity", &[x], &[]);
    let matmul = s.node("MatMul", &[copy, turned], &[]);
    let shape = s.constant(ints(&[5000, 3]));
    let zeros = s.node("ConstantOfShape", &[shape], &[]);
    let pass = |model: &mut Model| tidy(model, &crate::context().unwrap(), &mut (1 << 22)).unwrap();
    assert_eq!(
        after(&s, &[matmul, zeros], &[noise(&[4, 2], 2)], pass),
        ["MatMul", "ConstantOfShape"]
    );
}

#[test]
fn layer_norm_is_recognised_over_the_last_axis_alone() {
    for axis in [-1, 0] {
        let mut s = Sketch::new(11);
        let (x, axes) = (s.input(F32, 2), [("axes", Ints(vec![axis]))]);
        let mean = s.node("ReduceMean", &[x], &axes);
        let centred = s.node("Sub", &[x, mean], &[]);
        let squares = s.with_number("Pow", centred, 2.0);
        let variance = s.node("ReduceMean", &[squares], &axes);
        let sum = s.with_number("Add", variance, 0.01);
        let spread = s.node("Sqrt", &[sum], &[]);
        let normed = s.node("Div", &[centred, spread], &[]);
        let scaled = s.with_noise("Mul", normed, &[8]);
        let y = s.with_noise("Add", scaled, &[8]);
        for width in [8, 1] {
            let left = after(&s, &[y], &[noise(&[3, width], 1)], by(layer_norm::recognise));
            assert_eq!(left == ["LayerNormalization"], axis == -1, "{left:?}");
        }
    }
}

#[test]
fn rms_norm_is_recognised_as_a_quotient_or_a_product() {
    for (form, power) in [("Div", 2.0), ("Reciprocal", 2.0), ("one", 2.0), ("Div", 4.0)] {
        let mut s = Sketch::new(11);
        let (input, one) = (s.input(F32, 2), s.constant(floats(&[], &[1.0])));
        let x = s.with_number("Mul", input, 3.0);
        let squares = s.with_number("Pow", x, power);
        let mean = s.node("ReduceMean", &[squares], &[("axes", Ints(vec![-1]))]);
        let sum = s.with_number("Add", mean, 0.01);
        let root = s.node("Sqrt", &[sum], &[]);
        let (op, other) = match form {
            "Div" => ("Div", root),
            "one" => ("Mul", s.node("Div", &[one, root], &[])),
            _ => ("Mul", s.node(form, &[root], &[])),
        };
        let normed = s.node(op, &[x, other], &[]);
        let scaled = s.with_noise("Mul", normed, &[8]);
        let y = s.with_noise("Add", scaled, &[8]);
        let left = after(&s, &[y], &[noise(&[3, 8], 1)], by(layer_norm::recognise));
        assert_eq!(left == ["Mul", "RMSNormalization", "Add"], power == 2.0, "{left:?}");
    }
}

#[test]
fn gelu_is_recognised_in_both_forms_and_only_with_its_numbers() {
    for (by_tanh, half) in [(false, 0.5), (true, 0.5), (false, 0.51)] {
        let mut s = Sketch::new(13);
        let input = s.input(F32, 1);
        let x = s.with_number("Mul", input, 3.0);
        let function = if by_tanh {
            let cube = s.with_number("Pow", x, 3.0);
            let small = s.with_number("Mul", cube, 0.044715);
            let sum = s.node("Add", &[x, small], &[]);
            let scaled = s.with_number("Mul", sum, std::f64::consts::FRAC_2_PI.sqrt());
            s.node("Tanh", &[scaled], &[])
        } else {
            let scaled = s.with_number("Div", x, std::f64::consts::SQRT_2);
            s.node("Erf", &[scaled], &[])
        };
        let gate = s.with_number("Add", function, 1.0);
        let gated = s.node("Mul", &[x, gate], &[]);
        let y = s.with_number("Mul", gated, half);
        let left = after(&s, &[y], &[noise(&[50], 1)], by(gelu::recognise));
        assert_eq!(left == ["Mul", "Gelu"], half == 0.5, "{left:?}");
    }
}

#[test]
fn attention_is_recognised_and_copes_with_shapes_that_the_kernel_does_not_take() {
    let cases: [(u32, i64, &[usize]); 4] =
        [(13, -1, &[2, 1, 6]), (11, 2, &[6]), (11, 1, &[6]), (13, -1, &[4, 1, 1, 6])];
    for (opset, axis, mask) in cases {
        let mut s = Sketch::new(opset);
        let [q, k, v] = [(); 3].map(|()| s.input(F32, 3));
        let q = s.with_number("Mul", q, 0.7);
        let matmul = s.node("MatMul", &[q, k], &[]);
        let scaled = s.with_number("Div", matmul, 2.0);
        let masked = s.with_noise("Add", scaled, mask);
        let weights = s.node("Softmax", &[masked], &[("axis", Int(axis))]);
        let y = s.node("MatMul", &[weights, v], &[]);
        let inputs = [noise(&[2, 5, 4], 1), noise(&[2, 4, 6], 2), noise(&[2, 6, 4], 3)];
        assert_eq!(after(&s, &[y], &inputs, by(attention::recognise)), ["vkiln.Attention"]);
    }
}

#[test]
fn batch_norm_folds_unless_the_convolution_has_another_reader() {
    let mut s = Sketch::new(15);
    let x = s.input(F32, 4);
    let conv = s.with_noise("Conv", x, &[3, 2, 2, 2]);
    let [scale, shift, mean] = [1, 2, 3].map(|seed| s.constant(noise(&[3], seed)));
    let variance = s.constant(floats(&[3], &[0.5, 1.0, 2.0]));
    let y = s.node(
        "BatchNormalization",
        &[conv, scale, shift, mean, variance],
        &[("epsilon", Float(0.1))],
    );
    let image = [noise(&[1, 2, 4, 4], 4)];
    assert_eq!(after(&s, &[y], &image, by(batch_norm::fold)), ["Conv"]);
    assert_eq!(after(&s, &[y, conv], &image, by(batch_norm::fold)), ["Conv", "BatchNormalization"]);
}

#[test]
fn epilogues_fuse_and_cope_with_addends_that_widen_the_result() {
    for residual in [&[4, 3][..], &[2, 4, 3]] {
        let mut s = Sketch::new(17);
        let x = s.input(F32, 2);
        let matmul = s.with_noise("MatMul", x, &[5, 3]);
        let biased = s.with_noise("Add", matmul, &[3]);
        let sum = s.with_noise("Add", biased, residual);
        let active = s.node("LeakyRelu", &[sum], &[]);
        let y = s.node("Tanh", &[active], &[]);
        assert_eq!(
            after(&s, &[y], &[noise(&[4, 5], 1)], by(epilogues::fuse)),
            ["vkiln.MatMul", "Tanh"]
        );
    }
    let mut s = Sketch::new(17);
    let x = s.input(F32, 4);
    let conv = s.with_noise("Conv", x, &[2, 2, 1, 1]);
    let sum = s.node("Add", &[x, conv], &[]);
    let y = s.node("Relu", &[sum], &[]);
    let pass = |model: &mut Model| {
        rewrite(model, epilogues::fuse);
        weights::lay_out(model);
        assert!(model.values.iter().any(|value| value.channels_last));
    };
    assert_eq!(after(&s, &[y], &[noise(&[1, 2, 3, 3], 1)], pass), ["vkiln.Conv"]);
}

#[test]
fn a_layer_norm_of_the_last_axis_joins_its_matmul() {
    for (axis, residual) in [(-1, &[3, 8][..]), (-1, &[2, 3, 8]), (0, &[3, 8])] {
        let mut s = Sketch::new(17);
        let x = s.input(F32, 2);
        let matmul = s.with_noise("MatMul", x, &[4, 8]);
        let sum = s.with_noise("Add", matmul, residual);
        let active = s.node("Tanh", &[sum], &[]);
        let [scale, shift] = [1, 2].map(|seed| s.constant(noise(&[8], seed)));
        let attributes = [("axis", Int(axis)), ("epsilon", Float(0.5))];
        let y = s.node("LayerNormalization", &[active, scale, shift], &attributes);
        let left = after(&s, &[y], &[noise(&[3, 4], 3)], by(epilogues::fuse));
        assert_eq!(left == ["vkiln.MatMulNorm"], axis == -1, "{left:?}");
    }
}

#[test]
fn only_what_matmuls_alone_read_alike_is_a_right_side() {
    let mut s = Sketch::new(17);
    let x = s.input(F32, 2);
    let all @ [twice, turned, both_ways, left, returned, in_branch] =
        [(); 6].map(|()| s.constant(noise(&[2, 2], 1)));
    for right in [twice, twice, both_ways, left, returned, in_branch] {
        s.node("MatMul", &[x, right], &[]);
    }
    for right in [turned, both_ways] {
        s.node("vkiln.MatMul", &[x, right], &[("transB", Int(1))]);
    }
    s.node("MatMul", &[left, x], &[]);
    let branch = s.subgraph(|_| vec![in_branch]);
    s.node("If", &[x], &[("then_branch", branch)]);
    let found = roles(&s.finish(&[returned]));
    let [plain, transposed] = [false, true].map(|transposed| Role::RightSide { transposed });
    assert_eq!(
        all.map(|id| found[id.index()]),
        [plain, transposed, Role::Other, Role::Other, Role::Other, Role::Other]
    );
}

#[test]
fn a_chain_defers_up_to_a_value_with_two_readers() {
    let mut s = Sketch::new(17);
    let x = s.input(F32, 1);
    let a = s.node("Neg", &[x], &[]);
    let b = s.node("Mul", &[a, a], &[]);
    let c = s.node("Exp", &[b], &[]);
    let d = s.node("Add", &[b, c], &[]);
    let mut model = s.finish(&[d]);
    schedule(&mut model);
    let found: Vec<_> = model
        .graph
        .nodes
        .iter()
        .map(|node| (node.schedule.defers, &node.schedule.frees[..]))
        .collect();
    assert_eq!(found, [(true, &[x][..]), (false, &[a]), (true, &[]), (false, &[b, c])]);
}
