//! Which values are rounded, and what users can do about an overflow.

mod spellings;

use crate::DType::{self, BF16, F16, F32, I64};
use crate::engine::array::Array;
use crate::engine::compare::relative_error;
use crate::engine::model::Attribute::{Int, Ints};
use crate::engine::model::{Model, ValueId};
use crate::engine::testing::{Sketch, floats, ints, noise, run};
use crate::engine::{Engine, EngineBuilder, ExecutionContext};
use crate::{Context, Error};

impl Sketch {
    fn layer(&mut self, x: ValueId) -> ValueId {
        let weights = self.constant(noise(&[64, 64], self.model.values.len() as u64));
        self.node("MatMul", &[x, weights], &[])
    }

    fn norm(&mut self, x: ValueId) -> ValueId {
        let scale = self.constant(noise(&[64], 1));
        self.node("LayerNormalization", &[x, scale], &[])
    }
}

/// For each matmul and convolution: the type of its operands, and that of its result.
fn matmuls(engine: &Engine) -> Vec<(DType, DType)> {
    let mut found = Vec::new();
    engine.model.graph.for_each_node(&mut |node| {
        let precision = &node.schedule.precision;
        if node.op.contains("MatMul") || node.op.contains("Conv") {
            found.push((precision.reads[0].unwrap(), precision.result.unwrap()));
        }
    });
    found
}

#[test]
fn a_residual_stream_stays_f32_and_its_layers_do_not() {
    let mut s = Sketch::new(17);
    let input = s.input(F32, 2);
    let y = (0..2).fold(input, |stream, _| {
        let normed = s.norm(stream);
        let hidden = s.layer(normed);
        let active = s.node("Relu", &[hidden], &[]);
        let update = s.layer(active);
        s.node("Add", &[stream, update], &[])
    });
    let engine = s.build(&[y], true).unwrap();
    assert_eq!(matmuls(&engine), [(F16, F16), (F16, F32)].repeat(2));
    let large = noise(&[5, 64], 1).floats().map(|item| item * 2e5).collect::<Vec<_>>();
    let inputs = [floats(&[5, 64], &large)];
    let (found, exact) = (run(&engine, &inputs).unwrap(), s.run(&[y], &inputs).unwrap());
    assert!(relative_error(&found[0], &exact[0]) < 1e-5);
}

#[test]
fn post_norm_and_convolutional_networks_are_f16_throughout() {
    let mut s = Sketch::new(17);
    let (tokens, image) = (s.input(F32, 2), s.input(F32, 4));
    let start = s.norm(tokens);
    let encoded = (0..2).fold(start, |x, _| {
        let update = s.layer(x);
        let sum = s.node("Add", &[x, update], &[]);
        s.norm(sum)
    });
    assert_eq!(matmuls(&s.build(&[encoded], true).unwrap()), [(F16, F16); 2]);

    let filters = s.constant(noise(&[4, 4, 1, 1], 1));
    let stem = s.node("Conv", &[image, filters], &[]);
    let features = (0..2).fold(stem, |x, _| {
        let update = s.node("Conv", &[x, filters], &[]);
        let sum = s.node("Add", &[x, update], &[]);
        let gate = s.node("Sigmoid", &[sum], &[]);
        let active = s.node("Mul", &[sum, gate], &[]);
        s.node("MaxPool", &[active], &[("kernel_shape", Ints(vec![2, 2]))])
    });
    let last = s.node("Conv", &[features, filters], &[]);
    let found = matmuls(&s.build(&[last], true).unwrap());
    assert_eq!(found, [(F16, F16), (F16, F16), (F16, F16), (F16, F32)]);
}

#[test]
fn layers_before_an_angle_a_quantiser_or_a_shape_are_f32_but_not_those_before_a_choice() {
    type End = fn(&mut Sketch, ValueId) -> ValueId;
    let cases: [(End, DType); 5] = [
        (|s, x| s.node("Sin", &[x], &[]), F32),
        (|s, x| s.node("DynamicQuantizeLinear", &[x], &[]), F32),
        (|s, x| s.node("ArgMax", &[x], &[]), F16),
        (|s, x| s.node("Cast", &[x], &[("to", Int(2))]), F16),
        (
            |s, x| {
                let sizes = s.node("Cast", &[x], &[("to", Int(7))]);
                s.node("ConstantOfShape", &[sizes], &[])
            },
            F32,
        ),
    ];
    for (end, operands) in cases {
        let mut s = Sketch::new(17);
        let x = s.input(F32, 2);
        let hidden = s.layer(x);
        let last = s.layer(hidden);
        let y = end(&mut s, last);
        assert_eq!(matmuls(&s.build(&[y], true).unwrap()), [(operands, operands), (operands, F32)]);
    }
}

