//! Element-wise expressions, which are built on the host and then run fused.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::function::{Function, Takes, Term};
use super::operand::Side;
use super::schedule::Schedule;
use super::target::{allocate, broadcast, check_target, spare_input};
use super::{Operand, Scalar};
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Dims, Tensor};
use crate::{Error, Result};

/// Element-wise steps over tensors and numbers, which run as one pass over memory.
///
/// Start from [`Tensor::expr`] or `Expr::from`. It has every element-wise method of [`Tensor`], with
/// the same rules, and the operators `+`, `-`, `*` and `/`. Building does no device work and cannot
/// fail: the first mistake is kept, and [`eval`](Self::eval) returns it. The tensors are read when
/// it is evaluated, which it can be any number of times.
///
/// ```
/// use vkiln::{DType, Tensor};
///
/// let context = vkiln::context()?;
/// let pixels = Tensor::from_slice(&context, &[0u8, 64, 255], [3])?;
/// let x = pixels.expr().cast(DType::F32) / 64.0 - 1.0;
/// let y = x.lt(0.0).select(0.5 * &x, x.minimum(2.0)).eval()?;
/// assert_eq!(y.to_vec::<f32>()?, [-0.5, 0.0, 2.0]);
///
/// y.expr().abs().mul(&y).eval_into(&y)?;
/// assert_eq!(y.to_vec::<f32>()?, [-0.25, 0.0, 4.0]);
/// # Ok::<(), vkiln::Error>(())
/// ```
///
/// # Dispatches
///
/// Up to 16 steps over up to 6 tensors are one dispatch, in which a value that is used twice is
/// computed once. A larger expression is cut into several, with the same result. Each new sequence
/// of steps compiles a pipeline; new numbers do not.
///
/// # Rounding
///
/// `f32` and integer steps give what they would one by one: none is fused into a multiply-add, and
/// narrow integers wrap after each. `f16` and `bf16` values stay in `f32` from step to step. They
/// are rounded only by a [`cast`](Self::cast) to such a type, and when the result is stored.
#[derive(Clone)]
#[must_use = "nothing runs until `eval` or `eval_into` is called"]
pub struct Expr(Result<Arc<Node>>);

pub(super) struct Node {
    pub dtype: DType,
    pub shape: Dims,
    pub source: Source,
}

pub(super) enum Source {
    Tensor(Tensor),
    Number(Scalar),
    /// A function, the type that it reads its operands as, and those.
    Step(Function, DType, SmallVec<[Argument; 3]>),
}

#[derive(Clone)]
pub(super) enum Argument {
    Node(Arc<Node>),
    /// A number, as a register holds it.
    Bits(u64),
}

impl Node {
    fn term(&self) -> Term<'_> {
        match self.source {
            Source::Number(number) => Term::Number(number),
            _ => Term::Array(self.dtype, &self.shape),
        }
    }

    /// A step on `dtype` that also rounds its result, which saves the step of a cast.
    fn rounded(&self, dtype: DType) -> Option<Arc<Self>> {
        let Source::Step(function, reads, ref arguments) = self.source else { return None };
        let source =
            || Source::Step(Function { rounds: true, ..function }, dtype, arguments.clone());
        ([reads, self.dtype] == [dtype; 2])
            .then(|| Arc::new(Self { dtype, shape: self.shape.clone(), source: source() }))
    }

    fn step(function: Function, operands: &[&Expr], cast_to: Option<DType>) -> Result<Arc<Self>> {
        // Slots past the last operand repeat the first.
        let mut nodes = [operands[0].node()?; 3];
        for (node, operand) in nodes.iter_mut().zip(operands) {
            *node = operand.node()?;
        }
        let reads = function.operand_type(&nodes.map(|node| node.term())[..operands.len()])?;
        let (mut shape, mut arguments) = (Dims::from_slice(&nodes[0].shape), SmallVec::new());
        for (i, &node) in nodes[..operands.len()].iter().enumerate() {
            if !node.shape.is_empty() && !node.shape.iter().eq(&shape) {
                shape = broadcast(function.name, &shape, &node.shape)?;
            }
            let is_condition = function.op == codes::OP_SELECT && i == 0;
            let dtype = if is_condition { DType::Bool } else { reads };
            arguments.push(match node.source {
                Source::Number(number) => Argument::Bits(function.register(number, dtype)?),
                _ => Argument::Node(node.clone()),
            });
        }
        let dtype = cast_to.unwrap_or(function.result_type(reads));
        Ok(Arc::new(Self { dtype, shape, source: Source::Step(function, reads, arguments) }))
    }
}

/// Without recursion, which a long chain would overflow the stack with.
impl Drop for Node {
    fn drop(&mut self) {
        let Source::Step(.., arguments) = &mut self.source else { return };
        let mut pending = std::mem::take(arguments);
        while let Some(argument) = pending.pop() {
            if let Argument::Node(node) = argument
                && let Some(Node { source: Source::Step(.., arguments), .. }) =
                    &mut Arc::into_inner(node)
            {
                pending.append(arguments);
            }
        }
    }
}

impl Tensor {
    /// The start of an expression, whose element-wise steps run fused.
    pub fn expr(&self) -> Expr {
        self.into()
    }
}

impl Expr {
    pub(super) fn step(function: Function, operands: &[&Expr]) -> Self {
        Self(Node::step(function, operands, None))
    }

    fn node(&self) -> Result<&Arc<Node>> {
        self.0.as_ref().map_err(Error::clone)
    }

