//! Deformable convolution and its gradients.

use vkiln::DType::{self, F16, F32};
use vkiln::{ConvOptions, Deformation, Epilogue};

use crate::array::{Array, coordinates};
use crate::case::{Table, Tensors};
use crate::input::{Input, random};
use crate::near::Near;

const GROUPS: usize = 2;
const OFFSET_GROUPS: usize = 3;
const STRIDE: [usize; 2] = [2, 1];
const DILATION: [usize; 2] = [1, 2];
const PADDING: [usize; 2] = [1, 0];
/// The places among a case's inputs.
const RESULT_GRADIENT: usize = 3;
const MASK: usize = 4;

fn options() -> ConvOptions {
    ConvOptions::new().stride(STRIDE).dilation(DILATION).padding(PADDING).groups(GROUPS)
}

fn deformation<'a>(x: &'a Tensors) -> Deformation<'a> {
    Deformation::new(&x[2]).mask(x.get(MASK)).groups(OFFSET_GROUPS)
}

/// The input, the weight, the offsets, a gradient of the result, and the mask.
fn inputs(dtype: DType, channels: usize) -> Vec<Input> {
    let per_tap = |count: usize| [2, OFFSET_GROUPS * 6 * count, 4, 5];
    let shapes =
        [[2, channels, 7, 7], [4, channels / GROUPS, 3, 2], per_tap(2), [2, 4, 4, 5], per_tap(1)];
    shapes.map(|shape| random(dtype, shape)).into()
}

/// The result, and the gradients of the input, the weight, the offsets and the mask.
fn reference(x: &[Array]) -> [Array; 5] {
    let (input, weight, offsets, gradient) = (&x[0], &x[1], &x[2], &x[RESULT_GRADIENT]);
    let zeros = |like: &Array| like.map(like.dtype, |_| 0.0);
    let mut all = [gradient, input, weight, offsets, x.get(MASK).unwrap_or(offsets)].map(zeros);
    for (place, at) in coordinates(&gradient.shape).enumerate() {
        for tap in coordinates(&weight.shape[1..]) {
            let channel = at[1] / (weight.shape[0] / GROUPS) * weight.shape[1] + tap[0];
            let entry = (channel / (input.shape[1] / OFFSET_GROUPS) * 3 + tap[1]) * 2 + tap[2];
            let moves =
                [0, 1].map(|axis| offsets.position(&[at[0], 2 * entry + axis, at[2], at[3]]));
            let [y, z] = [0, 1].map(|axis| {
                let plain = at[2 + axis] * STRIDE[axis] + tap[1 + axis] * DILATION[axis];
                plain as f64 - PADDING[axis] as f64 + offsets.items[moves[axis]]
            });
            let masks = x.get(MASK).map(|mask| mask.position(&[at[0], entry, at[2], at[3]]));
            let weighs = weight.position(&[at[1], tap[0], tap[1], tap[2]]);
            let (m, w) = (masks.map_or(1.0, |at| x[MASK].items[at]), weight.items[weighs]);
            for (below, right) in [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)] {
                let (row, column) = (y.floor() + below, z.floor() + right);
                if ![row, column].iter().all(|pixel| (0.0..7.0).contains(pixel)) {
                    continue;
                }
                let pixel = input.position(&[at[0], channel, row as usize, column as usize]);
                let (a, b) = (1.0 - (y - row).abs(), 1.0 - (z - column).abs());
                let (v, g) = (input.items[pixel], gradient.items[place]);
                all[0].items[place] += w * m * a * b * v;
                all[1].items[pixel] += g * w * m * a * b;
                all[2].items[weighs] += g * m * a * b * v;
                all[3].items[moves[0]] += g * w * m * (2.0 * below - 1.0) * b * v;
                all[3].items[moves[1]] += g * w * m * a * (2.0 * right - 1.0) * v;
                masks.iter().for_each(|&at| all[4].items[at] += g * w * a * b * v);
            }
        }
    }
    all
}

fn near(x: &[Array], which: std::ops::Range<usize>) -> Vec<Near> {
    let names = ["the result", "by input", "by weight", "by offsets", "by mask"];
    let tolerance = if x[0].dtype == F32 { 1e-5 } else { 2e-3 };
    let all = names.into_iter().zip(reference(x)).take(which.end).skip(which.start);
    all.map(|(name, values)| Near { name: name.into(), values, tolerance }).collect()
}

pub fn cases(table: &mut Table) {
    let forward = |x: &Tensors| {
        Ok(vec![x[0].deform_conv(&x[1], deformation(x), &options(), Epilogue::new())?])
    };
    let changed = |index: usize, change: &dyn Fn(Input) -> Input| {
        let mut all = inputs(F32, 6);
        all[index] = change(all[index].clone());
        all
    };
    for (name, inputs) in [
        ("f32/masked", inputs(F32, 30)),
        ("f32/channels-last", changed(0, &|input| input.stored_as(&[0, 2, 3, 1]))),
        ("f32/whole-offsets", changed(2, &|offsets| offsets.whole(-3, 3).strided())),
        ("f32/far-offsets", changed(2, &|x| x.starting_with(&[1e30, -1e30, f64::INFINITY]))),
        ("f32/no-mask", inputs(F32, 6)[..MASK].into()),
        ("f16/masked", inputs(F16, 6)),
    ] {
        table
            .approximates(name, inputs, forward, |x| near(x, 0..1))
            .also_split(name == "f32/masked");
    }
    let backward = |x: &Tensors| {
        let all =
            x[RESULT_GRADIENT].deform_conv_gradients(&x[0], &x[1], deformation(x), &options())?;
        Ok([all.input, all.weight, all.offsets].into_iter().chain(all.mask).collect::<Vec<_>>())
    };
    table.native_only(|table| {
        let case =
            table.approximates("gradients/masked", inputs(F32, 6), backward, |x| near(x, 1..5));
        case.slow_in_software(true);
    });

    let shaped = |index, shape: &[usize]| changed(index, &|_| random(F32, shape));
    table.refuses("rank", shaped(0, &[2, 6, 7]), forward, "[batch, channels, height, width]");
    table.refuses("offsets", shaped(2, &[2, 36, 4, 4]), forward, "must be [2, 36, 4, 5]");
    table.refuses("mask", shaped(MASK, &[2, 36, 4, 5]), forward, "must be [2, 18, 4, 5]");
    table.refuses("offset-groups", inputs(F32, 4), forward, "3 offset groups do not divide");
    table.refuses(
        "gradient",
        shaped(RESULT_GRADIENT, &[2, 4, 5, 4]),
        backward,
        "but the gradient is",
    );
}
