//! Arithmetic, comparisons, activations and casts.

mod program;

pub(super) use program::Program;
use program::Value;

use super::{check_alike, check_float};
use crate::runtime::kernels::codes::*;
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// The other side of a binary operator: a `&Tensor` of the same type, or a number.
///
/// Tensors broadcast by NumPy's rule. Beside an integer tensor a number has to fit its type.
/// Beside `f16` it keeps `f32`'s precision in arithmetic, and is rounded to `f16` for comparisons.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a>(Side<'a>);

#[derive(Clone, Copy, Debug)]
enum Side<'a> {
    Tensor(&'a Tensor),
    Number(f64),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Side::Tensor(tensor))
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Operand<'_> {
            fn from(number: $number) -> Self {
                Self(Side::Number(number.into()))
            }
        }
    )*};
}

numbers!(f64, f32, half::f16, i32, u32, u8, bool);

impl<'a> Operand<'a> {
    /// Adds this to `program` as the partner of `beside`.
    fn join(self, name: &str, program: &mut Program<'a>, beside: &Tensor) -> Result<Value> {
        match self.0 {
            Side::Number(number) => program.scalar(number, beside.dtype()),
            Side::Tensor(tensor) => {
                check_alike(name, beside, tensor).map(|()| program.input(tensor))
            }
        }
    }
}

/// The types that an operator takes.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Floats,
    Numbers,
    /// Any type, and the result is `bool`.
    Comparands,
}

/// The program of one step on `first` and, if it has one, a `second` operand.
fn single_step<'a>(
    (name, op, takes): (&'static str, u32, Takes),
    first: &'a Tensor,
    second: Option<Operand<'a>>,
) -> Result<(Program<'a>, Value)> {
    if takes == Takes::Floats {
        check_float(name, first)?;
    } else if takes == Takes::Numbers && first.dtype() == DType::Bool {
        return Err(Error::invalid(
            name,
            format!("it takes numbers, and got {first:?}; cast it first"),
        ));
    }
    let second = second.map(|second| match second.0 {
        // Otherwise an `f16` tensor would not equal the number that it was filled with.
        Side::Number(number) if takes == Takes::Comparands && first.dtype() == DType::F16 => {
            half::f16::from_f64(number).into()
        }
        _ => second,
    });
    let mut program = Program::new(name);
    let a = program.input(first);
    let b = second.map_or(Ok(a), |second| second.join(name, &mut program, first))?;
    let result = program.step(op, first.dtype(), &[a, b]);
    Ok((program, result))
}

