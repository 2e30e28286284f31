//! Convolutions into a given tensor, which is each case's first input.

use vkiln::DType::{BF16, F16, F32};
use vkiln::{Activation, ConvOptions, Epilogue};

use super::super::window::{Order, windows};
use super::problem::{Conv, Method, conv};
use super::{aligned, usual_type};
use crate::array::Array;
use crate::case::{Case, Table, Tensors};
use crate::input::{Input, random};

/// The positions among a case's inputs of the source, the weights, the bias and the residual.
type Roles = [usize; 4];
const APART: Roles = [1, 2, 3, 4];
const ACCUMULATES: Roles = [1, 2, 3, 0];
const IN_PLACE: Roles = [0, 2, 3, 4];

fn add<'a>(
    table: &'a mut Table,
    name: String,
    (conv, method): (&Conv, Method),
    inputs: Vec<Input>,
    roles: Roles,
) -> &'a mut Case {
    let ([plain, transposed], conv) = (conv.options(), conv.clone());
    let operator = move |x: &Tensors| {
        let [source, weights, bias, residual] = roles.map(|i| &x[i]);
        let end = Epilogue::new().bias(bias).residual(residual).activation(Activation::Relu);
        match method {
            Method::Fused => source.conv_into(weights, &plain, end, &x[0]),
            _ => source.conv_transpose_into(weights, &transposed, end, &x[0]),
        }
    };
    let expected = move |x: &[Array]| conv.reference(method, &roles.map(|i| x[i].clone()));
    table.updates(name, inputs, operator, expected)
}

pub fn cases(table: &mut Table) {
    let same = || windows(&[6, 8], &[3]).padding(&[1]);
    let upsampling = windows(&[8, 8], &[4]).stride(&[2]).padding(&[1]);
    let convs = [
        ("implicit-gemm", conv(2, [16, 16], 1, same()), Method::Fused),
        ("direct", conv(2, [6, 4], 1, same()), Method::Fused),
        ("depthwise", conv(2, [8, 8], 8, same()), Method::Fused),
        ("transposed", conv(2, [16, 16], 1, upsampling), Method::TransposedFused),
        ("split-k-gemm", conv(1, [520, 16], 1, windows(&[4, 5], &[1])), Method::Fused),
        ("split-k", conv(1, [8200, 4], 1, windows(&[1, 2], &[1])), Method::Fused),
    ];
    for ((group, conv, method), order) in convs.iter().flat_map(|c| Order::BOTH.map(|o| (c, o))) {
        let dtype = usual_type(order);
        let operands = conv.inputs(*method, dtype, [order; 2]);
        let dense = |order: Order| order.random(dtype, &operands[3].shape());
        let mut targets = vec![
            ("dense", dense(order), APART),
            ("accumulates", dense(order), ACCUMULATES),
            ("offset-1", dense(order).unaligned(), APART),
            ("other-order", dense(order.other()), ACCUMULATES),
            ("other-order-offset-1", dense(order.other()).unaligned(), APART),
            ("with-gaps", dense(order).sliced(3), ACCUMULATES),
            ("with-aligned-gaps", dense(order).sliced(8), APART),
        ];
        if operands[0].shape() == operands[3].shape() {
            targets.push(("in-place", dense(order), IN_PLACE));
        }
        for (name, target, roles) in targets {
            let inputs = [&[target][..], &operands].concat();
            add(table, format!("{group}-{order}/{name}"), (conv, *method), inputs, roles)
                .also_split(name == "accumulates")
                .slow_in_software(order == Order::First && *group != "depthwise");
        }
    }
    for order in Order::BOTH {
        let operands = aligned().inputs(Method::Fused, F16, [order; 2]);
        let target = order.other().random(F16, &operands[3].shape()).unaligned();
        let (name, inputs) = (format!("each-kernel/{order}"), [&[target][..], &operands].concat());
        add(table, name, (&aligned(), Method::Fused), inputs, APART)
            .on_each_kernel()
            .slow_in_software(true);
    }
    // Some channels of a wider image, on both sides.
    let dilated = windows(&[9, 7], &[2, 3]).stride(&[2, 1]).dilation(&[1, 2]).padding(&[1]);
    let sliced = [
        ("3x3", aligned(), F16),
        ("1x1-long", conv(1, [520, 36], 1, windows(&[5, 7], &[1])), F16),
        ("one-pixel", conv(2, [136, 6], 1, windows(&[1, 1], &[1])), F16),
        ("dilated-to-3", conv(2, [8, 3], 1, dilated), BF16),
    ];
    for (name, conv, dtype) in sliced {
        let mut operands = conv.inputs(Method::Fused, dtype, [Order::Last; 2]);
        operands[0] = operands[0].clone().sliced(8);
        let target = Order::Last.random(dtype, &operands[3].shape()).sliced(8);
        let (name, inputs) =
            (format!("each-kernel/slices-{name}"), [&[target][..], &operands].concat());
        add(table, name, (&conv, Method::Fused), inputs, ACCUMULATES)
            .on_each_kernel()
            .slow_in_software(true);
    }

    let operator = |x: &Tensors| x[1].conv_into(&x[2], &ConvOptions::new(), Epilogue::new(), &x[0]);
    let refusals = [
        ("shape", random(F32, [1, 4, 5]), "conv_into: the result is f32 [1, 4, 3], and the target"),
        ("rank", random(F32, [3]), "and the target f32 [3]"),
        ("type", random(F16, [1, 4, 3]), "and the target f16 [1, 4, 3]"),
        ("broadcast", random(F32, [3]).broadcast_to([1, 4, 3]), "the target is a broadcast view"),
    ];
    for (name, target, message) in refusals {
        let inputs = [target, random(F32, [1, 2, 5]), random(F32, [4, 2, 3])];
        table.refuses(name, inputs, operator, message);
    }
}
