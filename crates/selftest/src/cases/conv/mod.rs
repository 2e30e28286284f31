//! Convolutions, their transposes and their gradients.

mod depthwise;
pub mod into;
pub mod problem;
mod refusals;

use problem::{Conv, Method, conv};
use vkiln::DType::{self, BF16, F16, F32};

use super::window::{Order, windows};
use crate::case::Table;
use crate::input::Input;

pub fn cases(table: &mut Table) {
    for dtype in [F16, F32, BF16] {
        for order in Order::BOTH {
            shapes(table, dtype, order);
        }
    }
    for order in Order::BOTH {
        methods(table, order);
        views(table, order);
        split_k(table, order);
        empty(table, order);
        depthwise::cases(table, order);
    }
    refusals::cases(table);
}

/// The one type of each order that a software device takes unasked.
fn usual_type(order: Order) -> DType {
    if order == Order::First { F32 } else { F16 }
}

/// Whole vectors of channels, in a ragged number of tiles.
fn aligned() -> Conv {
    conv(2, [24, 40], 1, windows(&[7, 9], &[3]).padding(&[1]))
}

/// No whole vectors, and no two axes alike.
fn odd() -> Conv {
    conv(2, [3, 7], 1, windows(&[8, 11], &[2, 3]).stride(&[2, 3]).uneven(&[0, 2], &[1, 0]))
}

fn shapes(table: &mut Table, dtype: DType, order: Order) {
    let mixed = windows(&[5, 6, 7], &[2, 3, 2]).stride(&[1, 2, 3]).dilation(&[2, 1, 2]);
    let convs = [
        ("3x3", aligned()),
        ("3x3-stride-2", conv(3, [8, 24], 1, windows(&[11, 10], &[3]).stride(&[2]).padding(&[1]))),
        ("3x3-wide", conv(1, [64, 72], 1, windows(&[3, 4], &[3]).padding(&[1]))),
        (
            "3x3-dilated",
            conv(1, [8, 8], 1, windows(&[13, 15], &[3]).dilation(&[2, 3]).padding(&[2])),
        ),
        ("1x1", conv(3, [40, 24], 1, windows(&[7, 9], &[1]))),
        ("1x1-stride-2", conv(2, [24, 8], 1, windows(&[9, 8], &[1]).stride(&[2]))),
        ("1x1-padded", conv(1, [8, 8], 1, windows(&[3, 5], &[1]).padding(&[2, 1]))),
        ("1x1-two-pixels", conv(2, [136, 7], 1, windows(&[1, 1], &[1]))),
        ("3x3-to-3", conv(1, [16, 3], 1, windows(&[5, 7], &[3]).padding(&[1]))),
        ("1x1-odd", conv(1, [130, 67], 1, windows(&[3, 5], &[1]))),
        ("3x3-odd", conv(1, [3, 130], 1, windows(&[5, 7], &[3]).padding(&[1]))),
        ("7x7-stem", conv(1, [3, 24], 1, windows(&[15, 13], &[7]).stride(&[2]).padding(&[3]))),
        ("patches", conv(2, [3, 40], 1, windows(&[12, 9], &[4]).stride(&[4]))),
        ("uneven", odd()),
        ("whole-image", conv(5, [8, 24], 1, windows(&[4, 5], &[4, 5]))),
        ("one-pixel", conv(3, [8, 8], 1, windows(&[1, 1], &[3]).padding(&[1]))),
        ("groups-2", conv(2, [48, 32], 2, windows(&[5, 6], &[3]).padding(&[1]))),
        ("groups-of-4", conv(5, [24, 24], 6, windows(&[7, 5], &[3]).stride(&[2]).padding(&[1]))),
        ("groups-odd", conv(2, [9, 15], 3, windows(&[6, 7], &[3, 2]))),
        ("groups-of-2-to-1", conv(2, [10, 5], 5, windows(&[6, 7], &[3]))),
        ("1d", conv(2, [8, 24], 1, windows(&[67], &[5]).dilation(&[3]).uneven(&[12], &[0]))),
        ("1d-stride-8", conv(1, [8, 8], 1, windows(&[131], &[16]).stride(&[8]).padding(&[4]))),
        // Stride and dilation with a common factor, and without.
        (
            "1d-6-by-4",
            conv(1, [8, 8], 1, windows(&[71], &[7]).stride(&[6]).dilation(&[4]).padding(&[5])),
        ),
        (
            "1d-5-by-3",
            conv(1, [3, 3], 1, windows(&[71], &[11]).stride(&[5]).dilation(&[3]).padding(&[7])),
        ),
        ("3d", conv(1, [8, 8], 1, windows(&[4, 5, 3], &[3]).padding(&[1]))),
        ("3d-mixed", conv(2, [3, 5], 1, mixed.uneven(&[1, 0, 2], &[0, 2, 1]))),
    ];
    for method in Method::PASSES {
        for (name, conv) in &convs {
            let inputs = conv.inputs(method, dtype, [order; 2]);
            let usual = match (dtype, order) {
                (F16, Order::Last) => true,
                (F32, Order::First) => ["3x3", "uneven", "1d-5-by-3", "3d-mixed"].contains(name),
                (BF16, Order::Last) => *name == "3x3" && method == Method::Forward,
                _ => false,
            };
            let case = conv.add(table, &format!("{dtype}-{order}/{name}"), method, inputs);
            case.slow_in_software(!usual).also_split(["groups-of-4", "3x3"].contains(name));
            // The forward pass has another kernel on some devices.
            if (dtype, order, *name) == (F16, Order::Last, "3x3") && method != Method::Forward {
                case.on_matrix_units("conv_coopmat");
            }
        }
        let strided = windows(&[7, 6], &[3]).stride(&[2, 1]).padding(&[1]);
        let each = [
            ("one-image", conv(1, [16, 24], 1, strided.clone())),
            ("aligned", conv(5, [16, 24], 1, strided.clone())),
            ("odd", conv(5, [18, 22], 2, strided)),
        ];
        for (name, conv) in each {
            let inputs = conv.inputs(method, dtype, [order; 2]);
            conv.add(table, &format!("{dtype}-{order}/each-kernel-{name}"), method, inputs)
                .on_each_kernel()
                .slow_in_software((dtype, order, name) != (F32, Order::Last, "one-image"));
        }
    }
}

