//! Each fusion against the same model without passes, and the kernels that are left.

use crate::DType::{F32, I32};
use crate::engine::array::Array;
use crate::engine::model::Attribute::{self, Float, Int, Ints, Text};
use crate::engine::model::ValueId;
use crate::engine::passes::infer_types;
use crate::engine::testing::{Sketch, assert_close, floats, ints, noise, run};
use crate::engine::{Dim, Engine, ExecutionContext};
use crate::{Context, ContextConfig};

/// The names of the kernels of one eager run.
fn kernels(engine: &Engine, inputs: &[Array]) -> Vec<String> {
    let context = engine.context();
    let tensors = Vec::from_iter(inputs.iter().map(|array| array.upload(context).unwrap()));
    let named = Vec::from_iter(engine.inputs().iter().map(|port| port.name()).zip(&tensors));
    context.start_profiling().unwrap();
    ExecutionContext::new(engine).max_graphs(0).enqueue(&context.current_stream(), &named).unwrap();
    let profile = context.stop_profiling().unwrap();
    let dispatches = profile.entries().iter().filter(|entry| entry.local_size().is_some());
    // The convolution kernels differ by device.
    let family =
        |name: &str| if name.starts_with("conv") { "conv".into() } else { name.to_owned() };
    dispatches.map(|entry| family(entry.name())).filter(|name| name != "split_k_reduce").collect()
}

/// Checks the results in `f32` and `f16` against the model as it stands, and returns the kernels in `f16`.
fn fused(sketch: &Sketch, outputs: &[ValueId], inputs: &[Array]) -> Vec<String> {
    let config = ContextConfig::default().guard_allocations(false);
    let context = Context::new(crate::context().unwrap().adapter(), config).unwrap();
    let mut model = sketch.finish(outputs);
    infer_types(&mut model).unwrap();
    let expected = run(&Engine::new(model, context.clone(), None).unwrap(), inputs).unwrap();
    let [_, half] = [(false, 1e-5), (true, 4e-3)].map(|(f16, tolerance)| {
        let builder = Engine::builder().context(&context).f16(f16);
        let engine = builder.build_model(sketch.finish(outputs)).unwrap();
        let engine = builder.load_bytes(&engine.to_bytes().unwrap()).unwrap();
        for (found, expected) in run(&engine, inputs).unwrap().iter().zip(&expected) {
            assert_close(found, expected, tolerance * expected.finite_magnitudes().0);
        }
        engine
    });
    kernels(&half, inputs)
}

#[track_caller]
fn assert_starts(kernels: Vec<String>, expected: &[&str]) {
    assert_eq!(kernels[..expected.len().min(kernels.len())], *expected, "{kernels:?}");
    // The output may still be converted and put in order.
    assert!(kernels.len() <= expected.len() + 2, "{kernels:?}");
}

impl Sketch {
    /// An input whose channels alone are fixed.
    fn image(&mut self, channels: usize, rank: usize) -> ValueId {
        let x = self.input(F32, rank);
        self.model[x].shape.as_mut().unwrap()[1] = Dim::Fixed(channels);
        x
    }

    fn weights(&mut self, shape: &[usize]) -> ValueId {
        self.constant(noise(shape, self.model.values.len() as u64))
    }

    fn conv(&mut self, x: ValueId, shape: &[usize], attributes: &[(&str, Attribute)]) -> ValueId {
        let (weights, bias) = (self.weights(shape), self.weights(&shape[..1]));
        self.node("Conv", &[x, weights, bias], attributes)
    }

    fn silu(&mut self, x: ValueId) -> ValueId {
        let gate = self.node("Sigmoid", &[x], &[]);
        self.node("Mul", &[x, gate], &[])
    }
}

fn padded() -> (&'static str, Attribute) {
    ("pads", Ints(vec![1; 4]))
}

#[test]
fn odd_channels_take_one_dispatch_before_their_convolution() {
    let uneven = [
        ("strides", Ints(vec![1, 2])),
        ("dilations", Ints(vec![1, 2])),
        ("pads", Ints(vec![0, 2, 1, 1])),
    ];
    let same = [("strides", Ints(vec![2, 3])), ("auto_pad", Text("SAME_LOWER".into()))];
    let cases: [(&[usize], &[usize], &[_]); 4] = [
        (&[2, 3, 7, 9], &[8, 3, 2, 3], &uneven),
        (&[1, 3, 7, 10], &[8, 3, 4, 4], &same),
        (&[2, 10, 5, 4], &[12, 10, 3, 3], &[padded()]),
        (&[2, 1, 40], &[8, 1, 10], &[("strides", Ints(vec![5]))]),
    ];
    for (image, filters, attributes) in cases {
        let mut s = Sketch::new(17);
        let x = s.input(F32, image.len());
        let y = s.conv(x, filters, attributes);
        assert_starts(fused(&s, &[y], &[noise(image, 1)]), &["unfold_rows", "conv"]);
        let mut wrong = image.to_vec();
        wrong[1] += 1;
        assert!(s.run(&[y], &[noise(&wrong, 1)]).unwrap_err().to_string().contains("channels"));
    }
}

