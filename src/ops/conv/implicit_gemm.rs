//! Convolution as an implicit GEMM: a matmul whose A, the im2col matrix, is gathered while it is
//! loaded and never stored. M is the output's pixels, N the filters, and K the taps times the
//! channels.
//!
//! The kernels compute only a forward convolution of a channels-last image. The data
//! gradient, which is also the transposed convolution, is one of those for each phase of the
//! stride. The weight gradient is one in which the batch serves as the channels, and the result's
//! gradient as the filters.

use super::data_pass::DataPass;
use super::geometry::{Direction, Geometry};
use super::weight_pass::WeightPass;
use crate::Result;
use crate::ops::epilogue::Finish;
use crate::ops::gemm::{
    MAX_K_PER_SPLIT, Plan, Sizes, Tiling, in_whole_runs, matrix_units, with_split_k,
};
use crate::ops::type_code;
use crate::ops::window::{Axis, pixel_pitch};
use crate::runtime::{Context, kernels};
use crate::tensor::{DType, Layout, MAX_ELEMENTS, Tensor};

/// Each phase costs two dispatches.
const MAX_PHASES: usize = 64;
/// From this K on, even a tile that is mostly empty beats the direct kernel.
const LONG_K: usize = 128;

/// Tap `t` of output `o` reads the input at `o * stride + origin + t * dilation`.
#[derive(Clone, Copy)]
struct Sweep {
    outputs: usize,
    stride: usize,
    origin: i64,
    dilation: i64,
    /// Where the outputs lie along the target's axis: the first, and the distance between them.
    placed: [usize; 2],
}

impl Sweep {
    fn forward(outputs: usize, stride: usize, padding: usize, dilation: usize) -> Self {
        Self {
            outputs,
            stride,
            origin: -(padding as i64),
            dilation: dilation as i64,
            placed: [0, 1],
        }
    }

    /// The elements of the image from `phase` on, a stride apart, and the first tap that reaches
    /// them. If none does, the sweep reads only padding.
    fn backward(axis: &Axis, phase: usize) -> (Self, Option<usize>) {
        let (outputs, stride) = ((axis.image - phase).div_ceil(axis.stride), axis.stride as i64);
        let distance = |tap: usize| (phase + axis.padding) as i64 - (tap * axis.dilation) as i64;
        let first = (0..axis.taps.min(axis.tap_step())).find(|&tap| distance(tap) % stride == 0);
        let origin = first.map_or(-(outputs as i64), |tap| distance(tap) / stride);
        let dilation = -(axis.tap_step() as i64 * axis.dilation as i64 / stride);
        (Self { outputs, stride: 1, origin, dilation, placed: [phase, axis.stride] }, first)
    }
}

/// A pass as a GEMM, for choosing its tile.
pub(super) struct Gemm<'a> {
    context: &'a Context,
    sizes: Sizes,
    /// False for a strided backward pass. Each phase writes only a part of the target, so the
    /// split-K reduction, which writes all of it, cannot follow.
    may_split: bool,
    /// False for the weight gradient.
    is_data: bool,
}

