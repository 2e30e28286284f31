//! A matmul by constant weights, as the passes that combine or scale such weights see it.

use super::rewrite::new_node;
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Model, Node, ValueId};
use crate::engine::ops::fused::{BIAS, GATED, MATMUL, OPSET, RESIDUAL};
use crate::tensor::DType;

/// Matrices whose typical weights differ by more than this factor stay apart, since the choice of
/// precision judges a constant as a whole.
const MAX_IMBALANCE: f64 = 64.0;
/// No joint matrix has more elements.
const MAX_ELEMENTS: usize = 1 << 28;

/// `input · weights + bias`, with perhaps an activation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Linear {
    pub input: ValueId,
    pub weights: ValueId,
    pub bias: Option<ValueId>,
    pub transposed: bool,
    pub dtype: DType,
    pub k: usize,
    pub n: usize,
}

impl Linear {
    pub fn of(model: &Model, node: &Node) -> Option<Self> {
        let is_plain = match &*node.op {
            "MatMul" => node.inputs.len() == 2,
            MATMUL => node.input(RESIDUAL).is_none() && !node.attributes.contains_key(GATED),
            _ => false,
        };
        let (input, weights, bias) = (node.input(0)?, node.input(1)?, node.input(BIAS));
        let matrix =
            model[weights].constant.as_ref().filter(|_| is_plain && !node.is_kept_f32())?;
        let (transposed, dtype) =
            (node.op == MATMUL && node.flag("transB", false).ok()?, matrix.dtype());
        let &[rows, columns] = matrix.shape() else { return None };
        let [k, n] = if transposed { [columns, rows] } else { [rows, columns] };
        let is_bias = |id: ValueId| {
            model[id]
                .constant
                .as_ref()
                .is_some_and(|bias| (bias.dtype(), bias.shape()) == (dtype, &[n]))
        };
        (dtype.is_float() && k * n > 0 && bias.is_none_or(is_bias)).then_some(Self {
            input,
            weights,
            bias,
            transposed,
            dtype,
            k,
            n,
        })
    }

    /// Whether this and `other` read one input, with weights that may become one matrix.
    pub fn goes_with(&self, other: &Self, model: &Model) -> bool {
        let typical =
            |linear: &Self| model[linear.weights].constant.as_ref().map_or(0.0, sampled_size);
        (self.input, self.transposed, self.dtype, self.k)
            == (other.input, other.transposed, other.dtype, other.k)
            && self.k * self.n.max(other.n) <= MAX_ELEMENTS / 2
            && (MAX_IMBALANCE.recip()..=MAX_IMBALANCE).contains(&(typical(self) / typical(other)))
    }

    /// One with the columns of all `parts`: each part's together, or if `interleaved` one of each in turn.
    pub fn joined(parts: &[Self], interleaved: bool, model: &mut Model) -> Option<Self> {
        let (first, n) = (*parts.first()?, parts.iter().map(|part| part.n).sum::<usize>());
        let Self { dtype, k, transposed, .. } = first;
        (k * n <= MAX_ELEMENTS).then_some(())?;
        // Each array is cut into as many equal pieces, and these are taken in turn.
        let join = |arrays: Vec<Array>, shape: &[usize], pieces: usize| {
            let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * dtype.size());
            for piece in 0..pieces {
                for array in &arrays {
                    let len = array.bytes().len() / pieces;
                    bytes.extend_from_slice(&array.bytes()[piece * len..][..len]);
                }
            }
            Array::new(dtype, shape, bytes).ok()
        };
        let turns = if interleaved { first.n } else { 1 };
        let matrices =
            parts.iter().map(|part| model[part.weights].constant.clone()).collect::<Option<_>>()?;
        let weights = if transposed {
            join(matrices, &[n, k], turns)
        } else {
            join(matrices, &[k, n], k * turns)
        }?;
        let bias_of = |part: &Self| match part.bias {
            Some(id) => model[id].constant.clone(),
            None => Array::new(dtype, &[part.n], vec![0; part.n * dtype.size()]).ok(),
        };
        let bias = match parts.iter().any(|part| part.bias.is_some()) {
            true => Some(join(parts.iter().map(bias_of).collect::<Option<_>>()?, &[n], turns)?),
            false => None,
        };
        let name = format!("{}/joined", model[first.weights].name);
        let bias = bias.map(|bias| model.add_constant(format!("{name}/bias"), bias));
        Some(Self { weights: model.add_constant(name, weights), bias, n, ..first })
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
