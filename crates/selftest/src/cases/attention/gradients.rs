//! Attention's backward pass, and dropout.

use vkiln::DType::{self, BF16, Bool, F16, F32, U32};
use vkiln::{AttentionOptions, Tensor};

use super::{CAUSAL, MASKED, Options, PLAIN, qkv};
use crate::array::Array;
use crate::case::{Case, Table, Tensors};
use crate::input::{Input, listed, random};
use crate::near::Near;

const KEY: [u32; 4] = [7, 0xdead_beef, 12_345, 0];
/// The places of the inputs after the queries, the keys and the values.
const GRADIENT: usize = 3;
const DROPOUT_KEY: usize = 4;
const MASK: usize = 5;

/// Dropout's factor for a weight, as shaders/ops/attention/training.glsl draws it.
fn factor(probability: f32, [head, query, key]: [usize; 3]) -> f64 {
    const GOLDEN: u32 = 0x9e37_79b9;
    let scrambled = |x: u32| {
        let x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
        let x = (x ^ x >> 15).wrapping_mul(0x846c_a68b);
        x ^ x >> 16
    };
    let first =
        KEY.iter().fold(head as u32, |mixed, word| scrambled(mixed ^ word).wrapping_add(GOLDEN));
    let of_key = (key as u32 ^ scrambled(first ^ KEY[2])).wrapping_mul(GOLDEN);
    let bits = scrambled(scrambled(query as u32 ^ first).wrapping_add(of_key));
    let probability = f64::from(probability);
    if bits < (probability * 2f64.powi(32)) as u32 { 0.0 } else { (1.0 - probability).recip() }
}

/// The result, and the gradients by the queries, the keys and the values. All have four axes.
fn reference(x: &[Array], options: Options, dropout: f32) -> Vec<Near> {
    let [q, k, v, gradient] = [0, 1, 2, GRADIENT].map(|i| &x[i]);
    let ([batch, heads, queries, head_dim], [kv_batch, kv_heads, keys, v_head_dim]) =
        (q.shape[..].try_into().unwrap_or_default(), v.shape[..].try_into().unwrap_or_default());
    let mask = x.get(MASK).map(|mask| mask.broadcast(&[batch, heads, queries, keys]));
    let scale = options.scale.map_or((head_dim as f64).sqrt().recip(), f64::from);
    let offset = options.offset.or(options.causal.then_some(keys as isize - queries as isize));
    let [mut result, mut by_q, mut by_k, mut by_v] =
        [gradient, q, k, v].map(|x| x.map(x.dtype, |_| 0.0));
    let dot = |a: &Array, i: usize, b: &Array, j: usize, len: usize| -> f64 {
        (0..len).map(|column| a.items[i * len + column] * b.items[j * len + column]).sum()
    };
    let add = |sum: &mut Array, i: usize, times: f64, b: &Array, j: usize, len: usize| {
        (0..len)
            .for_each(|column| sum.items[i * len + column] += times * b.items[j * len + column]);
    };
    for row in 0..batch * heads * queries {
        let (head, query) = (row / queries, row % queries);
        let first = (head / heads % kv_batch * kv_heads + head % heads / (heads / kv_heads)) * keys;
        let score = |key: usize| {
            let added = mask.as_ref().map_or(0.0, |mask| match mask.items[row * keys + key] {
                visible if mask.dtype == Bool => [MASKED, 0.0][visible as usize],
                added => added,
            });
            let is_later = offset.is_some_and(|offset| key as isize - query as isize > offset);
            if is_later { MASKED } else { dot(q, row, k, first + key, head_dim) * scale + added }
        };
        let scores = Vec::from_iter((0..keys).map(score));
        let greatest = scores.iter().copied().fold(MASKED, f64::max);
        if greatest == MASKED {
            continue;
        }
        let total: f64 = scores.iter().map(|score| (score - greatest).exp()).sum();
        let weight = |key: usize| (scores[key] - greatest).exp() / total;
        let by_weight = |key: usize| {
            factor(dropout, [head, query, key]) * dot(gradient, row, v, first + key, v_head_dim)
        };
        let mean: f64 = (0..keys).map(|key| weight(key) * by_weight(key)).sum();
        for key in 0..keys {
            let (kept, by_score) = (
                weight(key) * factor(dropout, [head, query, key]),
                weight(key) * (by_weight(key) - mean) * scale,
            );
            add(&mut result, row, kept, v, first + key, v_head_dim);
            add(&mut by_v, first + key, kept, gradient, row, v_head_dim);
            add(&mut by_q, row, by_score, k, first + key, head_dim);
            add(&mut by_k, first + key, by_score, q, row, head_dim);
        }
    }
    // The forward result, the weights or their gradients, and the sum are each rounded once.
    let names =
        ["the result", "the queries' gradient", "the keys' gradient", "the values' gradient"];
    names
        .into_iter()
        .zip([result, by_q, by_k, by_v])
        .map(|(name, values)| Near::rounded(name, values, 3))
        .collect()
}

