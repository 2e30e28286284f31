//! Attention over a KV cache whose length or causal offset is on the device.
//!
//! Past its length, each cache holds NaN.

use vkiln::AttentionOptions;
use vkiln::DType::{self, BF16, Bool, F16, F32, I32, I64, U32};

use super::{CAUSAL, Options, PLAIN, qkv, reference};
use crate::array::Array;
use crate::case::{Case, Table, Tensors};
use crate::expected::Expected;
use crate::input::{Input, listed, random};

/// Attention in a batch of two.
#[derive(Clone)]
struct Step {
    /// Queries, keys, values, and perhaps a mask.
    inputs: Vec<Input>,
    options: Options,
    lens: Option<Input>,
    offsets: Option<Input>,
}

impl Step {
    fn new(dtype: DType, heads: [usize; 2], tokens: [usize; 2], options: Options) -> Self {
        Self::of(qkv(dtype, heads, tokens, [16, 16]), options)
    }

    fn of(inputs: Vec<Input>, options: Options) -> Self {
        Self { inputs, options, lens: None, offsets: None }
    }

    /// Poisons the keys and values from these `ends` on: one for all, or one for each batch entry.
    fn filled_to(mut self, ends: &[usize]) -> Self {
        for cache in &mut self.inputs[1..3] {
            let [batch, heads, capacity, head_dim] = cache.shape()[..] else { continue };
            let rest = |head: usize| {
                let end = ends[head / heads % ends.len()];
                (head * capacity + end) * head_dim..(head + 1) * capacity * head_dim
            };
            *cache = cache.clone().poisoned((0..batch * heads).map(rest));
        }
        self
    }

    fn lens(self, dtype: DType, lens: &[usize]) -> Self {
        let given = listed(dtype, &Vec::from_iter(lens.iter().map(|&len| len as f64)));
        Self { lens: Some(given), ..self.filled_to(lens) }
    }

    fn offsets(self, dtype: DType, offsets: &[f64]) -> Self {
        Self { offsets: Some(listed(dtype, offsets)), ..self }
    }

    fn mask(mut self, mask: Input) -> Self {
        self.inputs.push(mask);
        self
    }

    fn add<'a>(self, table: &'a mut Table, name: String) -> &'a mut Case {
        let Self { mut inputs, options, lens, offsets } = self;
        let operands = inputs.len();
        let [lens, offsets] = [lens, offsets].map(|input| {
            inputs.push(input?);
            Some(inputs.len() - 1)
        });
        let operator = move |x: &Tensors| {
            let mut attention = options.with_mask((operands > 3).then(|| &x[3]));
            attention = attention.device_kv_len(lens.map(|at| &x[at]));
            attention = offsets.map_or(attention, |at| attention.device_causal_offset(&x[at]));
            x[0].attention(&x[1], &x[2], attention)
        };
        let reference = move |x: &[Array]| {
            narrowed(&x[..operands], options, lens.map(|at| &x[at]), offsets.map(|at| &x[at]))
        };
        table.computes(format!("kv-cache-{name}"), inputs, operator, reference)
    }
}

/// Plain attention on the filled part of each batch entry's cache.
fn narrowed(
    x: &[Array],
    options: Options,
    lens: Option<&Array>,
    offsets: Option<&Array>,
) -> Expected {
    let (q, capacity) = (&x[0], x[1].shape[2]);
    let entry = |entry: usize| {
        let own = |all: &Array| all.items[entry % all.items.len()];
        let len = lens.map_or(capacity, |lens| (own(lens) as usize).min(capacity));
        let offset = offsets.map(|offsets| own(offsets) as isize).or(options.offset);
        let mut parts = Vec::from_iter(x.iter().map(|x| x.slice(0, entry..entry + 1)));
        for (part, axis) in parts[1..].iter_mut().zip([2, 2, 3]) {
            *part = part.slice(axis, 0..len);
        }
        reference(&parts, Options { offset, ..options }).items
    };
    let shape = [&q.shape[..3], &x[2].shape[3..]].concat();
    Array::new(q.dtype, &shape, (0..q.shape[0]).flat_map(entry))
}

pub fn cases(table: &mut Table) {
    for dtype in [F32, F16] {
        decode(table, dtype);
        prefill(table, dtype);
    }
    masks(table);
    Step::new(BF16, [4, 1], [1, 700], CAUSAL).lens(I32, &[600, 9]).add(table, "bf16/gqa".into());
    Step::of(qkv(F16, [4, 1], [1, 1500], [128; 2]), CAUSAL)
        .lens(I32, &[1500, 3])
        .add(table, "f16/two-rows".into());
    // A decode step as in Llama, and a prefill, which the decode kernel cannot take.
    for (name, heads, q_len, head_dim) in [("decode", [8, 2], 1, 128), ("prefill", [1, 1], 150, 64)]
    {
        for lens @ [first, _] in [[1100, 129], [0, 257]] {
            Step::of(qkv(F16, heads, [q_len, 1100], [head_dim; 2]), CAUSAL)
                .lens(I32, &lens)
                .add(table, format!("each-kernel-{name}/{first}"))
                .on_each_kernel()
                .slow_in_software(true);
        }
    }
    refusals(table);
}

/// Marks a case that has to run on cooperative matrices if its type allows.
fn on_matrix_units(case: &mut Case, dtype: DType) -> &mut Case {
    if dtype == F16 { case.on_matrix_units("attention_coopmat") } else { case }
}

