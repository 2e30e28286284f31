//! Einstein summation, as matmuls from left to right.

use std::collections::BTreeMap;

use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::Node;
use crate::tensor::{Dims, Layout, MAX_RANK};
use crate::{DType, Epilogue, Result, Tensor};

/// A letter, or a number below [`MAX_RANK`] for an axis of an ellipsis, counted from its end.
type Label = u8;

pub(super) fn einsum(call: &Call) -> Result<Outputs> {
    let node = call.node;
    let ranks = (0..call.len()).map(|index| call.shape(index).map(<[_]>::len));
    let (inputs, output) = parse_equation(node, &ranks.collect::<Result<Vec<_>>>()?)?;
    let (mut sizes, mut last_reader) = (BTreeMap::new(), BTreeMap::new());
    for (index, labels) in inputs.iter().enumerate() {
        for (&label, &size) in labels.iter().zip(call.shape(index)?) {
            let known = sizes.entry(label).or_insert(size);
            if *known != size && *known != 1 && size != 1 {
                return Err(node.invalid(format!("one axis has the sizes {known} and {size}")));
            }
            *known = if size == 1 { *known } else { size };
            last_reader.insert(label, index);
        }
    }
    let (mut result, dtype) = (None::<Term>, call.result_type()?);
    for (index, labels) in inputs.iter().enumerate() {
        let is_needed = |label| output.contains(&label) || last_reader[&label] > index;
        let term = Term::new(&call.tensor(index)?, labels);
        result = Some(match result {
            None => term.keeping(is_needed)?,
            Some(left) if index + 1 == inputs.len() => left.times(term, is_needed, dtype)?,
            Some(left) => left.times(term, is_needed, DType::F32)?,
        });
    }
    let result = result.ok_or_else(|| node.invalid("it needs an input"))?;
    let shape: Dims = output.iter().map(|label| sizes[label]).collect();
    one(result.arranged(&output).view(shape)?.cast(dtype)?)
}

/// The labels of each input, and those of the output, all of which some input has.
pub(in crate::engine::ops) fn parse_equation(
    node: &Node,
    ranks: &[usize],
) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation = node.required("equation", Node::text)?.replace(' ', "");
    let misfit = || node.invalid(format!("{equation:?} does not fit inputs of ranks {ranks:?}"));
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    if left.split(',').count() != ranks.len() {
        return Err(misfit());
    }
    let inputs = left.split(',').zip(ranks).map(|(term, &rank)| {
        labels(term, (rank + "...".len()).saturating_sub(term.len())).filter(|x| x.len() == rank)
    });
    let inputs = inputs.collect::<Option<Vec<_>>>().ok_or_else(misfit)?;
    let mut uses = BTreeMap::new();
    inputs.iter().flatten().for_each(|&label| *uses.entry(label).or_insert(0usize) += 1);
    let ellipsis = uses.range(..MAX_RANK as Label).count();
    let output = match right {
        Some(term) => labels(term, ellipsis).ok_or_else(misfit)?,
        None => {
            let once = uses.range(MAX_RANK as Label..).filter(|entry| *entry.1 == 1);
            (0..ellipsis as Label).rev().chain(once.map(|entry| *entry.0)).collect()
        }
    };
    // Removing each label refuses one that stands twice.
    if output.iter().all(|label| uses.remove(label).is_some()) {
        Ok((inputs, output))
    } else {
        Err(misfit())
    }
}

fn labels(term: &str, ellipsis: usize) -> Option<Vec<Label>> {
    let (head, axes, tail) =
        term.split_once("...").map_or((term, 0, ""), |(head, tail)| (head, ellipsis, tail));
    let letters = head.bytes().chain(tail.bytes()).all(|letter| letter.is_ascii_alphabetic());
    letters.then(|| head.bytes().chain((0..axes as Label).rev()).chain(tail.bytes()).collect())
}

/// A tensor with a different label for each axis. It has no axis of one element, so those broadcast.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Term {
    /// Axes that share a label become their diagonal.
    fn new(tensor: &Tensor, all: &[Label]) -> Self {
        let mut layout = Layout { offset: tensor.offset(), ..Layout::contiguous(&[]) };
        let mut labels = Vec::new();
        for (&label, (size, stride)) in all.iter().zip(tensor.layout().axes()) {
            match labels.iter().position(|&earlier| earlier == label) {
                _ if size == 1 => {}
                Some(axis) => layout.strides[axis] += stride,
                None => {
                    labels.push(label);
                    layout.shape.push(size);
                    layout.strides.push(stride);
                }
            }
        }
        Self { tensor: tensor.with_layout(layout), labels }
    }

    fn axes(&self, labels: &[Label]) -> Dims {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Dims {
        self.axes(labels).iter().map(|&axis| self.tensor.shape()[axis]).collect()
    }

    fn those(&self, test: impl Fn(Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| test(label)).collect()
    }

    /// A view in the `order` of some labels, which include this term's.
    fn arranged(&self, order: &[Label]) -> Tensor {
        self.tensor.with_axes(&self.axes(order))
    }

    /// Sums over the axes that are not needed, into `f32`.
    fn keeping(self, is_needed: impl Fn(Label) -> bool) -> Result<Self> {
        let summed = self.axes(&self.those(|label| !is_needed(label)));
        if summed.is_empty() {
            return Ok(self);
        }
        let summed = Vec::from_iter(summed.iter().map(|&axis| axis as isize));
        Ok(Self {
            tensor: self.tensor.cast(DType::F32)?.sum(&summed[..])?,
            labels: self.those(is_needed),
        })
    }

    /// With each of three groups of labels as one axis.
    fn matrices(&self, groups: [&[Label]; 3]) -> Result<Tensor> {
        let len = |group| self.sizes(group).iter().product();
        self.arranged(&groups.concat()).reshape(groups.map(len))
    }

    fn times(self, other: Self, is_needed: impl Fn(Label) -> bool, output: DType) -> Result<Self> {
        let shared = self.those(|label| other.labels.contains(&label));
        let matters = |label| is_needed(label) || shared.contains(&label);
        let (a, b) = (self.keeping(matters)?, other.keeping(matters)?);
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|&&label| is_needed(label));
        let [rows, columns] = [&a, &b].map(|term| term.those(|label| !shared.contains(&label)));
        let left = a.matrices([&batch, &rows, &inner])?;
        let right = b.matrices([&batch, &inner, &columns])?;
        let common = if left.dtype() == right.dtype() { left.dtype() } else { DType::F32 };
        let result =
            left.cast(common)?.matmul_with(&right.cast(common)?, Epilogue::new().output(output))?;
        let shape = [a.sizes(&batch), a.sizes(&rows), b.sizes(&columns)].concat();
        Ok(Self { tensor: result.view(shape)?, labels: [batch, rows, columns].concat() })
    }
}
