//! Batched matrix multiplication.

mod problem;
mod tiles;

use problem::Problem;
use tiles::{Cooperative, Tiled};

use super::{check_alike, check_float, type_code};
use crate::runtime::{Grid, kernels};
use crate::tensor::{DType, Dims, Tensor, broadcast_shapes};
use crate::{Error, Result};

const NAME: &str = "matmul";
/// A workgroup goes no deeper than this, so that it stays short on any device, and within the
/// 65,535 loop rounds after which lavapipe silently stops. Deeper products are summed from slices.
const MAX_DEPTH: usize = 16_384;
/// Matrix units are at least this many times as fast as plain arithmetic.
const MATRIX_UNIT_SPEEDUP: u64 = 4;

/// Matrix multiplication.
impl Tensor {
    /// The matrix product over the last two axes, as NumPy's `matmul`.
    ///
    /// Leading axes are a batch and broadcast. A tensor of one axis counts as a row on the left and
    /// as a column on the right. Transposed views cost no copy: write `a.matmul(&b.t()?)`.
    ///
    /// Sums are made in `f32`. `f32` inputs keep their full precision; `f16` runs on cooperative
    /// matrices where the device has them.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        check_float(NAME, self)?;
        check_alike(NAME, self, other)?;
        let mismatch = |what| {
            Error::invalid(NAME, format!("{what}: {:?} × {:?}", self.shape(), other.shape()))
        };
        if self.rank() == 0 || other.rank() == 0 {
            return Err(mismatch("each side needs an axis"));
        }
        let a = if self.rank() == 1 { self.unsqueeze(0)? } else { self.clone() };
        let b = if other.rank() == 1 { other.unsqueeze(0)? } else { other.t()? };
        let ((a_batch, [m, k]), (b_batch, [n, b_depth])) = (split_batch(&a), split_batch(&b));
        if k != b_depth {
            return Err(mismatch("inner sizes differ"));
        }
        let batch = broadcast_shapes(a_batch, b_batch)
            .ok_or_else(|| mismatch("batches do not broadcast"))?;
        let sides = [(self.rank() > 1).then_some(m), (other.rank() > 1).then_some(n)];
        let shape: Dims = batch.iter().copied().chain(sides.into_iter().flatten()).collect();

        let (context, slices) = (self.context(), k.div_ceil(MAX_DEPTH));
        if k == 0 || shape.contains(&0) {
            return Tensor::zeros(context, shape, self.dtype());
        }
        if slices == 1 {
            let problem = Problem::new(a, b, &batch)?;
            return super::tuning::run_best(context, (NAME, m, n, k), (), Vec::new, |()| {
                let target = Tensor::allocate(NAME, context, &shape, self.dtype())?;
                launch(&problem, &target).map(|()| target)
            });
        }
        let outputs = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        let partial = Tensor::allocate(NAME, context, &[slices, outputs], DType::F32)?;
        launch(&Problem::new(a, b, &batch)?, &partial)?;
        partial.sum(0)?.cast(self.dtype())?.view(shape)
    }
}

/// The batch and the last two sizes of a tensor that has at least two axes.
fn split_batch(tensor: &Tensor) -> (&[usize], [usize; 2]) {
    let (batch, matrix) = tensor.shape().split_at(tensor.rank() - 2);
    (batch, [matrix[0], matrix[1]])
}

fn launch(problem: &Problem, target: &Tensor) -> Result<()> {
    let Problem { a, b, m, n, k, batch } = problem;
    let (context, batches) = (target.context(), batch[0] * batch[1]);
    let grid = |name, [tile_m, tile_n, _]: [u32; 3], threads, speedup: u64| {
        let (tile_m, tile_n) = (tile_m as usize, tile_n as usize);
        let tiles = m.div_ceil(tile_m) * n.div_ceil(tile_n);
        // A tile that hangs over an edge takes as long as a whole one.
        let work = [tiles * batches, tile_m * tile_n, *k]
            .iter()
            .fold(1u64, |w, &f| w.saturating_mul(f as u64));
        Grid::of_workgroups(name, [tiles, batches, k.div_ceil(MAX_DEPTH)], threads)
            .with_work(work / speedup)
    };
    /// The fields that `include/matmul.glsl` gives both kernels.
    macro_rules! kernel {
        ($kernel:ident, $tile:expr, $vector:expr, { $($own:tt)* }) => {
            kernels::$kernel {
                tile_m: $tile[0],
                tile_n: $tile[1],
                tile_k: $tile[2],
                a_along_k: a.along_k,
                b_along_k: b.along_k,
                a_aligned: a.is_aligned($vector),
                b_aligned: b.is_aligned($vector),
                output_type: type_code(target.dtype()),
                a: a.tensor.input(),
                b: b.tensor.input(),
                c: target.output(),
                m: *m as u32,
                n: *n as u32,
                k: *k as u32,
                slice_depth: MAX_DEPTH as u32,
                a_pitch: a.pitch as u32,
                b_pitch: b.pitch as u32,
                batch: batch.map(|size| size as u32),
                a_strides: a.batch_strides.map(|stride| stride as u32),
                b_strides: b.batch_strides.map(|stride| stride as u32),
                $($own)*
            }
        };
    }

    if let Some(Cooperative { tile, fragment, own, threads }) =
        Cooperative::choose(context, problem)
    {
        return kernel!(MatmulCoopmat, tile, 8, {
            fragment_m: fragment.m,
            fragment_n: fragment.n,
            fragment_k: fragment.k,
            own_m: own[0],
            own_n: own[1],
        })
        .launch(context, grid("matmul_coopmat", tile, threads, MATRIX_UNIT_SPEEDUP));
    }
    let tiled @ Tiled { tile, own } = Tiled::choose(context, problem);
    let input_type = type_code(a.tensor.dtype());
    kernel!(MatmulTiled, tile, 4, { input_type, own_m: own[0], own_n: own[1] })
        .launch(context, grid("matmul_tiled", tile, tiled.threads(), 1))
}