fn decode(table: &mut Table, dtype: DType) {
    let lengths: [(DType, &[usize]); 6] = [
        (I32, &[0, 1]),
        (I32, &[128]),
        (U32, &[255, 257]),
        (I64, &[1500, 3]),
        (I32, &[1024, 1025]),
        (U32, &[1500]),
    ];
    for (group, heads) in [("decode", [2, 2]), ("gqa", [8, 1])] {
        let step = || Step::new(dtype, heads, [1, 1500], CAUSAL);
        for (len_type, lens) in lengths {
            let name = format!("{dtype}-{group}/{len_type}-{}", lens[0]);
            let case = step().lens(len_type, lens).add(table, name);
            case.also_split(lens[0] == 255);
            if group == "gqa" {
                on_matrix_units(case, dtype);
            }
        }
        let position = step().offsets(I32, &[700.0, -1.0]).filled_to(&[701, 0]);
        position.add(table, format!("{dtype}-{group}/offset-alone"));
    }

    let step = || Step::new(dtype, [2, 2], [1, 600], PLAIN);
    let mut views = step().lens(I32, &[300, 599]);
    views.lens = views.lens.map(Input::strided);
    views.inputs = views.inputs.into_iter().map(|x| x.stored_as(&[0, 2, 1, 3])).collect();
    views.add(table, format!("{dtype}-decode/views"));
    let strays = [
        ("past-capacity", I32, 601.0),
        ("negative", I32, -1.0),
        ("u32-max", U32, u32::MAX.into()),
        ("high-word", I64, 2f64.powi(32) + 5.0),
    ];
    for (name, len_type, len) in strays {
        Step { lens: Some(listed(len_type, &[7.0, len])), ..step() }
            .add(table, format!("{dtype}-decode/{name}"))
            .faults()
            .also_split(name == "past-capacity");
    }

    // Each key counts alike, and only the last of each cache has a value.
    let (capacity, shorter) = (100_000, 70_001);
    let mut long = Step::of(qkv(dtype, [1, 1], [1, capacity], [8, 8]), PLAIN);
    long.inputs[1] = long.inputs[1].clone().repeating(8);
    long.inputs[2] = (long.inputs[2].clone().whole(0, 0))
        .with(8 * capacity - 1, 1000.0)
        .with(8 * (capacity + shorter) - 1, 1000.0);
    long.lens(I32, &[capacity, shorter]).add(table, format!("{dtype}-long/{capacity}"));
}

fn prefill(table: &mut Table, dtype: DType) {
    let step = |options| Step::new(dtype, [2, 2], [35, 700], options);
    let far = 2f64.powi(40);
    let steps = [
        ("at-end", step(CAUSAL).lens(I32, &[700, 300])),
        ("shorter-than-queries", step(CAUSAL).lens(I64, &[0, 20])),
        ("host-offset", step(Options { offset: Some(250), ..PLAIN }).lens(I32, &[270, 700])),
        ("padded-queries", step(PLAIN).lens(I32, &[520, 35]).offsets(I64, &[500.0, 0.0])),
        ("offset-alone", step(PLAIN).offsets(I32, &[400.0, -9.0]).filled_to(&[435, 26])),
        ("one-offset", step(PLAIN).offsets(U32, &[u32::MAX.into()]).lens(U32, &[513])),
        ("far-offsets", step(PLAIN).offsets(I64, &[far, -far]).filled_to(&[700, 0])),
    ];
    for (name, step) in steps {
        let case = step.add(table, format!("{dtype}-prefill/{name}"));
        on_matrix_units(case, dtype).also_split(name == "padded-queries");
    }
    // So many heads fill any device without a split.
    for q_len in [1, 17] {
        let mut step = Step::new(dtype, [260, 260], [q_len, 5], PLAIN).lens(I32, &[0, 4]);
        step.inputs[0] = step.inputs[0].clone().stored_as(&[0, 2, 1, 3]);
        step.add(table, format!("{dtype}-unsplit-{q_len}/260-heads"));
    }
}

fn masks(table: &mut Table) {
    let (capacity, lens) = (600, [300, 599]);
    let step = |options| Step::new(F16, [2, 2], [20, capacity], options).lens(I32, &lens);
    let unfilled = [lens[0]..capacity, capacity + lens[1]..2 * capacity];
    let additive = random(F16, [2, 1, 1, capacity]).poisoned(unfilled);
    let mut by_query = step(CAUSAL).mask(random(Bool, [2, 2, 20, capacity]));
    by_query.inputs[0] = by_query.inputs[0].clone().stored_as(&[0, 2, 1, 3]);
    for (name, step) in [("padding", step(PLAIN).mask(additive)), ("bool", by_query)] {
        on_matrix_units(step.add(table, format!("f16-mask/{name}")), F16);
    }
}

fn refusals(table: &mut Table) {
    let with = |capacity, given| [qkv(F32, [1, 1], [1, capacity], [4, 4]), vec![given]].concat();
    let of_lens =
        |x: &Tensors| x[0].attention(&x[1], &x[2], AttentionOptions::new().device_kv_len(&x[3]));
    let refusals = [
        ("type", with(3, random(F32, [2])), "KV lengths are i64, i32 or u32"),
        ("shape", with(3, random(I32, [3])), "[3] need one element, or the batch's shape [2]"),
        ("none", with(3, random(I32, [0])), "[0] need one element"),
        ("no-capacity", with(0, random(I32, [2])), "needs a capacity of 1 or more"),
    ];
    for (name, inputs, message) in refusals {
        table.refuses(format!("kv-len-{name}"), inputs, of_lens, message);
    }
    let of_offsets = |x: &Tensors| {
        x[0].attention(&x[1], &x[2], AttentionOptions::new().device_causal_offset(&x[3]))
    };
    let message = "causal offsets [2, 1] need one element";
    table.refuses("causal-offset-shape", with(3, random(I32, [2, 1])), of_offsets, message);
}
