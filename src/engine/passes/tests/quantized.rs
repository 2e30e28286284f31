//! Quantised layers and weights, against the same nodes with no pass applied.

use super::*;
use crate::DType::{self, I8, I32, I64, U8};

fn levels(dtype: DType, shape: &[usize], range: std::ops::Range<i64>) -> Array {
    let mut random = fastrand::Rng::with_seed(shape.len() as u64);
    Array::from_ints(dtype, shape, (0..shape.iter().product()).map(|_| random.i64(range.clone())))
        .unwrap()
}

/// Powers of two, with which floats compute what integers do.
fn scales(shape: &[usize], least: f64) -> Array {
    Array::from_floats(
        F32,
        shape,
        (0..shape.iter().product()).map(|i| least * f64::from(1 << (i % 3))),
    )
    .unwrap()
}

fn optimised(model: &mut Model) {
    optimise(model, &crate::context().unwrap()).unwrap();
}

impl Sketch {
    fn dequantised(
        &mut self,
        parts: &[Array],
        attributes: &[(&str, crate::engine::model::Attribute)],
    ) -> ValueId {
        let parts = Vec::from_iter(parts.iter().map(|part| self.constant(part.clone())));
        self.node("DequantizeLinear", &parts, attributes)
    }

    /// `x` through `u8` and back.
    fn rounded(&mut self, x: ValueId, step: f64, zero: i64) -> ValueId {
        let [step, zero] =
            [scales(&[], step), levels(U8, &[], zero..zero + 1)].map(|array| self.constant(array));
        let levels = self.node("QuantizeLinear", &[x, step, zero], &[]);
        self.node("DequantizeLinear", &[levels, step, zero], &[])
    }
}

#[test]
fn weights_stay_quantised_on_the_device_and_in_plans() {
    let [k, n] = [80, 67];
    let by_blocks = |axis, size| vec![("axis", Int(axis)), ("block_size", Int(size))];
    let cases = [
        (vec![levels(I8, &[k, n], -8..8), scales(&[3, n], 0.01)], by_blocks(0, 32), 0.8),
        (
            vec![levels(U8, &[k, n], 0..16), scales(&[k, 2], 0.01), levels(U8, &[k, 2], 0..16)],
            by_blocks(1, 48),
            0.8,
        ),
        (vec![levels(U8, &[k, n], 0..256), scales(&[], 0.001)], vec![], 1.1),
        (
            vec![levels(I8, &[k, n], -128..128), scales(&[n], 0.001), levels(I8, &[n], -9..9)],
            vec![],
            1.1,
        ),
    ];
    for (parts, attributes, most_bytes) in cases {
        let mut s = Sketch::new(21);
        let (x, weights) = (s.input(F32, 2), s.dequantised(&parts, &attributes));
        let y = s.node("MatMul", &[x, weights], &[]);
        let inputs = [noise(&[3, k], 1)];
        assert_eq!(after(&s, &[y], &inputs, optimised), ["vkiln.Blocks", "MatMul"]);

        let (expected, engine) = (s.run(&[y], &inputs).unwrap(), s.build(&[y], true).unwrap());
        let plan = engine.to_bytes().unwrap();
        assert!(
            engine.weight_bytes() as f64 <= most_bytes * (k * n) as f64 && plan.len() < 2 * k * n
        );
        let loaded = Engine::builder().load_bytes(&plan).unwrap();
        assert_close(&run(&loaded, &inputs).unwrap()[0], &run(&engine, &inputs).unwrap()[0], 0.0);
        assert_close(&run(&loaded, &inputs).unwrap()[0], &expected[0], 5e-3);
    }
}

#[test]
fn a_tied_table_is_looked_up_and_multiplied_by() {
    let mut s = Sketch::new(21);
    let ids = s.input(I64, 2);
    let table = s.dequantised(
        &[levels(I8, &[70, 64], -8..8), scales(&[70, 2], 0.01)],
        &[("block_size", Int(32))],
    );
    let (rows, transposed) =
        (s.node("Gather", &[table, ids], &[]), s.node("Transpose", &[table], &[]));
    let y = s.node("MatMul", &[rows, transposed], &[]);
    let left = after(&s, &[y], &[levels(I64, &[2, 3], -70..70)], optimised);
    assert_eq!(left, ["vkiln.Blocks", "vkiln.Blocks", "Gather", "MatMul"]);
    assert!(s.build(&[y], false).unwrap().weight_bytes() < 70 * 64);
}

#[test]
fn weights_that_f16_cannot_hold_are_multiplied_in_f32() {
    for step in [1e-9, 4096.0] {
        let mut s = Sketch::new(21);
        let (x, weights) = (
            s.input(F32, 2),
            s.dequantised(&[levels(I8, &[64, 64], -128..128), scales(&[], step)], &[]),
        );
        let y = s.node("MatMul", &[x, weights], &[]);
        let [plain, half] = [false, true]
            .map(|f16| run(&s.build(&[y], f16).unwrap(), &[noise(&[12, 64], 1)]).unwrap());
        assert_close(&half[0], &plain[0], 0.0);
    }
}

