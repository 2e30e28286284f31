//! Quantised tensors.

use burn::tensor::TensorPrimitive::QFloat;
use burn::tensor::quantization::{
    QuantLevel, QuantScheme, QuantStore, QuantValue, QuantizationParameters,
};

use crate::compare::*;

fn schemes() -> [QuantScheme; 3] {
    let usual = QuantScheme::default().with_store(QuantStore::Native);
    [
        usual.with_value(QuantValue::Q8S),
        usual.with_value(QuantValue::Q4F),
        usual.with_value(QuantValue::Q8S).with_level(QuantLevel::block([4])),
    ]
}

cases! { @plain i;
    through_the_host: schemes().map(|scheme| {
        let data = i.floats([3, 8]).quantize_dynamic(&scheme).into_data();
        let again = Tensor::<B, 2>::from_data(data.clone(), (&i.device, data.dtype));
        (data, again.to_device(&i.device).dequantize())
    });
    halves_go_away_from_zero: {
        let values = [0.25, -0.25, 0.75, 0.2499, 1e9, f32::NEG_INFINITY];
        let x = Tensor::<B, 1>::from_floats(values, &i.device);
        let scales = Tensor::from_floats([0.5], &i.device);
        x.quantize(&schemes()[0], QuantizationParameters { scales }).into_data()
    };
    zeros: Tensor::<B, 1>::zeros([8], &i.device).quantize_dynamic(&schemes()[2]).dequantize();
    rearranged: schemes().map(|scheme| {
        let q = || i.floats([4, 8]).quantize_dynamic(&scheme);
        [
            q().reshape([8, 4]), q().flip([1]),
            q().slice(s![1..2]).expand([3, 8]), q().select(0, i.ints([5], 0..4)),
            q().gather(1, i.ints([4, 4], 0..8)),
        ].map(Tensor::dequantize)
    });
    expanded: {
        // `Tensor::expand` dequantises first.
        let row = i.floats([1, 8]).quantize_dynamic(&schemes()[0]).into_primitive();
        let QFloat(row) = row else { unreachable!() };
        Tensor::<B, 2>::from_primitive(QFloat(B::q_expand(row, [3, 8].into()))).dequantize()
    };
    arithmetic: {
        let q = || i.floats([4, 4]).quantize_dynamic(&schemes()[0]);
        [q().matmul(q()), q() + q(), q().sum_dim(1)].map(Tensor::dequantize)
    };
}

#[test]
fn a_part_that_is_no_whole_blocks_gets_one_scale() {
    let x = Inputs::<Vkiln>::new().floats([3, 4]);
    let part = x.clone().quantize_dynamic(&schemes()[2]).slice(s![.., ..1]).dequantize();
    assert_alike(&[part.into_data()], &[x.slice(s![.., ..1]).into_data()], 2.0 / 127.0);
}

/// With 8 and 4 bits: one scale, blocks that the kernels take, and blocks that they do not.
fn each_layout() -> impl Iterator<Item = QuantScheme> {
    let levels = [QuantLevel::Tensor, QuantLevel::block([32]), QuantLevel::block([4])];
    schemes()
        .into_iter()
        .take(2)
        .flat_map(move |scheme| levels.map(|level| scheme.with_level(level)))
}

#[test]
fn packed_matrices_hold_the_values_of_the_cpu_backend() {
    for scheme in each_layout() {
        // Quantised once: a block's extreme is a tie, which the backends may round apart.
        let expected = Inputs::<Flex>::new().floats([67, 64]).quantize_dynamic(&scheme);
        let data = expected.to_data();
        let q = Tensor::<Vkiln, 2>::from_data(data.clone(), (&Default::default(), data.dtype));
        assert_eq!(q.to_data(), data, "{scheme:?}");
        assert_alike(&[q.dequantize().into_data()], &[expected.dequantize().into_data()], 1e-6);
    }
}

#[test]
fn transposing_changes_no_value() {
    let i = Inputs::<Vkiln>::new();
    for (scheme, shape) in
        each_layout().flat_map(|scheme| [[3, 32], [67, 64]].map(|shape| (scheme, shape)))
    {
        let q = i.floats(shape).quantize_dynamic(&scheme);
        let (transposed, expected) =
            (q.clone().transpose(), items(q.clone().dequantize().transpose()));
        let data = transposed.clone().into_data();
        let stored = Tensor::<Vkiln, 2>::from_data(data.clone(), (&i.device, data.dtype));
        assert_eq!(items(stored.dequantize()), expected, "{scheme:?}");
        assert_eq!(items(transposed.clone().reshape([-1]).dequantize()), expected, "{scheme:?}");
        assert_eq!(
            items(q.clone().unsqueeze::<3>().permute([2, 0, 1]).dequantize()),
            expected,
            "{scheme:?}"
        );
        assert_eq!(transposed.transpose().into_data(), q.into_data(), "{scheme:?}");
    }
}

#[test]
fn matmuls_read_four_bits_as_they_are() {
    const SIDE: usize = 256;
    let (context, device) = private(Default::default());
    let ramp = |len: usize| {
        Tensor::<Vkiln, 1>::from_floats(
            &Vec::from_iter((0..len).map(|i| (i as f32).sin()))[..],
            &device,
        )
    };
    for level in [QuantLevel::Tensor, QuantLevel::block([64])] {
        let x = ramp(2 * SIDE).reshape([2, SIDE]);
        let in_use =
            || <Vkiln>::sync(&device).map(|()| context.memory_stats().in_use as usize).unwrap();
        let before = in_use();
        let q = ramp(SIDE * SIDE)
            .reshape([SIDE, SIDE])
            .quantize_dynamic(&schemes()[1].with_level(level));
        assert!(in_use() - before < SIDE * SIDE * 3 / 4, "{} bytes", in_use() - before);
        for weights in [q.clone(), q.transpose()] {
            let expected = [x.clone().matmul(weights.clone().dequantize() + 0.0).into_data()];
            context.start_profiling().unwrap();
            let results = [
                x.clone().matmul(weights.clone()),
                burn::tensor::module::linear(x.clone(), weights.clone(), None),
                x.clone().unsqueeze::<3>().matmul(weights.unsqueeze()).squeeze_dim(0),
            ];
            let profile = context.stop_profiling().unwrap();
            assert!(profile.entries().iter().all(|entry| entry.name() != "quantized_unpack"));
            results
                .into_iter()
                .for_each(|found| assert_alike(&[found.into_data()], &expected, 1e-4));
        }
    }
}
