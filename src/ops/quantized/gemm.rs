//! Matmul by quantised weights: a fused kernel if there is one, and otherwise the tiled GEMM, which
//! dequantises on the way to shared memory.

use super::layout::BLOCK_LEN;
use super::{Fused, Pairing, Quantized};
use crate::Result;
use crate::ops::epilogue::{Epilogue, Finish};
use crate::ops::gemm::{Plan, Sizes, Tiling, with_split_k};
use crate::ops::tuning::{Candidate, Name, run_best};
use crate::ops::type_code;
use crate::runtime::{Context, kernels};
use crate::tensor::{DType, Tensor};

const NAME: &str = "matmul_weights";

#[derive(Clone, Copy, PartialEq)]
struct Gemm(Plan);

impl Candidate for Gemm {
    fn name(self) -> Name {
        self.0.name("quantized")
    }
}

impl Gemm {
    /// `plan` with a tile whose lines of weights are whole blocks, as the kernel on matrix units needs.
    fn of(mut plan: Plan, context: &Context, sizes: &Sizes, is_transposed: bool) -> Self {
        let tiling = &mut plan.tiling;
        if tiling.fragment.is_some() {
            let block = BLOCK_LEN as u32;
            tiling.tile[2] = tiling.tile[2].next_multiple_of(block);
            if is_transposed && tiling.tile[1] < block {
                tiling.reg_tile[1] *= block / tiling.tile[1];
                tiling.tile[1] = block;
            }
        }
        Self(if tiling.fits(context) { plan } else { Plan::least_split(Tiling::PORTABLE, sizes) })
    }
}

impl Quantized {
    /// `rows · self`, for `[M, K]` of floats, as a new tensor of `shape`.
    pub(in crate::ops) fn multiply(
        &self,
        rows: &Tensor,
        epilogue: Epilogue,
        shape: &[usize],
    ) -> Result<Tensor> {
        let (context, m, [k, n]) = (rows.context(), rows.shape()[0], self.shape());
        let start = || epilogue.start(NAME, rows, shape, n);
        if m == 0 {
            return start().map(|started| started.0);
        } else if let Some(kernel) = self.fused_kernel(m, rows.dtype())? {
            return Fused::new(kernel, self, rows, Pairing::Stored)?.run(start);
        }
        let is_usable = k == 1 || rows.strides()[1] == 1;
        let rows = if is_usable { rows.clone() } else { rows.contiguous()? };
        let sizes = Sizes { dtype: rows.dtype(), batches: 1, m, n, k };
        let fitted = |plan| Gemm::of(plan, context, &sizes, self.is_transposed);
        let all = || {
            let mut all = Vec::new();
            for gemm in Plan::candidates(context, &sizes, true).into_iter().map(fitted) {
                all.extend((!all.contains(&gemm)).then_some(gemm));
            }
            all
        };
        let problem = || {
            let name =
                Name::new("quantized_gemm").with("dtype", sizes.dtype).with_list("mnk", [m, n, k]);
            self.format.named(name).with("transposed", self.is_transposed)
        };
        run_best(
            context,
            problem,
            fitted(Plan::choose(context, &sizes, true)),
            all,
            |Gemm(plan)| {
                let (target, finish) = start()?;
                let launch = |output: &Tensor, finish: &Finish| {
                    self.launch(plan, &sizes, &rows, output, finish)
                };
                with_split_k(NAME, (&target, 1), &finish, plan.split_k(k).1, launch)
                    .map(|()| target)
            },
        )
    }

    fn launch(
        &self,
        plan: Plan,
        sizes: &Sizes,
        rows: &Tensor,
        output: &Tensor,
        finish: &Finish,
    ) -> Result<()> {
        let (context, tiling, a_pitch) =
            (rows.context(), plan.tiling, rows.layout().broadcast_stride(1));
        macro_rules! kernel {
            ($kernel:ident { $($fields:tt)* }) => {
                kernels::$kernel {
                    tile_m: tiling.tile[0],
                    tile_n: tiling.tile[1],
                    tile_k: tiling.tile[2],
                    reg_tile_m: tiling.reg_tile[0],
                    reg_tile_n: tiling.reg_tile[1],
                    output_type: type_code(output.dtype()),
                    column_major_c: false,
                    output_vectors: sizes.n % 4 == 0,
                    b_along_k: !self.is_transposed,
                    a_aligned: rows.is_aligned(tiling.run()) && a_pitch % tiling.run() == 0,
                    epilogue: finish.constants,
                    format: self.format.constants(),
                    a: rows.input(),
                    weights: self.lines.input(),
                    c: output.overwritten(),
                    bias: finish.bias(),
                    residual: finish.residual(),
                    fault: finish.fault(),
                    m: sizes.m as u32,
                    n: sizes.n as u32,
                    k: sizes.k as u32,
                    k_per_split: plan.split_k(sizes.k).0 as u32,
                    a_pitch: a_pitch as u32,
                    pitch: self.pitch(),
                    group_shift: self.format.group_shift(),
                    $($fields)*
                }
            };
        }
        match tiling.fragment {
            None => kernel!(QuantizedTiled { element_type: type_code(sizes.dtype) })
                .launch(context, plan.grid("quantized_tiled", sizes)),
            Some(fragment) => kernel!(QuantizedCoopmat {
                bf16: sizes.dtype == DType::BF16,
                fragment_m: fragment.m,
                fragment_n: fragment.n,
                fragment_k: fragment.k,
                rolled_k: context.description().rolled_k,
            })
            .launch(context, plan.grid("quantized_coopmat", sizes)),
        }
    }
}
