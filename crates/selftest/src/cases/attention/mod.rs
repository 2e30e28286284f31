//! Attention.

mod extents;
pub mod gradients;
mod kv_cache;

use vkiln::DType::{self, BF16, Bool, F16, F32, I32};
use vkiln::{AttentionOptions, Tensor, bf16, f16};

use crate::array::Array;
use crate::case::{Case, Table, Tensors};
use crate::expected::{Approx, Expected, ULP, sum_ulps};
use crate::input::{Input, random};

const MASKED: f64 = f64::NEG_INFINITY;

#[derive(Clone, Copy)]
struct Options {
    causal: bool,
    offset: Option<isize>,
    scale: Option<f32>,
}

impl Options {
    fn with_mask(self, mask: Option<&Tensor>) -> AttentionOptions<'_> {
        let mut options = AttentionOptions::new().causal(self.causal).mask(mask);
        options = self.offset.map_or(options, |offset| options.causal_offset(offset));
        self.scale.map_or(options, |scale| options.scale(scale))
    }
}

const PLAIN: Options = Options { causal: false, offset: None, scale: None };
const CAUSAL: Options = Options { causal: true, ..PLAIN };

/// One query's results, from its scores with their errors.
fn weigh(dtype: DType, scores: &[Approx], values: &[f64], head_dim: usize) -> Vec<Approx> {
    let visible = || scores.iter().enumerate().filter(|(_, score)| score.value != MASKED);
    let greatest = visible().map(|(_, score)| score.value).fold(MASKED, f64::max);
    let total: f64 = visible().map(|(_, score)| (score.value - greatest).exp()).sum();
    // Matrix units take the weights rounded, and the least of `f16`'s have fewer digits.
    let (rounding, underflow) = match dtype {
        F16 => (f16::EPSILON.to_f64() / 2.0, f16::MIN_POSITIVE_SUBNORMAL.to_f64() / 2.0),
        BF16 => (bf16::EPSILON.to_f64() / 2.0, 0.0),
        _ => (0.0, 0.0),
    };
    // Each weight's share of the total, and how far the device's may be from it before that is made.
    let shares: Vec<_> = visible()
        .map(|(key, score)| {
            let distance = greatest - score.value;
            let ulps = 8.0 + 4.0 * distance.min(104.0) + 2.0 * sum_ulps(scores.len());
            let share = (-distance).exp() / total;
            (key, share, share * (score.slack.exp_m1() + ulps * ULP))
        })
        .collect();
    let total_slack: f64 = shares.iter().map(|share| share.2).sum();
    let result = |column: usize| {
        shares.iter().fold(Approx::any_zero(0.0), |sum, &(key, share, slack)| {
            let value = values[key * head_dim + column];
            let slack = slack + share * (rounding + total_slack) + underflow / total;
            Approx { value: sum.value + share * value, slack: sum.slack + slack * value.abs() }
        })
    };
    (0..head_dim).map(result).collect()
}

fn reference(x: &[Array], options: Options) -> Expected {
    let (q, rank) = (&x[0], x[0].shape.len());
    let [k, v] = [1, 2].map(|i| {
        let batch = rank.saturating_sub(3);
        x[i].broadcast(&[&q.shape[..batch], &x[i].shape[batch..]].concat())
    });
    let last_two = |x: &Array| [x.shape[rank - 2], x.shape[rank - 1]];
    let ([queries, head_dim], [keys, v_head_dim]) = (last_two(q), last_two(&v));
    let with_last = |len| [&q.shape[..rank - 1], &[len]].concat();
    let mask = x.get(3).map(|mask| mask.broadcast(&with_last(keys)));
    let group = if rank > 2 { q.shape[rank - 3] / k.shape[rank - 3].max(1) } else { 1 };
    let scale = options.scale.map_or(1.0 / (head_dim.max(1) as f64).sqrt(), f64::from);
    let offset = options.offset.or(options.causal.then_some(keys as isize - queries as isize));

    let results = |row: usize| {
        let (first_key, query) = (row / queries / group * keys, (row % queries) as isize);
        let score = |key: usize| {
            let added = mask.as_ref().map_or(0.0, |mask| match mask.items[row * keys + key] {
                visible if mask.dtype == Bool => [MASKED, 0.0][visible as usize],
                added => added,
            });
            if added == MASKED || offset.is_some_and(|offset| key as isize - query > offset) {
                return Approx::exact(MASKED);
            }
            let (query, key) =
                (&q.items[row * head_dim..], &k.items[(first_key + key) * head_dim..]);
            let dot = Approx::sum((0..head_dim).map(|i| query[i] * key[i]));
            let value = dot.value * scale + added;
            let slack = (dot.slack + 2.0 * ULP * dot.value.abs()) * scale.abs();
            // Beside a huge negative mask a score is lost altogether, and so is its error.
            Approx { value, slack: (slack + ULP * value.abs()).min(1.0) }
        };
        let scores: Vec<_> = (0..keys).map(score).collect();
        weigh(q.dtype, &scores, &v.items[first_key * v_head_dim..], v_head_dim)
    };
    Array::new(
        q.dtype,
        &with_last(v_head_dim),
        (0..with_last(1).iter().product()).flat_map(results),
    )
}

