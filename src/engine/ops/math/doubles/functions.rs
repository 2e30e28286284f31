//! The functions of `f64` with which models make their tables and sizes.

use super::input;
use crate::Result;
use crate::engine::call::Call;
use crate::engine::model::Node;
use crate::engine::ops::math::host::source_index;
use crate::engine::ops::math::integer;
use crate::engine::ops::math::reduce::Over;
use crate::tensor::{Dims, broadcast_shapes};

/// The most elements, or multiply-adds, of one node.
const MAX_ELEMENTS: usize = 1 << 26;

pub(super) struct Doubles {
    pub shape: Dims,
    pub items: Vec<f64>,
}

#[derive(Clone, Copy)]
pub(super) enum Function {
    Unary(fn(f64) -> f64),
    /// Folded over all inputs, which broadcast.
    Binary(fn(f64, f64) -> f64),
    /// With its start.
    Reduction(fn(f64, f64) -> f64, f64),
    Mean,
    Clip,
    Range,
    CumSum,
    MatMul,
    Einsum,
}

fn minimum(a: f64, b: f64) -> f64 {
    if a < b || a.is_nan() { a } else { b }
}

fn maximum(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

pub(super) fn check_size(call: &Call, elements: usize) -> Result<()> {
    if elements <= MAX_ELEMENTS {
        return Ok(());
    }
    Err(call.node.unsupported(format!("more than {MAX_ELEMENTS} elements of the type double")))
}

impl Function {
    pub fn of(op: &str) -> Option<Self> {
        use Function::{Binary, Reduction, Unary};
        Some(match op {
            "Cast" | "CastLike" => Unary(|x| x),
            "Neg" => Unary(|x| -x),
            "Abs" => Unary(f64::abs),
            "Sign" => Unary(|x| if x == 0.0 { 0.0 } else { x.signum() }),
            "Floor" => Unary(f64::floor),
            "Ceil" => Unary(f64::ceil),
            "Round" => Unary(f64::round_ties_even),
            "Reciprocal" => Unary(f64::recip),
            "Sqrt" => Unary(f64::sqrt),
            "Exp" => Unary(f64::exp),
            "Log" => Unary(f64::ln),
            "Sin" => Unary(f64::sin),
            "Cos" => Unary(f64::cos),
            "Tan" => Unary(f64::tan),
            "Asin" => Unary(f64::asin),
            "Acos" => Unary(f64::acos),
            "Atan" => Unary(f64::atan),
            "Sinh" => Unary(f64::sinh),
            "Cosh" => Unary(f64::cosh),
            "Tanh" => Unary(f64::tanh),
            "Sigmoid" => Unary(|x| 1.0 / (1.0 + (-x).exp())),
            "Relu" => Unary(|x| maximum(x, 0.0)),
            "IsNaN" => Unary(|x| x.is_nan().into()),
            "Add" | "Sum" => Binary(|a, b| a + b),
            "Sub" => Binary(|a, b| a - b),
            "Mul" => Binary(|a, b| a * b),
            "Div" => Binary(|a, b| a / b),
            // ONNX allows floats only with `fmod`.
            "Mod" => Binary(|a, b| a % b),
            "Pow" => Binary(f64::powf),
            "Min" => Binary(minimum),
            "Max" => Binary(maximum),
            "Equal" => Binary(|a, b| (a == b).into()),
            "Less" => Binary(|a, b| (a < b).into()),
            "LessOrEqual" => Binary(|a, b| (a <= b).into()),
            "Greater" => Binary(|a, b| (a > b).into()),
            "GreaterOrEqual" => Binary(|a, b| (a >= b).into()),
            "ReduceSum" => Reduction(|a, b| a + b, 0.0),
            "ReduceProd" => Reduction(|a, b| a * b, 1.0),
            "ReduceMin" => Reduction(minimum, f64::INFINITY),
            "ReduceMax" => Reduction(maximum, f64::NEG_INFINITY),
            "ReduceMean" => Self::Mean,
            "Clip" => Self::Clip,
            "Range" => Self::Range,
            "CumSum" => Self::CumSum,
            "MatMul" => Self::MatMul,
            "Einsum" => Self::Einsum,
            _ => return None,
        })
    }

    pub fn apply(self, call: &Call) -> Result<Doubles> {
        let x = input(call, 0)?;
        match self {
            Self::Unary(function) => Ok(x.map(function)),
            Self::Binary(function) => (1..call.len())
                .try_fold(x, |so_far, index| so_far.zip(call, &input(call, index)?, function)),
            Self::Reduction(function, start) => x.reduced(call, function, start),
            Self::Mean => {
                let count = Over::of(call)?.count as f64;
                Ok(x.reduced(call, |a, b| a + b, 0.0)?.map(|sum| sum / count))
            }
            Self::Clip => {
                let bound = |index, name, default| match call.has(index) {
                    true => scalar(call, index),
                    false => Node::float(call.node, name).map(|x| x.map_or(default, f64::from)),
                };
                let (low, high) =
                    (bound(1, "min", f64::NEG_INFINITY)?, bound(2, "max", f64::INFINITY)?);
                Ok(x.map(|item| minimum(maximum(item, low), high)))
            }
            Self::Range => range(call),
            Self::CumSum => x.summed_up(call),
            Self::MatMul => x.times(call, &input(call, 1)?),
            Self::Einsum => x.einsum(call),
        }
    }
}

fn scalar(call: &Call, index: usize) -> Result<f64> {
    match input(call, index)?.items[..] {
        [only] => Ok(only),
        _ => Err(call.node.invalid(format!("input {index} is not a scalar"))),
    }
}

fn range(call: &Call) -> Result<Doubles> {
    let (start, end, step) = (scalar(call, 0)?, scalar(call, 1)?, scalar(call, 2)?);
    let len = ((end - start) / step).ceil();
    if !len.is_finite() {
        return Err(call.node.invalid(format!("no range goes from {start} to {end} by {step}")));
    }
    check_size(call, len as usize)?;
    let items = Vec::from_iter((0..len as usize).map(|index| start + index as f64 * step));
    Ok(Doubles { shape: Dims::from_elem(items.len(), 1), items })
}

impl Doubles {
    fn map(mut self, function: impl Fn(f64) -> f64) -> Self {
        self.items.iter_mut().for_each(|item| *item = function(*item));
        self
    }

    pub fn of(call: &Call, shape: Dims, item: impl Fn(usize, &[usize]) -> f64) -> Result<Self> {
        let len = shape.iter().fold(1usize, |len, &size| len.saturating_mul(size));
        check_size(call, len)?;
        Ok(Self { items: (0..len).map(|index| item(index, &shape)).collect(), shape })
    }

    fn zip(&self, call: &Call, other: &Self, function: fn(f64, f64) -> f64) -> Result<Self> {
        let (a, b) = (&self.shape[..], &other.shape[..]);
        let misfit = || call.node.invalid(format!("{a:?} and {b:?} do not broadcast"));
        Self::of(call, broadcast_shapes(a, b).ok_or_else(misfit)?, |index, shape| {
            function(
                self.items[source_index(index, shape, a)],
                other.items[source_index(index, shape, b)],
            )
        })
    }

    fn reduced(&self, call: &Call, function: fn(f64, f64) -> f64, start: f64) -> Result<Self> {
        let over = Over::of(call)?;
        let mut result = Self::of(call, over.shape, |_, _| start)?;
        for (index, &item) in self.items.iter().enumerate() {
            let total = &mut result.items[source_index(index, &self.shape, &over.kept)];
            *total = function(*total, item);
        }
        Ok(result)
    }

    fn summed_up(mut self, call: &Call) -> Result<Self> {
        let axis = call.axis(integer(call, 1)?, self.shape.len())?;
        let (len, stride) = (self.shape[axis], self.shape[axis + 1..].iter().product::<usize>());
        let (exclusive, reverse) =
            (call.node.flag("exclusive", false)?, call.node.flag("reverse", false)?);
        for line in 0..self.items.len() / len.max(1) {
            let (first, mut sum) = (line / stride * len * stride + line % stride, 0.0);
            for step in 0..len {
                let item =
                    &mut self.items[first + stride * if reverse { len - 1 - step } else { step }];
                (*item, sum) = (if exclusive { sum } else { sum + *item }, sum + *item);
            }
        }
        Ok(self)
    }
}