impl<'a> Gemm<'a> {
    /// `None` if the copies with padded channels would be too large.
    fn new(
        inputs: [&'a Tensor; 2],
        channels: usize,
        taps: usize,
        [groups, m, n]: [usize; 3],
    ) -> Option<Self> {
        let (context, dtype) = (inputs[0].context(), inputs[0].dtype());
        let padded = channels.next_multiple_of(8);
        let fits =
            |input: &&Tensor| (input.len() / channels).saturating_mul(padded) <= MAX_ELEMENTS;
        let sizes = Sizes { dtype, batches: groups, m, n, k: taps.saturating_mul(padded) };
        inputs.iter().all(fits).then_some(Self { context, sizes, may_split: true, is_data: true })
    }

    pub fn of_data(pass: &'a DataPass) -> Option<Self> {
        let Geometry { groups, batch, axes, .. } = *pass.geometry;
        let [channels, filters] = pass.geometry.group_channels(pass.direction);
        let inputs = [&pass.source, &pass.weights];
        if pass.direction == Direction::Forward {
            return Self::new(
                inputs,
                channels,
                pass.geometry.taps(),
                [groups, pass.geometry.windows(), filters],
            );
        }
        let product = |of: fn(&Axis) -> usize| axes.iter().map(of).product::<usize>();
        let (phases, pixels) =
            (product(|a| a.stride.min(a.image)), product(|a| a.image.div_ceil(a.stride)));
        let taps = product(|axis| axis.taps.div_ceil(axis.tap_step()));
        let found = Self::new(inputs, channels, taps, [groups, batch * pixels, filters])?;
        let may_split = axes.iter().all(|axis| axis.stride == 1);
        (may_split || (phases <= MAX_PHASES && found.sizes.k <= MAX_K_PER_SPLIT))
            .then_some(Self { may_split, ..found })
    }

    pub fn of_weights(pass: &'a WeightPass) -> Option<Self> {
        let geometry @ Geometry { groups, batch, channels, filters, .. } = *pass.geometry;
        let sides = [groups, channels * geometry.taps(), filters];
        Self::new([&pass.image, &pass.features], batch, geometry.windows() / batch, sides)
            .map(|gemm| Self { is_data: false, ..gemm })
    }

    /// The default plan; `None` if M or N is so small that most of a tile would be wasted.
    pub fn choose(&self) -> Option<Plan> {
        let Sizes { dtype, batches, m, n, k } = self.sizes;
        let has_units = matrix_units(self.context, dtype).is_some();
        let fewest = if has_units { 8 } else { 16 };
        // An invocation of the direct kernel would go through all of a long K alone.
        let is_long = self.is_data && batches == 1 && k >= LONG_K && (m < fewest || has_units);
        (m.min(n) >= fewest || is_long)
            .then(|| Plan::choose_with(self.context, &self.sizes, self.may_split, slowdown))
    }

    pub fn candidates(&self) -> Vec<Plan> {
        // Groups of one filter belong to the depthwise kernels.
        let worth_trying = self.sizes.n > 1 || self.sizes.batches == 1;
        if worth_trying {
            Plan::candidates(self.context, &self.sizes, self.may_split)
        } else {
            Vec::new()
        }
    }
}

/// Gathering A costs more than loading B, so a tile that is twice as high as wide gains little.
fn slowdown(tiling: &Tiling) -> f32 {
    if tiling.fragment.is_some() && tiling.reg_tile == [4, 2] { 1.2 } else { 1.0 }
}

/// `[outer, groups * channels, spatial..]` as `[outer, groups, channels, spatial..]`.
fn grouped(tensor: &Tensor, groups: usize) -> Result<Tensor> {
    let shape = tensor.shape();
    tensor.view([shape[0], groups, shape[1] / groups, shape[2], shape[3], shape[4]])
}

pub(super) fn data(pass: &DataPass, plan: Plan, target: &Tensor, finish: &Finish) -> Result<()> {
    let (name, geometry, run) = (pass.name, pass.geometry, plan.tiling.run());
    let Geometry { groups, filters, channels, axes, .. } = *geometry;
    let mut source = grouped(&pass.source, groups)?.with_axes(&[0, 3, 4, 5, 1, 2]);
    let is_usable = source.shape()[5].is_multiple_of(run)
        && pixel_pitch(&pass.source).is_some_and(|pitch| pitch.is_multiple_of(run))
        && source.is_aligned(run);
    if !is_usable {
        source = in_whole_runs(name, &source, run)?;
    }
    let weights =
        pass.weights.view([groups, filters, channels, axes[0].taps, axes[1].taps, axes[2].taps])?;
    if pass.direction == Direction::Forward {
        let weights = in_whole_runs(name, &weights.with_axes(&[0, 1, 3, 4, 5, 2]), run)?;
        let sweeps = axes.map(|a| Sweep::forward(a.windows, a.stride, a.padding, a.dilation));
        return launch(plan, [&source, &weights], sweeps, target, finish);
    }

    // Filters that are dense along K serve every phase as they are.
    let weights = weights.with_axes(&[0, 2, 3, 4, 5, 1]);
    let is_usable = groups == 1
        && filters.is_multiple_of(run)
        && weights.is_contiguous()
        && weights.is_aligned(run);
    let [depth, height, width] = axes.map(|axis| axis.stride.min(axis.image));
    for phase in 0..depth * height * width {
        let phase = [phase / width / height, phase / width % height, phase % width];
        let phases: [_; 3] = std::array::from_fn(|i| Sweep::backward(&axes[i], phase[i]));
        let taps = (0..3).try_fold(weights.clone(), |taps, i| {
            Some(taps.stepped(2 + i, phases[i].1?..axes[i].taps, axes[i].tap_step()))
        });
        let taps = match taps {
            Some(taps) if is_usable => taps,
            Some(taps) => in_whole_runs(name, &taps, run)?,
            None => {
                Tensor::zeros(target.context(), [groups, channels, 1, 1, 1, run], source.dtype())?
            }
        };
        launch(plan, [&source, &taps], phases.map(|phase| phase.0), target, finish)?;
    }
    Ok(())
}

pub(super) fn weights(pass: &WeightPass, plan: Plan, target: &Tensor) -> Result<()> {
    let (Geometry { groups, axes, .. }, run) = (*pass.geometry, plan.tiling.run());
    let arranged =
        |tensor, order| in_whole_runs(pass.name, &grouped(tensor, groups)?.with_axes(order), run);
    let image = arranged(&pass.image, &[2, 3, 4, 5, 1, 0])?;
    let features = arranged(&pass.features, &[1, 2, 3, 4, 5, 0])?;
    let sweeps = axes.map(|a| Sweep::forward(a.taps, a.dilation, a.padding, a.stride));
    launch(plan, [&image, &features], sweeps, &target.transpose(0, 1)?, &Finish::default())
}

/// Convolves `[images, z, y, x, groups, channels]` with `[groups, filters, taps.., channels]`.
///
/// The source's pixels are evenly spaced, and the weights dense or some taps of dense ones. `target` is `[images, groups * filters, z, y, x]`, and
/// is dense in some order or a slice of channels-last.
fn launch(
    plan: Plan,
    [source, weights]: [&Tensor; 2],
    sweeps: [Sweep; 3],
    target: &Tensor,
    finish: &Finish,
) -> Result<()> {
    let (context, tiling, dtype) = (target.context(), plan.tiling, source.dtype());
    let (input, taps, channels) =
        (&source.shape()[1..4], &weights.shape()[2..5], weights.shape()[5]);
    let [groups, n] = [0, 1].map(|axis| weights.shape()[axis]);
    let pixels: usize = sweeps.iter().map(|sweep| sweep.outputs).product();
    let k = taps.iter().product::<usize>() * channels;
    let sizes = Sizes { dtype, batches: groups, m: source.shape()[0] * pixels, n, k };
    let (k_per_split, splits) = plan.split_k(k);
    let innermost = source.layout().axes().take(4).filter(|&(size, _)| size > 1).last();
    let pitch = innermost.map_or(groups * channels, |(_, stride)| stride);

    let in_taps = |axis: usize| match weights.is_contiguous() {
        true => 0,
        false => weights.layout().broadcast_stride(5 - axis) / channels,
    };
    // A lone filter has no stride.
    let filter_taps = in_taps(1).max(usize::from(!weights.is_contiguous()));

    // The kernel counts axes from the innermost.
    let by_axis = |of: &dyn Fn(usize) -> i64| [2, 1, 0].map(|axis| of(axis) as i32);
    let sizes_by_axis = |of: &dyn Fn(usize) -> usize| [2, 1, 0].map(|axis| of(axis) as u32);
    // Partial results have no gaps between their pixels.
    let gaps = pixel_pitch(target).filter(|&pitch| splits > 1 && pitch > groups * n);
    let stride_of = |axis: usize| match (target.layout().broadcast_stride(4 - axis), gaps) {
        (stride, Some(pitch)) if axis != 1 => stride / pitch * groups * n,
        (stride, _) => stride,
    };
    let spacing = |axis: usize| {
        if sweeps[axis].outputs > 1 { sweeps[axis].placed[1] * stride_of(2 + axis) } else { 0 }
    };
    let start: usize = (0..3).map(|axis| sweeps[axis].placed[0] * stride_of(2 + axis)).sum();
    let [x, y, z] = sizes_by_axis(&spacing);
    let output_strides = [x, y, z, stride_of(0) as u32, stride_of(1) as u32];
    let column_major_c = stride_of(1) != 1;
    let whole =
        |strides: &[u32]| start.is_multiple_of(4) && strides.iter().all(|stride| stride % 4 == 0);
    let output_vectors = match column_major_c {
        false => n % 4 == 0 && whole(&output_strides[..4]),
        true => {
            let shape = sweeps.map(|sweep| sweep.outputs)[..].into();
            let image = Layout { shape, strides: [0, 1, 2].map(spacing)[..].into(), offset: 0 };
            image.is_contiguous() && pixels.is_multiple_of(4) && whole(&output_strides[3..])
        }
    };
    let from_start = |tensor: &Tensor| {
        if start == 0 {
            return tensor.clone();
        }
        let rest = Layout::contiguous(&[tensor.len() - start]);
        tensor.with_layout(Layout { offset: tensor.offset() + start, ..rest })
    };

    with_split_k("conv", (target, target.strides()[1]), finish, splits, |output, finish| {
        let (output, residual) = (from_start(output), finish.residual.as_ref().map(from_start));
        let finish = Finish { residual, ..finish.clone() };
        macro_rules! kernel {
            ($kernel:ident { $($fields:tt)* }) => {
                kernels::$kernel {
                    tile_m: tiling.tile[0],
                    tile_n: tiling.tile[1],
                    tile_k: tiling.tile[2],
                    reg_tile_m: tiling.reg_tile[0],
                    reg_tile_n: tiling.reg_tile[1],
                    output_type: type_code(output.dtype()),
                    column_major_c,
                    output_vectors: output_vectors && output.is_aligned(4),
                    stride: by_axis(&|axis| sweeps[axis].stride as i64),
                    origin: by_axis(&|axis| sweeps[axis].origin),
                    dilation: by_axis(&|axis| sweeps[axis].dilation),
                    has_z: [input[0], taps[0], sweeps[0].outputs] != [1; 3] || sweeps[0].origin != 0,
                    filter_taps: filter_taps as u32,
                    tap_step: sizes_by_axis(&|axis| in_taps(2 + axis)),
                    epilogue: finish.constants,
                    a: source.input(),
                    b: weights.input(),
                    // A later phase must keep the faults of the earlier ones.
                    c: if start == 0 { output.overwritten() } else { output.output() },
                    bias: finish.bias(),
                    residual: finish.residual(),
                    m: sizes.m as u32,
                    n: n as u32,
                    k: k as u32,
                    k_per_split: k_per_split as u32,
                    split_stride: target.len() as u32,
                    channels: channels as u32,
                    pitch: pitch as u32,
                    input_size: sizes_by_axis(&|axis| input[axis]),
                    output_size: sizes_by_axis(&|axis| sweeps[axis].outputs),
                    taps: [taps[2] as u32, taps[1] as u32],
                    output_strides,
                    fault: finish.fault(),
                    $($fields)*
                }
            };
        }
        match tiling.fragment {
            None => kernel!(ConvTiled { element_type: type_code(dtype) })
                .launch(context, plan.grid("conv_tiled", &sizes)),
            Some(fragment) => kernel!(ConvCoopmat {
                bf16: dtype == DType::BF16,
                fragment_m: fragment.m,
                fragment_n: fragment.n,
                fragment_k: fragment.k,
                rolled_k: context.description().rolled_k,
            })
            .launch(context, plan.grid("conv_coopmat", &sizes)),
        }
    })
}