#[test]
fn a_layer_between_quantisers_is_an_integer_layer_if_its_bias_counts_in_its_steps() {
    let cases = [("Conv", &[8, 4, 3][..], "QLinearConv"), ("Gemm", &[8, 4], "vkiln.QLinearGemm")];
    for ((op, shape, fused), bias_factor) in
        cases.into_iter().flat_map(|case| [(case, 1.0), (case, 2.0)])
    {
        let mut s = Sketch::new(21);
        let x = s.input(F32, shape.len());
        let x = s.rounded(x, 1.0 / 64.0, 100);
        let weights =
            s.dequantised(&[levels(I8, shape, -9..9), scales(&[8], 0.125)], &[("axis", Int(0))]);
        let bias = s.dequantised(
            &[levels(I32, &[8], -99..99), scales(&[8], bias_factor / 512.0)],
            &[("axis", Int(0))],
        );
        let y = s.node(
            op,
            &[x, weights, bias],
            &Vec::from_iter((op == "Gemm").then_some(("transB", Int(1)))),
        );
        let y = s.node("Relu", &[y], &[]);
        let y = s.rounded(y, 1.0 / 32.0, 0);
        let left = after(&s, &[y], &[noise(&[5, 4, 6][..shape.len()], 1)], optimised);
        assert_eq!(
            left == ["QuantizeLinear", fused, "DequantizeLinear"],
            bias_factor == 1.0,
            "{left:?}"
        );
    }
}

#[test]
fn a_dynamic_matmul_takes_its_scales_and_an_epilogue() {
    // The kernel takes no scale for each row.
    for (rows, scale) in
        [(3, scales(&[8], 1e-3)), (1100, scales(&[], 1e-3)), (3, scales(&[3, 1], 1e-3))]
    {
        let mut s = Sketch::new(13);
        let x = s.input(F32, 2);
        let dynamic = s.nodes("DynamicQuantizeLinear", &[Some(x)], &[], 3);
        let [weights, scale] =
            [levels(I8, &[16, 8], -128..128), scale].map(|array| s.constant(array));
        let sums = s.node("MatMulInteger", &[dynamic[0], weights, dynamic[2]], &[]);
        let (sums, factor) =
            (s.node("Cast", &[sums], &[("to", Int(1))]), s.node("Mul", &[dynamic[1], scale], &[]));
        let y = s.node("Mul", &[sums, factor], &[]);
        let y = s.with_noise("Add", y, &[8]);
        let y = s.node("Relu", &[y], &[]);
        assert_eq!(
            after(&s, &[y], &[noise(&[rows, 16], 1)], optimised),
            ["DynamicQuantizeLinear", "vkiln.IntegerMatMul"]
        );
    }
}

#[test]
fn dynamic_levels_follow_the_formula_in_any_size_and_order() {
    let mut s = Sketch::new(13);
    let x = s.input(F32, 3);
    let x = s.node("Transpose", &[x], &[("perm", Ints(vec![1, 2, 0]))]);
    let outputs = [s.nodes("DynamicQuantizeLinear", &[Some(x)], &[], 3), vec![x]].concat();
    for shape in [[3, 5, 7], [31, 23, 29]] {
        let found = s.run(&outputs, &[noise(&shape, 2)]).unwrap();
        let x = Vec::from_iter(found[3].floats().map(|x| x as f32));
        let (low, high) = x.iter().fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
        let step = (high - low) / 255.0;
        let zero = (-low / step).round_ties_even();
        assert_eq!(
            [1, 2].map(|output| found[output].single()),
            [step, zero].map(|x| Some(x.into()))
        );
        assert!(
            found[0]
                .ints()
                .eq(x.iter().map(|x| ((x / step).round_ties_even() + zero) as u8 as i64))
        );
    }
}

#[test]
fn quantised_matrices_with_one_input_are_joined_if_they_are_quantised_alike() {
    let mut s = Sketch::new(21);
    let x = s.input(F32, 2);
    let mut layer = |n, least: i64, block_len: usize| {
        let by_block = [64 / block_len, n];
        let parts = [
            levels(U8, &[64, n], least..16),
            scales(&by_block, 0.01),
            levels(U8, &by_block, least..16),
        ];
        let weights =
            s.dequantised(&parts, &[("axis", Int(0)), ("block_size", Int(block_len as i64))]);
        s.node("MatMul", &[x, weights], &[])
    };
    let [gate, up, q, k, other] = [(64, 0, 32), (64, 1, 32), (72, 2, 32), (80, 3, 32), (72, 4, 16)]
        .map(|(n, least, block_len)| layer(n, least, block_len));
    let gate = s.node("Relu", &[gate], &[]);
    let outputs = [s.node("Mul", &[gate, up], &[]), q, k, other];
    for rows in [1, 20] {
        let inputs = [noise(&[rows, 64], 1)];
        let left = after(&s, &outputs, &inputs, optimised);
        let count = |part: &str| left.iter().filter(|op| op.ends_with(part)).count();
        assert_eq!(["Blocks", "MatMul", "Split"].map(count), [3, 3, 1], "{left:?}");

        let (expected, engine) =
            (s.run(&outputs, &inputs).unwrap(), s.build(&outputs, true).unwrap());
        let loaded = Engine::builder().load_bytes(&engine.to_bytes().unwrap()).unwrap();
        for (found, expected) in run(&loaded, &inputs).unwrap().iter().zip(&expected) {
            assert_close(found, expected, 5e-3);
        }
    }
}

#[test]
fn matrices_that_share_their_levels_but_not_their_length_are_joined_apart() {
    let mut s = Sketch::new(1);
    let parts = [0, 1].map(|least| {
        [levels(U8, &[8, 2, 16], least..256), scales(&[16], 0.01)].map(|part| s.constant(part))
    });
    let mut outputs = Vec::new();
    for k in [64, 56] {
        let (x, attributes) =
            (s.input(F32, 2), [("K", Int(k)), ("N", Int(8)), ("block_size", Int(32))]);
        outputs.extend(parts.map(|[levels, scales]| {
            s.node("com.microsoft.MatMulNBits", &[x, levels, scales], &attributes)
        }));
    }
    let found =
        run(&s.build(&outputs, false).unwrap(), &[noise(&[1, 64], 1), noise(&[1, 56], 2)]).unwrap();
    assert!(found.iter().all(|result| result.shape() == [1, 8]));
}
