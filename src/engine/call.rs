//! One node at work: what its operator sees of the run.

use smallvec::SmallVec;

use super::array::Array;
use super::executor::Run;
use super::model::Node;
use super::shapes::from_start;
use super::value::Value;
use crate::tensor::DType;
use crate::{Epilogue, Expr, Result, Tensor};

/// An operator's results, in order. It may stop after the last that the node wants.
pub(crate) type Outputs = SmallVec<[Value; 1]>;

/// The results of an operator that has one.
pub(crate) fn one(value: impl Into<Value>) -> Result<Outputs> {
    Ok(Outputs::from_buf([value.into()]))
}

pub(crate) struct Call<'a> {
    pub node: &'a Node,
    pub run: &'a Run<'a>,
    pub(super) inputs: SmallVec<[Option<Value>; 3]>,
}

impl Call<'_> {
    /// The number of inputs, with those that are left out.
    pub fn len(&self) -> usize {
        self.inputs.len()
    }

    pub fn has(&self, index: usize) -> bool {
        matches!(self.inputs.get(index), Some(Some(_)))
    }

    /// Whether anything takes this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.output(output).is_some()
    }

    pub fn value(&self, index: usize) -> Result<&Value> {
        let value = self.inputs.get(index).and_then(Option::as_ref);
        value.ok_or_else(|| self.node.invalid(format!("input {index} is missing")))
    }

    pub fn shape(&self, index: usize) -> Result<&[usize]> {
        self.value(index).map(Value::shape)
    }

    /// The type that an input has on the device.
    pub fn dtype(&self, index: usize) -> Result<DType> {
        self.value(index).map(Value::dtype)
    }

    /// The type in which to store a result that the model gives the first input's type.
    pub fn result_type(&self) -> Result<DType> {
        self.node.schedule.precision.result.map_or_else(|| self.dtype(0), Ok)
    }

    /// An epilogue that only stores the sums in that type.
    pub fn epilogue<'a>(&self) -> Result<Epilogue<'a>> {
        Ok(Epilogue::new().output(self.result_type()?))
    }

    /// An input on the device, as any view.
    pub fn tensor(&self, index: usize) -> Result<Tensor> {
        self.run.tensor(self.value(index)?)
    }

    /// The same as `dtype`.
    pub fn tensor_as(&self, index: usize, dtype: DType) -> Result<Tensor> {
        let tensor = self.tensor(index)?;
        if tensor.dtype() == dtype { Ok(tensor) } else { tensor.expr().cast(dtype).eval() }
    }

    pub fn optional(&self, index: usize) -> Result<Option<Tensor>> {
        self.has(index).then(|| self.tensor(index)).transpose()
    }

    /// The matmul of `a` by the second input, which may be `transposed`.
    pub fn matmul(&self, a: &Tensor, transposed: bool, epilogue: Epilogue) -> Result<Tensor> {
        match self.value(1)? {
            Value::Packed(stored, weights) if stored.transposed != transposed => {
                a.matmul_weights(&weights.t()?, epilogue)
            }
            Value::Packed(_, weights) => a.matmul_weights(weights, epilogue),
            _ if transposed => a.matmul_with(&self.tensor(1)?.t()?, epilogue),
            _ => a.matmul_with(&self.tensor(1)?, epilogue),
        }
    }

    /// An input with the element-wise steps that are still due on it.
    pub fn expr(&self, index: usize) -> Result<Expr> {
        match self.value(index)? {
            Value::Pending(expr, ..) => Ok(expr.clone()),
            other => self.run.tensor(other).map(Expr::from),
        }
    }

    /// An input's elements, if the host has them without waiting.
    pub fn known(&self, index: usize) -> Option<&Array> {
        self.inputs.get(index)?.as_ref()?.known()
    }

    /// An input's elements. Unless they are known this waits for the device, and the run cannot be
    /// captured, so it is only for inputs that decide a shape or the course of the run.
    pub fn array(&self, index: usize) -> Result<Array> {
        self.run.array(self.value(index)?)
    }

    /// The same for an input that many nodes need. The host keeps it, so only the first waits.
    pub fn shared_array(&self, index: usize) -> Result<Array> {
        let array = self.array(index)?;
        if let Some(id) = self.node.input(index).filter(|_| self.known(index).is_none()) {
            self.run.set(id, Some(array.clone().into()));
        }
        Ok(array)
    }

    /// The same as integers, for an optional input.
    pub fn ints(&self, index: usize) -> Result<Option<Vec<i64>>> {
        self.has(index).then(|| Ok(self.array(index)?.ints().collect())).transpose()
    }

    /// `axis` of `rank` axes, counted from the start.
    pub fn axis(&self, axis: i64, rank: usize) -> Result<usize> {
        from_start(axis, rank)
            .ok_or_else(|| self.node.invalid(format!("there is no axis {axis} among {rank}")))
    }
}
