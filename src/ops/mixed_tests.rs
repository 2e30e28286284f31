//! What only the engine asks of the kernels: results of another type, reports of overflow, and
//! ONNX's NaN for attention's rows. Each case runs on every kernel that tuning could choose, except
//! where `on_each_tile` says otherwise.

use std::sync::Arc;

use super::{NanRows, compiles_slowly, matrix_units};
use crate::DType::{self, BF16, F16, F32};
use crate::runtime::checking_overflow;
use crate::tests::skip;
use crate::{
    AttentionOptions, Context, ContextConfig, ConvOptions, Epilogue, Error, NormOptions,
    PackedWeights, Result, Tensor,
};

/// One of its own, since the faults would reach other tests' `synchronize`.
fn context() -> Context {
    Context::new(crate::context().unwrap().adapter(), ContextConfig::default()).unwrap()
}

/// Runs `body` on every kernel, but only on the default if a software device has matrix units.
fn on_each_tile(context: &Context, mut body: impl FnMut(usize) -> Result<()>) {
    if compiles_slowly(context) && matrix_units(context, F16).is_some() {
        skip("all kernels but the default, which a software device compiles for minutes");
        return body(0).unwrap();
    }
    context.for_each_kernel(body).unwrap();
}

/// Small whole numbers, whose sums are exact.
fn whole(context: &Context, shape: &[usize], dtype: DType) -> Tensor {
    let items = (0..shape.iter().product::<usize>()).map(|i| (i * i % 251 % 5) as f32 - 2.0);
    Tensor::from_slice(context, &Vec::from_iter(items), shape).unwrap().cast(dtype).unwrap()
}

fn floats(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.cast(F32)?.to_vec()
}

/// `model` with `value` as its last element.
fn ending_in(model: &Tensor, value: f32) -> Tensor {
    let mut items = floats(model).unwrap();
    *items.last_mut().unwrap() = value;
    Tensor::from_slice(model.context(), &items, model.shape()).unwrap()
}

fn checked(work: impl FnOnce() -> Result<Tensor>) -> Result<Vec<f32>> {
    floats(&checking_overflow(Some(&Arc::from("too large")), work)?)
}

#[track_caller]
fn assert_overflows(outcome: Result<Vec<f32>>) {
    assert!(matches!(outcome, Err(Error::Kernel { reason }) if reason == "too large"));
}

type Multiply = fn(&Tensor, &Tensor, Epilogue) -> Result<Tensor>;

#[test]
fn sums_are_stored_in_either_type_and_an_overflow_is_reported() {
    let context = context();
    let matmul: Multiply = Tensor::matmul_with;
    let packed: Multiply = |a, b, epilogue| a.matmul_weights(&PackedWeights::new(b)?, epilogue);
    let conv: Multiply = |a, b, epilogue| {
        let options = ConvOptions::new().padding(1).groups(a.shape()[1] / b.shape()[1]);
        a.channels_last()?.conv_with(b, &options, epilogue)
    };
    let transposed: Multiply =
        |a, b, epilogue| a.conv_transpose_with(b, &ConvOptions::new().stride(3), epilogue);
    let cases: [(Multiply, &[usize], &[usize]); 7] = [
        (matmul, &[3, 40], &[40, 24]),
        (matmul, &[35, 40], &[40, 24]),
        (matmul, &[5, 17_000], &[17_000, 7]),
        (packed, &[19, 64], &[64, 36]),
        (conv, &[1, 8, 5, 6], &[16, 8, 3, 3]),
        (conv, &[1, 8, 5, 6], &[8, 1, 3, 3]),
        (transposed, &[1, 8, 3, 3], &[8, 8, 2, 2]),
    ];
    for (multiply, left, right) in cases {
        let [a, b] = [left, right].map(|shape| whole(&context, shape, F16));
        let sums = multiply(&a.cast(F32).unwrap(), &b.cast(F32).unwrap(), Epilogue::new()).unwrap();
        let bias = Tensor::full_as(&context, [sums.shape()[1]], 1, F16).unwrap();
        let mut exact = floats(&sums.add(1).unwrap()).unwrap();
        let zeros = Tensor::zeros(&context, sums.shape(), F32).unwrap();
        let residual = ending_in(&zeros, 1e6);
        *exact.last_mut().unwrap() += 1e6;
        let with = |residual, dtype| {
            let epilogue = Epilogue::new().bias(&bias).residual(residual).output(dtype);
            checked(|| multiply(&a, &b, epilogue))
        };
        let infinite = ending_in(&zeros, f32::INFINITY);
        let each = |_| -> Result<()> {
            assert_eq!(with(&residual, F32)?, exact, "{left:?}");
            assert_overflows(with(&residual, F16));
            assert_eq!(with(&infinite, F16)?.last(), Some(&f32::INFINITY));
            Ok(())
        };
        on_each_tile(&context, each);
    }
}

