//! What the passes make of transformers' layers.

use super::after;
use crate::DType::{Bool, F16, F32};
use crate::engine::array::Array;
use crate::engine::model::Attribute::{Int, Ints};
use crate::engine::model::{Model, ValueId};
use crate::engine::passes::optimise;
use crate::engine::testing::{Sketch, assert_close, floats, ints, noise, run};
use crate::engine::{Dim, Engine, ExecutionContext, Inputs};
use crate::{Result, Tensor};

fn all_passes(model: &mut Model) {
    optimise(model, &crate::context().unwrap()).unwrap();
}

fn count(operators: &[String], op: &str) -> usize {
    operators.iter().filter(|other| *other == op).count()
}

impl Sketch {
    pub fn named(&mut self, dtype: crate::DType, dims: &[&str]) -> ValueId {
        let id = self.input(dtype, 0);
        let dim =
            |text: &&str| text.parse().map_or_else(|_| Dim::Dynamic(text.to_string()), Dim::Fixed);
        self.model[id].shape = Some(dims.iter().map(dim).collect());
        id
    }
}

/// One layer of a decoder with GQA. Its inputs are x, the cosines and sines, the mask, and the cache.
fn decoder() -> (Sketch, [ValueId; 3]) {
    let mut s = Sketch::new(17);
    let x = s.named(F32, &["batch", "new", "64"]);
    let angles = [(); 2].map(|()| s.named(F32, &["new", "8"]));
    let mask = s.named(F32, &["batch", "1", "new", "total"]);
    let past = [(); 2].map(|()| s.named(F32, &["batch", "2", "past", "8"]));
    let small = s.with_number("Mul", x, 0.2);
    let [q, k, v] = [4, 2, 2].map(|heads| s.heads(small, 64, heads));
    let [q, k] = [q, k].map(|x| s.rotated(x, angles));
    let present =
        [[past[0], k], [past[1], v]].map(|parts| s.node("Concat", &parts, &[("axis", Int(-2))]));
    let [k, v] = present.map(|cache| s.repeated(cache));
    let attended = s.attended([q, k, v], |s, scores| s.node("Add", &[scores, mask], &[]));
    let gated = s.gated(small, [64, 32]);
    let y = s.node("Add", &[attended, gated], &[]);
    (s, [y, present[0], present[1]])
}

fn step(new: usize, past: usize) -> Vec<Array> {
    let shapes: [&[usize]; 6] = [
        &[2, new, 64],
        &[new, 8],
        &[new, 8],
        &[2, 1, new, past + new],
        &[2, 2, past, 8],
        &[2, 2, past, 8],
    ];
    shapes.iter().zip(0..).map(|(shape, seed)| noise(shape, seed + past as u64)).collect()
}

#[test]
fn a_decoder_layer_takes_one_matmul_for_qkv_and_one_for_its_gate() {
    let (s, outputs) = decoder();
    for (new, past) in [(3, 0), (1, 4)] {
        let left = after(&s, &outputs, &step(new, past), all_passes);
        let counts = ["vkiln.MatMul", "vkiln.Rotate", "vkiln.Attention", "Expand", "Neg"]
            .map(|op| count(&left, op));
        assert_eq!(counts, [2, 2, 1, 0, 0], "{left:?}");
    }
    let (half, inputs) = (s.build(&outputs, true).unwrap(), step(5, 2));
    let reloaded = Engine::builder().load_bytes(&half.to_bytes().unwrap()).unwrap();
    assert_close(&run(&reloaded, &inputs).unwrap()[0], &s.run(&outputs, &inputs).unwrap()[0], 2e-2);
    let kinds = Vec::from_iter(reloaded.operators().into_keys());
    for kind in [
        "vkiln.MatMul of 3 matrices + bias",
        "vkiln.MatMul + silu + gate",
        "vkiln.Attention + mask + GQA",
    ] {
        assert!(kinds.iter().any(|found| found == kind), "{kinds:?}");
    }
    assert!(reloaded.waits().is_empty());
}

#[test]
fn a_mask_is_made_as_long_as_the_cache_and_the_new_tokens() -> Result<()> {
    let (s, outputs) = decoder();
    let engine = s.build(&outputs, false)?;
    let [x, mask, past] = [0, 3, 4].map(|input| engine.inputs()[input].name());
    assert_eq!(engine.input_shapes(&[])?[3], [1, 1, 1, 2]);
    assert_eq!(engine.input_shapes(&[(x, &[2, 3, 64]), (past, &[2, 2, 7, 8])])?[3], [2, 1, 3, 10]);
    assert_eq!(engine.input_shapes(&[(mask, &[2, 1, 3, 10])])?[5], [2, 2, 7, 8]);
    Ok(())
}

