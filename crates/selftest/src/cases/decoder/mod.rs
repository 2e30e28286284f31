//! A decoder's layers, fused and composed, against one reference.

mod sampling;

use vkiln::DType::{self, F16, F32, I32, I64};
use vkiln::GgufType::{self, Q4_0, Q4_1, Q8_0};
use vkiln::{
    Activation, Epilogue, GatedWeights, KvCache, LinearOptions, Positions, QkvWeights, Rope,
    RopeScaling, Tensor,
};

use super::quantized::gguf::Matrix;
use crate::array::Array;
use crate::case::{Table, Tensors};
use crate::expected::Approx;
use crate::input::{Input, listed, random};
use crate::near::Near;

const K: usize = 96;
const EPSILON: f32 = 0.01;
const HEAD_DIM: usize = 8;
const CAPACITY: usize = 12;
const BASE: f64 = 100.0;

fn near(name: &str, values: Array, operands: DType) -> Near {
    Near { name: name.into(), values, tolerance: if operands == F32 { 1e-5 } else { 2e-3 } }
}

fn normed(x: &Array, weight: &[f64]) -> Array {
    let row = |row: &[f64]| {
        let mean = row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64;
        Vec::from_iter(
            row.iter().zip(weight).map(|(x, w)| x * w / (mean + f64::from(EPSILON)).sqrt()),
        )
    };
    Array::new(F32, &x.shape, x.rows().flat_map(row))
}

/// The first input after a norm by the second, times `matrix`.
fn projected(x: &[Array], matrix: Matrix) -> Array {
    let (rows, columns) = (normed(&x[0], &x[1].items), matrix.weights().transpose(0, 1));
    let dots = |row: &[f64]| {
        Vec::from_iter(
            columns.rows().map(|column| row.iter().zip(column).map(|(a, b)| a * b).sum::<f64>()),
        )
    };
    let shape = [&rows.shape[..rows.shape.len() - 1], &matrix.shape[1..]].concat();
    Array::new(F32, &shape, rows.rows().flat_map(dots))
}

fn with_norm<'a>(x: &'a Tensors, operands: DType) -> LinearOptions<'a> {
    LinearOptions::new().rms_norm(&x[1], EPSILON).operands(operands)
}

/// A residual stream that is far outside f16's range, and its norm's weight.
fn stream(leading: &[usize]) -> Vec<Input> {
    vec![random(F32, [leading, &[K]].concat()).between(-1e6, 1e6), random(F32, [K])]
}

fn linear_cases(table: &mut Table) {
    for (m, operands, up) in
        [(1, F16, Q4_0), (3, F32, Q4_0), (7, F16, Q4_0), (8, F16, Q8_0), (9, F32, Q4_0)]
    {
        let (gate, name) = (Matrix::new(Q4_0, K, 37), format!("{operands}-{m}"));
        let linear = move |x: &Tensors| {
            let options = with_norm(x, operands).epilogue(Epilogue::new().residual(&x[2]));
            Ok(vec![x[0].linear(&gate.pack(x.context)?, options)?])
        };
        let sum = move |x: &[Array]| {
            vec![near("the sum", projected(x, gate).zip(&x[2], F32, |a, b| a + b), operands)]
        };
        table.approximates(
            format!("linear/{name}"),
            [stream(&[m]), vec![random(F16, [m, 37])]].concat(),
            linear,
            sum,
        );

        let up = Matrix { kind: up, seed: 2, ..gate };
        let gated = move |x: &Tensors| {
            let weights = GatedWeights::new(&gate.pack(x.context)?, &up.pack(x.context)?)?;
            Ok(vec![x[0].gated_linear(
                &weights,
                with_norm(x, operands).epilogue(Epilogue::new().activation(Activation::Silu)),
            )?])
        };
        let swiglu = move |x: &[Array]| {
            vec![near(
                "SwiGLU",
                projected(x, gate).zip(&projected(x, up), F32, |g, u| g / (1.0 + (-g).exp()) * u),
                operands,
            )]
        };
        table.approximates(format!("gated/{name}"), stream(&[m]), gated, swiglu);
    }
    let linear =
        |x: &Tensors| x[0].linear(&Matrix::new(Q4_0, K, 2).pack(x.context)?, with_norm(x, F16));
    table.refuses(
        "norm-weight",
        [random(F32, [1, K]), random(F32, [K - 1])],
        linear,
        "are no RMS norm",
    );
}

/// One attention layer's projections, for two sequences.
#[derive(Clone, Copy)]
struct Layer {
    tokens: usize,
    dtype: DType,
    values: GgufType,
    rotary_dim: usize,
    interleaved: bool,
    has_head_norms: bool,
}

impl Layer {
    fn matrices(self) -> [Matrix; 3] {
        let of = |kind, heads, seed| Matrix { kind, shape: [K, heads * HEAD_DIM], seed };
        [of(Q4_0, 4, 1), of(Q4_0, 2, 2), of(self.values, 2, 3)]
    }

    /// The stream, its norm, the starts, the three biases and the heads' norm.
    fn inputs(self, starts: [f64; 2]) -> Vec<Input> {
        let biases = self.matrices().map(|matrix| random(F32, [matrix.shape[1]]));
        [
            stream(&[2, self.tokens]),
            vec![listed(I64, &starts)],
            biases.into(),
            vec![random(F32, [HEAD_DIM])],
        ]
        .concat()
    }

