use super::*;
use crate::engine::model::Attribute::Int;
use crate::engine::testing::{assert_close, floats, noise};

fn bytes(shape: &[usize], item: impl Fn(usize) -> u8) -> Array {
    Array::new(DType::U8, shape, (0..shape.iter().product()).map(item).collect()).unwrap()
}

const N_BITS: Attributes = &[("K", Int(40)), ("N", Int(5)), ("block_size", Int(16))];

#[test]
fn four_bit_blocks_have_their_zero_points_two_to_a_byte() {
    let (x, scales) = (noise(&[2, 40], 1), noise(&[15], 2));
    let (levels, zeros) = (bytes(&[5, 3, 8], |i| (i * 37) as u8), bytes(&[10], |i| (i * 91) as u8));
    let nibble =
        |all: &Array, index: usize| f64::from(all.bytes()[index / 2] >> (index % 2 * 4) & 15);
    let expected = tabulate([2, 5], |[row, n]| {
        let weight = |k: usize| {
            (nibble(&levels, n * 48 + k) - nibble(&zeros, n * 4 + k / 16))
                * scales.float(n * 3 + k / 16)
        };
        (0..40).map(|k| at(&x, &[row, k]) * weight(k)).sum()
    });
    let found = run("MatMulNBits", &[&x, &levels, &scales, &zeros].map(Some), N_BITS, 1).unwrap();
    assert_close(&found[0], &expected, 1e-4);
}

#[test]
fn blocks_that_do_not_fit_their_attributes_are_refused() {
    let (x, scales, levels) = (noise(&[2, 40], 1), noise(&[15], 2), bytes(&[5, 3, 8], |_| 0));
    let cases = [
        ("K", 1 << 30),
        ("N", 7),
        ("N", 0),
        ("bits", 3),
        ("bits", 8),
        ("block_size", 24),
        ("block_size", -16),
        ("weight_prepacked", 1),
    ];
    for (name, value) in cases {
        let attributes = [N_BITS, &[(name, Int(value))]].concat();
        let error =
            run("MatMulNBits", &[&x, &levels, &scales].map(Some), &attributes, 1).expect_err(name);
        assert!(error.to_string().contains("node \"n"), "{error}");
    }
}

#[test]
fn a_q_linear_sum_is_rounded_to_even_and_saturates() {
    let (a, b) = (bytes(&[4], |i| [1, 3, 200, 0][i]), bytes(&[4], |i| [10, 10, 255, 0][i]));
    let (half, one, ten) = (floats(&[], &[0.5]), floats(&[], &[1.0]), bytes(&[], |_| 10));
    let inputs = [Some(&a), Some(&half), None, Some(&b), Some(&one), Some(&ten), Some(&one), None];
    assert_eq!(run("QLinearAdd", &inputs, &[], 1).unwrap(), [bytes(&[4], |i| [0, 2, 255, 0][i])]);
}

#[test]
fn a_table_may_be_a_view_of_a_matmuls_weights_and_is_stored_once() {
    let mut s = Sketch::new(1);
    let (ids, attributes) =
        (s.input(DType::I32, 1), [("K", Int(64)), ("N", Int(99)), ("block_size", Int(32))]);
    let [levels, scales, shape] =
        [bytes(&[99, 2, 16], |i| (i * 37) as u8), noise(&[99, 2], 2), testing::ints(&[99, 32])]
            .map(|array| s.constant(array));
    s.opset = 21;
    let table = s.node("Reshape", &[levels, shape], &[]);
    s.opset = 1;
    let rows =
        s.node("com.microsoft.GatherBlockQuantized", &[table, ids, scales], &attributes[2..]);
    let y = s.node("com.microsoft.MatMulNBits", &[rows, levels, scales], &attributes);
    let plan = s.build(&[rows, y], false).unwrap().to_bytes().unwrap();
    let engine = crate::engine::Engine::builder().load_bytes(&plan).unwrap();
    assert_eq!(engine.weight_bytes(), 99 * (32 + 8));
    let found = testing::run(&engine, &[int32(&[1], &[7])]).unwrap();
    assert!((found[1].float(7) - found[0].floats().map(|x| x * x).sum::<f64>()).abs() < 1e-2);
}
