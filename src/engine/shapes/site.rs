//! What a shape rule sees of its node.

use super::{Fact, Size};
use crate::engine::array::Array;
use crate::engine::model::{Model, Node};
use crate::tensor::Dims;

pub(crate) struct Site<'a> {
    pub node: &'a Node,
    pub model: &'a Model,
}

impl Site<'_> {
    pub fn has(&self, input: usize) -> bool {
        self.node.input(input).is_some()
    }

    pub fn fact(&self, input: usize) -> Option<&Fact> {
        Some(self.model.fact(self.node.input(input)?))
    }

    pub fn shape(&self, input: usize) -> Option<&[Size]> {
        self.fact(input)?.shape.as_deref()
    }

    /// The elements of a short list of integers.
    pub fn items(&self, input: usize) -> Option<&[Size]> {
        self.fact(input)?.items.as_deref()
    }

    /// The same if they are all fixed.
    pub fn ints(&self, input: usize) -> Option<Vec<i64>> {
        self.items(input)?.iter().map(Size::fixed_int).collect()
    }

    pub fn constant(&self, input: usize) -> Option<&Array> {
        self.model[self.node.input(input)?].constant.as_ref()
    }

    /// An integer attribute.
    pub fn int(&self, name: &str, default: i64) -> Option<i64> {
        Some(self.node.int(name).ok()?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str, default: bool) -> Option<bool> {
        self.node.flag(name, default).ok()
    }

    /// A list that was the attribute `name` until the opset `since` made it an input. It is empty if
    /// it is left out.
    pub fn listed(&self, name: &str, (since, input): (u32, usize)) -> Option<Vec<Size>> {
        if self.node.opset < since {
            let numbers = self.node.ints(name).ok()?.unwrap_or_default();
            return Some(numbers.iter().map(|&number| number.into()).collect());
        }
        if self.has(input) { self.items(input).map(<[_]>::to_vec) } else { Some(Vec::new()) }
    }

    /// The same as axes among `rank`, counted from the start.
    pub fn axes(&self, place: (u32, usize), rank: usize) -> Option<Dims> {
        self.listed("axes", place)?.iter().map(|axis| from_start(axis.fixed_int()?, rank)).collect()
    }

    /// The attribute `axis`, as one of the first input's.
    pub fn axis(&self, default: i64) -> Option<usize> {
        from_start(self.int("axis", default)?, self.shape(0)?.len())
    }
}

/// `axis` of `rank` axes, counted from the start.
pub(crate) fn from_start(axis: i64, rank: usize) -> Option<usize> {
    let axis = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(axis).ok().filter(|&axis| axis < rank)
}
