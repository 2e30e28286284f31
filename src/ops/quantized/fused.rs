//! Which kernel multiplies by quantised weights. Two can also end in a gate or in a KV cache.

use super::Quantized;
use super::fragments::{FragmentGemm, Layouts};
use super::gemv::{Gemv, MAX_VECTORS};
use super::pairing::Pairing;
use crate::Result;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::compiles_slowly;
use crate::tensor::{DType, Tensor};

/// A workgroup of either goes through all of K, so a longer one is left to the tiled GEMM, which splits it.
const MAX_K: usize = 1 << 15;
/// The GEMV's time grows with its rows, and that on matrix units hardly does.
const FRAGMENTS_FROM_ROWS: usize = 3;

#[derive(Clone, Copy)]
pub(in crate::ops) enum FusedKernel {
    /// It applies an RMS norm to its input too.
    Gemv,
    Fragments(Layouts),
}

impl Quantized {
    /// For `m` rows that may be rounded to `operands`. `None` leaves them to the tiled GEMM.
    pub(in crate::ops) fn fused_kernel(
        &self,
        m: usize,
        operands: DType,
    ) -> Result<Option<FusedKernel>> {
        if m == 0 || self.len > MAX_K || self.is_transposed {
            return Ok(None);
        }
        if m >= FRAGMENTS_FROM_ROWS
            && !compiles_slowly(self.lines.context())
            && operands == DType::F16
            && let Some(layouts) = Layouts::of(self.lines.context())?
            && layouts.can_pack([m, self.len])
        {
            return Ok(Some(FusedKernel::Fragments(layouts)));
        }
        Ok((m <= MAX_VECTORS).then_some(FusedKernel::Gemv))
    }
}

/// Such a kernel with its operands.
pub(in crate::ops) enum Fused<'a> {
    Gemv(Gemv<'a>),
    Fragments(FragmentGemm<'a>),
}

impl<'a> Fused<'a> {
    /// For `rows` that need no norm, in the operands' type.
    pub fn new(
        kernel: FusedKernel,
        weights: &'a Quantized,
        rows: &Tensor,
        pairing: Pairing<'a>,
    ) -> Result<Self> {
        Ok(match kernel {
            FusedKernel::Gemv => Self::Gemv(Gemv::new(weights, rows, None, rows.dtype(), pairing)?),
            FusedKernel::Fragments(layouts) => {
                Self::Fragments(FragmentGemm { weights, rows: rows.clone(), layouts, pairing })
            }
        })
    }

    /// Computes into the tensor that `start` gives, with its epilogue.
    pub fn run(&self, start: impl Fn() -> Result<(Tensor, Finish)>) -> Result<Tensor> {
        match self {
            Self::Gemv(gemv) => gemv.run(start),
            Self::Fragments(gemm) => gemm.run(start),
        }
    }

    /// Computes a part of a `target`, which tuning could not compare.
    pub fn run_into(&self, target: &Tensor, finish: &Finish) -> Result<()> {
        match self {
            Self::Gemv(gemv) => gemv.run_into(target, finish),
            Self::Fragments(gemm) => gemm.run_into(target, finish),
        }
    }
}
