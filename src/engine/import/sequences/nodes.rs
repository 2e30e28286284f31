//! Writes the plain nodes that stand for one on sequences.

use crate::Result;
use crate::engine::array::Array;
use crate::engine::import::graph::{Importer, charge};
use crate::engine::model::{Attribute, Model, Node, ValueId};
use crate::tensor::DType;

const OPSET: u32 = 18;
/// What a new value counts against the importer's allowance.
const VALUE_BYTES: usize = 32;

pub(super) struct Nodes<'a, 'b> {
    importer: &'a mut Importer<'b>,
    /// The new nodes and values have its name.
    original: &'a Node,
    out: &'a mut Vec<Node>,
}

impl<'a, 'b> Nodes<'a, 'b> {
    pub fn new(importer: &'a mut Importer<'b>, original: &'a Node, out: &'a mut Vec<Node>) -> Self {
        Self { importer, original, out }
    }

    pub fn model(&self) -> &Model {
        &self.importer.model
    }

    fn value(&mut self) -> Result<ValueId> {
        charge(&mut self.importer.allowance, VALUE_BYTES + self.original.name.len())?;
        Ok(self.importer.add_value(&self.original.name))
    }

    pub fn constant(&mut self, shape: &[usize], items: &[i64]) -> Result<ValueId> {
        let (id, array) = (self.value()?, Array::from_ints(DType::I64, shape, items.to_vec())?);
        self.importer.model[id].constant = Some(array);
        Ok(id)
    }

    pub fn list(&mut self, items: &[i64]) -> Result<ValueId> {
        self.constant(&[items.len()], items)
    }

    fn push(&mut self, op: &str, inputs: &[ValueId], outputs: &[ValueId]) -> &mut Node {
        let [inputs, outputs] =
            [inputs, outputs].map(|ids| ids.iter().copied().map(Some).collect());
        let (name, op, place) = (self.original.name.clone(), op.into(), self.out.len());
        self.out.push(Node { name, op, opset: OPSET, inputs, outputs, ..Node::default() });
        &mut self.out[place]
    }

    pub fn add(&mut self, op: &str, inputs: &[ValueId]) -> Result<ValueId> {
        let result = self.value()?;
        self.push(op, inputs, &[result]);
        Ok(result)
    }

    pub fn add_with(
        &mut self,
        op: &str,
        inputs: &[ValueId],
        (name, value): (&str, Attribute),
    ) -> Result<ValueId> {
        let result = self.value()?;
        self.push(op, inputs, &[result]).attributes.insert(name.into(), value);
        Ok(result)
    }

    pub fn split(&mut self, whole: ValueId, axis: i64, sizes: &[i64]) -> Result<Vec<ValueId>> {
        let parts = sizes.iter().map(|_| self.value()).collect::<Result<Vec<_>>>()?;
        let inputs = [whole, self.list(sizes)?];
        self.push("Split", &inputs, &parts).attributes.insert("axis".into(), Attribute::Int(axis));
        Ok(parts)
    }

    /// `value` as `i64` of `shape`.
    pub fn reshaped(&mut self, value: ValueId, shape: &[i64]) -> Result<ValueId> {
        const INT64: i64 = 7;
        let inputs =
            [self.add_with("Cast", &[value], ("to", Attribute::Int(INT64)))?, self.list(shape)?];
        self.add("Reshape", &inputs)
    }

    pub fn copy(&mut self, from: ValueId, to: ValueId) {
        self.push("Identity", &[from], &[to]);
    }
}
