//! Masks that hide whole tiles or leave them alone, which the kernel on matrix units finds out.

use vkiln::DType::{Bool, F16, F32};

use super::{CAUSAL, MASKED, PLAIN, add, qkv};
use crate::case::Table;
use crate::input::random;

/// Whether a query of a batch entry sees a key.
type Sight = fn(usize, usize, usize) -> bool;

pub fn cases(table: &mut Table) {
    const KEYS: usize = 300;
    let sights: [(&str, Sight); 5] = [
        ("causal", |_, query, key| key <= query + 100),
        ("right-padding", |batch, _, key| key < 70 + 150 * batch),
        ("left-padding", |batch, query, key| (60 * batch..=query + 40).contains(&key)),
        ("all", |_, _, _| true),
        ("one-hole", |_, query, key| (query, key) != (37, 65)),
    ];
    let kinds = [
        ("bool", Bool, [0.0, 1.0]),
        ("added", F32, [MASKED, 0.0]),
        ("added", F32, [f32::MIN.into(), 0.0]),
    ];
    for (kind, dtype, values) in kinds {
        for (group, heads, queries, rows, options) in [
            ("full", [2, 2], 70, 70, PLAIN),
            ("packed", [4, 2], 40, 40, CAUSAL),
            ("one-row", [2, 2], 70, 1, PLAIN),
        ] {
            for (name, sees) in sights {
                let item = |at: usize| {
                    values[usize::from(sees(at / KEYS / rows, at / KEYS % rows, at % KEYS))]
                };
                let items = Vec::from_iter((0..2 * rows * KEYS).map(item));
                let mask = random(dtype, [2, 1, rows, KEYS]).starting_with(&items);
                let inputs = [qkv(F16, heads, [queries, KEYS], [16, 16]), vec![mask]].concat();
                let name = format!("f16-extents-{kind}-{group}/{name}-by-{:.0e}", values[0]);
                add(table, name, inputs, options)
                    .on_matrix_units("attention_extents")
                    .slow_in_software((dtype == Bool) != (group == "packed"));
            }
        }
    }
}
