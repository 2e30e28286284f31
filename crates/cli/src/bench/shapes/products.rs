//! Matmul and attention.

use vkiln::{AttentionOptions, Result};

use super::{Spec, Work, flops, unravel};

pub fn matmul(spec: &Spec) -> Result<Work> {
    let [batch, m, k, n] = spec.sizes();
    let order =
        |side: usize| if spec.form.as_bytes()[side] == b't' { [0, 2, 1] } else { [0, 1, 2] };
    let ((a, x), (b, y)) =
        (spec.input(1, [batch, m, k], order(0))?, spec.input(2, [batch, k, n], order(1))?);
    let expected = move |index| {
        let [item, row, column] = unravel(index, [batch, m, n]);
        (0..k).map(|i| a.at([item, row, i]) * b.at([item, i, column])).sum()
    };
    let rate = if m.min(n) == 1 { spec.bytes(x.len() + y.len()) } else { flops(&spec.sizes) };
    Ok(Work { run: Box::new(move || x.matmul(&y)), expected: Box::new(expected), rate })
}

pub fn attention(spec: &Spec) -> Result<Work> {
    let ([batch, heads, key_heads, queries, keys, width], causal) =
        (spec.sizes(), spec.form == "causal");
    let (host_q, q) = spec.input(1, [batch, heads, queries, width], [0, 1, 2, 3])?;
    let (host_k, k) = spec.input(2, [batch, key_heads, keys, width], [0, 1, 2, 3])?;
    let (host_v, v) = spec.input(3, [batch, key_heads, keys, width], [0, 1, 2, 3])?;
    let expected = move |index| {
        let [item, head, query, column] = unravel(index, [batch, heads, queries, width]);
        let (shared, mut sum, mut total) = (head / (heads / key_heads), 0.0, 0.0);
        for key in 0..if causal { query + 1 } else { keys } {
            let term = |i| host_q.at([item, head, query, i]) * host_k.at([item, shared, key, i]);
            let weight = ((0..width).map(term).sum::<f64>() / (width as f64).sqrt()).exp();
            (sum, total) = (sum + weight * host_v.at([item, shared, key, column]), total + weight);
        }
        sum / total
    };
    let run = move || q.attention(&k, &v, AttentionOptions::new().causal(causal));
    let rate = flops(&[batch, heads, queries, keys, width, if causal { 1 } else { 2 }]);
    Ok(Work { run: Box::new(run), expected: Box::new(expected), rate })
}