#[test]
fn squeeze_and_excite_is_two_dispatches() {
    for (channels, hidden, is_hard) in [(72, 6, false), (13, 300, true)] {
        let mut s = Sketch::new(17);
        let x = s.image(3, 4);
        let x = s.conv(x, &[channels, 3, 1, 1], &[]);
        let mean = match is_hard {
            true => s.node("GlobalAveragePool", &[x], &[]),
            false => s.node("ReduceMean", &[x], &[("axes", Ints(vec![-1, 2]))]),
        };
        let first = s.conv(mean, &[hidden, channels, 1, 1], &[]);
        let first = if is_hard { s.node("Relu", &[first], &[]) } else { s.silu(first) };
        let second = s.conv(first, &[channels, hidden, 1, 1], &[]);
        let gates = match is_hard {
            true => s.node("HardSigmoid", &[second], &[("alpha", Float(0.03))]),
            false => s.node("Sigmoid", &[second], &[]),
        };
        let y = s.node("Mul", &[gates, x], &[]);
        let kernels = fused(&s, &[y], &[noise(&[2, 3, 13, 15], 1)]);
        assert_starts(kernels, &["unfold_rows", "conv", "squeeze", "excite"]);
    }
}

#[test]
fn an_exported_group_norm_stays_channels_last() {
    let mut s = Sketch::new(17);
    let x = s.image(3, 4);
    let x = s.conv(x, &[16, 3, 1, 1], &[]);
    let (grouping, shape) = (s.constant(ints(&[0, 4, -1])), s.node("Shape", &[x], &[]));
    let (grouped, scale, bias) =
        (s.node("Reshape", &[x, grouping], &[]), s.weights(&[4]), s.weights(&[4]));
    let normed =
        s.node("InstanceNormalization", &[grouped, scale, bias], &[("epsilon", Float(0.1))]);
    let (normed, scale, bias) =
        (s.node("Reshape", &[normed, shape], &[]), s.weights(&[16, 1, 1]), s.weights(&[16, 1, 1]));
    let scaled = s.node("Mul", &[normed, scale], &[]);
    let shifted = s.node("Add", &[bias, scaled], &[]);
    let activated = s.silu(shifted);
    let y = s.conv(activated, &[8, 16, 1, 1], &[]);
    let mut kernels = fused(&s, &[y], &[noise(&[2, 3, 5, 6], 1)]);
    kernels.dedup();
    assert_starts(kernels, &["unfold_rows", "conv", "group_norm", "conv"]);
}

#[test]
fn scales_and_a_late_residual_join_the_convolution() {
    for groups in [1, 4, 16] {
        let mut s = Sketch::new(17);
        let x = s.image(3, 4);
        let x = s.conv(x, &[16, 3, 1, 1], &[]);
        let y = s.conv(x, &[16, 16 / groups, 3, 3], &[padded(), ("group", Int(groups as i64))]);
        let (scale, offset, two) =
            (s.weights(&[1, 16, 1, 1]), s.weights(&[16, 1, 1]), s.constant(floats(&[], &[2.0])));
        let y = [("Mul", scale), ("Add", offset), ("Div", two)]
            .iter()
            .fold(y, |y, &(op, other)| s.node(op, &[y, other], &[]));
        let y = s.silu(y);
        let y = s.node("Add", &[x, y], &[]);
        let y = s.conv(y, &[8, 16, 1, 1], &[]);
        assert_starts(
            fused(&s, &[y], &[noise(&[2, 3, 5, 6], 1)]),
            &["unfold_rows", "conv", "conv", "conv"],
        );
    }
}

#[test]
fn a_constant_along_another_axis_and_a_residual_that_widens_stay_apart() {
    let mut s = Sketch::new(17);
    let (x, wide) = (s.image(8, 4), s.input(F32, 5));
    let (y, by_column) = (s.conv(x, &[8, 8, 1, 1], &[]), s.weights(&[8]));
    let y = s.node("Mul", &[y, by_column], &[]);
    let y = s.conv(y, &[8, 8, 1, 1], &[]);
    let y = s.node("Add", &[y, wide], &[]);
    fused(&s, &[y], &[noise(&[1, 8, 3, 8], 1), noise(&[2, 2, 1, 1, 8], 2)]);
}