#[test]
fn a_norm_reads_one_type_and_writes_another() {
    let context = context();
    for len in [3, 64, 9001] {
        let (x, ones) =
            (whole(&context, &[3, len], F32), Tensor::full(&context, [len], 1f32).unwrap());
        let exact = floats(&x.rms_norm(-1, NormOptions::new(0.0)).unwrap()).unwrap();
        let (large, large_weight) = (x.mul(1e6).unwrap(), ending_in(&ones, 1e6));
        let with = |weight| {
            checked(|| large.rms_norm(-1, NormOptions::new(0.0).weight(weight).output(F16)))
        };
        let each = |_| -> Result<()> {
            assert!(with(&ones)?.iter().zip(&exact).all(|(a, b)| (a - b).abs() < 2e-3));
            assert_overflows(with(&large_weight));
            let masked = Tensor::full(&context, [1, len], f32::NEG_INFINITY)?;
            let rows = Tensor::concat(&[masked, x.clone()], 0)?;
            for logarithm in [false, true] {
                let found = floats(&rows.strict_softmax(-1, logarithm, F32)?)?;
                assert!(found.iter().enumerate().all(|(at, p)| p.is_nan() == (at < len)));
            }
            Ok(())
        };
        context.for_each_kernel(each).unwrap();
    }
}

#[test]
fn a_cast_overflows_from_just_the_value_that_rounds_to_infinity() {
    let context = context();
    let first = [(F16, 65520.0), (BF16, f32::from_bits(0x7f7f_8000))];
    for ((dtype, first), len) in first.into_iter().flat_map(|case| [(case, 5), (case, 4096)]) {
        let ones = Tensor::full(&context, [len], 1f32).unwrap();
        let cast = |value| checked(|| ending_in(&ones, value).expr().cast(dtype).eval());
        assert!(cast(first.next_down()).unwrap()[len - 1].is_finite());
        assert!(cast(f32::NAN).is_ok() && cast(f32::NEG_INFINITY).is_ok());
        [first, -first, f32::MAX].into_iter().for_each(|value| assert_overflows(cast(value)));
        // What lies past a view's end is not looked at.
        let view = ending_in(&ones, first).slice(0, ..len - 1).unwrap();
        assert!(checked(|| view.expr().cast(dtype).eval()).is_ok());
    }
}

#[test]
fn attention_gives_each_kind_of_nan_row_what_was_asked() {
    let context = context();
    // Query 0 is fully masked, 1 has a NaN score, and 2 has the least f32 for a mask.
    for (dtype, keys) in [(F32, 9), (F16, 9), (F16, 600)] {
        let rows = [f32::NEG_INFINITY, 0.0, f32::MIN, 0.0];
        let mut mask = Vec::from_iter(rows.iter().flat_map(|&term| vec![term; keys]));
        mask[keys + 3] = f32::NAN;
        let mask = Tensor::from_slice(&context, &mask, [4, keys]).unwrap();
        let [q, k] = [4, keys].map(|len| whole(&context, &[len, 8], dtype));
        let ones = Tensor::full(&context, [keys, 8], 1f32).unwrap();
        let v = ending_in(&ones, f32::NAN).cast(dtype).unwrap();
        let expected = [
            (NanRows::ZeroIfMasked, [0.0, f32::NAN]),
            (NanRows::Kept, [f32::NAN, f32::NAN]),
            (NanRows::Zero, [0.0, 0.0]),
        ];
        let each = |_| -> Result<()> {
            for (nan_rows, [masked, poisoned]) in expected {
                let options = AttentionOptions::new().mask(&mask).nan_rows(nan_rows);
                let found = floats(&q.attention(&k, &v, options)?)?;
                for (row, expected) in found.chunks(8).zip([masked, poisoned, 1.0, 1.0]) {
                    let close =
                        |x: &f32| (x - expected).abs() < 2e-3 || x.is_nan() && expected.is_nan();
                    assert!(row[..7].iter().all(close), "{nan_rows:?} {dtype} {keys}: {found:?}");
                    // A value that is NaN stays so, even under a weight of zero.
                    assert!(row[7].is_nan() || nan_rows == NanRows::ZeroIfMasked, "{found:?}");
                }
            }
            Ok(())
        };
        on_each_tile(&context, each);
    }
}

#[test]
fn a_convolution_adds_a_late_residual_between_channels_of_one_image() {
    let context = context();
    let (image, weights) =
        (whole(&context, &[2, 24, 3, 5], F16), whole(&context, &[8, 8, 3, 3], F16));
    let part = |image: &Tensor, index: usize| image.slice(1, 8 * index..8 * (index + 1)).unwrap();
    let options = ConvOptions::new().padding(1);
    let sums =
        part(&image, 1).cast(F32).unwrap().conv(&weights.cast(F32).unwrap(), &options).unwrap();
    let result = sums.expr().relu().cast(F16).add(part(&image, 0)).eval().unwrap();
    let exact =
        floats(&Tensor::concat(&[part(&image, 0), part(&image, 1), result], 1).unwrap()).unwrap();
    let each = |_| -> Result<()> {
        let image = image.channels_last()?;
        let skip = part(&image, 0);
        let epilogue =
            Epilogue::new().residual(&skip).late_residual(true).activation(crate::Activation::Relu);
        part(&image, 1).conv_into(&weights, &options, epilogue, &part(&image, 2))?;
        assert_eq!(floats(&image)?, exact);
        Ok(())
    };
    on_each_tile(&context, each);
}
