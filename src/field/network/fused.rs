//! Launches `network_fused.comp`, and chooses its tile.

use super::{ALIGNMENT, Mlp};
use crate::field::config::{Activation, Loss};
use crate::field::feature_major::{self, MAX_TILE_ROWS, optional};
use crate::field::sums::Sums;
use crate::field::trainer::Objective;
use crate::ops::{
    MATRIX_UNIT_SPEEDUP, allows_matrix_subgroups, compiles_slowly, local_size, matrix_units,
};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid};
use crate::vk::MatrixUnits;
use crate::{Context, DType, MatrixShape, Result, Tensor};

const NAME: &str = "network_fused";
/// These keep an invocation within lavapipe's iteration limit.
const MAX_HIDDEN: usize = 32;
const MAX_OUTPUTS: usize = 256;
const MAX_TILES_PER_WORKGROUP: usize = 16;
/// The most registers that an invocation gives to a layer's sums, and to the weights' gradient.
const MAX_SUMS: usize = 64;
const MAX_GRADIENT: usize = 96;
/// The workgroups that a compute unit holds at once, if all layers are on chip.
const RESIDENT: usize = 4;

/// How a workgroup's tile of rows is divided.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Tile {
    /// The fragments along the batch that one subgroup computes.
    fragments_n: usize,
    /// The subgroups of a workgroup.
    subgroups: usize,
    /// Whether all layers' activations and deltas stay in shared memory.
    on_chip: bool,
}

/// A network that this device runs in one kernel.
#[derive(Clone, Debug)]
pub(in crate::field) struct Fused {
    network: Mlp,
    fragment: MatrixShape,
    forward: Tile,
    backward: Tile,
}

/// What a backward pass starts from.
#[derive(Clone, Copy)]
pub(in crate::field) enum Source<'a> {
    /// `[row, output]`, aligned.
    Gradient(&'a Tensor),
    Loss(&'a Objective<'a>),
}

/// What one launch writes.
#[derive(Default)]
struct Written<'a> {
    target: Option<&'a Tensor>,
    d_features: Option<&'a Tensor>,
    scratch: Option<&'a Tensor>,
    weight_gradient: bool,
}

impl Tile {
    fn rows(self, fragment: MatrixShape) -> usize {
        self.fragments_n * self.subgroups * fragment.n as usize
    }

    fn is_in_registers(self, network: &Mlp, units: &MatrixUnits, registers: u32) -> bool {
        let (lanes, [a, b, _]) = (units.usual_lanes as usize, units.fragment_registers());
        let sums = network.width * self.fragments_n * units.usual_shape[1] as usize / lanes;
        let gradient =
            if self.on_chip { network.n_params().div_ceil(lanes * self.subgroups) } else { 0 };
        let others = (a + self.fragments_n as u32 * b + units.other_registers) as usize;
        sums <= MAX_SUMS
            && gradient <= MAX_GRADIENT
            && sums + gradient + others <= registers as usize
    }

    fn fits(
        self,
        context: &Context,
        network: &Mlp,
        (fragment, units): (MatrixShape, &MatrixUnits),
        backward: bool,
    ) -> bool {
        let (Mlp { inputs, width, hidden, outputs, .. }, rows) = (*network, self.rows(fragment));
        let neurons = match (backward, self.on_chip) {
            (false, _) => inputs.max(width),
            (true, false) => inputs.max(width) + outputs.max(width),
            (true, true) => inputs + 2 * hidden * width + outputs,
        };
        let shared_bytes = neurons * (rows + 8) * 2 + ALIGNMENT * (rows + 4) * 4;
        self.is_in_registers(network, units, context.description().registers)
            && rows <= MAX_TILE_ROWS
            && rows.is_multiple_of(fragment.k as usize)
            && shared_bytes <= context.limits().max_shared_memory as usize
            && allows_matrix_subgroups(context, self.subgroups as u32)
    }
}

