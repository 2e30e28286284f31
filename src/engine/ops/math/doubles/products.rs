//! Sums of products in `f64`, such as the outer product of positions and frequencies.

use std::collections::BTreeMap;

use super::functions::{Doubles, check_size};
use super::input;
use crate::Result;
use crate::engine::call::Call;
use crate::engine::ops::math::host::source_index;
use crate::engine::ops::nn::parse_equation;
use crate::tensor::{Dims, broadcast_shapes};

impl Doubles {
    /// With this as the node's first input.
    pub fn einsum(self, call: &Call) -> Result<Self> {
        let mut terms = vec![self];
        for index in 1..call.len() {
            check_size(call, terms.iter().map(|term| term.items.len()).sum())?;
            terms.push(input(call, index)?);
        }
        let ranks = Vec::from_iter(terms.iter().map(|term| term.shape.len()));
        let (labels, output) = parse_equation(call.node, &ranks)?;
        let mut sizes = BTreeMap::new();
        for (&label, &size) in
            labels.iter().flatten().zip(terms.iter().flat_map(|term| &term.shape))
        {
            let known = sizes.entry(label).or_insert(size);
            let misfit = || call.node.invalid(format!("one axis has the sizes {known} and {size}"));
            *known = broadcast_shapes(&[*known], &[size]).ok_or_else(misfit)?[0];
        }
        check_size(
            call,
            sizes.values().fold(terms.len(), |work, &size| work.saturating_mul(size.max(1))),
        )?;
        // One index counts through all labels, with those that are summed over innermost.
        let summed = sizes.keys().filter(|label| !output.contains(label));
        let (mut steps, mut step) = ([1; 256], 1);
        for label in output.iter().chain(summed.clone()).rev() {
            (steps[usize::from(*label)], step) = (step, step * sizes[label].max(1));
        }
        let factor = |(term, labels): (&Self, &Vec<u8>), index: usize| {
            let along =
                |place, (&size, &label)| place * size + index / steps[usize::from(label)] % size;
            term.items[term.shape.iter().zip(labels).fold(0, along)]
        };
        let product =
            |index| terms.iter().zip(&labels).map(|term| factor(term, index)).product::<f64>();
        let count: usize = summed.map(|label| sizes[label]).product();
        Self::of(call, output.iter().map(|label| sizes[label]).collect(), |index, _| {
            (index * count..(index + 1) * count).fold(0.0, |sum, index| sum + product(index))
        })
    }

    /// NumPy's matmul.
    pub fn times(&self, call: &Call, other: &Self) -> Result<Self> {
        let (a, b) = (&self.shape[..], &other.shape[..]);
        let misfit = || call.node.invalid(format!("{a:?} cannot be multiplied by {b:?}"));
        let (outer_a, m, k) = match *a {
            [ref outer @ .., m, k] => (outer, Some(m), k),
            [k] => (&[][..], None, k),
            [] => return Err(misfit()),
        };
        let (outer_b, n) = match *b {
            [ref outer @ .., depth, n] if depth == k => (outer, Some(n)),
            [depth] if depth == k => (&[][..], None),
            _ => return Err(misfit()),
        };
        let outer = broadcast_shapes(outer_a, outer_b).ok_or_else(misfit)?;
        let shape = Dims::from_iter(outer.iter().copied().chain(m).chain(n));
        check_size(call, shape.iter().fold(k, |work, &size| work.saturating_mul(size)))?;
        let (m, n) = (m.unwrap_or(1), n.unwrap_or(1));
        Self::of(call, shape, |index, _| {
            let [left, right] =
                [outer_a, outer_b].map(|own| source_index(index / (m * n), &outer, own));
            let (row, column) = ((left * m + index / n % m) * k, right * k * n + index % n);
            (0..k).fold(0.0, |sum, i| sum + self.items[row + i] * other.items[column + i * n])
        })
    }
}
