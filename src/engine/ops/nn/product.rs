//! Matrix products.

use super::einsum::einsum;
use super::{NO_INTEGERS, Operator, floats_only};
use crate::engine::call::{Call, Outputs, one};
use crate::{Epilogue, Result};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Einsum", einsum).limited(NO_INTEGERS, floats_only),
    Operator::new("Gemm", gemm).limited(NO_INTEGERS, floats_only),
    Operator::new("MatMul", |call| one(call.tensor(0)?.matmul(&call.tensor(1)?)?))
        .limited(NO_INTEGERS, floats_only),
];

fn gemm(call: &Call) -> Result<Outputs> {
    let node = call.node;
    let matrix = |index, transposed| {
        let matrix = call.tensor(index)?;
        if matrix.rank() != 2 {
            let reason = format!("input {index} must be a matrix, and is {:?}", matrix.shape());
            return Err(node.invalid(reason));
        }
        if node.flag(transposed, false)? { matrix.t() } else { Ok(matrix) }
    };
    let (a, b) = (matrix(0, "transA")?, matrix(1, "transB")?);
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let (rows, columns) = (a.shape()[0], b.shape()[1]);
    let addend = call.optional(2)?.filter(|_| beta != 0.0);
    if alpha != 1.0 || beta != 1.0 && addend.is_some() {
        let mut result = a.matmul(&b)?.expr() * alpha;
        if let Some(addend) = addend {
            result = result + addend.broadcast_to([rows, columns])?.expr() * beta;
        }
        return one(result.eval()?);
    }
    one(match addend {
        Some(row) if row.shape() == [columns] || row.shape() == [1, columns] => {
            a.matmul_with(&b, Epilogue::new().bias(&row.view([columns])?))?
        }
        other => a.matmul_with(&b, Epilogue::new().residual(other.as_ref()))?,
    })
}