/// Sets a step's inputs, but not its cache.
fn feed(inputs: &mut Inputs, engine: &Engine, arrays: &[Array]) -> Result<()> {
    for (port, array) in engine.inputs().iter().zip(&arrays[..4]) {
        inputs.tensor(port.name(), &array.upload(engine.context())?);
    }
    Ok(())
}

#[test]
fn a_state_grows_in_place_unless_anything_else_has_it() -> Result<()> {
    let (s, outputs) = decoder();
    let engine = s.build(&outputs, false)?;
    let (mut execution, mut inputs) = (ExecutionContext::new(&engine), Inputs::new());
    let (stream, name) = (engine.context().current_stream(), engine.inputs()[4].name());
    let mut caches = step(1, 0).split_off(4);
    for (index, cache) in caches.iter().enumerate() {
        let names =
            [&engine.inputs()[4 + index], &engine.outputs()[1 + index]].map(|port| port.name());
        inputs.state(names[0], cache.upload(engine.context())?, names[1]);
    }
    let address = |inputs: &Inputs| inputs.get(name).unwrap().span().address();
    let (mut past, mut held) = (0, None::<(Tensor, Array)>);
    // The tokens of each step, whether the cache then moves, and whether a clone of it is kept.
    for (new, moves, keeps) in [
        (3, true, false),
        (1, false, false),
        (2, false, true),
        (1, true, false),
        (260, true, false),
        (1, false, false),
    ] {
        let arrays = [&step(new, past)[..4], &caches[..]].concat();
        let (mut expected, before) = (run(&engine, &arrays)?, address(&inputs));
        // A run that fails leaves the state as it was.
        feed(&mut inputs, &engine, &step(new, past + 2))?;
        assert!(execution.run(&stream, &mut inputs).is_err() && address(&inputs) == before);
        feed(&mut inputs, &engine, &arrays)?;
        let found = execution.run(&stream, &mut inputs)?;
        for ((_, found), expected) in found.iter().zip(&expected) {
            assert_close(&Array::download(found)?, expected, 1e-5);
        }
        assert_eq!(address(&inputs) != before, moves, "after {past} tokens");
        if let Some((clone, contents)) = held.take() {
            assert_close(&Array::download(&clone)?, &contents, 1e-5);
            clone.fill(f32::NAN)?;
        }
        held = keeps.then(|| (inputs.get(name).unwrap().clone(), expected[1].clone()));
        (caches, past) = (expected.split_off(1), past + new);
    }
    Ok(())
}

#[test]
fn a_step_rotates_and_appends_in_one_dispatch() -> Result<()> {
    let (s, outputs) = decoder();
    let context =
        crate::Context::new(&crate::Adapter::preferred()?, crate::ContextConfig::default())?;
    let engine = Engine::builder().context(&context).build_model(s.finish(&outputs))?;
    let (mut execution, mut inputs) = (ExecutionContext::new(&engine), Inputs::new());
    for (past, present) in engine.inputs()[4..].iter().zip(&engine.outputs()[1..]) {
        inputs.state(past.name(), Tensor::empty(&context, [2, 2, 0, 8], F32)?, present.name());
    }
    feed(&mut inputs, &engine, &step(1, 0))?;
    execution.run(&context.current_stream(), &mut inputs)?;
    feed(&mut inputs, &engine, &step(1, 1))?;
    context.start_profiling()?;
    execution.run(&context.current_stream(), &mut inputs)?;
    let profile = context.stop_profiling()?;
    let names = Vec::from_iter(profile.entries().iter().map(|entry| entry.name().to_string()));
    assert_eq!(
        ["rope", "concat", "copy", "copy_from"].map(|name| count(&names, name)),
        [1, 0, 0, 0],
        "{names:?}"
    );
    Ok(())
}