fn add<'a>(
    table: &'a mut Table,
    name: String,
    qkv: Vec<Input>,
    mask: Option<Input>,
    options: Options,
    dropout: f32,
) -> &'a mut Case {
    let result = [&qkv[0].shape()[..3], &qkv[2].shape()[3..]].concat();
    // Unless it follows the values.
    let gradient = (qkv.len() == GRADIENT).then(|| random(qkv[0].dtype(), result));
    let key = listed(U32, &KEY.map(f64::from));
    let inputs = Vec::from_iter(qkv.into_iter().chain(gradient).chain([key]).chain(mask));
    let operator = move |x: &Tensors| {
        let options = options.with_mask(x.get(MASK)).dropout(dropout, &x[DROPOUT_KEY]);
        let result = x[0].attention(&x[1], &x[2], options)?;
        let by = x[GRADIENT].attention_gradients([&x[0], &x[1], &x[2]], &result, options)?;
        Ok(vec![result, by.queries, by.keys, by.values])
    };
    table.approximates(name, inputs, operator, move |x| reference(x, options, dropout))
}

pub fn cases(table: &mut Table) {
    for dtype in [F32, F16, BF16] {
        of_type(table, dtype);
    }
    ranges(table);
    let sizes = [[32, 32], [24, 36], [64, 64], [128, 128], [80, 40], [5, 3], [200, 136]];
    for head_dims @ [head_dim, v_head_dim] in sizes {
        for dtype in [F32, F16] {
            let name = format!("{dtype}-{head_dim}-{v_head_dim}/causal");
            add(table, name, qkv(dtype, [1, 1], [70, 90], head_dims), None, CAUSAL, 0.0)
                .slow_in_software(true);
        }
    }
    let x = || qkv(F32, [1, 1], [3, 4], [2, 2]);
    let backward = |x: &Tensors, gradient: &Tensor, options| {
        gradient.attention_gradients([&x[0], &x[1], &x[2]], &x[0], options)
    };
    table.refuses(
        "gradient-shape",
        x(),
        move |x| backward(x, &x[1], AttentionOptions::new()),
        "the gradient is",
    );
    table.refuses(
        "key-type",
        x(),
        |x| x[0].attention(&x[1], &x[2], AttentionOptions::new().dropout(0.5, &x[0])),
        "dropout",
    );
    let inputs = [x(), vec![listed(U32, &[0.0; 4])]].concat();
    table.refuses(
        "probability",
        inputs,
        |x| x[0].attention(&x[1], &x[2], AttentionOptions::new().dropout(1.5, &x[3])),
        "dropout",
    );
}

