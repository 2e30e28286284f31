//! Batched matmul, and the choice among its GEMM and GEMV kernels.

mod gemv;
mod packed;
mod problem;
mod tiled;
mod weights;

use problem::Problem;
pub use weights::PackedWeights;
pub(crate) use weights::fragment_layout::FragmentLayouts;
pub(super) use weights::fragment_layout::{FragmentLayout, table};
pub(super) use weights::pack_blocks;

use super::epilogue::{Epilogue, Finish};
use super::gemm::{Plan, check_result_target, may_write_directly, reduce_split_k};
use super::tuning::{Candidate, Name, run_best};
use super::{check_alike, check_float};
use crate::tensor::{DType, Dims, Tensor, broadcast_shapes};
use crate::{Error, Result};

const NAME: &str = "matmul";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    /// The general GEMM, whose tiles pass through shared memory.
    Tiled(Plan),
    /// A GEMM whose operands are packed first, and then go straight to registers.
    Packed(Plan),
    /// A GEMM whose tiles the driver stages, by `VK_NV_cooperative_matrix2`. Only tuning picks it.
    Workgroup(Plan),
    /// A matrix times up to four vectors.
    Gemv(gemv::Config),
}

impl Candidate for Kernel {
    fn name(self) -> Name {
        match self {
            Self::Tiled(plan) => plan.name("tiled"),
            Self::Packed(plan) => plan.name("packed"),
            Self::Workgroup(plan) => plan.name("workgroup"),
            Self::Gemv(config) => config.name(),
        }
    }
}

impl Kernel {
    fn choose(problem: &Problem) -> Self {
        let tiled = || Self::Tiled(Plan::choose(problem.context(), &problem.sizes, true));
        (gemv::Config::choose(problem).map(Self::Gemv))
            .or_else(|| packed::choose(problem).map(Self::Packed))
            .unwrap_or_else(tiled)
    }

    /// A `plain` result has the operands' type, is aligned, and is not checked for overflow.
    fn candidates(problem: &Problem, plain: bool) -> Vec<Self> {
        let plans = Plan::candidates(problem.context(), &problem.sizes, true);
        (plans.into_iter().map(Self::Tiled))
            .chain(packed::plan(problem).map(Self::Packed))
            .chain(tiled::workgroup_plans(problem).filter(|_| plain).map(Self::Workgroup))
            .chain(gemv::Config::candidates(problem).map(Self::Gemv))
            .collect()
    }

    fn launch(self, problem: &Problem, target: &Tensor, finish: &Finish) -> Result<()> {
        match self {
            Self::Tiled(plan) => tiled::launch(problem, plan, target, finish),
            Self::Packed(plan) => packed::launch(problem, plan, target, finish),
            Self::Workgroup(plan) => tiled::launch_workgroups(problem, plan, target, finish),
            Self::Gemv(shape) => gemv::launch(problem, shape, target, finish),
        }
    }
}