#[test]
fn a_fill_keeps_its_meaning_beside_scales_other_masks_and_hidden_nans() {
    for (form, fused) in [("warmer", 1), ("padded", 0), ("twice", 0), ("poisoned", 1)] {
        let mut s = Sketch::new(17);
        let qkv = [(); 3].map(|()| s.named(F32, &["1", "2", "4", "8"]));
        // The last key is hidden from all rows, and all keys from the first row unless that would be NaN.
        let hides = |i: i64| (i % 4 == 3 || (i < 4 && form != "poisoned")).into();
        let hidden = s.constant(Array::from_ints(Bool, &[4, 4], (0..16).map(hides)).unwrap());
        let y = s.attended(qkv, |s, scores| {
            let fill = s.constant(floats(
                &[],
                &[if form == "poisoned" { f64::NEG_INFINITY } else { -1e9 }],
            ));
            let filled = s.node("Where", &[hidden, fill, scores], &[]);
            let padding = s.constant(floats(&[4], &[f32::MIN.into(), 0.0, 0.0, 0.0]));
            match form {
                "warmer" => s.with_number("Div", filled, 0.7),
                "padded" => s.node("Add", &[filled, padding], &[]),
                "twice" => {
                    let first = s.constant(Array::from_ints(Bool, &[4], [1, 0, 0, 0]).unwrap());
                    let lower = s.constant(floats(&[], &[-1e20]));
                    s.node("Where", &[first, lower, filled], &[])
                }
                _ => filled,
            }
        });
        let mut inputs = [1, 2, 3].map(|seed| noise(&[1, 2, 4, 8], seed));
        let keys =
            inputs[1].floats().enumerate().map(|(i, x)| if i / 8 % 4 == 3 { f64::NAN } else { x });
        inputs[1] = floats(&[1, 2, 4, 8], &Vec::from_iter(keys));
        assert_eq!(
            count(&after(&s, &[y], &inputs, all_passes), "vkiln.Attention"),
            fused,
            "{form}"
        );
    }
}

#[test]
fn biases_and_hidden_scores_become_one_mask() {
    for form in ["sums", "where", "floor", "windows"] {
        let mut s = Sketch::new(17);
        let x = s.named(F32, &["batch", "4", "8"]);
        let qkv = [2; 3].map(|heads| s.heads(x, 8, heads));
        let y = s.attended(qkv, |s, scores| {
            let biased = s.with_noise("Add", scores, &[2, 4, 4]);
            let lowest = s.constant(floats(&[], &[f32::MIN.into()]));
            match form {
                "sums" => s.with_noise("Add", biased, &[4]),
                "floor" => s.node("Max", &[biased, lowest], &[]),
                "where" => {
                    // The first row is hidden altogether.
                    let hidden = s.constant(
                        Array::from_ints(
                            Bool,
                            &[4, 4],
                            (0..16).map(|i| (i < 4 || i % 3 == 0).into()),
                        )
                        .unwrap(),
                    );
                    let filled = s.node("Where", &[hidden, lowest, biased], &[]);
                    s.with_number("Div", filled, 2.0)
                }
                _ => {
                    let apart = s.with_ints("Reshape", biased, &[&[-1, 3, 2, 4, 4]]);
                    let masked = s.with_noise("Add", apart, &[1, 3, 1, 4, 4]);
                    s.with_ints("Reshape", masked, &[&[-1, 2, 4, 4]])
                }
            }
        });
        let left = after(&s, &[y], &[noise(&[6, 4, 8], 1)], all_passes);
        assert_eq!(
            [count(&left, "vkiln.Attention"), count(&left, "Softmax")],
            [1, 0],
            "{form}: {left:?}"
        );
    }
}

#[test]
fn keys_that_are_transposed_between_two_reshapes_stay_a_view() {
    let mut s = Sketch::new(20);
    let k = s.named(F32, &["2", "3", "5", "8"]);
    let flat = s.with_ints("Reshape", k, &[&[-1, 5, 8]]);
    let across = s.permuted(flat, &[0, 2, 1]);
    let whole = s.with_ints("Reshape", across, &[&[2, 3, 8, 5]]);
    let y = s.node("Neg", &[whole], &[]);
    assert_eq!(after(&s, &[y], &[noise(&[2, 3, 5, 8], 1)], all_passes), ["Transpose", "Neg"]);
}

