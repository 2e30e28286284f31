//! A module's types, constants, names and decorations, looked up by id.

use std::cell::Cell;
use std::collections::HashMap;

use spirv::{Decoration, Op};

use super::stream::{Instruction, string};

/// One query may visit this many definitions, which ends cycles in damaged modules.
const MAX_STEPS: u32 = 100_000;
const MAX_DEPTH: u32 = 64;

/// The kind of a number, whatever its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    Uint,
    Int,
    Float,
}

/// An id, or one member of a struct type.
pub(super) type Target = (u32, Option<u32>);

#[derive(Default)]
pub(super) struct Definitions<'a> {
    /// Types and constants: the operands that follow the result id, and a constant's type.
    by_id: HashMap<u32, (Op, &'a [u32], Option<u32>)>,
    names: HashMap<Target, String>,
    decorations: HashMap<(Target, u32), u32>,
    /// Values that replace specialisation constants' defaults, as (constant id, value).
    specialization: &'a [(u32, u32)],
    steps: Cell<u32>,
}

impl<'a> Definitions<'a> {
    pub fn new(instructions: &[Instruction<'a>], specialization: &'a [(u32, u32)]) -> Self {
        use Op::*;
        let mut this = Self { specialization, ..Self::default() };
        for instruction in instructions {
            let Some(op) = instruction.op else { continue };
            match (op, instruction.operands) {
                (Name, [id, name @ ..]) => drop(this.names.insert((*id, None), string(name))),
                (MemberName, [id, member, name @ ..]) => {
                    this.names.insert((*id, Some(*member)), string(name));
                }
                (Decorate, [id, which, rest @ ..]) => this.decorate((*id, None), *which, rest),
                (MemberDecorate, [id, member, which, rest @ ..]) => {
                    this.decorate((*id, Some(*member)), *which, rest);
                }
                (
                    TypeBool | TypeInt | TypeFloat | TypeVector | TypeMatrix | TypeImage
                    | TypeSampledImage | TypeArray | TypeRuntimeArray | TypeStruct | TypePointer,
                    [id, rest @ ..],
                ) => drop(this.by_id.insert(*id, (op, rest, None))),
                (
                    Constant
                    | ConstantTrue
                    | ConstantFalse
                    | ConstantComposite
                    | SpecConstant
                    | SpecConstantTrue
                    | SpecConstantFalse
                    | SpecConstantComposite
                    | SpecConstantOp,
                    [of_type, id, rest @ ..],
                ) => drop(this.by_id.insert(*id, (op, rest, Some(*of_type)))),
                _ => {}
            }
        }
        this
    }

    fn decorate(&mut self, target: Target, which: u32, operands: &[u32]) {
        self.decorations.insert((target, which), operands.first().copied().unwrap_or(0));
    }

    pub fn get(&self, id: u32) -> Option<(Op, &'a [u32])> {
        self.by_id.get(&id).map(|&(op, operands, _)| (op, operands))
    }

    pub fn type_of_constant(&self, id: u32) -> Option<u32> {
        self.by_id.get(&id)?.2
    }

    /// The name that the source gave; empty if the compiler left names out.
    pub fn name(&self, target: Target) -> String {
        self.names.get(&target).cloned().unwrap_or_default()
    }

    /// The decoration's first operand, or zero if it has none.
    pub fn decoration(&self, target: Target, which: Decoration) -> Option<u32> {
        self.decorations.get(&(target, which as u32)).copied()
    }

    /// What a pointer type points at.
    pub fn pointee(&self, pointer: u32) -> Option<u32> {
        match self.get(pointer)? {
            (Op::TypePointer, &[_, pointee]) => Some(pointee),
            _ => None,
        }
    }

    /// The kind and bit width of a scalar type.
    pub fn scalar(&self, id: u32) -> Option<(Scalar, u32)> {
        match self.get(id)? {
            (Op::TypeBool, _) => Some((Scalar::Bool, 32)),
            (Op::TypeInt, &[bits, 0]) => Some((Scalar::Uint, bits)),
            (Op::TypeInt, &[bits, _]) => Some((Scalar::Int, bits)),
            (Op::TypeFloat, &[bits, ..]) => Some((Scalar::Float, bits)),
            _ => None,
        }
    }

    /// Whether every member of a struct type is declared `readonly`.
    pub fn is_read_only(&self, id: u32) -> bool {
        let Some((Op::TypeStruct, members)) = self.get(id) else { return false };
        (0..members.len() as u32)
            .all(|member| self.decoration((id, Some(member)), Decoration::NonWritable).is_some())
    }

    /// The value of a 32-bit constant, if it is made of operations that this knows.
    pub fn value(&self, id: u32) -> Option<u32> {
        self.steps.set(0);
        self.value_at(id, 0)
    }

    /// The bytes that a type spans. Arrays of open length count as empty; pointers have no size.
    pub fn size(&self, id: u32, member_of: Option<Target>) -> Option<u64> {
        self.steps.set(0);
        self.size_at(id, member_of, 0)
    }

    fn visit(&self, id: u32, depth: u32) -> Option<(Op, &'a [u32])> {
        self.steps.set(self.steps.get() + 1);
        self.get(id).filter(|_| depth < MAX_DEPTH && self.steps.get() < MAX_STEPS)
    }

    fn value_at(&self, id: u32, depth: u32) -> Option<u32> {
        let chosen = self.decoration((id, None), Decoration::SpecId);
        if let Some(&(_, value)) = self.specialization.iter().find(|c| Some(c.0) == chosen) {
            return Some(value);
        }
        let value = |id| self.value_at(id, depth + 1);
        match self.visit(id, depth)? {
            (Op::Constant | Op::SpecConstant, &[value]) => Some(value),
            (Op::ConstantTrue | Op::SpecConstantTrue, _) => Some(1),
            (Op::ConstantFalse | Op::SpecConstantFalse, _) => Some(0),
            (Op::SpecConstantOp, &[op, condition, a, b]) if op == Op::Select as u32 => {
                value(if value(condition)? != 0 { a } else { b })
            }
            (Op::SpecConstantOp, &[op, whole, index]) if op == Op::CompositeExtract as u32 => {
                value(*self.get(whole)?.1.get(index as usize)?)
            }
            (Op::SpecConstantOp, &[op, a]) => fold(Op::from_u32(op)?, value(a)?, 0),
            (Op::SpecConstantOp, &[op, a, b]) => fold(Op::from_u32(op)?, value(a)?, value(b)?),
            _ => None,
        }
    }

    fn size_at(&self, id: u32, member_of: Option<Target>, depth: u32) -> Option<u64> {
        let of_member = |which| member_of.and_then(|target| self.decoration(target, which));
        let size = |id| self.size_at(id, member_of, depth + 1);
        // The last item of a strided run does not need its padding.
        let run = |count: u32, stride: Option<u32>, item: u64| {
            let stride = stride.map_or(item, u64::from);
            u64::from(count.checked_sub(1)?).checked_mul(stride)?.checked_add(item)
        };
        match self.visit(id, depth)? {
            (Op::TypeVector, &[item, count]) => run(count, None, size(item)?),
            (Op::TypeMatrix, &[column, columns]) => {
                let (_, &[item, rows]) = self.get(column)? else { return None };
                let by_row = of_member(Decoration::RowMajor).is_some();
                let (lines, length) = if by_row { (rows, columns) } else { (columns, rows) };
                run(lines, of_member(Decoration::MatrixStride), run(length, None, size(item)?)?)
            }
            (Op::TypeArray, &[item, length]) => {
                let stride = self.decoration((id, None), Decoration::ArrayStride);
                run(self.value_at(length, depth + 1)?, stride, size(item)?)
            }
            (Op::TypeRuntimeArray, _) => Some(0),
            (Op::TypeStruct, members) => {
                (0..).zip(members).try_fold(0u64, |end, (index, &member)| {
                    let target = (id, Some(index));
                    let start = self.decoration(target, Decoration::Offset).map_or(end, u64::from);
                    Some(end.max(start.checked_add(self.size_at(
                        member,
                        Some(target),
                        depth + 1,
                    )?)?))
                })
            }
            _ => self.scalar(id).map(|(_, bits)| u64::from(bits / 8)),
        }
    }
}

/// An operation on one or two 32-bit constants.
fn fold(op: Op, a: u32, b: u32) -> Option<u32> {
    use Op::*;
    let (signed_a, signed_b) = (a.cast_signed(), b.cast_signed());
    Some(match op {
        IAdd => a.wrapping_add(b),
        ISub => a.wrapping_sub(b),
        IMul => a.wrapping_mul(b),
        UDiv => a.checked_div(b)?,
        SDiv => signed_a.checked_div(signed_b)?.cast_unsigned(),
        UMod => a.checked_rem(b)?,
        // GLSL leaves `%` of negative numbers undefined.
        SMod | SRem => signed_a.checked_rem(signed_b)?.cast_unsigned(),
        SNegate => a.wrapping_neg(),
        Not => !a,
        ShiftLeftLogical => a.checked_shl(b)?,
        ShiftRightLogical => a.checked_shr(b)?,
        ShiftRightArithmetic => signed_a.checked_shr(b)?.cast_unsigned(),
        BitwiseAnd | LogicalAnd => a & b,
        BitwiseOr | LogicalOr => a | b,
        BitwiseXor => a ^ b,
        IEqual | LogicalEqual | LogicalNot => (a == b).into(),
        INotEqual | LogicalNotEqual => (a != b).into(),
        ULessThan => (a < b).into(),
        ULessThanEqual => (a <= b).into(),
        UGreaterThan => (a > b).into(),
        UGreaterThanEqual => (a >= b).into(),
        SLessThan => (signed_a < signed_b).into(),
        SLessThanEqual => (signed_a <= signed_b).into(),
        SGreaterThan => (signed_a > signed_b).into(),
        SGreaterThanEqual => (signed_a >= signed_b).into(),
        _ => return None,
    })
}