fn add<'a>(
    table: &'a mut Table,
    name: String,
    inputs: Vec<Input>,
    options: Options,
) -> &'a mut Case {
    let masked = inputs.len() > 3;
    let operator =
        move |x: &Tensors| x[0].attention(&x[1], &x[2], options.with_mask(masked.then(|| &x[3])));
    table.computes(name, inputs, operator, move |x| reference(x, options))
}

/// Queries, keys and values in a batch of two.
fn qkv(
    dtype: DType,
    [heads, kv_heads]: [usize; 2],
    [queries, keys]: [usize; 2],
    head_dims: [usize; 2],
) -> Vec<Input> {
    let shapes = [
        [heads, queries, head_dims[0]],
        [kv_heads, keys, head_dims[0]],
        [kv_heads, keys, head_dims[1]],
    ];
    shapes.map(|[heads, tokens, head_dim]| random(dtype, [2, heads, tokens, head_dim])).into()
}

pub fn cases(table: &mut Table) {
    for dtype in [F32, F16] {
        lengths(table, dtype);
        masks(table, dtype);
        forms(table, dtype);
    }
    padding(table);
    extents::cases(table);
    add(table, "bf16/70x90".into(), qkv(BF16, [1, 1], [70, 90], [16, 16]), PLAIN);
    add(table, "bf16/decode".into(), qkv(BF16, [2, 1], [1, 600], [16, 16]), PLAIN);
    for head_dims in [[16, 16], [64, 64], [128, 128], [80, 40], [256, 256]] {
        let name = format!("f16-each-kernel-{}-{}", head_dims[0], head_dims[1]);
        for (detail, tokens, options) in
            [("causal", [150, 170], CAUSAL), ("split-kv", [7, 1100], PLAIN)]
        {
            add(table, format!("{name}/{detail}"), qkv(F16, [1, 1], tokens, head_dims), options)
                .on_each_kernel()
                .slow_in_software(true);
        }
    }
    kv_cache::cases(table);
    refusals(table);
}

fn lengths(table: &mut Table, dtype: DType) {
    let of = |tokens| qkv(dtype, [2, 2], tokens, [16, 16]);
    for (kind, options) in [("plain", PLAIN), ("causal", CAUSAL)] {
        for tokens @ [queries, keys] in [[32, 64], [67, 131], [70, 33], [19, 1]] {
            let case = add(table, format!("{dtype}-{kind}/{queries}x{keys}"), of(tokens), options);
            case.also_split(dtype == F16 && options.causal && queries == 67);
            if dtype == F16 {
                case.on_matrix_units("attention_coopmat");
            }
        }
    }
    for offset in [0, -40, 7, isize::MAX, isize::MIN] {
        let options = Options { offset: Some(offset), ..PLAIN };
        add(table, format!("{dtype}-causal/offset-{offset}"), of([67, 90]), options);
    }
    // Later keys outweigh earlier ones by more than `f16` holds.
    let growing: Vec<_> = (0..150 * 16).map(|i| f64::from(i / 16) / 8.0).collect();
    let mut inputs = qkv(dtype, [1, 1], [40, 150], [16, 16]);
    inputs[1] = inputs[1].clone().starting_with(&growing);
    add(table, format!("{dtype}-plain/growing-scores"), inputs, PLAIN);
    for most in [900, 6000, 60_000] {
        let huge = of([40, 70]).into_iter().map(|input| input.whole(-most, most)).collect();
        add(table, format!("{dtype}-plain/huge-scores-{most}"), huge, PLAIN);
    }
    for (detail, scale) in [("negative", -0.7), ("zero", 0.0)] {
        add(
            table,
            format!("{dtype}-scale/{detail}"),
            of([20, 70]),
            Options { scale: Some(scale), ..PLAIN },
        );
    }

    for keys in [1, 127, 256, 257, 1500] {
        add(table, format!("{dtype}-decode/{keys}"), of([1, keys]), CAUSAL)
            .also_split(dtype == F32 && keys == 1500);
    }
    for (detail, queries) in [("decode", 1), ("split-kv", 17)] {
        let mut inputs = qkv(dtype, [1, 1], [queries, 100_000], [8, 8]);
        // Each key counts alike, and the last alone has a value.
        inputs[1] = random(dtype, [1, 1, 1, 8]).broadcast_to([1, 1, 100_000, 8]);
        inputs[2] = random(dtype, [1, 1, 100_000, 8]).whole(0, 0).with(799_999, 1000.0);
        add(table, format!("{dtype}-{detail}/100000"), inputs, PLAIN)
            .slow_in_software(queries > 1 && dtype == F32);
    }
}

