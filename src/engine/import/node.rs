//! Nodes and their attributes.

use std::collections::HashMap;

use super::graph::{Importer, Scope, charge, domain};
use super::schema::{attribute, node};
use super::tensor::{self, Stored};
use super::wire::Message;
use super::{invalid, old, within};
use crate::Result;
use crate::engine::array::Array;
use crate::engine::model::{Attribute, Node, ValueId};
use crate::tensor::DType;

/// The field that holds the value, for each of `AttributeProto.AttributeType` that is read.
const VALUE_FIELDS: [(i64, u64); 9] = [
    (1, attribute::FLOAT),
    (2, attribute::INT),
    (3, attribute::TEXT),
    (4, attribute::TENSOR),
    (5, attribute::GRAPH),
    (6, attribute::FLOATS),
    (7, attribute::INTS),
    (8, attribute::TEXTS),
    (11, attribute::SPARSE_TENSOR),
];

fn value_field(message: Message) -> Result<Option<u64>> {
    let kind = message.int(attribute::TYPE)?.filter(|&kind| kind != 0);
    let holds = |row: &&(i64, u64)| kind.map_or_else(|| message.has(row.1), |kind| kind == row.0);
    Ok(VALUE_FIELDS.iter().find(holds).map(|row| row.1))
}

impl<'a> Importer<'a> {
    /// Appends the nodes of a graph or a function, in any order. `promised` holds the values that
    /// some of their results have to be.
    pub fn nodes(
        &mut self,
        owner: Message<'a>,
        field: u64,
        promised: HashMap<&str, ValueId>,
        scope: &mut Scope<'a>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        // A node may stand before those that it reads, so all results are named first.
        for message in owner.messages(field) {
            for name in message?.texts(node::OUTPUTS) {
                let name = name?;
                if !name.is_empty() {
                    let id = promised.get(name).copied().unwrap_or_else(|| self.add_value(name));
                    Self::bind(scope, name, Some(id))?;
                }
            }
        }
        owner.messages(field).try_for_each(|message| self.node(message?, scope, nodes))
    }

    fn node(
        &mut self,
        message: Message<'a>,
        scope: &mut Scope<'a>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let (op, domain) = (message.text(node::OP)?, domain(message.text(node::DOMAIN)?));
        let name = message.text(node::NAME)?;
        if op.is_empty() {
            return Err(invalid(format!("the node {name:?} has no operator")));
        }
        let opset = scope.opsets.get(domain).copied();
        let mut node = Node {
            name: name.into(),
            op: if domain.is_empty() { op.into() } else { format!("{domain}.{op}") },
            opset: opset.unwrap_or(0),
            ..Node::default()
        };
        if opset.is_none() && domain.is_empty() {
            return Err(invalid("the model does not import ONNX's own opset"));
        }
        let values = |field| message.texts(field).map(|name| scope.find(name?)).collect();
        let inputs: Result<_> = values(node::INPUTS);
        node.inputs = inputs.map_err(|error| within(node.title(), error))?;
        node.outputs = values(node::OUTPUTS)?;
        if node.name.is_empty() {
            // Its result is the only other thing by which to find it.
            node.name = node.output(0).map_or_else(String::new, |id| self.model[id].name.clone());
        }
        let attributes = self.given_attributes(message, scope)?;

        if let Some(function) = self.functions.find(domain, op, message.text(node::OVERLOAD)?) {
            return self.inline(function, &node, attributes, nodes);
        }
        if node.op == "Constant" {
            let (&[Some(id)], &[(_, value)]) = (&node.outputs[..], &attributes[..]) else {
                return Err(node.invalid("it needs one output and one attribute"));
            };
            let stored = self.constant(value).map_err(|error| within(node.title(), error))?;
            self.set_constant(id, stored);
            return Ok(());
        }
        for (name, value) in attributes {
            if (op, name) == ("ConstantOfShape", "value")
                && let Stored::Double(bits) = self.constant(value)?
            {
                self.doubles.extend(node.output(0));
                node.attributes.insert(name.into(), Attribute::Array(bits));
                continue;
            }
            match self.attribute(value, scope)? {
                Ok(value) => drop(node.attributes.insert(name.into(), value)),
                Err(lacking) => self.refuse(node.title(), format!("{name:?} has {lacking}")),
            }
        }
        self.refused.extend(old::check(&node).err());
        nodes.push(node);
        Ok(())
    }