#[test]
fn parts_are_written_into_their_concatenation() {
    let mut s = Sketch::new(18);
    let x = s.image(3, 4);
    let coarse = s.conv(x, &[16, 3, 2, 2], &[("strides", Ints(vec![2, 2]))]);
    let (none, twice) =
        (s.constant(floats(&[0], &[])), s.constant(floats(&[4], &[1.0, 1.0, 2.0, 2.0])));
    let fine = s.node("Resize", &[coarse, none, twice], &[]);
    let both = s.conv(fine, &[32, 16, 1, 1], &[]);
    let halves = s.nodes("Split", &[Some(both)], &[("axis", Int(1)), ("num_outputs", Int(2))], 2);
    let inner = s.conv(halves[1], &[16, 16, 3, 3], &[padded()]);
    let inner = s.node("Relu", &[inner], &[]);
    let sum = s.node("Add", &[halves[1], inner], &[]);
    let mut joined = |parts: &[ValueId]| {
        let whole = s.node("Concat", parts, &[("axis", Int(1))]);
        (s.conv(whole, &[16, 16 * parts.len(), 1, 1], &[]), whole)
    };
    let (y, _) = joined(&[fine, halves[0], halves[1], sum]);
    // One part twice, and halves in the wrong order, are copied.
    let (z, whole) = joined(&[sum, halves[1], halves[0], sum, y]);
    let input = [noise(&[2, 3, 6, 8], 1)];
    let expected = ["unfold_rows", "conv", "copy_from", "conv", "conv", "conv"];
    assert_starts(fused(&s, &[y], &input), &expected);
    assert!(fused(&s, &[z, whole, both], &input).contains(&"concat".into()));
}

#[test]
fn the_phases_of_a_transposed_convolution_copy_no_filters() {
    let mut s = Sketch::new(17);
    let x = s.image(3, 4);
    let (x, filters) = (s.conv(x, &[16, 3, 1, 1], &[]), s.weights(&[16, 24, 3, 4]));
    let y = s.node("ConvTranspose", &[x, filters], &[("strides", Ints(vec![1, 2])), padded()]);
    let kernels = fused(&s, &[y], &[noise(&[1, 3, 5, 6], 1)]);
    assert_starts(kernels, &["unfold_rows", "conv", "conv", "conv"]);
}

/// A `clip` that never acts takes the path of matmuls and element-wise kernels.
#[test]
fn a_recurrent_step_is_one_dispatch() {
    for (op, gates, hidden, batch) in [("LSTM", 4, 12, 5), ("GRU", 3, 7, 1), ("RNN", 1, 260, 2)] {
        let (steps, states) = (3, if op == "LSTM" { 2 } else { 1 });
        let lengths =
            Array::from_ints(I32, &[batch], (0..batch as i64).map(|row| (row + 2) % 4)).unwrap();
        let mut inputs = vec![noise(&[steps, batch, 4], 1), lengths];
        inputs.extend((0..states).map(|seed| noise(&[2, batch, hidden], 2 + seed)));
        let [usual, clipped] = [None, Some(("clip", Float(1e9)))].map(|clip| {
            let mut s = Sketch::new(14);
            let given = Vec::from_iter(inputs.iter().map(|x| s.input(x.dtype(), x.shape().len())));
            let shapes: [&[usize]; 3] =
                [&[2, gates * hidden, 4], &[2, gates * hidden, hidden], &[2, 2 * gates * hidden]];
            let all = [&given[..1], &shapes.map(|shape| s.weights(shape)), &given[1..]].concat();
            let mut attributes = vec![("direction", Text("bidirectional".into()))];
            attributes.extend(
                clip.into_iter().chain((op == "GRU").then_some(("linear_before_reset", Int(1)))),
            );
            let outputs = s.nodes(
                op,
                &Vec::from_iter(all.into_iter().map(Some)),
                &attributes,
                1 + states as usize,
            );
            (s, outputs)
        });
        let [found, expected] =
            [&usual, &clipped].map(|(s, outputs)| s.run(outputs, &inputs).unwrap());
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_close(found, expected, 2e-4));
        let kernels = fused(&usual.0, &usual.1, &inputs);
        assert_eq!(kernels.iter().filter(|name| *name == "recurrent_step").count(), steps);
    }
}
