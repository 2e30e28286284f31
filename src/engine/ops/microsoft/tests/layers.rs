//! Activations, norms, matmuls and convolutions.

use super::{at, int32, run, tabulate};
use crate::engine::array::Array;
use crate::engine::model::Attribute::{Float, Floats, Int, Text};
use crate::engine::ops::fused::MATMUL_NORM;
use crate::engine::testing::{self, Sketch, assert_close, floats, ints, noise};
use crate::engine::{Engine, ops};
use crate::tensor::DType::{Bool, F32};

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `item` less the mean of `all`, over their deviation.
fn standardised(item: f64, all: impl Iterator<Item = f64>) -> f64 {
    let all = Vec::from_iter(all);
    let mean = all.iter().sum::<f64>() / all.len() as f64;
    (item - mean) / (all.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / all.len() as f64).sqrt()
}

#[test]
fn each_gelu_has_its_own_curve() {
    let (x, bias) = (floats(&[1, 1, 2], &[2.0, 0.5]), floats(&[2], &[-1.0, 0.5]));
    let cases: [(_, &[_], &[_]); 5] = [
        ("BiasGelu", &[&x, &bias], &[0.841_345; 2]),
        ("FastGelu", &[&x, &bias], &[0.841_192; 2]),
        ("QuickGelu", &[&x], &[2.0 * sigmoid(3.404), 0.5 * sigmoid(0.851)]),
        ("BiasSplitGelu", &[&floats(&[1, 1, 2], &[4.0, 0.5]), &bias], &[3.0 * 0.841_345]),
        ("BiasAdd", &[&x, &bias, &x], &[3.0, 1.5]),
    ];
    for (op, inputs, expected) in cases {
        let found = run(op, &Vec::from_iter(inputs.iter().copied().map(Some)), &[], 1).unwrap();
        assert_close(&found[0], &floats(&[1, 1, expected.len()], expected), 1e-5);
    }
}

#[test]
fn a_fused_matmul_moves_the_batch_axis_before_it_transposes() {
    let (a, b) = (noise(&[4, 2, 3], 1), noise(&[2, 5, 4], 2));
    let attributes =
        [("transA", Int(1)), ("transBatchA", Int(1)), ("transB", Int(1)), ("alpha", Float(0.5))];
    let found = run("FusedMatMul", &[Some(&a), Some(&b)], &attributes, 1).unwrap();
    let dot =
        |[i, m, n]: [_; 3]| (0..4).map(|k| at(&a, &[k, i, m]) * at(&b, &[i, n, k])).sum::<f64>();
    assert_close(&found[0], &tabulate([2, 3, 5], |index| 0.5 * dot(index)), 1e-5);
}

#[test]
fn convolutions_add_before_they_activate_and_may_be_channels_last() {
    let (x, weights, residual) =
        (noise(&[1, 2, 3, 4], 1), noise(&[5, 2, 1, 4], 2), noise(&[1, 5, 3, 1], 3));
    let sum = |term: &dyn Fn(usize, usize) -> f64| (0..8).map(|i| term(i / 4, i % 4)).sum::<f64>();
    let clip = [("activation", Text("Clip".into())), ("activation_params", Floats(vec![0.0, 1.0]))];
    let found = run("FusedConv", &[Some(&x), Some(&weights), None, Some(&residual)], &clip, 1);
    let expected = tabulate([1, 5, 3, 1], |[_, m, y, _]| {
        let sums = sum(&|c, i| at(&x, &[0, c, y, i]) * at(&weights, &[m, c, 0, i]));
        (sums + at(&residual, &[0, m, y, 0])).clamp(0.0, 1.0)
    });
    assert_close(&found.unwrap()[0], &expected, 1e-5);

    let found = run("NhwcConv", &[Some(&x), Some(&weights)], &[], 1).unwrap();
    let expected = tabulate([1, 1, 3, 5], |[_, _, column, m]| {
        sum(&|y, c| at(&x, &[0, y, column, c]) * at(&weights, &[m, y, 0, c]))
    });
    assert_close(&found[0], &expected, 1e-5);
}

#[test]
fn a_group_norm_is_channels_last_and_takes_a_skip_for_each_sample() {
    let (x, skip) = (noise(&[2, 2, 3, 4], 1), noise(&[2, 4], 2));
    let [gamma, beta, bias] = [3, 4, 5].map(|seed| noise(&[4], seed));
    let attributes = [("groups", Int(2)), ("activation", Int(1)), ("epsilon", Float(0.0))];
    let found = run("SkipGroupNorm", &[&x, &gamma, &beta, &skip, &bias].map(Some), &attributes, 2);
    let sum = tabulate([2, 2, 3, 4], |i| at(&x, &i) + at(&skip, &[i[0], i[3]]) + bias.float(i[3]));
    let expected = tabulate([2, 2, 3, 4], |index @ [n, _, _, c]| {
        let group = (0..12).map(|i| at(&sum, &[n, i / 6, i / 2 % 3, c / 2 * 2 + i % 2]));
        let y = standardised(at(&sum, &index), group) * gamma.float(c) + beta.float(c);
        y * sigmoid(y)
    });
    found.unwrap().iter().zip([&expected, &sum]).for_each(|(a, b)| assert_close(a, b, 1e-5));
}

