//! What the fused kernels do with each two columns of their sums. `ops/quantized/pairs.glsl` is their side.

use crate::ops::epilogue::Finish;
use crate::runtime::Arg;
use crate::runtime::kernels::codes;
use crate::tensor::Tensor;

/// What becomes of each two sums.
#[derive(Clone, Copy)]
pub(in crate::ops) enum Pairing<'a> {
    Stored,
    /// The first is activated, and multiplies the second.
    Gated,
    Qkv(&'a Heads<'a>),
}

/// Where queries, keys and values go. The target is that of all the queries.
pub(in crate::ops) struct Heads<'a> {
    /// The column of the weights' first, and the queries' columns.
    pub first_column: usize,
    pub query_columns: usize,
    /// `[2, rows, pairs]` of `f32`, contiguous, and whether a pair is two neighbours.
    pub angles: Option<(&'a Tensor, bool)>,
    /// An `i32` for each sequence, contiguous.
    pub starts: &'a Tensor,
    /// `[sequences, heads, capacity, head_dim]` with equal strides, and each head contiguous.
    pub caches: [&'a Tensor; 2],
}

/// The shaders' constants and arguments of these names.
pub(super) struct Routes<'a> {
    pub pairing: u32,
    pub heads: [u32; 6],
    pub angles: Arg<'a>,
    pub starts: Arg<'a>,
    pub c: Arg<'a>,
    pub keys: Arg<'a>,
    pub values: Arg<'a>,
    pub fault: Arg<'a>,
    pub tokens: u32,
    pub capacity: u32,
    pub cache_strides: [u32; 2],
}

impl<'a> Pairing<'a> {
    /// For `[M, N]` sums.
    pub(super) fn routes(
        self,
        [m, n]: [usize; 2],
        target: &'a Tensor,
        finish: &'a Finish,
    ) -> Routes<'a> {
        let plain = Routes {
            pairing: codes::PAIRS_STORED,
            heads: [2, 0, 0, 2, 2, 0],
            angles: Arg::Unused,
            starts: Arg::Unused,
            c: target.overwritten(),
            keys: Arg::Unused,
            values: Arg::Unused,
            fault: finish.fault(),
            tokens: 1,
            capacity: 0,
            cache_strides: [0; 2],
        };
        let &Heads { first_column, query_columns, angles, starts, caches: [keys, values] } =
            match self {
                Self::Stored => return plain,
                Self::Gated => return Routes { pairing: codes::PAIRS_GATED, ..plain },
                Self::Qkv(heads) => heads,
            };
        let [sequences, heads, capacity, head_dim] = std::array::from_fn(|axis| keys.shape()[axis]);
        let (rotary_dim, key_columns) =
            (angles.map_or(0, |angles| 2 * angles.0.shape()[2]), heads * head_dim);
        let interleaved = angles.is_some_and(|angles| angles.1).into();
        // What it does not write is left out, so that no barrier parts it from the other weights' dispatch.
        let (end, first_value) = (first_column + n, query_columns + key_columns);
        let only_if = |is_written: bool, target| if is_written { target } else { Arg::Unused };
        Routes {
            pairing: codes::PAIRS_QKV,
            heads: [head_dim, rotary_dim, interleaved, query_columns, key_columns, first_column]
                .map(|n| n as u32),
            angles: angles.map_or(Arg::Unused, |angles| angles.0.input()),
            starts: starts.input(),
            c: only_if(first_column == 0, plain.c),
            keys: only_if(first_column < first_value && end > query_columns, keys.output()),
            values: only_if(end > first_value, values.output()),
            fault: only_if(end > query_columns, Arg::FaultWord),
            tokens: (m / sequences) as u32,
            capacity: capacity as u32,
            cache_strides: [0, 1].map(|axis| keys.strides()[axis] as u32),
        }
    }
}