macro_rules! operators {
    (unary { $($(#[$doc:meta])* $name:ident $op:ident $takes:ident;)* }) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Result<Tensor> {
            self.apply((stringify!($name), $op, Takes::$takes), None)
        }
    )*};
    (binary { $($(#[$doc:meta])* $name:ident $op:ident $takes:ident;)* }) => {$(
        $(#[$doc])*
        pub fn $name<'a>(&'a self, other: impl Into<Operand<'a>>) -> Result<Tensor> {
            self.apply((stringify!($name), $op, Takes::$takes), Some(other.into()))
        }
    )*};
    (in_place { $($(#[$doc:meta])* $name:ident $op:ident;)* }) => {$(
        $(#[$doc])*
        ///
        /// All views of the memory see the change. `other` may overlap this tensor.
        pub fn $name<'a>(&'a self, other: impl Into<Operand<'a>>) -> Result<()> {
            let operator = (stringify!($name), $op, Takes::Numbers);
            let (program, result) = single_step(operator, self, Some(other.into()))?;
            program.assign(result, self)
        }
    )*};
}

/// Element-wise operators. Floats give C's results for NaN, infinities and zeros; integers wrap.
impl Tensor {
    fn apply(
        &self,
        operator: (&'static str, u32, Takes),
        other: Option<Operand<'_>>,
    ) -> Result<Tensor> {
        let (program, result) = single_step(operator, self, other)?;
        program.evaluate(
            result,
            if operator.2 == Takes::Comparands { DType::Bool } else { self.dtype() },
        )
    }

    operators!(binary {
        /// `self + other`.
        add OP_ADD Numbers;
        /// `self - other`.
        sub OP_SUB Numbers;
        /// `self * other`.
        mul OP_MUL Numbers;
        /// `self / other`. Integers truncate, and give 0 for a divisor of 0.
        div OP_DIV Numbers;
        /// The exact remainder of a truncating division, with the sign of `self`. Integers give 0
        /// for a divisor of 0.
        rem OP_REM Numbers;
        /// `self` to the power of `other`, for floats.
        pow OP_POW Floats;
        /// The greater of the two, or NaN if either is.
        maximum OP_MAXIMUM Numbers;
        /// The lesser of the two, or NaN if either is.
        minimum OP_MINIMUM Numbers;
        /// `self == other`, as `bool`.
        eq OP_EQ Comparands;
        /// `self != other`, as `bool`.
        ne OP_NE Comparands;
        /// `self < other`, as `bool`.
        lt OP_LT Comparands;
        /// `self <= other`, as `bool`.
        le OP_LE Comparands;
        /// `self > other`, as `bool`.
        gt OP_GT Comparands;
        /// `self >= other`, as `bool`.
        ge OP_GE Comparands;
    });

    operators!(in_place {
        /// `self += other`.
        add_assign OP_ADD;
        /// `self -= other`.
        sub_assign OP_SUB;
        /// `self *= other`.
        mul_assign OP_MUL;
        /// `self /= other`.
        div_assign OP_DIV;
    });

    operators!(unary {
        /// `-self`.
        neg OP_NEG Numbers;
        /// The absolute value.
        abs OP_ABS Numbers;
        /// `max(self, 0)`.
        relu OP_RELU Numbers;
        /// `e` to the power of `self`.
        exp OP_EXP Floats;
        /// The natural logarithm.
        log OP_LOG Floats;
        /// The square root.
        sqrt OP_SQRT Floats;
        /// `1 / sqrt(self)`.
        rsqrt OP_RSQRT Floats;
        /// The hyperbolic tangent.
        tanh OP_TANH Floats;
        /// `1 / (1 + exp(-self))`.
        sigmoid OP_SIGMOID Floats;
        /// `self * sigmoid(self)`.
        silu OP_SILU Floats;
        /// `self` times the normal distribution function of `self`: GELU in its exact form.
        gelu OP_GELU Floats;
        /// GELU in its `tanh` approximation.
        gelu_tanh OP_GELU_TANH Floats;
    });

    /// `self` where the `bool` tensor `condition` is true, and `other` elsewhere.
    pub fn where_else<'a>(
        &'a self,
        condition: &'a Tensor,
        other: impl Into<Operand<'a>>,
    ) -> Result<Tensor> {
        const NAME: &str = "where_else";
        condition.check_element::<bool>(NAME)?;
        let mut program = Program::new(NAME);
        let (chosen, condition) = (program.input(self), program.input(condition));
        let other = other.into().join(NAME, &mut program, self)?;
        let result = program.step(OP_SELECT, self.dtype(), &[condition, chosen, other]);
        program.evaluate(result, self.dtype())
    }

    /// The elements as `dtype`; this tensor itself if it has that type.
    ///
    /// As with Rust's `as`: floats round to the nearest, floats to integers truncate and saturate
    /// with NaN as 0, and integers wrap. To `bool`, all but zero is true.
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        let mut program = Program::new("cast");
        let value = program.input(self);
        let op = match (self.dtype().is_float(), dtype) {
            (_, DType::Bool) => Some(OP_TO_BOOL),
            (true, DType::I32) => Some(OP_TO_INT),
            (true, DType::U32) => Some(OP_TO_UINT),
            (true, DType::U8) => Some(OP_TO_BYTE),
            (true, DType::I8 | DType::I64) => {
                return Err(Error::unsupported(
                    "cast",
                    format!("a float does not cast to {dtype}"),
                ));
            }
            (false, DType::F32 | DType::F16 | DType::BF16) => Some(OP_TO_FLOAT),
            // Loading and storing do all that is needed.
            _ => None,
        };
        let result = op.map_or(value, |op| program.step(op, self.dtype(), &[value]));
        program.evaluate(result, dtype)
    }
}