    /// The shape that [`eval`](Self::eval) would give, or the expression's first mistake. It costs
    /// no device work.
    ///
    /// ```
    /// use vkiln::{DType, Tensor};
    ///
    /// let column = Tensor::empty(&vkiln::context()?, [3, 1], DType::F32)?;
    /// let is_less = column.expr().lt(&column.t()?);
    /// assert_eq!(is_less.shape()?, [3, 3]);
    /// assert_eq!(is_less.dtype()?, DType::Bool);
    /// assert!((is_less + &column).shape().is_err());
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn shape(&self) -> Result<&[usize]> {
        self.node().map(|node| &node.shape[..])
    }

    /// The type that [`eval`](Self::eval) would give, or the expression's first mistake. It costs no
    /// device work.
    pub fn dtype(&self) -> Result<DType> {
        self.node().map(|node| node.dtype)
    }

    /// The value as `dtype`, by the rules of [`Tensor::cast`].
    ///
    /// A cast to `f16` or `bf16` rounds, even from that same type.
    pub fn cast(&self, dtype: DType) -> Expr {
        let cast = Function { name: "cast", op: codes::OP_CAST, takes: Takes::Any, rounds: false };
        let rounds = matches!(dtype, DType::F16 | DType::BF16);
        match &self.0 {
            Ok(node) if matches!(node.term(), Term::Array(own, _) if own == dtype) && !rounds => {
                self.clone()
            }
            Ok(node) => {
                Self(node.rounded(dtype).map_or_else(|| Node::step(cast, &[self], Some(dtype)), Ok))
            }
            Err(_) => self.clone(),
        }
    }

    /// Computes the expression into a new tensor. It has to hold at least one tensor.
    pub fn eval(&self) -> Result<Tensor> {
        self.evaluate(false)
    }

    /// As [`eval`](Self::eval), but the result may take the memory of one of the expression's
    /// tensors that [nothing else has](Tensor::is_exclusive).
    ///
    /// ```
    /// use vkiln::{Expr, Tensor};
    ///
    /// let x = Tensor::full(&vkiln::context()?, [2], 3.0f32)?;
    /// let x = (Expr::from(x) * 2.0).into_tensor()?; // In place.
    /// assert_eq!(x.to_vec::<f32>()?, [6.0, 6.0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn into_tensor(self) -> Result<Tensor> {
        self.evaluate(Arc::strong_count(self.node()?) == 1)
    }

    fn evaluate(&self, may_overwrite: bool) -> Result<Tensor> {
        let root = self.node()?;
        if let Source::Tensor(tensor) = &root.source {
            return tensor.duplicate();
        }
        let schedule = Schedule::of(root);
        if may_overwrite
            && let Some(spare) = spare_input(&root.shape, root.dtype, || schedule.tensors())
            && schedule.is_unshared()
        {
            return schedule.run(spare).map(|()| spare.clone());
        }
        let context = schedule.tensors().next().map(Tensor::context).ok_or_else(|| {
            Error::invalid("eval", "the expression has no tensor to give it a Context")
        })?;
        let target = allocate("eval", context, &root.shape, root.dtype, schedule.tensors())?;
        schedule.run(&target)?;
        Ok(target)
    }

    /// Computes the expression into the view `target`, to whose shape it is broadcast.
    ///
    /// The types have to match. `target` may be, or overlap, any of the expression's tensors: it
    /// is as if they were all read first.
    pub fn eval_into(&self, target: &Tensor) -> Result<()> {
        const NAME: &str = "eval_into";
        let root = self.node()?;
        check_target(NAME, [&root.shape[..]], target)?;
        match &root.source {
            Source::Number(number) => target.fill(*number),
            _ if root.dtype != target.dtype() => {
                let reason = format!("types differ: {self:?} and {target:?}; cast the expression");
                Err(Error::invalid(NAME, reason))
            }
            Source::Tensor(tensor) => target.copy_from(tensor),
            Source::Step(..) => Schedule::of(root).run(target),
        }
    }
}

impl From<Tensor> for Expr {
    fn from(tensor: Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), Dims::from_slice(tensor.shape()));
        Self(Ok(Arc::new(Node { dtype, shape, source: Source::Tensor(tensor) })))
    }
}

impl From<&Tensor> for Expr {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Self {
        expr.clone()
    }
}

impl<T: Into<Scalar>> From<T> for Expr {
    fn from(number: T) -> Self {
        let number: Scalar = number.into();
        let source = Source::Number(number);
        Self(Ok(Arc::new(Node { dtype: number.dtype, shape: Dims::new(), source })))
    }
}

impl From<Operand<'_>> for Expr {
    fn from(operand: Operand<'_>) -> Self {
        match operand.0 {
            Side::Tensor(tensor) => tensor.into(),
            Side::Number(number) => number.into(),
        }
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(node) => write!(f, "Expr<{}>{:?}", node.dtype, &node.shape[..]),
            Err(error) => write!(f, "Expr({error})"),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        operators!($trait $method for Expr);
        operators!($trait $method for &Expr);
    )*};
    ($trait:ident $method:ident for $expr:ty) => {
        impl<T: Into<Expr>> std::ops::$trait<T> for $expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                Expr::$method(&self, other)
            }
        }
        // One float type and one integer type, so that a literal on the left needs no suffix.
        operators!($trait $method for f64, $expr);
        operators!($trait $method for i64, $expr);
    };
    ($trait:ident $method:ident for $number:ty, $expr:ty) => {
        impl std::ops::$trait<$expr> for $number {
            type Output = Expr;
            fn $method(self, other: $expr) -> Expr {
                Expr::$method(&self.into(), other)
            }
        }
    };
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        Expr::neg(&self)
    }
}

impl std::ops::Neg for &Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        Expr::neg(self)
    }
}
