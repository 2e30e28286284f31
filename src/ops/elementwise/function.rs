//! The rules by which a function types its operands and its result.

use std::fmt;

use super::operand::{Operand, Scalar, Side};
use super::program::{Program, Value};
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// The types that a function takes.
#[derive(Clone, Copy)]
pub(super) enum Takes {
    Floats,
    Numbers,
    Integers,
    /// Integers and `bool`.
    Bits,
    Any,
}

/// What one step computes.
#[derive(Clone, Copy)]
pub(super) struct Function {
    pub name: &'static str,
    pub op: u32,
    pub takes: Takes,
    /// Whether its result is rounded to its 16-bit type before the next step reads it.
    pub rounds: bool,
}

/// What the rules need to know of an operand.
#[derive(Clone, Copy)]
pub(super) enum Term<'a> {
    Array(DType, &'a [usize]),
    Number(Scalar),
}

impl Term<'_> {
    fn dtype(self) -> DType {
        match self {
            Self::Array(dtype, _) => dtype,
            Self::Number(number) => number.dtype,
        }
    }
}

impl fmt::Display for Term<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(dtype, shape) => write!(f, "Tensor<{dtype}>{shape:?}"),
            Self::Number(number) => write!(f, "the {} {number}", number.dtype),
        }
    }
}

impl Function {
    /// The type that all `terms` but a condition have: that of the tensors, or else of the first.
    #[inline]
    pub fn operand_type(self, mut terms: &[Term<'_>]) -> Result<DType> {
        let refuse = |reason| Err(Error::invalid(self.name, reason));
        if self.op == codes::OP_SELECT {
            if terms[0].dtype() != DType::Bool {
                return refuse(format!("the condition is {}, not bool; cast it first", terms[0]));
            }
            terms = &terms[1..];
        }
        let mut arrays = terms.iter().filter(|term| matches!(term, Term::Array(..)));
        let first = arrays.next().unwrap_or(&terms[0]);
        let dtype = first.dtype();
        if let Some(other) = arrays.find(|other| other.dtype() != dtype) {
            return refuse(format!("types differ: {first} and {other}; cast one first"));
        }
        let wanted = match self.takes {
            Takes::Floats if !dtype.is_float() => "floats",
            Takes::Numbers if dtype == DType::Bool => "numbers",
            Takes::Integers if dtype.is_float() || dtype == DType::Bool => "integers",
            Takes::Bits if dtype.is_float() => "integers or bool",
            _ => return Ok(dtype),
        };
        refuse(format!("it takes {wanted}, and got {first}; cast it first"))
    }

    pub fn result_type(self, operand_type: DType) -> DType {
        if self.tests() { DType::Bool } else { operand_type }
    }

    fn tests(self) -> bool {
        (codes::OP_EQ..=codes::OP_IS_FINITE).contains(&self.op)
    }

    /// `number` as this function's operand of type `dtype`, in a register.
    pub fn register(self, number: Scalar, dtype: DType) -> Result<u64> {
        if !dtype.is_float() {
            return number.whole(self.name, dtype).map(|whole| whole as u64);
        }
        // Otherwise an `f16` tensor would not equal the number that it was filled with.
        Ok(number.rounded(if self.tests() { dtype } else { DType::F32 }).to_bits().into())
    }

    /// Adds this step to `program`, and returns its result and that result's type.
    #[inline]
    fn program<'a, const N: usize>(
        self,
        program: &mut Program<'a>,
        operands: [Operand<'a>; N],
    ) -> Result<(Value, DType)> {
        let dtype = self.operand_type(&operands.map(|operand| match operand.0 {
            Side::Tensor(tensor) => Term::Array(tensor.dtype(), tensor.shape()),
            Side::Number(number) => Term::Number(number),
        }))?;
        let mut values = [Value::INDEX; N];
        for (value, operand) in values.iter_mut().zip(operands) {
            *value = match operand.0 {
                Side::Tensor(tensor) => program.input(tensor),
                Side::Number(number) => program.scalar(self.register(number, dtype)?, dtype),
            };
        }
        Ok((program.step(self.op, dtype, &values), self.result_type(dtype)))
    }

    /// Applies this to `operands`, of which the first is a tensor.
    pub fn apply<const N: usize>(self, operands: [Operand<'_>; N]) -> Result<Tensor> {
        let mut program = Program::new(self.name);
        let (result, dtype) = self.program(&mut program, operands)?;
        program.evaluate(result, dtype)
    }

    /// Replaces `target` with this of `target` and `other`.
    pub fn update(self, target: &Tensor, other: Operand<'_>) -> Result<()> {
        let mut program = Program::new(self.name);
        let (result, _) = self.program(&mut program, [target.into(), other])?;
        program.assign(result, target)
    }
}