    /// The queries, and the cache, which was empty.
    fn run(self, x: &Tensors) -> vkiln::Result<Vec<Tensor>> {
        let [q, k, v] = self.matrices().map(|matrix| matrix.pack(x.context));
        let mut weights = QkvWeights::new([(&q?, x.get(3)), (&k?, x.get(4)), (&v?, x.get(5))])?;
        if self.has_head_norms {
            weights = weights.head_norms(&x[6], &x[6], EPSILON);
        }
        let rope = Rope::new(x.context, self.rotary_dim, BASE, &RopeScaling::None)?
            .interleaved(self.interleaved);
        let cache = KvCache::new(x.context, [3, 2, CAPACITY + 1, HEAD_DIM], self.dtype)?;
        cache.clear()?;
        let (cache, positions) =
            (cache.view(1.., CAPACITY)?, Positions::new(&x[2], self.tokens, &rope)?);
        let queries = cache.project(&x[0], &weights, with_norm(x, self.dtype), &positions)?;
        Ok(vec![queries, cache.keys().clone(), cache.values().clone()])
    }

    fn reference(self, x: &[Array]) -> Vec<Near> {
        let part =
            |index: usize| {
                let (matrix, is_rotated) = (self.matrices()[index], index < 2);
                let heads = matrix.shape[1] / HEAD_DIM;
                let mut all = projected(x, matrix)
                    .zip(&x[3 + index], F32, |a, b| a + b)
                    .reshape(&[2, self.tokens, heads, HEAD_DIM]);
                if self.has_head_norms && is_rotated {
                    all = normed(&all, &x[6].items);
                }
                let len = if index == 0 { self.tokens } else { CAPACITY };
                let item = |at: &[usize]| {
                    let (start, half, element) =
                        (x[2].items[at[0]] as usize, self.rotary_dim / 2, at[3]);
                    let token = at[2].wrapping_sub(if index == 0 { 0 } else { start });
                    let of = |element| all.items[all.position(&[at[0], token, at[1], element])];
                    let (pair, [first, second]) = match self.interleaved {
                        _ if token >= self.tokens => return 0.0,
                        _ if !is_rotated || element >= self.rotary_dim => return of(element),
                        true => (element / 2, [element & !1, element | 1]),
                        false => (element % half, [element % half, element % half + half]),
                    };
                    let (sin, cos) = ((start + token) as f64
                        * BASE.powf(-(pair as f64) / half as f64))
                    .sin_cos();
                    if element == first {
                        of(first) * cos - of(second) * sin
                    } else {
                        of(second) * cos + of(first) * sin
                    }
                };
                near(
                    ["queries", "keys", "values"][index],
                    Array::from_fn(self.dtype, &[2, heads, len, HEAD_DIM], item),
                    self.dtype,
                )
            };
        (0..3).map(part).collect()
    }
}

fn projection_cases(table: &mut Table) {
    let usual = Layer {
        tokens: 1,
        dtype: F16,
        values: Q4_0,
        rotary_dim: HEAD_DIM,
        interleaved: false,
        has_head_norms: false,
    };
    let composed = Layer { tokens: 5, dtype: F32, ..usual };
    let layers = [
        ("one-token", usual),
        ("two-formats-interleaved", Layer { tokens: 3, values: Q4_1, interleaved: true, ..usual }),
        ("partly-rotated", Layer { rotary_dim: 4, dtype: F32, ..usual }),
        ("head-norms", Layer { has_head_norms: true, ..usual }),
        ("prompt", composed),
        ("four-tokens-partly-rotated", Layer { tokens: 4, rotary_dim: 4, ..usual }),
        (
            "prompt-two-formats-interleaved",
            Layer { values: Q4_1, interleaved: true, rotary_dim: 4, ..composed },
        ),
    ];
    for (name, layer) in layers {
        let last = (CAPACITY - layer.tokens) as f64;
        table.approximates(
            format!("project/{name}"),
            layer.inputs([last, 2.0]),
            move |x| layer.run(x),
            move |x| layer.reference(x),
        );
    }
    for (name, layer) in [layers[0], layers[4], layers[5]] {
        for (fault, start) in [
            ("past", (CAPACITY - layer.tokens + 1) as f64),
            ("below", -1.0),
            ("wrapping", 2f64.powi(32)),
        ] {
            let cache = move |x: &Tensors| layer.run(x).and_then(|all| all[1].add(&all[2]));
            table
                .computes(
                    format!("project/{name}-{fault}"),
                    layer.inputs([0.0, start]),
                    cache,
                    |x| x[0].exactly(),
                )
                .faults();
        }
    }
    let window = |x: &Tensors| Positions::new(&x[0], 2, None)?.sliding_window(2, 4)?.cast(I32);
    let sees = |_: &[Array]| {
        Array::new(I32, &[1, 1, 2, 4], [0.0, 1.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0])
            .map(I32, Approx::exact)
    };
    table.computes("project/sliding-window", [listed(I32, &[2.0])], window, sees);
    let wide = Layer { rotary_dim: 2 * HEAD_DIM, ..usual };
    table.refuses("rotary-dim", wide.inputs([0.0; 2]), move |x| wide.run(x), "RoPE of 16");
}

pub fn cases(table: &mut Table) {
    linear_cases(table);
    projection_cases(table);
    sampling::cases(table);
}