impl Fused {
    pub fn new(context: &Context, network: Mlp, precision: DType) -> Option<Self> {
        let both @ (fragment, _) = matrix_units(context, DType::F16).filter(|(shape, _)| {
            [shape.m, shape.n, shape.k].iter().all(|&side| ALIGNMENT.is_multiple_of(side as usize))
                && context.adapter().matrices().with_f16_sums.contains(shape)
        })?;
        let usable = precision == DType::F16
            && [16, 32, 64, 128].contains(&network.width)
            && (1..=MAX_HIDDEN).contains(&network.hidden)
            && network.outputs <= MAX_OUTPUTS
            // Their slopes do not follow from their values.
            && ![Activation::Sine, Activation::Silu].contains(&network.activation);
        let fragment_counts: &[usize] = if compiles_slowly(context) { &[1] } else { &[2, 1] };
        let tiles = |on_chip, counts: &'static [usize]| {
            counts.iter().flat_map(move |&subgroups| {
                fragment_counts.iter().map(move |&fragments_n| Tile {
                    fragments_n,
                    subgroups,
                    on_chip,
                })
            })
        };
        let fits =
            |backward| move |tile: &Tile| usable && tile.fits(context, &network, both, backward);
        let forward = tiles(false, &[2, 1]).find(fits(false))?;
        let backward = tiles(true, &[4]).chain(tiles(false, &[4, 2, 1])).find(fits(true))?;
        Some(Self { network, fragment, forward, backward })
    }

    /// Whether the kernel can compute the loss too.
    pub fn takes_loss(&self) -> bool {
        self.network.outputs == ALIGNMENT
    }

    /// The weights as the kernel reads them.
    pub fn pack(&self, weights: &Tensor) -> Result<Tensor> {
        let (context, count, network) = (weights.context(), weights.len(), &self.network);
        let packed = Tensor::allocate(NAME, context, &[2, count], DType::F16)?;
        kernels::NetworkPack {
            weights: weights.input(),
            target: packed.output(),
            inputs: network.inputs as u32,
            width: network.width as u32,
            hidden: network.hidden as u32,
            outputs: network.outputs as u32,
            count: count as u32,
            m: self.fragment.m,
            k: self.fragment.k,
        }
        .launch(context, Grid::linear("network_pack", count, local_size(context)))
        .map(|()| packed)
    }

    pub fn infer(&self, packed: &Tensor, features: &Tensor) -> Result<Tensor> {
        let rows = features.shape()[1];
        let outputs =
            Tensor::allocate(NAME, packed.context(), &[rows, self.network.outputs], DType::F16)?;
        self.launch(
            packed,
            features,
            None,
            1,
            Written { target: Some(&outputs), ..Written::default() },
        )?;
        Ok(outputs)
    }

    /// Runs the network again, and adds the weights' gradient to `to`. Returns the features'
    /// gradient if `to_features`, and the terms of a loss.
    pub fn backward(
        &self,
        packed: &Tensor,
        features: &Tensor,
        source: Source,
        (to, to_features): (Option<&Sums>, bool),
    ) -> Result<[Option<Tensor>; 2]> {
        let (context, rows, tile) = (packed.context(), features.shape()[1], self.backward);
        let Mlp { inputs, width, hidden, outputs, .. } = self.network;
        let tiles = rows.div_ceil(tile.rows(self.fragment));
        let tiles_per_workgroup = match to {
            Some(_) if tile.on_chip => {
                let units = context.description().compute_units as usize;
                tiles.div_ceil(RESIDENT * units).min(MAX_TILES_PER_WORKGROUP)
            }
            _ => 1,
        };
        let (workgroups, threads) =
            (tiles.div_ceil(tiles_per_workgroup), self.threads(context, tile) as usize);
        let floats = |shape: &[usize]| Tensor::allocate(NAME, context, shape, DType::F32);
        let matrix = |count| feature_major::allocate(context, [count, rows], DType::F16);

        let losses = matches!(source, Source::Loss(_))
            .then(|| floats(&[workgroups * threads]))
            .transpose()?;
        let d_features = to_features.then(|| matrix(inputs)).transpose()?;
        let scratch = match (tile.on_chip, to) {
            (true, None) => None,
            (true, Some(_)) => Some(floats(&[workgroups, self.network.n_params()])?),
            (false, None) => Some(matrix(hidden * width)?),
            (false, Some(_)) => Some(matrix(2 * hidden * width + outputs)?),
        };
        let written = Written {
            target: losses.as_ref(),
            d_features: d_features.as_ref(),
            scratch: scratch.as_ref(),
            weight_gradient: to.is_some(),
        };
        self.launch(packed, features, Some(source), tiles_per_workgroup, written)?;
        match to.zip(scratch) {
            Some((to, partial)) if tile.on_chip => to.add(0, &partial.sum(0)?)?,
            Some((to, scratch)) => self.gradient_from_scratch(features, &scratch, to)?,
            None => {}
        }
        Ok([d_features, losses])
    }

    /// Adds each layer's deltas times its input. The matmuls come first, so that they overlap.
    fn gradient_from_scratch(&self, features: &Tensor, scratch: &Tensor, to: &Sums) -> Result<()> {
        let (width, hidden) = (self.network.width, self.network.hidden);
        let neurons_of =
            |layer: usize, count: usize| scratch.slice(0, layer * width..layer * width + count);
        let products = self.network.matrices().enumerate().map(|(layer, matrix)| {
            let input = if layer == 0 { features.clone() } else { neurons_of(layer - 1, width)? };
            let product =
                neurons_of(hidden + layer, matrix.shape[0])?.matmul_unrounded(&input.t()?)?;
            product.view([matrix.params.len()])
        });
        to.add(0, &Tensor::concat(&products.collect::<Result<Vec<_>>>()?, 0)?)
    }

    fn threads(&self, context: &Context, tile: Tile) -> u32 {
        tile.subgroups as u32 * context.matrix_lanes()
    }

    fn launch(
        &self,
        packed: &Tensor,
        features: &Tensor,
        source: Option<Source>,
        tiles_per_workgroup: usize,
        written: Written,
    ) -> Result<()> {
        let (context, network, rows) = (packed.context(), &self.network, features.shape()[1]);
        let (tile, passes) = if source.is_some() { (self.backward, 3) } else { (self.forward, 1) };
        let (mode, targets, objective) = match source {
            None => (codes::FORWARD_ONLY, None, None),
            Some(Source::Gradient(gradient)) => {
                (codes::BACKWARD_FROM_GRADIENT, Some(gradient), None)
            }
            Some(Source::Loss(objective)) => {
                (codes::BACKWARD_FROM_LOSS, Some(objective.targets), Some(objective))
            }
        };
        let workgroups = rows.div_ceil(tiles_per_workgroup * tile.rows(self.fragment));
        let work = passes * rows as u64 * network.n_params() as u64 / MATRIX_UNIT_SPEEDUP;
        let grid = Grid::of_workgroups(NAME, [workgroups, 1, 1], self.threads(context, tile));
        kernels::NetworkFused {
            inputs: network.inputs as u32,
            width: network.width as u32,
            hidden: network.hidden as u32,
            outputs: network.outputs as u32,
            activation: network.activation.code(),
            output_activation: network.output_activation.code(),
            mode,
            on_chip: tile.on_chip,
            weight_gradient: written.weight_gradient,
            feature_gradient: written.d_features.is_some(),
            fragments_n: tile.fragments_n as u32,
            subgroup_count: tile.subgroups as u32,
            loss: objective.map_or(Loss::L2, |objective| objective.loss).code(),
            has_pdf: objective.is_some_and(|objective| objective.pdf.is_some()),
            target_columns: objective.map_or(1, |objective| objective.targets.shape()[1] as u32),
            fragment_m: self.fragment.m,
            fragment_n: self.fragment.n,
            fragment_k: self.fragment.k,
            features: features.input(),
            weights: packed.input(),
            targets: optional(targets),
            pdf: optional(objective.and_then(|objective| objective.pdf)),
            state: optional(objective.map(|objective| objective.state)),
            target: written.target.map_or(Arg::Unused, Tensor::output),
            d_features: written.d_features.map_or(Arg::Unused, Tensor::output),
            scratch: written.scratch.map_or(Arg::Unused, Tensor::output),
            rows: rows as u32,
            pitch: feature_major::pitch(Some(features)),
            tiles_per_workgroup: tiles_per_workgroup as u32,
            gradient_factor: objective.map_or(0.0, Objective::gradient_factor),
        }
        .launch(context, grid.with_work(work))
    }
}