#[test]
fn a_norm_takes_its_casts_and_its_sum() -> Result<()> {
    let mut s = Sketch::new(17);
    let parts = [(); 2].map(|()| s.named(F16, &["rows", "8"]));
    let sum = s.node("Add", &parts, &[]);
    let wide = s.node("Cast", &[sum], &[("to", Int(1))]);
    let squares = s.with_number("Pow", wide, 2.0);
    let mean = s.node("ReduceMean", &[squares], &[("axes", Ints(vec![1]))]);
    let shifted = s.with_number("Add", mean, 1e-5);
    let root = s.node("Sqrt", &[shifted], &[]);
    let normed = s.node("Div", &[wide, root], &[]);
    let (narrow, gain) =
        (s.node("Cast", &[normed], &[("to", Int(10))]), s.constant(noise(&[8], 1).converted(F16)));
    let y = s.node("Mul", &[narrow, gain], &[]);
    let engine = s.build(&[y], false)?;
    assert_eq!(Vec::from_iter(engine.operators().into_keys()), ["vkiln.AddNormalization"]);
    let halves = [400.0, -200.0].map(|x| floats(&[1, 8], &[x; 8]).converted(F16));
    assert_close(&run(&engine, &halves)?[0], &noise(&[1, 8], 1).converted(F16), 1e-3);
    Ok(())
}

#[test]
fn onnx_s_rotary_embedding_shares_its_tables_in_each_form() {
    for (dims, rotary_dim, interleaved) in
        [(&["b", "t", "32"][..], 16, 1), (&["b", "2", "t", "16"], 8, 0), (&["b", "t", "14"], 6, 0)]
    {
        let mut s = Sketch::new(23);
        let (x, at) = (s.named(F32, dims), s.named(crate::DType::I64, &["b", "t"]));
        let [cos, sin] = [1, 2].map(|seed| s.constant(noise(&[9, rotary_dim / 2], seed)));
        let attributes = [
            ("num_heads", Int(2)),
            ("rotary_embedding_dim", Int(rotary_dim as i64)),
            ("interleaved", Int(interleaved)),
        ];
        let once = s.node("RotaryEmbedding", &[x, cos, sin, at], &attributes);
        let twice = s.node("RotaryEmbedding", &[once, cos, sin, at], &attributes);
        let shape = Vec::from_iter(dims.iter().map(|dim| dim.parse().unwrap_or(2)));
        let inputs = [noise(&shape, 3), ints(&[0, 8, 3, 5]).reshaped(&[2, 2]).unwrap()];
        let left = after(&s, &[twice], &inputs, all_passes);
        assert_eq!([count(&left, "vkiln.Rotate"), count(&left, "Gather")], [2, 2], "{left:?}");
    }
}

#[test]
fn a_flag_or_a_shape_on_the_host_is_replayed_by_its_value() -> Result<()> {
    let mut s = Sketch::new(17);
    let (x, flag, shape) =
        (s.named(F32, &["6"]), s.named(Bool, &["1"]), s.named(crate::DType::I64, &["2"]));
    let branches = ["Neg", "Relu"].map(|op| s.subgraph(|s| vec![s.node(op, &[x], &[])]));
    let chosen = s.node(
        "If",
        &[flag],
        &[("then_branch", branches[0].clone()), ("else_branch", branches[1].clone())],
    );
    let y = s.node("Reshape", &[chosen, shape], &[]);
    let context =
        crate::Context::new(&crate::Adapter::preferred()?, crate::ContextConfig::default())?;
    let engine = Engine::builder().context(&context).build_model(s.finish(&[y]))?;
    assert_eq!(
        Vec::from_iter(engine.inputs().iter().map(|port| port.steers())),
        [false, true, true]
    );
    assert!(engine.waits().is_empty());

    let (mut execution, mut inputs) = (ExecutionContext::new(&engine), Inputs::new());
    let [x, flag, shape] = [0, 1, 2].map(|input| engine.inputs()[input].name());
    for round in 0..3 {
        for (negates, sizes) in [(true, [2, 3]), (false, [2, 3]), (true, [6, 1])] {
            inputs.host(x, &[round as f32 + 1.0; 6], [6])?.host(flag, &[negates], [1])?.host(
                shape,
                &sizes.map(|n| n as i64),
                [2],
            )?;
            context.start_profiling()?;
            let outputs = execution.run(&context.current_stream(), &mut inputs)?;
            let replayed =
                context.stop_profiling()?.entries().iter().any(|entry| entry.name() == "graph");
            let (y, size) = (outputs.iter().next().unwrap().1, round as f32 + 1.0);
            assert_eq!(
                (y.shape(), y.to_vec::<f32>()?, replayed),
                (&sizes[..], vec![if negates { -size } else { size }; 6], round > 0)
            );
        }
    }
    let error = execution.run(
        &context.current_stream(),
        inputs.state(x, Tensor::zeros(&context, [6], F32)?, "none"),
    );
    assert!(error.unwrap_err().to_string().contains("there is no output \"none\""));

    let found = s.node("NonZero", &[chosen], &[]);
    assert!(s.build(&[found], false)?.waits()[0].starts_with("NonZero"));
    Ok(())
}

