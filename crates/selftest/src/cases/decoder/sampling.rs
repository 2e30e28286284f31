//! Sampling: which tokens come, and how often.

use vkiln::DType::{F16, F32, I32};
use vkiln::{Generator, Sampling, Tensor};

use crate::array::Array;
use crate::case::{Table, Tensors};
use crate::expected::Approx;
use crate::input::{listed, random};

const DRAWS: usize = 20_000;

fn sample(x: &Tensors, how: Sampling) -> vkiln::Result<Tensor> {
    Generator::new(x.context, 5)?.sample(&x[0], how)
}

pub fn cases(table: &mut Table) {
    let (weights, warm) = ([0.1f64, 0.4, 0.0, 0.2, 0.3], Sampling::new().temperature(1.0));
    // Each with the weights that remain.
    let ways = [
        ("greedy", Sampling::new(), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ("all", warm, weights),
        ("cooler", warm.temperature(0.5), weights.map(|w| w * w)),
        ("cold", warm.temperature(1e-37), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ("top-k", warm.top_k(3), [0.0, 0.4, 0.0, 0.2, 0.3]),
        ("top-k-past-the-end", warm.top_k(99), weights),
        ("top-p", warm.top_p(0.5), [0.0, 0.4, 0.0, 0.0, 0.3]),
        ("top-p-of-top-k", warm.top_k(2).top_p(0.5), [0.0, 1.0, 0.0, 0.0, 0.0]),
        ("top-p-0", warm.top_p(0.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
    ];
    for (name, how, kept) in ways {
        let logits = listed(F32, &weights.map(|w| w.ln() + 50.0)).broadcast_to([DRAWS, 5]);
        let shares = move |x: &Tensors| {
            sample(x, how)?
                .unsqueeze(1)?
                .eq(&Tensor::arange(x.context, 0, 5, 1, I32)?)?
                .cast(F32)?
                .mean(0)
        };
        // Five standard deviations.
        let share = move |w: f64| {
            let value = w / kept.iter().sum::<f64>();
            Approx { value, slack: 5.0 * (value * (1.0 - value) / DRAWS as f64).sqrt() + 1e-6 }
        };
        table
            .computes(format!("sample/{name}"), [logits], shares, move |_| {
                Array::new(F32, &[5], kept.map(share))
            })
            .waits();
    }
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    for (name, how) in [("greedy", Sampling::new()), ("all", warm), ("top-p", warm.top_p(0.9))] {
        let rows = random(F16, [4, 2]).starting_with(&[1.0, nan, inf, 0.0, -inf, -inf, -inf, 3.0]);
        let expected = |_: &[Array]| Array::new(I32, &[4], [-1.0, -1.0, -1.0, 1.0]).exactly();
        table
            .computes(
                format!("sample-not-finite/{name}"),
                [rows],
                move |x| sample(x, how),
                expected,
            )
            .waits();
    }
    table.refuses(
        "temperature",
        [random(F32, [2])],
        move |x| sample(x, warm.temperature(-1.0)),
        "a temperature is 0 or more",
    );
    table.refuses("no-tokens", [random(F32, [2, 0])], move |x| sample(x, warm), "has no tokens");
}
