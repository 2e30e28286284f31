//! Launches `network_fused.comp`.

use super::tile::Tile;
use super::{ALIGNMENT, Mlp};
use crate::field::config::{Activation, Loss};
use crate::field::encoding::{Encoded, FusedLevels};
use crate::field::feature_major::{self, optional};
use crate::field::sums::Sums;
use crate::field::trainer::Objective;
use crate::ops::{
    FragmentLayouts, MATRIX_UNIT_SPEEDUP, compiles_slowly, local_size, matrix_units, type_code,
};
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid};
use crate::{Context, DType, Features, MatrixShape, Result, Tensor};

const NAME: &str = "network_fused";
/// These keep an invocation within lavapipe's iteration limit.
const MAX_HIDDEN: usize = 32;
const MAX_OUTPUTS: usize = 256;
const MAX_TILES_PER_WORKGROUP: usize = 16;
/// The workgroups that a compute unit holds at once, if all layers are on chip.
const RESIDENT: usize = 4;

/// `order` of `network_pack.comp` for fragments that stay row-major.
const ROW_MAJOR: u32 = 0x7654_3210;

/// A network that this device runs in one kernel.
#[derive(Clone, Debug)]
pub(in crate::field) struct Fused {
    network: Mlp,
    fragment: MatrixShape,
    forward: Tile,
    backward: Tile,
    /// `order` of `network_pack.comp`, if the fragment layout is known.
    order: Option<u32>,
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

impl Fused {
    pub fn new(context: &Context, network: Mlp, precision: DType) -> Result<Option<Self>> {
        let Some(fused) = Self::row_major(context, network, precision) else { return Ok(None) };
        let order = FragmentLayouts::of(context, DType::F16)?.map(|layouts| {
            let (side, size) = (layouts.side, layouts.side.pow(2));
            let source = |index| {
                let [row, column] = layouts.packed_a(index);
                index / size * size + row * side + column
            };
            FragmentLayouts::bit_tables(ALIGNMENT * ALIGNMENT, source)[0]
        });
        Ok(Some(Self { order, ..fused }))
    }

    fn row_major(context: &Context, network: Mlp, precision: DType) -> Option<Self> {
        let both @ (fragment, _) = matrix_units(context, DType::F16).filter(|(shape, _)| {
            [shape.m, shape.n, shape.k].iter().all(|&side| ALIGNMENT.is_multiple_of(side as usize))
                && context.adapter().matrices().with_f16_sums.contains(shape)
        })?;
        let usable = precision == DType::F16
            && context.features().contains(Features::SUBGROUPS)
            && [16, 32, 64, 128].contains(&network.width)
            && (1..=MAX_HIDDEN).contains(&network.hidden)
            && network.outputs <= MAX_OUTPUTS
            // Their slopes do not follow from their values.
            && ![Activation::Sine, Activation::Silu].contains(&network.activation);
        let [forward, backward] = usable.then(|| Tile::choose(context, &network, both))??;
        Some(Self { network, fragment, forward, backward, order: None })
    }

    /// Whether the kernel can encode a grid's levels in inference.
    pub fn takes_levels(&self, context: &Context) -> bool {
        let subgroup_rows = self.forward.fragments_n as u32 * self.fragment.n;
        self.order.is_some() && context.matrix_lanes().is_multiple_of(subgroup_rows)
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
            order: self.order.unwrap_or(ROW_MAJOR),
        }
        .launch(context, Grid::linear("network_pack", count, local_size(context)))
        .map(|()| packed)
    }

    pub fn infer(&self, packed: &Tensor, features: &Encoded) -> Result<Tensor> {
        let rows = features.stored.shape()[1];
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

    /// Runs the network again, and adds the weights' gradient to `to`. Returns the terms of a loss.
    ///
    /// `pass_on` gets the features' gradient if `to_features`. It runs before the weights' gradient is
    /// summed, which then overlaps its last kernel.
    pub fn backward(
        &self,
        [packed, features]: [&Tensor; 2],
        source: Source,
        (to, to_features): (Option<&Sums>, bool),
        pass_on: impl FnOnce(Option<Tensor>) -> Result<()>,
    ) -> Result<Option<Tensor>> {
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
        let workgroups = tiles.div_ceil(tiles_per_workgroup);
        let floats = |shape: &[usize]| Tensor::allocate(NAME, context, shape, DType::F32);
        let matrix = |count| feature_major::allocate(context, [count, rows], DType::F16);

        let losses = matches!(source, Source::Loss(_))
            .then(|| floats(&[workgroups * tile.subgroups]))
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
        self.launch(packed, &features.clone().into(), Some(source), tiles_per_workgroup, written)?;
        pass_on(d_features)?;
        match to.zip(scratch) {
            Some((to, partial)) if tile.on_chip => to.add_parts(0, &partial)?,
            Some((to, scratch)) => self.gradient_from_scratch(features, &scratch, to)?,
            None => {}
        }
        Ok(losses)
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
        features: &Encoded,
        source: Option<Source>,
        tiles_per_workgroup: usize,
        written: Written,
    ) -> Result<()> {
        let (context, network, rows) =
            (packed.context(), &self.network, features.stored.shape()[1]);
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
        let (stored, levels) = (&features.stored, features.fused.as_ref());
        let of_grid = |number: fn(&FusedLevels) -> u32| levels.map_or(1, number);
        let work = work + levels.map_or(0, |levels| levels.work);
        kernels::NetworkFused {
            input_count: network.inputs as u32,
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
            in_fragment_layout: self.order.is_some(),
            unrolls: self.order.is_some() && !compiles_slowly(context),
            stored_inputs: stored.shape()[0] as u32,
            end_level: of_grid(|grid| grid.settings.n_levels),
            axes: of_grid(|grid| grid.axes),
            features: of_grid(|grid| grid.settings.n_features_per_level),
            blend: of_grid(|grid| grid.settings.interpolation.code()),
            hash: of_grid(|grid| grid.settings.hash.code()),
            fixed_point: levels.is_some_and(|grid| grid.settings.fixed_point_pos),
            has_direction: false,
            feature_type: type_code(DType::F16),
            stored: optional(Some(stored).filter(|stored| !stored.is_empty())),
            points: optional(levels.map(|grid| grid.points)),
            direction: Arg::Unused,
            levels: optional(levels.map(|grid| grid.levels)),
            jumps: Arg::Unused,
            table: optional(levels.map(|grid| &grid.table)),
            weights: packed.input(),
            targets: optional(targets),
            pdf: optional(objective.and_then(|objective| objective.pdf)),
            state: optional(objective.map(|objective| objective.state)),
            target: written.target.map_or(Arg::Unused, Tensor::output),
            d_features: written.d_features.map_or(Arg::Unused, Tensor::output),
            scratch: written.scratch.map_or(Arg::Unused, Tensor::output),
            rows: rows as u32,
            pitch: feature_major::padded(rows) as u32,
            inputs: of_grid(|grid| grid.points.shape()[1] as u32),
            first_axis: 0,
            tiles_per_workgroup: tiles_per_workgroup as u32,
            gradient_factor: objective.map_or(0.0, Objective::gradient_factor),
        }
        .launch(context, grid.with_work(work))
    }
}