#[test]
fn an_angle_that_a_loop_carries_is_exact_and_its_other_state_is_not() {
    let mut s = Sketch::new(17);
    let (x, rounds) = (s.input(F32, 2), s.constant(ints(&[3]).reshaped(&[]).unwrap()));
    // Matmuls of one input would become one.
    let [angle, state] = [x, s.node("Neg", &[x], &[])].map(|input| s.layer(input));
    let body = s.subgraph(|s| {
        let [_, going] = [I64, DType::Bool].map(|dtype| s.input(dtype, 0));
        let [angle, state] = [(); 2].map(|()| s.input(F32, 2));
        let (sines, hidden) = (s.node("Sin", &[angle], &[]), s.layer(state));
        vec![going, s.layer(angle), s.node("Mul", &[sines, hidden], &[])]
    });
    let inputs = [Some(rounds), None, Some(angle), Some(state)];
    let y = s.nodes("Loop", &inputs, &[("body", body)], 2)[1];
    let engine = s.build(&[y], true).unwrap();
    assert_eq!(Vec::from_iter(matmuls(&engine).iter().map(|types| types.0)), [F32, F16, F16, F32]);
    let inputs = [noise(&[3, 64], 1)];
    let (found, exact) = (run(&engine, &inputs).unwrap(), s.run(&[y], &inputs).unwrap());
    assert!(relative_error(&found[0], &exact[0]) < 3e-3);
}

#[test]
fn weights_that_do_not_fit_and_what_the_model_casts_up_stay_f32() {
    for (weight, input_type) in [(1e5, F32), (1e-7, F32), (1.0, F16)] {
        let mut s = Sketch::new(17);
        let (x, weights) = (s.input(input_type, 2), s.constant(floats(&[1, 1], &[weight])));
        let wide = s.node("Cast", &[x], &[("to", Int(1))]);
        let y = s.node("MatMul", &[wide, weights], &[]);
        assert_eq!(matmuls(&s.build(&[y], true).unwrap()), [(F32, F32)]);
    }
}

#[test]
fn only_operands_and_large_tables_are_rounded_among_constants() {
    let mut s = Sketch::new(17);
    let ids = s.input(I64, 1);
    let all @ [large, small, weights, shift] =
        [&[512, 64][..], &[2, 64], &[64, 64], &[64]].map(|shape| s.constant(noise(shape, 1)));
    let rows = [large, small].map(|table| s.node("Gather", &[table, ids], &[]));
    let sum = s.node("Sum", &[rows[0], rows[1], shift], &[]);
    let y = s.node("MatMul", &[sum, weights], &[]);
    let engine = Engine::builder().bf16(true).build_model(s.finish(&[y])).unwrap();
    let stored = all.map(|id| engine.constants[id.index()].as_ref().unwrap().dtype());
    assert_eq!(stored, [BF16, F32, BF16, F32]);
}

#[test]
fn no_reader_gets_a_rounded_value_because_another_is_a_matmul_or_a_table() {
    fn offset(shape: &[usize], by: f64) -> Array {
        floats(shape, &Vec::from_iter(noise(shape, 5).floats().map(|item| item + by)))
    }
    // The input is about 2,000, give or take 1.
    let cases: [fn(&mut Sketch, ValueId) -> ValueId; 7] = [
        |s, x| s.node("Softmax", &[x], &[]),
        |s, x| {
            let mean = s.node("ReduceMean", &[x], &[("axes", Ints(vec![-1]))]);
            let centred = s.node("Sub", &[x, mean], &[]);
            s.layer(centred)
        },
        |s, x| {
            let end = (0..9).fold(x, |state, _| {
                let signs = s.node("Sign", &[state], &[]);
                let (steady, varying) = (s.layer(signs), s.layer(state));
                let gates = s.node("Sign", &[varying], &[]);
                let slope = s.node("Mul", &[steady, gates], &[]);
                s.node("Add", &[state, slope], &[])
            });
            s.node("Sub", &[end, x], &[])
        },
        |s, x| {
            let (signs, bias) = (s.node("Sign", &[x], &[]), s.constant(offset(&[64], 3000.0)));
            let matmul = s.layer(signs);
            let sum = s.node("Add", &[matmul, bias], &[]);
            s.norm(sum)
        },
        |s, x| {
            let shares = (0..1 << 14).map(|at| 0.1f64.powi(at % 12)).collect::<Vec<_>>();
            let (table, signs) =
                (s.constant(floats(&[1 << 8, 64], &shares)), s.node("Sign", &[x], &[]));
            let rows = s.node("Cast", &[signs], &[("to", Int(7))]);
            let found = s.node("Gather", &[table, rows], &[]);
            s.node("Log", &[found], &[])
        },
        |s, x| {
            let tiny = s.constant(floats(&[], &[1e-12]));
            let scaled = s.node("Mul", &[x, tiny], &[]);
            s.layer(scaled)
        },
        |s, x| {
            let (signs, mask) = (s.node("Sign", &[x], &[]), s.node("Mul", &[x, x], &[]));
            let (scores, mask) = (s.layer(signs), s.node("Neg", &[mask], &[]));
            let masked = s.node("Add", &[scores, mask], &[]);
            let gates = s.node("Sigmoid", &[masked], &[]);
            s.layer(gates)
        },
    ];
    for (case, write) in cases.into_iter().enumerate() {
        let mut s = Sketch::new(17);
        let x = s.input(F32, 2);
        let (outputs, inputs) = ([write(&mut s, x), s.layer(x)], [offset(&[4, 64], 2000.0)]);
        let found = run(&s.build(&outputs, true).unwrap(), &inputs).unwrap();
        let error = relative_error(&found[0], &s.run(&outputs, &inputs).unwrap()[0]);
        assert!(error < 2e-3, "case {case}: {error}");
    }
}

