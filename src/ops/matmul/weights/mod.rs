//! GEMM with weights that are packed once and used many times: in the device's fragment layout if
//! that is known, and otherwise in blocks. Quantised weights have kernels of their own.

mod blocked;
mod config;
pub(super) mod fragment_layout;
#[cfg(feature = "engine")]
mod gated;
mod layer_norm;
mod quantized;

use std::fmt;
use std::sync::Arc;

use config::Config;
use fragment_layout::FragmentLayouts;
use layer_norm::RowNorm;

use crate::ops::epilogue::{Epilogue, Finish};
use crate::ops::gemm::{
    MATRIX_UNIT_SPEEDUP, MAX_K_PER_SPLIT, Plan, Sizes, check_result_target, may_write_directly,
};
use crate::ops::quantized::Quantized;
use crate::ops::tuning::{Name, run_best};
use crate::ops::{check_float, local_size, type_code};
use crate::runtime::{Arg, Context, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{DType, Dims, MAX_ELEMENTS, Tensor};
use crate::{DeviceValue, Error, MatrixShape, Result};

const NAME: &str = "matmul_weights";
/// The elements in the kernel's step along K.
const K_STEP: usize = 64;

/// The right side of many matmuls, such as a layer's weights, in the form that its device multiplies
/// fastest. It is a copy, which later writes to the tensor do not change. Clones share it.
///
/// ```
/// use vkiln::{Epilogue, PackedWeights, Tensor};
///
/// let context = vkiln::context()?;
/// let weights = PackedWeights::new(&Tensor::from_slice(&context, &[1.0f32, 1.0, 1.0, -1.0], [2, 2])?)?;
/// let x = Tensor::from_slice(&context, &[1.0f32, 2.0], [1, 2])?;
/// assert_eq!(x.matmul_weights(&weights, Epilogue::new())?.to_vec::<f32>()?, [3.0, -1.0]);
/// # Ok::<(), vkiln::Error>(())
/// ```
#[derive(Clone)]
pub struct PackedWeights {
    stored: Tensor,
    packing: Packing,
    shape: [usize; 2],
}

/// How the weights are stored.
#[derive(Clone)]
enum Packing {
    /// As the matrix that they are.
    Plain,
    /// As `[N / panel_n × K / block_k, block]`, in the order of the matrix units' registers.
    Fragments(Arc<FragmentLayouts>),
    /// In blocks of this fragment's K and N.
    Blocked(MatrixShape),
    Quantized(Quantized),
}

/// What the kernel does after its epilogue.
#[derive(Clone, Copy)]
enum Fusion<'a> {
    None,
    Norm(RowNorm<'a>),
    /// Activates each even column alone, and stores it times the next.
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    Gate,
}

impl Packing {
    /// The fastest that the device can multiply by, for such a matrix.
    fn choose(context: &Context, dtype: DType, [k, n]: [usize; 2]) -> Result<Self> {
        if !k.is_multiple_of(K_STEP) || !n.is_multiple_of(4) || k > MAX_K_PER_SPLIT {
            return Ok(Self::Plain);
        }
        let fits = |columns| (1..=MAX_ELEMENTS).contains(&(k * n.next_multiple_of(columns)));
        let packing = match FragmentLayouts::of(context, dtype)? {
            Some(layouts) => fits(layouts.panel_n()).then(|| Self::Fragments(layouts)),
            None => {
                blocked::fragment(context, dtype).filter(|f| fits(f.n as usize)).map(Self::Blocked)
            }
        };
        Ok(packing.unwrap_or(Self::Plain))
    }
}

/// A K × N `matrix` of 16-bit elements in blocks, each permuted by the tables of `weights_pack.comp`.
pub(in crate::ops) fn pack_blocks(
    matrix: &Tensor,
    [block_k, panel_n]: [usize; 2],
    [low_bits, high_bits]: [u32; 2],
) -> Result<Tensor> {
    let (context, [k, n]) = (matrix.context(), [0, 1].map(|axis| matrix.shape()[axis]));
    let shape = [n.div_ceil(panel_n) * k.div_ceil(block_k), block_k * panel_n];
    let packed = Tensor::allocate(NAME, context, &shape, matrix.dtype())?;
    let count = packed.len() / 8;
    let grid = Grid::linear("weights_pack", count, local_size(context));
    kernels::WeightsPack {
        block_k: block_k as u32,
        panel_n: panel_n as u32,
        low_bits,
        high_bits,
        matrix: matrix.input(),
        packed: packed.output(),
        count: count as u32,
        blocks_k: k.div_ceil(block_k) as u32,
        k: k as u32,
        n: n as u32,
        k_stride: matrix.layout().broadcast_stride(1) as u32,
        n_stride: matrix.layout().broadcast_stride(0) as u32,
    }
    .launch(context, grid.with_work(2 * packed.span().len * WORK_PER_BYTE))?;
    Ok(packed)
}

/// `input` as a matrix whose rows the kernel can load in runs of eight.
fn aligned_rows(input: &Tensor, shape: [usize; 2]) -> Result<Tensor> {
    let rows = input.reshape(shape)?;
    let [pitch, stride] = [1, 0].map(|back| rows.layout().broadcast_stride(back));
    let aligned = stride == 1 && pitch % 8 == 0 && rows.is_aligned(8);
    if aligned { Ok(rows) } else { rows.duplicate() }
}

fn with_none<T>(all: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
    [None].into_iter().chain(all.into_iter().map(Some)).collect()
}

impl PackedWeights {
    /// Packs a matrix of floats, `[K, N]`. Pass a linear layer's weight as `&weight.t()?`.
    pub fn new(matrix: &Tensor) -> Result<Self> {
        let shape = Self::check_matrix(matrix)?;
        let packing = Packing::choose(matrix.context(), matrix.dtype(), shape)?;
        let stored = match &packing {
            Packing::Fragments(layouts) => {
                pack_blocks(matrix, [layouts.block_k(), layouts.panel_n()], layouts.packing_bits())
            }
            Packing::Blocked(fragment) => blocked::pack(matrix, *fragment),
            _ => matrix.duplicate(),
        }?;
        Ok(Self { stored, packing, shape })
    }

    /// The matrix's shape, `[K, N]`.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The matrix's type. That of quantised weights is `f32`.
    pub fn dtype(&self) -> DType {
        self.blocks().map_or(self.stored.dtype(), Quantized::dtype)
    }

    /// A new tensor with the matrix.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let layouts = match &self.packing {
            Packing::Plain => return self.stored.duplicate(),
            Packing::Blocked(_) => return blocked::unpack(&self.stored, self.shape),
            Packing::Quantized(blocks) => {
                let lines = blocks.dequantize(self.dtype())?;
                return if blocks.is_transposed { Ok(lines) } else { lines.t() };
            }
            Packing::Fragments(layouts) => layouts,
        };
        let ([k, n], block_k, panel_n) = (self.shape, layouts.block_k(), layouts.panel_n());
        let mut places = vec![0; block_k * panel_n];
        (0u32..).zip(layouts.packing()).for_each(|(place, plain)| places[plain as usize] = place);
        let places = Tensor::from_slice(self.stored.context(), &places, [block_k * panel_n])?;
        let blocks = self.stored.gather(1, &places)?.view([n.div_ceil(panel_n), k, panel_n])?;
        blocks.with_axes(&[1, 0, 2]).reshape([k, n.next_multiple_of(panel_n)])?.slice(1, ..n)
    }

    /// M, and the shape of `input` times these weights.
    fn check(&self, input: &Tensor) -> Result<(usize, Dims)> {
        if input.dtype() != self.dtype() && self.blocks().is_none() {
            let reason = format!("types differ: {input:?} and {self:?}; cast one first");
            return Err(Error::invalid(NAME, reason));
        }
        self.result_of(input)
    }

    /// The same for an input of any float type.
    pub(in crate::ops) fn result_of(&self, input: &Tensor) -> Result<(usize, Dims)> {
        check_float(NAME, input).and(input.context().check_same(self.stored.context(), NAME))?;
        let [k, n] = self.shape;
        let Some(leading) = input.shape().strip_suffix(&[k]) else {
            let reason = format!("inner sizes differ: {:?} × {:?}", input.shape(), self.shape);
            return Err(Error::invalid(NAME, reason));
        };
        Ok((leading.iter().product(), leading.iter().copied().chain([n]).collect()))
    }

    fn launch(
        &self,
        layouts: &FragmentLayouts,
        config: Config,
        rows: &Tensor,
        target: &Tensor,
        finish: &Finish,
        fusion: Fusion,
    ) -> Result<()> {
        let norm = if let Fusion::Norm(norm) = fusion { Some(norm) } else { None };
        let norm_bias = norm.and_then(|norm| norm.bias);
        let (context, [k, n], m) = (target.context(), self.shape, rows.shape()[0]);
        let Config {
            tiles_m,
            tiles_n,
            subgroups_m,
            subgroups_n,
            subgroups_k,
            prefetch_stages,
            shared_input,
            passes_n,
        } = config;
        let FragmentLayouts { side, input, sums, .. } = layouts;
        let (tile, workgroups) = (config.tile(layouts), config.workgroups(layouts, [m, n]));
        let threads = config.subgroups() * context.matrix_lanes();
        let work = workgroups as u64 * (tile[0] * tile[1]) as u64 * k as u64;
        let grid = Grid::of_workgroups(NAME, [workgroups, 1, 1], threads);
        kernels::MatmulWeights {
            bf16: self.dtype() == DType::BF16,
            output_type: type_code(target.dtype()),
            norm_type: type_code(norm.map_or(self.dtype(), |norm| norm.weight.dtype())),
            gates: matches!(fusion, Fusion::Gate),
            normalizes: norm.is_some(),
            has_norm_bias: norm_bias.is_some(),
            fragment_m: *side as u32,
            fragment_n: *side as u32,
            fragment_k: *side as u32,
            tiles_m,
            tiles_n,
            subgroups_m,
            subgroups_n,
            subgroups_k,
            prefetch_stages,
            sharing_subgroups: if shared_input { subgroups_n } else { 0 },
            x_height: input.height,
            x_order: input.order,
            x_columns: input.columns,
            x_column_bits: input.column_bits,
            x_set_bits: input.set_bits,
            sums_height: sums.height,
            sums_order: sums.order,
            sums_columns: sums.columns,
            sums_column_bits: sums.column_bits,
            sums_set_bits: sums.set_bits,
            epilogue: finish.constants,
            x: rows.input(),
            weights: self.stored.input(),
            c: target.overwritten(),
            bias: finish.bias(),
            residual: finish.residual(),
            norm_weight: norm.map_or(Arg::Unused, |norm| norm.weight.input()),
            norm_bias: norm_bias.map_or(Arg::Unused, Tensor::input),
            m: m as u32,
            n: n as u32,
            steps: (k / K_STEP) as u32,
            pitch: (rows.layout().broadcast_stride(1) / 8) as u32,
            passes_n,
            fault: finish.fault(),
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
        }
        .launch(context, grid.with_work(work / MATRIX_UNIT_SPEEDUP))
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedWeights<{}>{:?}", self.dtype(), self.shape)
    }
}

