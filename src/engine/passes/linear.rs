//! A matmul by constant weights, as the passes that combine or scale such weights see it.

use super::rewrite::{Rewriter, new_node};
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Model, Node, ValueId};
use crate::engine::ops::fused::{BIAS, BLOCKS, Blocks, GATED, MATMUL, OPSET, RESIDUAL};
use crate::tensor::DType;

/// Matrices whose typical weights differ by more than this factor stay apart, since the choice of
/// precision judges a constant as a whole.
const MAX_IMBALANCE: f64 = 64.0;
/// No joint matrix has more elements.
const MAX_ELEMENTS: usize = 1 << 28;

/// The constants that hold a matrix: its floats alone, or its levels, scales and zero points.
pub(super) type Constants = [Option<ValueId>; 3];

/// `input · weights + bias`, with perhaps an activation.
#[derive(Clone, Copy)]
pub(super) struct Linear {
    pub input: ValueId,
    pub weights: ValueId,
    pub constants: Constants,
    /// If the weights are quantised. Each constant then has a row for each of their columns.
    pub blocks: Option<Blocks>,
    pub bias: Option<ValueId>,
    pub transposed: bool,
    pub dtype: DType,
    pub k: usize,
    pub n: usize,
}

impl Linear {
    pub fn of(rewriter: &Rewriter, node: &Node) -> Option<Self> {
        let is_plain = match &*node.op {
            "MatMul" => node.inputs.len() == 2,
            MATMUL => node.input(RESIDUAL).is_none() && !node.attributes.contains_key(GATED),
            _ => false,
        };
        (is_plain && !node.is_kept_f32()).then_some(())?;
        let (input, weights, bias) = (node.input(0)?, node.input(1)?, node.input(BIAS));
        let (transposed, dtype) =
            (node.op == MATMUL && node.flag("transB", false).ok()?, rewriter.model[weights].dtype?);
        let maker = rewriter.made_by(weights, BLOCKS);
        let blocks = maker.map(Blocks::of).transpose().ok()?;
        let constants =
            maker.map_or([Some(weights), None, None], |maker| [0, 1, 2].map(|i| maker.input(i)));
        let &[rows, columns] = rewriter.constant(constants[0]?)?.shape() else { return None };
        let has_rows = |&id: &ValueId| {
            rewriter
                .constant(id)
                .is_some_and(|part| matches!(*part.shape(), [own, _] if own == rows))
        };
        let [k, n] = match blocks {
            Some(blocks) if blocks.transposed == transposed => [blocks.len, rows],
            Some(_) => return None,
            None if transposed => [columns, rows],
            None => [rows, columns],
        };
        let is_bias = |id: ValueId| {
            rewriter.constant(id).is_some_and(|bias| (bias.dtype(), bias.shape()) == (dtype, &[n]))
        };
        let fits = dtype.is_float()
            && k * n > 0
            && constants.iter().flatten().all(has_rows)
            && bias.is_none_or(is_bias);
        fits.then_some(Self { input, weights, constants, blocks, bias, transposed, dtype, k, n })
    }

    fn arrays<'a>(&self, model: &'a Model) -> [Option<&'a Array>; 3] {
        self.constants.map(|id| model[id?].constant.as_ref())
    }

    /// Whether the constants have a row for each column of the weights.
    fn is_by_column(&self) -> bool {
        self.transposed || self.blocks.is_some()
    }

    /// Whether this and `other` read one input, with weights that may become one matrix.
    pub fn goes_with(&self, other: &Self, model: &Model) -> bool {
        let typical = |linear: &Self| {
            linear.arrays(model)[usize::from(linear.blocks.is_some())].map_or(0.0, sampled_size)
        };
        let form = |linear: &Self| {
            let along_k = |array: &Array| array.shape()[usize::from(linear.is_by_column())];
            let arrays = linear.arrays(model).map(|it| it.map(|it| (it.dtype(), along_k(it))));
            (linear.input, linear.transposed, linear.k, linear.blocks.map(|it| it.how), arrays)
        };
        form(self) == form(other)
            && self.k * self.n.max(other.n) <= MAX_ELEMENTS / 2
            && (MAX_IMBALANCE.recip()..=MAX_IMBALANCE).contains(&(typical(self) / typical(other)))
    }

    /// One with the columns of all `parts`: each part's together, or if `interleaved` one of each in turn.
    /// Its `weights` are yet to be made if they are quantised.
    pub fn joined(parts: &[Self], interleaved: bool, model: &mut Model) -> Option<Self> {
        let (first, n) = (*parts.first()?, parts.iter().map(|part| part.n).sum::<usize>());
        let Self { dtype, k, .. } = first;
        (k * n <= MAX_ELEMENTS).then_some(())?;
        // Each array is cut into as many equal pieces, and these are taken in turn.
        let join = |arrays: Vec<Array>, shape: &[usize], pieces: usize| {
            let mut bytes =
                Vec::with_capacity(arrays.iter().map(|array| array.bytes().len()).sum());
            for piece in 0..pieces {
                for array in &arrays {
                    let len = array.bytes().len() / pieces;
                    bytes.extend_from_slice(&array.bytes()[piece * len..][..len]);
                }
            }
            Array::new(arrays[0].dtype(), shape, bytes).ok()
        };
        let turns = if interleaved { first.n } else { 1 };
        let name = format!("{}/joined", model[first.weights].name);
        let mut constants = [None; 3];
        for index in (0..3).filter(|&index| first.constants[index].is_some()) {
            let arrays = parts.iter().map(|part| part.arrays(model)[index].cloned());
            let arrays = arrays.collect::<Option<Vec<_>>>()?;
            let joint = match (first.is_by_column(), arrays[0].shape()[1]) {
                (true, len) => join(arrays, &[n, len], turns),
                (false, _) => join(arrays, &[k, n], k * turns),
            };
            constants[index] = Some(model.add_constant(name.clone(), joint?));
        }
        let bias_of = |part: &Self| match part.bias {
            Some(id) => model[id].constant.clone(),
            None => Array::new(dtype, &[part.n], vec![0; part.n * dtype.size()]).ok(),
        };
        let bias = match parts.iter().any(|part| part.bias.is_some()) {
            true => Some(join(parts.iter().map(bias_of).collect::<Option<_>>()?, &[n], turns)?),
            false => None,
        };
        let bias = bias.map(|bias| model.add_constant(format!("{name}/bias"), bias));
        Some(Self { weights: constants[0]?, constants, bias, n, ..first })
    }

    pub fn node(&self) -> Node {
        let inputs = [Some(self.input), Some(self.weights), self.bias, None];
        new_node(MATMUL, OPSET, &inputs, [("transB", Attribute::Int(self.transposed.into()))])
    }
}

/// The root mean square of some elements from all over `array`.
pub(super) fn sampled_size(array: &Array) -> f64 {
    // A prime, so that the samples do not fall into one column.
    const SAMPLES: usize = 4099;
    let count = array.len().min(SAMPLES);
    let squares = (0..count).map(|sample| array.float(sample * array.len() / count).powi(2));
    (squares.sum::<f64>() / count as f64).sqrt()
}