/// Three layers, named so, of which the `first` gives 256 times the input, and the rest undo that.
fn swelling() -> Model {
    let mut s = Sketch::new(17);
    let x = s.input(F32, 2);
    let y = [("first", 256.0), ("second", 1.0 / 16.0), ("third", 1.0 / 16.0)].into_iter().fold(
        x,
        |x, (name, weight)| {
            let weights = s.constant(floats(&[1, 1], &[weight]));
            let matmul = s.node("MatMul", &[x, weights], &[]);
            s.model.graph.nodes.last_mut().unwrap().name = format!("{name}/MatMul");
            let y = s.node("Relu", &[matmul], &[]);
            s.model.graph.nodes.last_mut().unwrap().name = name.into();
            y
        },
    );
    s.model[x].name = "x".into();
    s.finish(&[y])
}

/// On a Context of its own, since faults would reach other tests' `synchronize`.
fn apart() -> EngineBuilder {
    let context = Context::new(crate::context().unwrap().adapter(), Default::default());
    Engine::builder().context(&context.unwrap())
}

fn swell(builder: EngineBuilder, x: f64) -> crate::Result<f64> {
    let plan = builder.build_model(swelling())?.to_bytes()?;
    Ok(run(&apart().load_bytes(&plan)?, &[floats(&[1, 1], &[x])])?[0].float(0))
}

#[test]
fn an_overflow_names_its_node_and_both_remedies_work() {
    let f16 = || Engine::builder().f16(true);
    assert_eq!(swell(f16(), 255.0).unwrap(), 255.0);
    // Its result overflows, and then its operand.
    for x in [256.0, 65536.0] {
        let error = swell(f16(), x).unwrap_err();
        let text = error.to_string();
        assert!(matches!(error, Error::Kernel { .. }) && text.contains("\"first\""), "{text}");
        assert!(text.contains("--keep-f32") && text.contains("--bf16"), "{text}");
        for name in ["first", "first/MatMul", "f*/MatMul"] {
            assert_eq!(swell(f16().keep_f32(name).keep_f32("third"), x).unwrap(), x);
        }
        assert_eq!(swell(f16().keep_f32("*"), x).unwrap(), x);
        assert_eq!(swell(f16().bf16(true), x).unwrap(), x);
    }
    assert_eq!(swell(f16(), f64::INFINITY).unwrap(), f64::INFINITY);
    assert!(swell(f16(), f64::NAN).unwrap().is_nan());
    let error = swell(f16().keep_f32("fourth"), 1.0).unwrap_err();
    assert!(error.to_string().contains("no node \"fourth\""), "{error}");
}

#[test]
fn an_overflow_fails_its_own_run_alone() {
    let engine = apart().f16(true).build_model(swelling()).unwrap();
    let (mut execution, stream) =
        (ExecutionContext::new(&engine), engine.context().current_stream());
    let runs = [1.0, 300.0, 2.0, 300.0, 3.0].map(|x| {
        let input = floats(&[1, 1], &[x]).upload(engine.context()).unwrap();
        execution.enqueue(&stream, &[("x", &input)]).unwrap()
    });
    let results = runs.map(|run| Array::download(run.iter().next().unwrap().1).ok());
    let expected = [Some(1.0), None, Some(2.0), None, Some(3.0)];
    assert_eq!(results.map(|result| Some(result?.float(0))), expected);
}

#[test]
fn a_comparison_finds_the_first_node_that_overflows_or_underflows() {
    let build = |f16| Engine::builder().f16(f16).build_model(swelling()).unwrap();
    let (half, full) = (build(true), build(false));
    for (x, departs) in [(1.0, None), (300.0, Some("first")), (1e-9, Some("first"))] {
        let input = floats(&[1, 1], &[x]).upload(half.context()).unwrap();
        let comparison = half.compare(&full, &[("x", &input)]).unwrap();
        assert_eq!(comparison.departure.map(|found| found.node).as_deref(), departs);
        assert_eq!(comparison.outputs[0].1 > comparison.tolerance, departs.is_some());
    }
    let mut s = Sketch::new(17);
    let x = s.input(F32, 2);
    let random = s.node("RandomNormalLike", &[x], &[]);
    let [rounded, exact] = [true, false].map(|f16| s.build(&[random], f16).unwrap());
    let input = noise(&[2, 2], 1).upload(half.context()).unwrap();
    assert!(rounded.compare(&exact, &[("v0", &input)]).unwrap().departure.is_none());
    assert!(half.compare(&exact, &[]).is_err());
}
