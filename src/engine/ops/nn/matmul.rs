//! MatMul, Gemm and Einsum.

use super::einsum::einsum;
use super::{NO_INTEGERS, Operator, floats_only, wide};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::shapes::rules;
use crate::{DType, Epilogue, Result};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Einsum", einsum).shapes(rules::einsum).limited(NO_INTEGERS, floats_only),
    Operator::new("Gemm", gemm).shapes(rules::gemm).limited(NO_INTEGERS, floats_only),
    Operator::new("MatMul", |call| one(call.matmul(&call.tensor(0)?, false, call.epilogue()?)?))
        .shapes(rules::matmul)
        .limited(NO_INTEGERS, floats_only),
];

fn gemm(call: &Call) -> Result<Outputs> {
    let node = call.node;
    let matrix = |index| match call.shape(index)? {
        &[rows, columns] => Ok([rows, columns]),
        other => Err(node.invalid(format!("input {index} must be a matrix, and is {other:?}"))),
    };
    let [transpose_a, transpose_b] = [node.flag("transA", false)?, node.flag("transB", false)?];
    let (rows, columns) =
        (matrix(0)?[usize::from(transpose_a)], matrix(1)?[usize::from(!transpose_b)]);
    let a = if transpose_a { call.tensor(0)?.t()? } else { call.tensor(0)? };
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let matmul = |epilogue: Epilogue<'_>| call.matmul(&a, transpose_b, epilogue);
    let addend = call.optional(2)?.filter(|_| beta != 0.0);
    if alpha != 1.0 || beta != 1.0 && addend.is_some() {
        let mut result = matmul(Epilogue::new().output(DType::F32))?.expr() * alpha;
        if let Some(addend) = addend {
            result = result + wide(&addend.broadcast_to([rows, columns])?) * beta;
        }
        return one(result.cast(call.result_type()?).eval()?);
    }
    one(match addend {
        Some(row) if row.shape() == [columns] || row.shape() == [1, columns] => {
            matmul(call.epilogue()?.bias(&row.view([columns])?))?
        }
        other => matmul(call.epilogue()?.residual(other.as_ref()))?,
    })
}