#[test]
fn after_preparing_no_length_in_the_range_needs_a_new_pipeline() -> Result<()> {
    let mut s = Sketch::new(17);
    let x = s.named(F32, &["rows", "16"]);
    let y = s.with_noise("MatMul", x, &[16, 16]);
    let context =
        crate::Context::new(&crate::Adapter::preferred()?, crate::ContextConfig::default())?;
    let engine = Engine::builder().context(&context).build_model(s.finish(&[y]))?;
    let name = engine.inputs()[0].name();
    assert!(
        engine
            .prepare(&[(name, &[9, 16], &[2, 16])])
            .unwrap_err()
            .to_string()
            .contains("is no range")
    );
    engine.prepare(&[(name, &[3, 16], &[40, 16])])?;
    let (pipelines, mut execution) =
        (context.core().caches.pipeline_count(), ExecutionContext::new(&engine));
    for rows in 3..=40 {
        execution.enqueue(
            &context.current_stream(),
            &[(name, &noise(&[rows, 16], 1).upload(&context)?)],
        )?;
    }
    assert_eq!(context.core().caches.pipeline_count(), pipelines);
    Ok(())
}

/// As BLOOM, DeBERTa and older exports of BART have it.
#[test]
fn attention_with_its_heads_in_the_batch_is_recognised() {
    for joins_first in [false, true] {
        let mut s = Sketch::new(17);
        let (x, mask) = (s.named(F32, &["3", "5", "8"]), s.named(F32, &["3", "1", "1", "5"]));
        let [q, k, v] = [2; 3].map(|heads| {
            let apart = s.heads(x, 8, heads);
            s.reshaped(apart, x, &[Ok(-1), Err(1), Ok(8)])
        });
        let across = s.permuted(k, &[0, 2, 1]);
        let scores = s.node("MatMul", &[q, across], &[]);
        let bias = s.with_ints("Slice", across, &[&[0], &[1], &[1]]);
        let biased = s.node("Add", &[scores, bias], &[]);
        let apart = s.reshaped(biased, x, &[Ok(-1), Ok(2), Err(1), Err(1)]);
        let mut weights = s.node("Add", &[apart, mask], &[]);
        for joins in [joins_first, !joins_first] {
            weights = match joins {
                true => s.reshaped(weights, x, &[Ok(-1), Err(1), Err(1)]),
                false => s.node("Softmax", &[weights], &[]),
            };
        }
        let y = s.node("MatMul", &[weights, v], &[]);
        let inputs = [noise(&[3, 5, 8], 1), noise(&[3, 1, 1, 5], 2)];
        let left =
            after(&s, &[y], &inputs, |model| optimise(model, &crate::context().unwrap()).unwrap());
        assert!(
            left.iter().any(|op| op == "vkiln.Attention") && !left.iter().any(|op| op == "Softmax"),
            "{left:?}"
        );
    }
}

#[test]
fn a_gemm_on_a_flattened_batch_takes_its_epilogue() {
    for (restored, beta, fuses) in
        [([2, 3, 8], 1.0, true), ([3, 2, 8], 1.0, false), ([2, 3, 8], 0.5, false)]
    {
        let mut s = Sketch::new(20);
        let x = s.named(F32, &["2", "3", "4"]);
        let flat = s.with_ints("Reshape", x, &[&[6, 4]]);
        let [weights, bias] = [&[4, 8][..], &[8]].map(|shape| s.constant(noise(shape, 2)));
        let y = s.node(
            "Gemm",
            &[flat, weights, bias],
            &[("beta", crate::engine::model::Attribute::Float(beta))],
        );
        let y = s.with_ints("Reshape", y, &[&restored]);
        let y = s.node("Gelu", &[y], &[]);
        let left = after(&s, &[y], &[noise(&[2, 3, 4], 1)], |model| {
            optimise(model, &crate::context().unwrap()).unwrap()
        });
        assert_eq!(left == ["vkiln.MatMul"], fuses, "{left:?}");
    }
}