fn methods(table: &mut Table, order: Order) {
    use Method::*;
    let (dtype, group) = (usual_type(order), format!("methods-{order}"));
    let upsampling = conv(2, [16, 8], 2, windows(&[10, 9], &[4]).stride(&[2]).padding(&[1]));
    let convs = [("aligned", aligned()), ("odd", odd()), ("upsampling", upsampling)];
    for (name, conv) in &convs {
        for method in [Fused, Transposed, TransposedFused, TransposedInput, TransposedWeight] {
            let inputs = conv.inputs(method, dtype, [order; 2]);
            conv.add(table, &format!("{group}/{name}"), method, inputs)
                .slow_in_software(order == Order::First && (*name, method) != ("odd", Fused));
        }
    }
    // Filters whose input channels are innermost, which every phase reads in place.
    let phases = windows(&[4, 7, 9], &[2, 3, 4]).stride(&[2, 2, 3]).padding(&[0, 1, 1]);
    for (name, conv) in [
        ("2d", conv(2, [24, 16], 1, windows(&[9, 10], &[5]).stride(&[2]))),
        ("3d", conv(3, [16, 8], 1, phases)),
    ] {
        let mut inputs = conv.inputs(Transposed, dtype, [order; 2]);
        let stored = Vec::from_iter((1..inputs[1].shape().len()).chain([0]));
        inputs[1] = inputs[1].clone().stored_as(&stored);
        conv.add(table, &format!("{group}/filters-along-k-{name}"), Transposed, inputs)
            .slow_in_software(order == Order::First || name == "3d");
    }
    let spare = odd().with_spare(4);
    for method in [Transposed, TransposedInput, TransposedWeight] {
        let inputs = spare.inputs(method, dtype, [order; 2]);
        spare.add(table, &format!("{group}/long-output-padding"), method, inputs);
    }
    for method in Method::PASSES {
        let (conv, name) = (aligned(), format!("{group}/keeps-order-{method:?}").to_lowercase());
        let inputs = conv.inputs(method, dtype, [order; 2]);
        order.is_kept(table, name, inputs, move |x| conv.run(method, x));
    }
}

