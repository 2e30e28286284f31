//! The element-wise functions. Each line declares a method of `Tensor` and one of `Expr`.

use super::function::{Function, Takes};
use super::{Expr, Operand, Program};
use crate::Result;
use crate::runtime::kernels::codes::*;
use crate::tensor::{DType, Tensor};

macro_rules! function {
    ($name:ident $op:ident $takes:ident) => {
        Function { name: stringify!($name), op: $op, takes: Takes::$takes, rounds: false }
    };
}

macro_rules! functions {
    (
        #[$about:meta]
        { $($(#[$doc:meta])* $name:ident($($arg:ident),*) $op:ident $takes:ident;)* }
    ) => {
        #[$about]
        #[allow(clippy::needless_lifetimes, reason = "functions with arguments need it")]
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name<'a>(&'a self $(, $arg: impl Into<Operand<'a>>)*) -> Result<Tensor> {
                function!($name $op $takes).apply([self.into() $(, $arg.into())*])
            }
        )*}

        #[$about]
        impl Expr {$(
            $(#[$doc])*
            pub fn $name(&self $(, $arg: impl Into<Expr>)*) -> Expr {
                Expr::step(function!($name $op $takes), &[self $(, &$arg.into())*])
            }
        )*}
    };
}

functions! {
    /// Arithmetic. Floats give C's results for NaN, infinities and zeros; integers wrap.
    {
        /// `self + other`.
        add(other) OP_ADD Numbers;
        /// `self - other`.
        sub(other) OP_SUB Numbers;
        /// `self * other`.
        mul(other) OP_MUL Numbers;
        /// `self / other`. Integers truncate, and give 0 for a divisor of 0.
        div(other) OP_DIV Numbers;
        /// The exact remainder of a truncating division, with the sign of `self`, as in C. Integers
        /// give 0 for a divisor of 0.
        rem(other) OP_REM Numbers;
        /// The remainder of a division that rounds down, with the sign of `other`, as in Python.
        /// Integers give 0 for a divisor of 0.
        rem_floor(other) OP_REM_FLOOR Numbers;
        /// `self` to the power of `other`. A negative power of an integer truncates, and so is 0
        /// unless `self` is ±1.
        pow(other) OP_POW Numbers;
        /// The greater of the two, or NaN if either is.
        maximum(other) OP_MAXIMUM Numbers;
        /// The lesser of the two, or NaN if either is.
        minimum(other) OP_MINIMUM Numbers;
        /// `self.maximum(low).minimum(high)`.
        clamp(low, high) OP_CLAMP Numbers;
        /// `-self`.
        neg() OP_NEG Numbers;
        /// The absolute value.
        abs() OP_ABS Numbers;
        /// -1 or 1 by the sign. Zero and NaN stay as they are.
        sign() OP_SIGN Numbers;
        /// Rounds down to a whole number.
        floor() OP_FLOOR Numbers;
        /// Rounds up to a whole number.
        ceil() OP_CEIL Numbers;
        /// Rounds to the nearest whole number, and halves to the even one.
        round() OP_ROUND Numbers;
        /// Rounds towards zero to a whole number.
        trunc() OP_TRUNC Numbers;
    }
}

functions! {
    /// Comparisons and choice.
    {
        /// `self == other`, as `bool`.
        eq(other) OP_EQ Any;
        /// `self != other`, as `bool`.
        ne(other) OP_NE Any;
        /// `self < other`, as `bool`.
        lt(other) OP_LT Any;
        /// `self <= other`, as `bool`.
        le(other) OP_LE Any;
        /// `self > other`, as `bool`.
        gt(other) OP_GT Any;
        /// `self >= other`, as `bool`.
        ge(other) OP_GE Any;
        /// Whether a float is NaN.
        is_nan() OP_IS_NAN Floats;
        /// Whether a float is infinite.
        is_inf() OP_IS_INF Floats;
        /// Whether a float is neither NaN nor infinite.
        is_finite() OP_IS_FINITE Floats;
        /// `on_true` where this `bool` is true, and `on_false` elsewhere. If both are numbers, the
        /// result has the first one's type, with `f32` for `f64`.
        select(on_true, on_false) OP_SELECT Any;
    }
}

functions! {
    /// Bits and logic. As Rust's operators, these are bitwise on integers and logical on `bool`.
    {
        /// `!self`.
        not() OP_NOT Bits;
        /// `self & other`.
        and(other) OP_AND Bits;
        /// `self | other`.
        or(other) OP_OR Bits;
        /// `self ^ other`.
        xor(other) OP_XOR Bits;
        /// `self << places`. A count that is negative or too large shifts all bits out.
        shl(places) OP_SHL Integers;
        /// `self >> places`, keeping the sign. A count that is negative or too large shifts all
        /// bits out.
        shr(places) OP_SHR Integers;
    }
}

functions! {
    /// Functions of floats, with C's results at the edges. Angles are in radians, and of any size.
    {
        /// `1 / self`.
        recip() OP_RECIP Floats;
        /// The square root.
        sqrt() OP_SQRT Floats;
        /// `1 / sqrt(self)`.
        rsqrt() OP_RSQRT Floats;
        /// `e` to the power of `self`.
        exp() OP_EXP Floats;
        /// `exp(self) - 1`, accurate near 0.
        expm1() OP_EXPM1 Floats;
        /// The natural logarithm.
        log() OP_LOG Floats;
        /// `log(1 + self)`, accurate near 0.
        log1p() OP_LOG1P Floats;
        /// The logarithm to base 2, exact for powers of two.
        log2() OP_LOG2 Floats;
        /// The error function.
        erf() OP_ERF Floats;
        /// The sine.
        sin() OP_SIN Floats;
        /// The cosine.
        cos() OP_COS Floats;
        /// The tangent.
        tan() OP_TAN Floats;
        /// The inverse sine.
        asin() OP_ASIN Floats;
        /// The inverse cosine.
        acos() OP_ACOS Floats;
        /// The inverse tangent.
        atan() OP_ATAN Floats;
        /// The angle of the point (`x`, `self`), from -π to π.
        atan2(x) OP_ATAN2 Floats;
        /// The hyperbolic sine.
        sinh() OP_SINH Floats;
        /// The hyperbolic cosine.
        cosh() OP_COSH Floats;
        /// The hyperbolic tangent.
        tanh() OP_TANH Floats;
        /// The inverse hyperbolic sine.
        asinh() OP_ASINH Floats;
        /// The inverse hyperbolic cosine.
        acosh() OP_ACOSH Floats;
        /// The inverse hyperbolic tangent.
        atanh() OP_ATANH Floats;
    }
}

functions! {
    /// Activations. At the infinities they give their limits.
    {
        /// `max(self, 0)`.
        relu() OP_RELU Numbers;
        /// `self`, times `slope` where it is negative. With a tensor of slopes this is PReLU.
        leaky_relu(slope) OP_LEAKY_RELU Floats;
        /// `self`, or `alpha * expm1(self)` where it is negative.
        elu(alpha) OP_ELU Floats;
        /// `self`, or `alpha * expm1(self / alpha)` where it is negative.
        celu(alpha) OP_CELU Floats;
        /// `1.0507 * self.elu(1.6733)`, with the constants of self-normalising networks.
        selu() OP_SELU Floats;
        /// `1 / (1 + exp(-self))`.
        sigmoid() OP_SIGMOID Floats;
        /// `log(sigmoid(self))`, without underflow.
        log_sigmoid() OP_LOG_SIGMOID Floats;
        /// `clamp(slope * self + offset, 0, 1)`.
        hard_sigmoid(slope, offset) OP_HARD_SIGMOID Floats;
        /// `self * sigmoid(self)`.
        silu() OP_SILU Floats;
        /// `self * clamp(self / 6 + 1 / 2, 0, 1)`.
        hard_swish() OP_HARD_SWISH Floats;
        /// `self` times the normal distribution function of `self`: GELU in its exact form.
        gelu() OP_GELU Floats;
        /// GELU in its `tanh` approximation.
        gelu_tanh() OP_GELU_TANH Floats;
        /// `log(1 + exp(self))`, without overflow.
        softplus() OP_SOFTPLUS Floats;
        /// `self / (1 + abs(self))`.
        softsign() OP_SOFTSIGN Floats;
        /// `self * tanh(softplus(self))`.
        mish() OP_MISH Floats;
    }
}

macro_rules! in_place {
    ($($(#[$doc:meta])* $name:ident $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name<'a>(&'a self, other: impl Into<Operand<'a>>) -> Result<()> {
            function!($name $op Numbers).update(self, other.into())
        }
    )*};
}

/// In place. All views of the memory see the change, and `other` may overlap this tensor. For any
/// other function, see [`Expr::eval_into`].
impl Tensor {
    in_place! {
        /// `self += other`.
        add_assign OP_ADD;
        /// `self -= other`.
        sub_assign OP_SUB;
        /// `self *= other`.
        mul_assign OP_MUL;
        /// `self /= other`.
        div_assign OP_DIV;
    }
}

impl Tensor {
    /// `self` where the `bool` tensor `condition` is true, and `other` elsewhere.
    pub fn where_else<'a>(
        &'a self,
        condition: &'a Tensor,
        other: impl Into<Operand<'a>>,
    ) -> Result<Tensor> {
        function!(where_else OP_SELECT Any).apply([condition.into(), self.into(), other.into()])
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
        let result = program.cast(value, self.dtype(), dtype);
        program.evaluate(result, dtype)
    }
}

impl Expr {
    /// `self` where the `bool` `condition` is true, and `other` elsewhere.
    pub fn where_else(&self, condition: impl Into<Expr>, other: impl Into<Expr>) -> Expr {
        Expr::step(function!(where_else OP_SELECT Any), &[&condition.into(), self, &other.into()])
    }
}