/// Results that fit `f16`, by way of numbers that do not.
fn ranges(table: &mut Table) {
    for (name, [queries, keys], sizes, scale) in [
        ("large", [70, 3], [0.05, 0.05, 30.0, 4000.0], 0.25),
        ("small", [40, 2000], [0.1, 0.01, 0.02, 0.06], 512.0),
    ] {
        let sized =
            |(tokens, size): (usize, f64)| random(F16, [1, 1, tokens, 16]).between(-size, size);
        let inputs = [queries, keys, keys, queries].into_iter().zip(sizes).map(sized).collect();
        let options = Options { offset: Some(2000), scale: Some(scale), ..PLAIN };
        add(table, format!("f16-range/{name}-terms"), inputs, None, options, 0.0)
            .on_matrix_units("attention_training_coopmat");
    }
    // The scores are the mask. In each row they are neighbouring floats of another size, and rise.
    const QUERIES: usize = 40;
    for keys in [203, 2000] {
        let score = |at: usize| {
            let least = -1.3 * 1.45f32.powi((at / keys) as i32 + 25);
            f64::from(f32::from_bits(least.to_bits() - (at % keys * 5 / keys + at % 3) as u32))
        };
        let scores = Vec::from_iter((0..QUERIES * keys).map(score));
        let mut inputs = qkv(F16, [1, 1], [QUERIES, keys], [16, 16]);
        inputs[0] = inputs[0].clone().whole(0, 0);
        let mask = random(F32, [QUERIES, keys]).starting_with(&scores);
        add(table, format!("f16-range/large-mask-{keys}"), inputs, Some(mask), PLAIN, 0.0)
            .slow_in_software(keys > 203);
    }
}

fn of_type(table: &mut Table, dtype: DType) {
    let of = |heads, tokens| qkv(dtype, heads, tokens, [16, 16]);
    let mut case = |name: &str, qkv, mask, options, dropout| {
        // Each kind of case compiles four pipelines, of two seconds each in software.
        let is_slow = match dtype {
            F32 => !name.starts_with("causal/") && !name.starts_with("dropout/"),
            _ => dtype == BF16 || !name.starts_with("causal/") || name == "causal/1x70",
        };
        let case = add(table, format!("{dtype}-{name}"), qkv, mask, options, dropout)
            .slow_in_software(is_slow);
        case.also_split(dtype == F32 && name == "causal/67x131");
        if dtype == F16 {
            case.on_matrix_units("attention_training_coopmat");
        }
    };
    for tokens @ [queries, keys] in [[64, 64], [67, 131], [150, 33], [1, 70]] {
        case(&format!("plain/{queries}x{keys}"), of([2, 2], tokens), None, PLAIN, 0.0);
        case(&format!("causal/{queries}x{keys}"), of([2, 2], tokens), None, CAUSAL, 0.0);
    }
    case(
        "causal/offset",
        of([2, 2], [67, 90]),
        None,
        Options { offset: Some(-9), scale: Some(-0.7), ..PLAIN },
        0.0,
    );
    let by_token =
        of([3, 3], [40, 70]).into_iter().map(|input| input.stored_as(&[0, 2, 1, 3])).collect();
    case("causal/tokens-first", by_token, None, CAUSAL, 0.0);
    // More tokens on either side than one dispatch takes.
    case("long/keys", of([1, 1], [20, 2200]), None, CAUSAL, 0.0);
    case("long/queries", of([1, 1], [2200, 20]), None, PLAIN, 0.0);
    let mut shared = of([2, 2], [40, 70]);
    shared[1..].fill(random(dtype, [1, 2, 70, 16]));
    case("plain/shared-keys", shared, None, PLAIN, 0.0);
    // The first row is fully masked.
    let visible = random(Bool, [2, 1, 40, 70]).starting_with(&[0.0; 70]);
    case("dropout/gqa-masked", of([4, 2], [40, 70]), Some(visible), PLAIN, 0.25);
    let bias = random(F32, [2, 1, 70]).starting_with(&[MASKED; 66]);
    case("bias/hidden-tile", of([2, 1], [40, 70]), Some(bias), PLAIN, 0.0);
}
