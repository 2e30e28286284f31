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
            q().reshape([8, 4]), q().swap_dims(0, 1), q().permute([1, 0]), q().flip([1]),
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