/// Matrix multiplication.
impl Tensor {
    /// The matrix product over the last two axes, as NumPy's `matmul`.
    ///
    /// Leading axes are a batch and broadcast. A tensor of one axis counts as a row on the left and
    /// as a column on the right. Transposed views cost no copy: write `a.matmul(&b.t()?)`.
    ///
    /// Sums are made in `f32`. `f32` inputs keep their full precision; `f16` and `bf16` run on
    /// cooperative matrices where the device has them.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        self.matmul_with(other, Epilogue::new())
    }

    /// [`matmul`](Self::matmul), with a bias, a residual and an activation in the same kernel.
    ///
    /// ```
    /// use vkiln::{Activation, Epilogue, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let x = Tensor::from_slice(&context, &[1.0f32, 2.0], [1, 2])?;
    /// let weight = Tensor::from_slice(&context, &[1.0f32, 1.0, 1.0, -1.0], [2, 2])?;
    /// let bias = Tensor::from_slice(&context, &[0.5f32, 0.5], [2])?;
    /// let linear = Epilogue::new().bias(&bias).activation(Activation::Relu);
    /// assert_eq!(x.matmul_with(&weight.t()?, linear)?.to_vec::<f32>()?, [3.5, 0.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn matmul_with(&self, other: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        self.multiply(other, epilogue, None)
    }

    /// [`matmul_with`](Self::matmul_with) into the view `target`, which has the result's shape and
    /// type.
    ///
    /// `target` may be, or overlap, any of the inputs: it is as if they were all read first. The
    /// kernel writes it directly if it is contiguous (or transposed, with no bias), and overlaps
    /// nothing but a residual that is the same view. Otherwise the result is copied into it.
    ///
    /// ```
    /// use vkiln::{Epilogue, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let a = Tensor::from_slice(&context, &[1.0f32, 2.0], [1, 2])?;
    /// let b = Tensor::full(&context, [2, 2], 1.0f32)?;
    /// let c = Tensor::full(&context, [2, 2], 10.0f32)?;
    /// // Adds a·b to the second row of c.
    /// let row = c.slice(0, 1..)?;
    /// a.matmul_into(&b, Epilogue::new().residual(&row), &row)?;
    /// assert_eq!(c.to_vec::<f32>()?, [10.0, 10.0, 13.0, 13.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn matmul_into(&self, other: &Tensor, epilogue: Epilogue, target: &Tensor) -> Result<()> {
        self.multiply(other, epilogue, Some(target)).map(drop)
    }

    /// The matmul, in the `given` tensor or else a new one.
    fn multiply(
        &self,
        other: &Tensor,
        epilogue: Epilogue,
        given: Option<&Tensor>,
    ) -> Result<Tensor> {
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
        let ((a_batch, [m, k]), (b_batch, [n, b_k])) = (split_batch(&a), split_batch(&b));
        if k != b_k {
            return Err(mismatch("inner sizes differ"));
        }
        let batch = broadcast_shapes(a_batch, b_batch)
            .ok_or_else(|| mismatch("batches do not broadcast"))?;
        let sides = [(self.rank() > 1).then_some(m), (other.rank() > 1).then_some(n)];
        let shape: Dims = batch.iter().copied().chain(sides.into_iter().flatten()).collect();

        if let Some(target) = given {
            check_result_target("matmul_into", (self, &epilogue), &shape, target)?;
            if !(target.is_contiguous() && may_write_directly(target, &[self, other], &epilogue)) {
                return self.multiply_indirectly(other, epilogue, target).map(|()| target.clone());
            }
        }

        let context = self.context();
        // The first result is made before any copy of an operand, so that a refusal is quick.
        let start = || {
            let dtype = epilogue.output_type(self.dtype());
            let target = match given {
                Some(target) => target.clone(),
                None => Tensor::allocate(NAME, context, &shape, dtype)?,
            };
            epilogue.prepare(NAME, &target, n).map(|finish| (target, finish))
        };
        let (target, finish) = start()?;
        if k == 0 || target.is_empty() {
            // An empty sum still needs the epilogue.
            let sums = Tensor::zeros(context, [1, target.len()], DType::F32)?;
            return reduce_split_k(&sums, (&target, 1), &finish).map(|()| target);
        }
        let problem = Problem::new(a, b, &batch)?;
        let plain =
            target.dtype() == self.dtype() && target.is_aligned(8) && !finish.checks_overflow();
        let first = std::cell::Cell::new(Some((target, finish)));
        let run = |kernel: Kernel| {
            let (target, finish) = first.take().map_or_else(start, Ok)?;
            kernel.launch(&problem, &target, &finish).map(|()| target)
        };
        let (key, default) = (|| problem.name(), Kernel::choose(&problem));
        run_best(context, key, default, || Kernel::candidates(&problem, plain), run)
    }

    /// Fills a `target` that the kernels cannot write as it is.
    fn multiply_indirectly(
        &self,
        other: &Tensor,
        epilogue: Epilogue,
        target: &Tensor,
    ) -> Result<()> {
        // A column-major C is the row-major Cᵀ = Bᵀ·Aᵀ. A bias would have to run along its rows.
        if self.rank().min(other.rank()) > 1
            && epilogue.bias.is_none()
            && !target.is_contiguous()
            && target.t()?.is_contiguous()
            && let Ok(residual) =
                epilogue.residual.map(|x| x.broadcast_to(target.shape())?.t()).transpose()
        {
            let epilogue = epilogue.residual(residual.as_ref());
            return other.t()?.matmul_into(&self.t()?, epilogue, &target.t()?);
        }
        target.copy_from(&self.matmul_with(other, epilogue)?)
    }

    /// A matmul whose result is its `f32` accumulators, unrounded.
    #[cfg(any(feature = "engine", feature = "field"))]
    pub(crate) fn matmul_unrounded(&self, other: &Tensor) -> Result<Tensor> {
        self.matmul_with(other, Epilogue::new().output(DType::F32))
    }
}

/// The batch and the last two sizes of a tensor that has at least two axes.
fn split_batch(tensor: &Tensor) -> (&[usize], [usize; 2]) {
    let (batch, matrix) = tensor.shape().split_at(tensor.rank() - 2);
    (batch, [matrix[0], matrix[1]])
}