#[test]
fn embeddings_are_summed_and_the_mask_is_counted() {
    let (ids, mask) = (int32(&[2, 2], &[2, 0, 1, 1]), int32(&[2, 2], &[1, 1, 1, 0]));
    let [words, places] = [1, 2].map(|seed| noise(&[3, 4], seed));
    let [gamma, beta] = [3, 4].map(|seed| noise(&[4], seed));
    let inputs = [
        Some(&ids),
        None,
        Some(&words),
        Some(&places),
        None,
        Some(&gamma),
        Some(&beta),
        Some(&mask),
    ];
    let found = run("EmbedLayerNormalization", &inputs, &[], 2).unwrap();
    let expected = tabulate([2, 2, 4], |[n, t, c]| {
        let sum = |c| at(&words, &[at(&ids, &[n, t]) as usize, c]) + at(&places, &[t, c]);
        standardised(sum(c), (0..4).map(sum)) * gamma.float(c) + beta.float(c)
    });
    assert_close(&found[0], &expected, 1e-5);
    assert_eq!(found[1], int32(&[2], &[2, 1]));
}

#[test]
fn rotary_embedding_counts_from_a_single_position_and_finds_its_heads() {
    let (x, cos, sin) = (noise(&[1, 2, 8], 1), noise(&[5, 2], 2), noise(&[5, 2], 3));
    let found = run("RotaryEmbedding", &[&x, &ints(&[3]), &cos, &sin].map(Some), &[], 1).unwrap();
    let expected = tabulate([1, 2, 8], |[_, t, c]| {
        let (angle, sign) = ([3 + t, c % 2], if c % 4 < 2 { -1.0 } else { 1.0 });
        at(&x, &[0, t, c]) * at(&cos, &angle) + sign * at(&x, &[0, t, c ^ 2]) * at(&sin, &angle)
    });
    assert_close(&found[0], &expected, 1e-5);
}

fn operators(engine: &Engine) -> Vec<String> {
    let mut names = Vec::new();
    engine.model.graph.for_each_node(&mut |node| {
        assert!(!ops::microsoft::is_lowered(node), "{}", node.title());
        names.push(node.op.clone());
    });
    names
}

#[test]
fn a_skip_layer_norm_ends_up_in_the_matmul_before_it() {
    let mut s = Sketch::new(1);
    let x = s.input(F32, 3);
    s.model[x].shape.as_mut().unwrap()[2] = crate::engine::Dim::Fixed(8);
    let [weights, gamma, beta, bias] =
        [&[8, 8][..], &[8], &[8], &[8]].map(|shape| s.constant(noise(shape, 1)));
    let sums = s.node("MatMul", &[x, weights], &[]);
    let y = s.node("com.microsoft.SkipLayerNormalization", &[sums, x, gamma, beta, bias], &[]);
    assert_eq!(operators(&s.build(&[y], true).unwrap()), [MATMUL_NORM]);
}

#[test]
fn subgraphs_are_lowered_and_plans_hold_the_result() {
    let mut s = Sketch::new(1);
    let (flag, x, gamma) =
        (s.input(Bool, 0), s.input(F32, 2), s.constant(floats(&[2], &[1.0, 2.0])));
    let plain = s.subgraph(|s| vec![s.node("SimplifiedLayerNormalization", &[x, gamma], &[])]);
    let skipping = s.subgraph(|s| {
        vec![s.node("com.microsoft.SkipSimplifiedLayerNormalization", &[x, gamma, gamma], &[])]
    });
    let y = s.node("If", &[flag], &[("then_branch", plain), ("else_branch", skipping)]);
    let engine = Engine::builder().load_bytes(&s.build(&[y], false).unwrap().to_bytes().unwrap());
    let engine = engine.unwrap();
    assert_eq!(operators(&engine).iter().filter(|op| *op == "RMSNormalization").count(), 2);
    for (flag, x) in [(1, [7.0, -1.0]), (0, [6.0, -3.0])] {
        let inputs = [Array::from_ints(Bool, &[], [flag]).unwrap(), floats(&[1, 2], &x)];
        assert_close(
            &testing::run(&engine, &inputs).unwrap()[0],
            &floats(&[1, 2], &[1.4, -0.4]),
            1e-5,
        );
    }
}
