//! Recurrent layers with one dispatch for each step, which serves all directions.

use super::{Epilogue, check_alike, type_code};
use crate::Result;
use crate::runtime::{Arg, Grid, kernels};
use crate::tensor::{DType, Tensor};

const NAME: &str = "recurrent_step";
/// Small workgroups spread the weights' loads over more compute units.
const THREADS: u32 = 128;
/// The sequences that share each load of a weight, if there are several.
const TILE_BATCH: usize = 4;
/// Beyond this many loads of weights in a step, a tiled matmul's reuse is worth more dispatches.
const MAX_LOADS: usize = 1 << 25;
/// A multiply-add here costs about this many of a tiled matmul's.
const COST: u64 = 8;

/// A layer with the usual activations, and the tensors of ONNX's operators. Their shapes fit each other,
/// and none is empty.
pub(crate) struct Recurrent<'a> {
    /// 4 for an LSTM, 3 for a GRU that applies its reset gate after the product, and 1 for an RNN.
    pub gates: usize,
    /// For each of one or two directions: whether it starts with the last step.
    pub backwards: &'a [bool],
    /// `[directions, gates * hidden, width]`.
    pub input_weights: &'a Tensor,
    /// `[directions, gates * hidden, hidden]`.
    pub state_weights: &'a Tensor,
    /// `[directions, 2 * gates * hidden]`.
    pub biases: Option<&'a Tensor>,
    /// Integers, one for each sequence.
    pub lengths: Option<&'a Tensor>,
}

impl Recurrent<'_> {
    /// Whether this is faster than a matmul and element-wise kernels for each step.
    pub fn pays(state_weights: &Tensor, batch: usize) -> bool {
        state_weights.len().saturating_mul(batch.div_ceil(TILE_BATCH)) <= MAX_LOADS
    }

    /// Takes `[steps, batch, width]` to `[steps, batch, directions, hidden]`.
    ///
    /// `states` are the hidden state and an LSTM's cell, as contiguous `f32` of
    /// `[directions, batch, hidden]`. They are written to, and end as the last step's.
    pub fn run(&self, input: &Tensor, states: &mut [Tensor]) -> Result<Tensor> {
        let (context, dtype, gates) = (input.context(), input.dtype(), self.gates);
        let [steps, batch, width] = [0, 1, 2].map(|axis| input.shape()[axis]);
        let (directions, hidden) = (self.backwards.len(), self.state_weights.shape()[2]);
        for tensor in self.biases.into_iter().chain([self.state_weights]) {
            check_alike(NAME, input, tensor)?;
        }
        let input_weights = self.input_weights.reshape([directions * gates * hidden, width])?;
        let projected =
            input.matmul_with(&input_weights.t()?, Epilogue::new().output(DType::F32))?;
        let (projected, weights) = (projected.contiguous()?, self.state_weights.contiguous()?);
        let biases = self.biases.map(Tensor::contiguous).transpose()?;
        let lengths = self.lengths.map(|x| x.cast(DType::I32)?.contiguous()).transpose()?;
        let sequence = Tensor::allocate(NAME, context, &[steps, batch, directions, hidden], dtype)?;
        let next =
            states.iter().map(|state| Tensor::allocate(NAME, context, state.shape(), DType::F32));
        let mut next = next.collect::<Result<Vec<_>>>()?;

        let in_vectors = hidden % 4 == 0 && weights.is_aligned(4) && states[0].is_aligned(4);
        // Each sequence of a tile costs a reduction, which is cheaper among fewer invocations.
        let (tile_batch, unit_threads) = if batch > 1 { (TILE_BATCH, 32) } else { (1, 64) };
        let units = hidden.div_ceil((THREADS / unit_threads) as usize);
        let grid =
            Grid::of_workgroups(NAME, [units, batch.div_ceil(tile_batch), directions], THREADS)
                .with_work(weights.len() as u64 * batch as u64 * COST);
        for step in 0..steps {
            let own = |direction| match self.backwards.get(direction) {
                Some(true) => (steps - 1 - step) as u32,
                _ => step as u32,
            };
            kernels::RecurrentStep {
                gates: gates as u32,
                dtype: type_code(dtype),
                width: if in_vectors { 4 } else { 1 },
                tile_batch: tile_batch as u32,
                unit_threads,
                has_bias: biases.is_some(),
                has_lengths: lengths.is_some(),
                projected: projected.input(),
                weights: weights.input(),
                bias: biases.as_ref().map_or(Arg::Unused, Tensor::input),
                lengths: lengths.as_ref().map_or(Arg::Unused, Tensor::input),
                state: states[0].input(),
                cell: states.get(1).map_or(Arg::Unused, Tensor::input),
                next_state: next[0].overwritten(),
                next_cell: next.get(1).map_or(Arg::Unused, Tensor::overwritten),
                sequence: sequence.output(),
                hidden: hidden as u32,
                batch: batch as u32,
                directions: directions as u32,
                steps: [0, 1].map(own),
            }
            .launch(context, grid.clone())?;
            // Every workgroup reads the whole state, so none may write it.
            states.swap_with_slice(&mut next);
        }
        Ok(sequence)
    }
}
