//! MLPs on the device: fully fused into one kernel where they fit, and otherwise layer by layer.

mod fused;
mod layered;
mod tile;

use std::ops::Range;

pub(super) use fused::{Fused, Source};
pub(super) use layered::Layers;

use super::config::{Activation, Network};
use super::random::Pcg32;
use crate::{Result, Tensor};

/// A network's inputs and outputs are padded to multiples of this.
pub(super) const ALIGNMENT: usize = 16;

/// The sizes of a network, with their padding.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mlp {
    pub inputs: usize,
    width: usize,
    hidden: usize,
    pub outputs: usize,
    activation: Activation,
    output_activation: Activation,
}

/// One layer's weights, `[outputs, inputs]`.
struct Matrix {
    shape: [usize; 2],
    params: Range<usize>,
    activation: Activation,
}

impl Matrix {
    fn of(&self, weights: &Tensor) -> Result<Tensor> {
        weights.slice(0, self.params.clone())?.view(self.shape)
    }
}

impl Mlp {
    pub fn new(network: &Network, inputs: usize, outputs: usize) -> Self {
        Self {
            inputs: inputs.next_multiple_of(ALIGNMENT),
            width: network.n_neurons as usize,
            hidden: network.n_hidden_layers as usize,
            outputs: outputs.next_multiple_of(ALIGNMENT),
            activation: network.activation,
            output_activation: network.output_activation,
        }
    }

    fn matrices(&self) -> impl DoubleEndedIterator<Item = Matrix> + ExactSizeIterator {
        (0..self.hidden + 1).map(|layer| {
            let last = layer == self.hidden;
            let rows = if last { self.outputs } else { self.width };
            let (columns, first) = match layer {
                0 => (self.inputs, 0),
                _ => (self.width, (self.inputs + (layer - 1) * self.width) * self.width),
            };
            let activation = if last { self.output_activation } else { self.activation };
            Matrix { shape: [rows, columns], params: first..first + rows * columns, activation }
        })
    }

    pub fn n_params(&self) -> usize {
        self.matrices().map(|matrix| matrix.params.len()).sum()
    }

    /// Xavier's uniform distribution, or SIREN's for sines.
    pub fn initialise(&self, generator: &mut Pcg32, params: &mut [f32]) {
        for (layer, Matrix { shape: [rows, columns], params: range, .. }) in
            self.matrices().enumerate()
        {
            let bound = match (self.activation, layer) {
                (Activation::Sine, 0) => 30.0 / columns as f32,
                (Activation::Sine, _) => (6.0 / columns as f32).sqrt(),
                _ => (6.0 / (rows + columns) as f32).sqrt(),
            };
            params[range].fill_with(|| generator.uniform() * 2.0 * bound - bound);
        }
    }
}
