//! Losses of classifiers.

use smallvec::smallvec;

use crate::engine::call::{Call, Outputs, one};
use crate::engine::ops::Operator;
use crate::engine::shapes::rules;
use crate::tensor::DType;
use crate::{Expr, Result, Tensor};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("NegativeLogLikelihoodLoss", |call| one(loss(call, &call.tensor(0)?)?))
        .shapes(rules::loss),
    Operator::new("SoftmaxCrossEntropyLoss", |call| {
        let logarithms = call.tensor(0)?.log_softmax(1)?;
        Ok::<Outputs, _>(smallvec![loss(call, &logarithms)?.into(), logarithms.into()])
    })
    .shapes(rules::loss),
];

/// From the logarithms of the classes' probabilities, which lie along axis 1.
fn loss(call: &Call, logarithms: &Tensor) -> Result<Tensor> {
    let (node, labels, weights) = (call.node, call.tensor(1)?, call.optional(2)?);
    let fits = match (logarithms.shape(), labels.shape()) {
        ([batch, classes, rest @ ..], [rows, others @ ..]) => {
            (batch, rest) == (rows, others)
                && weights.as_ref().is_none_or(|weights| weights.shape() == [*classes])
        }
        _ => false,
    };
    if !fits || labels.dtype().is_float() {
        let reason = format!("{labels:?} and the weights {weights:?} do not fit {logarithms:?}");
        return Err(node.invalid(reason));
    }

    // An ignored label need not be a class.
    let wide = labels.expr().cast(DType::I64);
    let counts = node.int("ignore_index")?.map(|ignored| wide.ne(ignored));
    let counted = |x: Expr| counts.as_ref().map_or(x.clone(), |counts| counts.select(&x, 0));
    let labels = if counts.is_some() { counted(wide.clone()).eval()? } else { labels };

    let picked = logarithms.gather_elements(1, &labels.unsqueeze(1)?)?.squeeze(1)?;
    let weights = match weights {
        Some(weights) => weights.gather(0, &labels)?.expr().cast(DType::F32),
        None => Tensor::full(call.run.context, [], 1f32)?.broadcast_to(labels.shape())?.expr(),
    };
    let losses = counted(-picked.expr().cast(DType::F32) * &weights);
    let total = |x: &Expr| x.eval()?.sum(..).map(Expr::from);
    let result = match node.text("reduction")?.unwrap_or("mean") {
        "none" => losses,
        "sum" => total(&losses)?,
        "mean" => total(&losses)? / total(&counted(weights))?,
        other => return Err(node.invalid(format!("there is no reduction {other:?}"))),
    };
    result.cast(logarithms.dtype()).eval()
}