fn masks(table: &mut Table, dtype: DType) {
    for tokens @ [queries, keys] in [[35, 150], [3, 700]] {
        let with = |mask| [qkv(dtype, [2, 2], tokens, [16, 16]), vec![mask]].concat();
        // The first query sees nothing, and the second nothing of its first tiles.
        let masking = |masked| vec![masked; 2 * keys - 9];
        let lowest = if dtype == F16 { f16::MIN.into() } else { f32::MIN.into() };
        let inputs = [
            ("bool", "full", random(Bool, [2, 2, queries, keys]).starting_with(&masking(0.0))),
            ("bool", "padding", random(Bool, [2, 1, 1, keys])),
            ("bool", "transposed", random(Bool, [queries, keys]).transposed()),
            ("bool", "rank-0", random(Bool, [0; 0]).with(0, 1.0)),
            ("added", "full", random(dtype, [2, queries, keys]).starting_with(&masking(MASKED))),
            (
                "added",
                "lowest",
                random(dtype, [keys]).unaligned().starting_with(&vec![lowest; 140]),
            ),
        ];
        for (kind, detail, mask) in inputs {
            add(table, format!("{dtype}-{kind}-mask-{queries}/{detail}"), with(mask), CAUSAL);
        }
        // A hidden key may hold anything.
        let mut inputs = with(random(Bool, [keys]).with(1, 0.0));
        inputs[1] = inputs[1].clone().with(16, f64::NAN);
        add(table, format!("{dtype}-bool-mask-{queries}/nan-in-hidden-key"), inputs, CAUSAL);
    }
}

/// Masks that are the same for all queries, which travel with the keys.
fn padding(table: &mut Table) {
    let with = |heads, mask| [qkv(F16, heads, [35, 150], [16, 16]), vec![mask]].concat();
    let (added, visible) = (random(F16, [2, 1, 1, 150]), random(Bool, [2, 1, 1, 150]));
    let masks = [
        ("added/batch", [2, 2], added.clone()),
        ("added/fully-masked", [2, 2], added.clone().starting_with(&[MASKED; 220])),
        ("added/lowest", [2, 2], added.clone().starting_with(&[f16::MIN.into(); 140])),
        ("added/by-head", [2, 2], random(F16, [2, 1, 150]).strided()),
        ("added/one-number", [2, 2], random(F16, [1])),
        ("packed/shared", [4, 2], added.clone()),
        ("packed/by-head", [4, 2], random(F16, [4, 1, 150])),
        ("bool/fully-masked", [2, 2], visible.clone().starting_with(&[0.0; 220])),
    ];
    for (name, heads, mask) in masks {
        add(table, format!("f16-padding-{name}"), with(heads, mask), PLAIN)
            .on_matrix_units("attention_coopmat");
    }
    let mut inputs = with([2, 2], visible.with(1, 0.0));
    inputs[1] = inputs[1].clone().with(16, f64::NAN);
    add(table, "f16-padding-bool/nan-in-hidden-key".into(), inputs, PLAIN);
    let long = [qkv(F16, [1, 1], [20, 1100], [16, 16]), vec![random(F16, [1100])]].concat();
    for (name, inputs) in [("whole", with([2, 2], added)), ("split-kv", long)] {
        add(table, format!("f16-padding-each-kernel/{name}"), inputs, PLAIN)
            .on_each_kernel()
            .slow_in_software(true);
    }
}

