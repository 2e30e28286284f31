//! What a lowering reads from the node that it replaces.

use super::{Input, Patch};
use crate::Result;
use crate::engine::model::{Attribute, Node, ValueId};
use crate::tensor::DType;

impl Patch<'_> {
    /// An input that has to be there.
    pub(super) fn input(&self, index: usize) -> Result<ValueId> {
        let name = Input::at(self.inputs, index).map_or("an input", Input::name);
        self.node.input(index).ok_or_else(|| self.node.invalid(format!("{name} is missing")))
    }

    /// Two inputs that are given together or not at all.
    pub(super) fn both(&self, first: usize, second: usize) -> Result<Option<[ValueId; 2]>> {
        let any = self.node.input(first).or(self.node.input(second));
        any.map(|_| Ok([self.input(first)?, self.input(second)?])).transpose()
    }

    pub(super) fn wants(&self, output: usize) -> bool {
        self.node.output(output).is_some()
    }

    /// An attribute that has to be there, and counts something of which there is at least one.
    pub(super) fn count(&self, name: &str) -> Result<i64> {
        match self.node.required(name, Node::int)? {
            count @ 1..=0x7fff_ffff => Ok(count),
            other => Err(self.node.invalid(format!("{name} cannot be {other}"))),
        }
    }

    /// An attribute that is 0 or 1.
    pub(super) fn switch(&self, name: &str, default: bool) -> Result<bool> {
        match self.node.int(name)?.unwrap_or(default.into()) {
            value @ (0 | 1) => Ok(value == 1),
            other => Err(self.node.invalid(format!("{name} must be 0 or 1, and is {other}"))),
        }
    }

    /// Refuses any value of an attribute but those that change nothing.
    pub(super) fn only(&self, name: &str, neutral: &[i64]) -> Result<()> {
        match self.node.int(name)?.filter(|value| !neutral.contains(value)) {
            Some(value) => Err(self.node.unsupported(format!("{name} = {value}"))),
            None => Ok(()),
        }
    }

    /// Those of the attributes `names` that it has.
    pub(super) fn kept<'n>(&self, names: &[&'n str]) -> Vec<(&'n str, Attribute)> {
        let given = |&name: &&'n str| Some((name, self.node.attributes.get(name)?.clone()));
        names.iter().filter_map(given).collect()
    }

    /// The type of one of the model's values. Only a model that is refused anyway has one without.
    pub(super) fn dtype(&self, id: ValueId) -> DType {
        self.model[id].dtype.unwrap_or(DType::F32)
    }

    /// The type of its first input of floats.
    pub(super) fn float_type(&self) -> Result<DType> {
        let first = self.inputs.iter().position(|input| matches!(input, Input::Floats(_)));
        let given = self
            .node
            .inputs
            .iter()
            .flatten()
            .map(|&id| self.dtype(id))
            .find(|dtype| dtype.is_float());
        given.map_or_else(|| Ok(self.dtype(self.input(first.unwrap_or(0))?)), Ok)
    }

    /// The rank of one of the model's values, if that is known.
    pub(super) fn rank(&self, id: ValueId) -> Option<usize> {
        self.model.shape(id).map(<[_]>::len)
    }

    /// The size of an axis of one of the model's values, if that is fixed.
    pub(super) fn size(&self, id: ValueId, axis: usize) -> Option<i64> {
        self.model.shape(id)?.get(axis)?.fixed_int()
    }
}