/// Poison lies beside each of these, where a kernel might take it for padding.
fn views(table: &mut Table, order: Order) {
    type View = fn(Input) -> Input;
    let views: [(&str, View); 4] = [
        ("nan-beside-vectors", |input| input.sliced(8)),
        ("nan-beside-lines", |input| input.sliced(1)),
        ("offset-1", Input::unaligned),
        ("strided", Input::strided),
    ];
    let (dtype, group) = (usual_type(order), format!("views-{order}"));
    let conv = conv(2, [8, 16], 1, windows(&[5, 6], &[3]).padding(&[1]));
    for method in Method::PASSES {
        let inputs = || conv.inputs(method, dtype, [order; 2]);
        for (name, view) in views {
            let viewed = inputs().into_iter().map(view).collect();
            conv.add(table, &format!("{group}/{name}"), method, viewed);
        }
        let mixed = conv.inputs(method, dtype, [order, order.other()]);
        conv.add(table, &format!("{group}/mixed-orders"), method, mixed);
        // In the middle of an image, where it meets no padding. Each reaches its own sums alone.
        for (name, value) in [("nan", f64::NAN), ("infinity", f64::INFINITY)] {
            let mut special = inputs();
            special[0] = special[0].clone().with(14, value);
            conv.add(table, &format!("{group}/{name}"), method, special);
        }
        // As the gradient of a sum is.
        let mut repeated = inputs();
        let channels = if method == Method::Forward { 8 } else { 16 };
        repeated[0] = order.random(dtype, &[1; 4]).broadcast_to([2, channels, 5, 6]);
        conv.add(table, &format!("{group}/broadcast"), method, repeated);
    }
}

/// Small whole numbers, whose sums are exact, so that one lost term of 100,000 shows.
fn split_k(table: &mut Table, order: Order) {
    use Method::*;
    let convs = [
        ("channels", Forward, conv(1, [100_000, 3], 1, windows(&[1], &[1]))),
        ("channels-and-taps", Fused, conv(1, [11_112, 3], 1, windows(&[3, 3], &[3]))),
        ("taps", Forward, conv(1, [1, 3], 1, windows(&[100_000], &[100_000]).uneven(&[1], &[0]))),
        ("taps-3d", Forward, conv(1, [3, 3], 1, windows(&[33, 32, 32], &[33, 32, 32]))),
        ("filters", Input, conv(1, [3, 100_000], 1, windows(&[1], &[1]))),
        ("taps", Input, conv(1, [3, 3], 1, windows(&[2], &[34_000]).padding(&[33_999]))),
        ("windows", Weight, conv(1, [3, 3], 1, windows(&[100_000], &[1]))),
        ("batch", Weight, conv(25_000, [3, 3], 1, windows(&[2, 2], &[1]))),
    ];
    for (name, method, conv) in convs {
        let inputs = conv.inputs(method, usual_type(order), [order; 2]);
        let whole = inputs.into_iter().map(|input| input.whole(-2, 2).repeating(10_007));
        conv.add(table, &format!("split-k-{order}/{name}"), method, whole.collect())
            .slow_in_software(order == Order::First)
            .also_split(name == "channels-and-taps");
    }
}

fn empty(table: &mut Table, order: Order) {
    let usual = || windows(&[4, 5], &[3]);
    let convs = [
        ("no-batch", conv(0, [3, 3], 1, usual())),
        ("no-channels", conv(2, [0, 3], 1, usual())),
        ("no-filters", conv(2, [3, 0], 1, usual())),
        ("only-padding", conv(2, [3, 3], 1, windows(&[0, 5], &[3]).padding(&[2]))),
    ];
    for (name, conv) in convs {
        for method in [Method::Forward, Method::Fused, Method::Input, Method::Weight] {
            let inputs = conv.inputs(method, usual_type(order), [order; 2]);
            conv.add(table, &format!("methods-{order}/{name}"), method, inputs);
        }
    }
}
