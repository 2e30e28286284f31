//! Nothing is ignored, and bad input is an error that names the node.

use super::{Attributes, int32, run, sketch};
use crate::engine::Engine;
use crate::engine::array::Array;
use crate::engine::model::Attribute::{Float, Int, Ints, Text};
use crate::engine::testing::{self, noise};
use crate::{Context, Error};

/// An operator, its inputs, attributes and number of outputs, and a part of the error.
type Refusal<'a> = (&'a str, &'a [Option<&'a Array>], Attributes<'a>, usize, &'a str);

#[test]
fn what_is_not_understood_is_refused_when_the_engine_is_built() {
    let (floats, ints) = (noise(&[1, 1, 4], 1), int32(&[1], &[0]));
    let (x, n) = (Some(&floats), Some(&ints));
    let gqa = [x, x, x, x, x, n, n];
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    let one_head = |name, value| [heads[0].clone(), (name, value)];
    let grouped = |name, value| [&heads[..], &[(name, value)]].concat();
    let cases: &[Refusal] = &[
        ("Gelu", &[x], &[("alpha", Float(1.0))], 1, r#"the attribute "alpha""#),
        ("Gelu", &[x, x], &[], 1, "input 1"),
        ("Gelu", &[x], &[], 2, "output 1"),
        ("Gelu", &[n], &[], 1, "X has to be floats, and is i32"),
        ("BiasGelu", &[x], &[], 1, "B is missing"),
        ("FusedConv", &[x, x], &[("activation", Text("Clip".into()))], 1, "with 0 parameters"),
        ("FusedGemm", &[x, x], &[("activation", Text("Shape".into()))], 1, "the activation"),
        ("FusedMatMul", &[x, x], &[("transA", Int(2))], 1, "transA must be 0 or 1"),
        ("GroupNorm", &[x; 3], &[("groups", Int(0)), ("activation", Int(0))], 1, "groups cannot"),
        ("SkipLayerNormalization", &[x; 3], &[("epsilon", Float(-1.0))], 1, "epsilon cannot"),
        ("SkipSimplifiedLayerNormalization", &[x; 3], &[], 2, "mean and inv_std_var"),
        (
            "EmbedLayerNormalization",
            &[n, n, x, x, None, x, x],
            &[],
            1,
            "segment_embedding is missing",
        ),
        ("RotaryEmbedding", &[x, n, x, x], &[("scale", Float(2.0))], 1, "scale = 2"),
        ("Attention", &[x, x], &one_head("do_rotary", Int(1)), 1, "do_rotary = 1"),
        ("Attention", &[x, x], &one_head("qkv_hidden_sizes", Ints(vec![4])), 1, "needs 3"),
        ("MultiHeadAttention", &[x; 3], &heads[..1], 4, "output 3"),
        (
            "MultiHeadAttention",
            &[x, x, x, None, None, None, x],
            &heads[..1],
            1,
            "past_value is missing",
        ),
        ("GroupQueryAttention", &[&gqa[..], &[None; 4], &[x]].concat(), &heads, 1, "head_sink"),
        ("GroupQueryAttention", &gqa, &grouped("smooth_softmax", Int(1)), 1, "smooth_softmax = 1"),
        ("GroupQueryAttention", &gqa, &grouped("do_rotary", Int(1)), 1, "cos_cache is missing"),
        ("GroupQueryAttention", &gqa, &grouped("local_window_size", Int(0)), 1, "cannot be 0"),
        ("GroupQueryAttention", &gqa, &grouped("kv_num_heads", Int(i64::MAX)), 1, "cannot be"),
        ("GroupQueryAttention", &gqa, &grouped("kv_num_heads", Int(2)), 1, "cannot share"),
    ];
    for &(op, inputs, attributes, outputs, reason) in cases {
        let (s, outputs) = sketch(op, inputs, attributes, outputs);
        let error = s.build(&outputs, false).unwrap_err().to_string();
        assert!(error.contains(op) && error.contains(reason), "{error}");
    }
}

#[test]
fn shapes_and_lengths_that_do_not_fit_are_errors() {
    let (x, past) = (noise(&[1, 2, 4], 1), noise(&[1, 1, 3, 4], 2));
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    let gqa = |k: &Array, last_keys: &[i64], total, extra: Attributes| {
        let lengths = [int32(&[last_keys.len()], last_keys), int32(&[], &[total])];
        let inputs = [&x, k, k, &past, &past, &lengths[0], &lengths[1]].map(Some);
        run("GroupQueryAttention", &inputs, &[&heads, extra].concat(), 3)
    };
    let masked = |mask: Array| {
        let inputs = [Some(&x), Some(&x), Some(&x), None, Some(&mask)];
        run("MultiHeadAttention", &inputs, &heads[..1], 1)
    };
    let sliding = [("local_window_size", Int(4)), ("sliding_window_cache", Int(1))];
    let odd = [noise(&[1, 1, 3], 1), noise(&[3], 2)];
    let outcomes = [
        (gqa(&x, &[4], i32::MAX.into(), &[]), "cannot make a total length of 2147483647"),
        (gqa(&x, &[4], -1, &[]), "cannot make a total length of -1"),
        (gqa(&x, &[4, 4], 5, &[]), "a batch of 1 cannot have [2] lengths"),
        (gqa(&noise(&[1, 2, 8], 1), &[4], 5, &[]), "cannot take [1, 1, 2, 8]"),
        (gqa(&noise(&[1, 1, 4], 1), &[3], 4, &[]), "cannot take the shape"),
        (gqa(&x, &[4], 5, &sliding), "cannot hold a window of 4"),
        (masked(int32(&[3], &[1; 3])), "[3] cannot take the shape [1]"),
        (masked(int32(&[1, 3], &[1; 3])), "broadcast"),
        (run("BiasSplitGelu", &odd.each_ref().map(Some), &[], 1), "does not add up to 3"),
    ];
    for (outcome, reason) in outcomes {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_length_past_the_cache_is_a_fault() {
    let (x, past) = (noise(&[1, 2, 4], 1), noise(&[1, 1, 3, 4], 2));
    let inputs = [&x, &x, &x, &past, &past, &int32(&[1], &[5]), &int32(&[], &[5])];
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    let (s, outputs) = sketch("GroupQueryAttention", &inputs.map(Some), &heads, 1);
    // A fault that nothing reads is reported to the whole Context.
    let context = Context::new(crate::context().unwrap().adapter(), Default::default()).unwrap();
    let engine = Engine::builder().context(&context).build_model(s.finish(&outputs)).unwrap();
    let error = testing::run(&engine, &inputs.map(Array::clone)).unwrap_err();
    assert!(matches!(error, Error::Kernel { .. }), "{error}");
}

#[test]
fn a_negative_position_and_a_fixed_mask_that_is_too_short_are_errors() {
    let (x, table) = (noise(&[1, 5, 4], 1), noise(&[9, 2], 2));
    let positions = Array::from_ints(crate::DType::I64, &[1, 5], -1..4).unwrap();
    assert!(run("RotaryEmbedding", &[&x, &positions, &table, &table].map(Some), &[], 1).is_err());

    let mut s = crate::engine::testing::Sketch::new(1);
    let (input, mask) = (
        s.named(crate::DType::F32, &["1", "tokens", "4"]),
        s.named(crate::DType::I32, &["1", "4"]),
    );
    let [weights, bias] = [noise(&[4, 12], 2), noise(&[12], 3)].map(|array| s.constant(array));
    let y =
        s.node("com.microsoft.Attention", &[input, weights, bias, mask], &[("num_heads", Int(1))]);
    let (engine, mask) = (s.build(&[y], false).unwrap(), int32(&[1, 4], &[1; 4]));
    let attend = |x| crate::engine::testing::run(&engine, &[x, mask.clone()]);
    assert!(attend(noise(&[1, 4, 4], 1)).is_ok() && attend(x).is_err());
}