impl DeviceValue for PackedWeights {
    fn visit_contexts(&self, visit: &mut dyn FnMut(&Context)) {
        self.stored.visit_contexts(visit);
    }
}

/// Matrix multiplication by packed weights.
impl Tensor {
    /// [`matmul_with`](Self::matmul_with) for a right side that has been packed.
    pub fn matmul_weights(&self, weights: &PackedWeights, epilogue: Epilogue) -> Result<Tensor> {
        self.multiply_by_weights(weights, epilogue, None)
    }

    /// [`matmul_into`](Self::matmul_into) for a right side that has been packed.
    ///
    /// To be written directly, `target` has to be contiguous and start on a multiple of four
    /// elements, as any range of a matrix's rows does, and the weights must not be quantised.
    pub fn matmul_weights_into(
        &self,
        weights: &PackedWeights,
        epilogue: Epilogue,
        target: &Tensor,
    ) -> Result<()> {
        self.multiply_by_weights(weights, epilogue, Some(target)).map(drop)
    }

    fn multiply_by_weights(
        &self,
        weights: &PackedWeights,
        epilogue: Epilogue,
        given: Option<&Tensor>,
    ) -> Result<Tensor> {
        if matches!(weights.packing, Packing::Plain) {
            return self.multiply(&weights.stored, epilogue, given);
        }
        let (context, [k, n]) = (self.context(), weights.shape);
        let (m, result) = weights.check(self)?;
        if let Some(target) = given {
            check_result_target("matmul_weights_into", (self, &epilogue), &result, target)?;
            let takes_vectors =
                target.is_contiguous() && target.is_aligned(4) && weights.blocks().is_none();
            if !(takes_vectors && may_write_directly(target, &[self], &epilogue)) {
                target.copy_from(&self.matmul_weights(weights, epilogue)?)?;
                return Ok(target.clone());
            }
        }
        if let Some(blocks) = weights.blocks() {
            return blocks.multiply(&self.reshape([m, k])?, epilogue, &result);
        }
        let start = || {
            let dtype = epilogue.output_type(self.dtype());
            let target = match given {
                Some(target) => target.clone(),
                None => Tensor::allocate(NAME, context, &result, dtype)?,
            };
            epilogue.prepare(NAME, &target, n).map(|finish| (target, finish))
        };
        let first = start()?;
        if m == 0 {
            return Ok(first.0);
        }
        let rows = aligned_rows(self, [m, k])?;
        let first = std::cell::Cell::new(Some(first));
        let launch = |kernel: &dyn Fn(&Tensor, &Finish) -> Result<()>| {
            let (target, finish) = first.take().map_or_else(start, Ok)?;
            kernel(&target, &finish).map(|()| target)
        };
        // The plain matmul is the first candidate, for tuning to check the others against.
        let plain = || self.multiply(&weights.to_tensor()?, epilogue, given);
        let problem = || Name::new(NAME).with("dtype", self.dtype()).with_list("mnk", [m, n, k]);
        match &weights.packing {
            Packing::Plain | Packing::Quantized(_) => plain(),
            Packing::Fragments(layouts) => {
                let run = |config: Option<Config>| {
                    let Some(config) = config else { return plain() };
                    launch(&|target, finish| {
                        weights.launch(layouts, config, &rows, target, finish, Fusion::None)
                    })
                };
                let all = || with_none(Config::candidates(context, layouts, k));
                run_best(
                    context,
                    problem,
                    Some(Config::choose(context, layouts, [m, n, k])),
                    all,
                    run,
                )
            }
            &Packing::Blocked(fragment) => {
                let sizes = Sizes { dtype: self.dtype(), batches: 1, m, n, k };
                let run = |plan: Option<Plan>| {
                    let Some(plan) = plan else { return plain() };
                    let operands = [&rows, &weights.stored];
                    launch(&|target, finish| {
                        blocked::launch((plan, fragment), sizes, operands, target, finish)
                    })
                };
                let plans = || blocked::plans(context, &sizes);
                run_best(context, problem, plans().next(), || with_none(plans()), run)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Adapter, Architecture, ContextConfig};

    #[test]
    fn every_device_with_matrix_units_packs_and_the_known_drivers_do_so_in_their_layout() {
        let packing = |context: &Context| {
            let matrix = Tensor::zeros(context, [64, 8], DType::F16).unwrap();
            PackedWeights::new(&matrix).unwrap().packing
        };
        let context = crate::context().unwrap();
        let Some(units) = context.description().matrix_units else {
            return assert!(matches!(packing(&context), Packing::Plain));
        };
        assert_eq!(matches!(packing(&context), Packing::Fragments(_)), units.has_known_layout);
        for architecture in [Architecture::Nvidia, Architecture::Rdna3, Architecture::Xe2] {
            let config = ContextConfig::default().imitate(architecture);
            let other = Context::new(&Adapter::preferred().unwrap(), config).unwrap();
            assert!(matches!(packing(&other), Packing::Blocked(_)), "{architecture}");
        }
    }

    /// The usual configurations with shared input compile slowly in software, so these are smaller.
    #[test]
    fn subgroups_that_share_their_input_match_the_plain_matmul() {
        let context = crate::context().unwrap();
        let whole = |shape: [usize; 2]| {
            let items = (0..shape[0] * shape[1]).map(|i| (i * i % 251 % 5) as f32 - 2.0);
            let tensor = Tensor::from_slice(&context, &Vec::from_iter(items), shape).unwrap();
            tensor.cast(DType::F16).unwrap()
        };
        for (k, subgroups_n, passes_n) in [(64, 3, 2), (192, 3, 1), (192, 2, 3)] {
            let (x, matrix) = (whole([37, k]), whole([k, 140]));
            let weights = PackedWeights::new(&matrix).unwrap();
            let Packing::Fragments(layouts) = &weights.packing else {
                return crate::tests::skip("this device's fragment layout is not known");
            };
            let target = Tensor::full_as(&context, [37, 140], f32::NAN, DType::F16).unwrap();
            let finish = Epilogue::new().prepare(NAME, &target, 140).unwrap();
            let config = Config { passes_n, ..Config::sharing(2, 1, subgroups_n) };
            weights.launch(layouts, config, &x, &target, &finish, Fusion::None).unwrap();
            let [found, expected] = [target, x.matmul(&matrix).unwrap()];
            assert_eq!(
                found.to_vec::<half::f16>().unwrap(),
                expected.to_vec().unwrap(),
                "{config:?}"
            );
        }
    }
}