fn forms(table: &mut Table, dtype: DType) {
    for (detail, queries) in [("packed", 21), ("apart", 65), ("decode", 1)] {
        let mask = random(Bool, [6, queries, 75]);
        let inputs = [qkv(dtype, [6, 2], [queries, 75], [8, 24]), vec![mask]].concat();
        add(table, format!("{dtype}-gqa-{detail}/6-on-2"), inputs, CAUSAL)
            .slow_in_software(dtype == F32 && queries == 65);
    }
    for (head_dims, queries) in [([5, 7], 33), ([5, 7], 2), ([20, 132], 33), ([20, 132], 1)] {
        let name = format!("{dtype}-head-dim-{}-{}/{queries}", head_dims[0], head_dims[1]);
        add(table, name, qkv(dtype, [1, 1], [queries, 70], head_dims), PLAIN)
            .slow_in_software(dtype == F16);
    }
    type View = fn(Input) -> Input;
    let views: [(&str, View); 5] = [
        ("tokens-first", |input| input.stored_as(&[0, 2, 1, 3])),
        ("nan-in-padding", |input| input.sliced(8)),
        ("offset-1", Input::unaligned),
        ("transposed", Input::transposed),
        ("strided", Input::strided),
    ];
    for (name, view) in views {
        for (group, tokens) in [("plain", [35, 45]), ("decode", [1, 300])] {
            let inputs = qkv(dtype, [2, 2], tokens, [16, 16]).into_iter().map(view).collect();
            add(table, format!("{dtype}-{group}/{name}"), inputs, PLAIN);
        }
    }
    let shapes: [(&str, [&[usize]; 3]); 8] = [
        ("rank-2", [&[20, 16], &[9, 16], &[9, 16]]),
        ("rank-3", [&[3, 20, 16], &[3, 9, 16], &[3, 9, 16]]),
        ("rank-5", [&[2, 3, 1, 20, 16], &[2, 1, 1, 9, 16], &[1, 1, 1, 9, 16]]),
        ("no-queries", [&[2, 0, 16], &[2, 9, 16], &[2, 9, 16]]),
        ("no-keys", [&[2, 3, 16], &[2, 0, 16], &[2, 0, 16]]),
        ("no-heads", [&[0, 3, 16], &[0, 9, 16], &[0, 9, 16]]),
        ("no-values", [&[3, 16], &[9, 16], &[9, 0]]),
        ("no-head-dim", [&[1, 0], &[9, 0], &[9, 4]]),
    ];
    for (name, shapes) in shapes {
        add(
            table,
            format!("{dtype}-plain/{name}"),
            shapes.map(|shape| random(dtype, shape)).into(),
            PLAIN,
        );
    }
}

fn refusals(table: &mut Table) {
    let of = |shapes: [&[usize]; 3]| shapes.map(|shape| random(F32, shape)).to_vec();
    let with = |mask| [of([&[2, 4], &[3, 4], &[3, 4]]), vec![mask]].concat();
    let refusals = [
        ("rank", of([&[4], &[4], &[4]]), "attention: all three need one rank"),
        (
            "head-dims",
            of([&[2, 4], &[3, 5], &[3, 4]]),
            "differ in head_dim: queries [2, 4], keys [3, 5], values [3, 4]",
        ),
        ("tokens", of([&[2, 4], &[3, 4], &[2, 4]]), "differ in their heads or tokens"),
        ("heads", of([&[3, 1, 4], &[2, 1, 4], &[2, 1, 4]]), "do not divide"),
        ("no-kv-heads", of([&[3, 1, 4], &[0, 1, 4], &[0, 1, 4]]), "do not divide"),
        ("batches", of([&[1, 1, 1, 4], &[2, 1, 1, 4], &[2, 1, 1, 4]]), "do not broadcast"),
        ("head-dim-too-large", of([&[1, 4097], &[1, 4097], &[1, 4]]), "a head_dim of 4096"),
        ("mask-shape", with(random(Bool, [3, 2])), "the mask [3, 2] does not broadcast to [2, 3]"),
        ("mask-type", with(random(I32, [2, 3])), "has to be bool or f32"),
        ("integers", vec![random(I32, [1, 1]); 3], "it takes floats"),
        (
            "types",
            vec![random(F32, [1, 1]), random(F32, [1, 1]), random(F16, [1, 1])],
            "types differ",
        ),
    ];
    for (name, inputs, message) in refusals {
        let masked = inputs.len() > 3;
        let operator = move |x: &Tensors| {
            x[0].attention(&x[1], &x[2], AttentionOptions::new().mask(masked.then(|| &x[3])))
        };
        table.refuses(name, inputs, operator, message);
    }
    let crossed = |x: &Tensors| {
        let keys = x[0].broadcast_to([2, 1, 1, 1 << 29, 1])?;
        x[0].broadcast_to([2, 2, 1, 1, 1])?.attention(&keys, &keys, AttentionOptions::new())
    };
    let message = "attention: Tensor<f32>[2, 1, 1, 536870912, 1] has to be copied";
    table.refuses("copy-too-large", [random(F32, [1])], crossed, message);
}