    /// With the call's attributes in the place of a function's references to them.
    fn given_attributes(
        &mut self,
        message: Message<'a>,
        scope: &Scope<'a>,
    ) -> Result<Vec<(&'a str, Message<'a>)>> {
        let mut given = Vec::new();
        for own in message.messages(node::ATTRIBUTES) {
            let own = own?;
            let (name, reference) = (own.text(attribute::NAME)?, own.text(attribute::REFERENCE)?);
            if reference.is_empty() {
                given.push((name, own));
            } else if let Some(&value) = scope.attributes.get(reference) {
                charge(&mut self.allowance, value.size())?;
                given.push((name, value));
            }
        }
        Ok(given)
    }

    fn constant(&mut self, message: Message) -> Result<Stored> {
        let inner = |field| message.message(field).map(Option::unwrap_or_default);
        let floats = |shape: &[usize], items: Vec<f32>| {
            Array::new(DType::F32, shape, bytemuck::cast_slice(&items).into())
        };
        let array = match value_field(message)? {
            Some(attribute::TENSOR) => {
                return tensor::dense(inner(attribute::TENSOR)?, &mut self.external);
            }
            Some(attribute::SPARSE_TENSOR) => return self.sparse(inner(attribute::SPARSE_TENSOR)?),
            Some(attribute::TEXT | attribute::TEXTS) => {
                return Ok(Stored::Lacking("the type string".into()));
            }
            Some(attribute::FLOAT) => floats(&[], vec![float(message)?]),
            Some(attribute::INT) => Array::from_ints(DType::I64, &[], [int(message)?]),
            Some(attribute::FLOATS) => {
                message.floats(attribute::FLOATS).and_then(|items| floats(&[items.len()], items))
            }
            Some(attribute::INTS) => (message.ints(attribute::INTS))
                .and_then(|items| Array::from_ints(DType::I64, &[items.len()], items)),
            _ => Err(invalid("its value is no tensor")),
        };
        array.map(Stored::Native)
    }

    /// The attribute, or the name of its type if vkiln lacks that.
    fn attribute(
        &mut self,
        message: Message<'a>,
        scope: &mut Scope<'a>,
    ) -> Result<Result<Attribute, String>> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Ok(match value_field(message)? {
            Some(attribute::FLOAT) => Attribute::Float(float(message)?),
            Some(attribute::INT) => Attribute::Int(int(message)?),
            Some(field @ attribute::TEXT) => {
                Attribute::Text(text(message.bytes(field)?.unwrap_or_default()))
            }
            Some(field @ attribute::FLOATS) => Attribute::Floats(message.floats(field)?),
            Some(field @ attribute::INTS) => Attribute::Ints(message.ints(field)?),
            Some(field @ attribute::TEXTS) => Attribute::Texts(
                message.byte_strings(field).map(|bytes| bytes.map(text)).collect::<Result<_>>()?,
            ),
            Some(field @ attribute::GRAPH) => {
                Attribute::Graph(self.graph(message.message(field)?.unwrap_or_default(), scope)?)
            }
            Some(_) => return Ok(self.constant(message)?.native().map(Attribute::Array)),
            None => return Ok(Err("a kind of attribute that is not read".into())),
        }))
    }
}

// Some writers leave out a field that is zero.
fn float(message: Message) -> Result<f32> {
    Ok(message.floats(attribute::FLOAT)?.pop().unwrap_or(0.0))
}

fn int(message: Message) -> Result<i64> {
    Ok(message.int(attribute::INT)?.unwrap_or(0))
}
