//! Graphs, and the names of their values.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::external::External;
use super::function::Functions;
use super::lacking::Lacking;
use super::schema::{graph, opset, sparse, tensor as tensor_field};
use super::tensor::{self, Declared, Stored};
use super::wire::Message;
use super::{invalid, order, within};
use crate::engine::model::{Graph, MAX_NESTING, Model, ValueId, ValueInfo};
use crate::engine::validate::check_dims;
use crate::{Error, Result};

/// What nodes see: those of the model's graph, or those of one call of a function.
#[derive(Default)]
pub(super) struct Scope<'a> {
    /// The values of each enclosing graph, innermost last. A function's input may be left out.
    pub names: Vec<HashMap<&'a str, Option<ValueId>>>,
    /// By domain.
    pub opsets: HashMap<&'a str, u32>,
    /// The attributes of the function's call.
    pub attributes: HashMap<&'a str, Message<'a>>,
}

impl Scope<'_> {
    /// `None` for an input that is left out.
    pub fn find(&self, name: &str) -> Result<Option<ValueId>> {
        if name.is_empty() {
            return Ok(None);
        }
        let found = self.names.iter().rev().find_map(|names| names.get(name));
        found.copied().ok_or_else(|| invalid(format!("nothing defines the value {name:?}")))
    }

    fn own(&self, name: &str) -> Option<ValueId> {
        *self.names.last()?.get(name)?
    }
}

/// ONNX's own domain has two names.
pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

pub(super) struct Importer<'a> {
    pub model: Model,
    pub external: External,
    pub functions: Functions<'a>,
    /// What is not supported, apart from operators.
    pub refused: Vec<Error>,
    /// The constants of types that vkiln lacks.
    pub lacking: BTreeMap<ValueId, Lacking>,
    /// The values of the type `f64`, which are held as their bits.
    pub doubles: HashSet<ValueId>,
    pub refused_outputs: HashSet<ValueId>,
    /// How many graphs are being read.
    pub depth: usize,
    /// The bytes that functions, sequences and sparse tensors may still grow to.
    pub allowance: usize,
}

pub(super) fn charge(allowance: &mut usize, bytes: usize) -> Result<()> {
    let absurd = || invalid("its functions, sequences or sparse tensors expand to an absurd size");
    allowance.checked_sub(bytes).map(|left| *allowance = left).ok_or_else(absurd)
}

impl<'a> Importer<'a> {
    pub fn refuse(&mut self, what: impl Into<String>, reason: impl Into<String>) {
        self.refused.push(Error::unsupported(what, reason));
    }

    /// Refuses a graph's output once, although both its declaration and its node may tell its type.
    pub fn refuse_output(&mut self, id: ValueId, lacking: &str) {
        if self.refused_outputs.insert(id) {
            self.refuse(format!("the output {:?}", self.model[id].name), lacking);
        }
    }

    pub fn opsets(&mut self, owner: Message<'a>, field: u64) -> Result<HashMap<&'a str, u32>> {
        let mut opsets = HashMap::new();
        for entry in owner.messages(field) {
            let entry = entry?;
            let version = entry.int(opset::VERSION)?.unwrap_or(0);
            let version = u32::try_from(version)
                .map_err(|_| invalid(format!("the opset {version} is absurd")))?;
            opsets.insert(domain(entry.text(opset::DOMAIN)?), version);
        }
        Ok(opsets)
    }

    pub fn add_value(&mut self, name: &str) -> ValueId {
        self.model.add_value(ValueInfo { name: name.into(), ..ValueInfo::default() })
    }

    /// Gives a value of the innermost graph its name.
    pub fn bind(scope: &mut Scope<'a>, name: &'a str, id: Option<ValueId>) -> Result<()> {
        match scope.names.last_mut().and_then(|names| names.insert(name, id)) {
            Some(_) => Err(invalid(format!("the value {name:?} is defined twice"))),
            None => Ok(()),
        }
    }

    fn define(&mut self, scope: &mut Scope<'a>, name: &'a str) -> Result<ValueId> {
        let id = self.add_value(name);
        Self::bind(scope, name, Some(id)).map(|()| id)
    }

    pub fn set_constant(&mut self, id: ValueId, stored: Stored) {
        let (array, lacking) = match stored {
            Stored::Native(array) => (Some(array), None),
            Stored::Double(bits) => {
                self.doubles.insert(id);
                (Some(bits), None)
            }
            Stored::Converted { array, exact, lacking } => {
                (Some(array), Some(Lacking { name: lacking, exact }))
            }
            Stored::Lacking(name) => (None, Some(Lacking { name, exact: false })),
        };
        self.model[id].dtype = array.as_ref().map(|array| array.dtype());
        self.model[id].constant = array;
        self.lacking.extend(lacking.map(|lacking| (id, lacking)));
    }

    pub fn sparse(&mut self, message: Message) -> Result<Stored> {
        tensor::densified(message, &mut self.external, |bytes| charge(&mut self.allowance, bytes))
    }

    pub fn graph(&mut self, message: Message<'a>, scope: &mut Scope<'a>) -> Result<Graph> {
        if self.depth > MAX_NESTING {
            return Err(invalid(format!("subgraphs are nested more than {MAX_NESTING} deep")));
        }
        self.depth += 1;
        scope.names.push(HashMap::new());
        self.initializers(message, scope)?;
        let inputs = self.inputs(message, scope)?;
        let (first_result, mut nodes) = (self.model.values.len(), Vec::new());
        self.nodes(message, graph::NODES, HashMap::new(), scope, &mut nodes)?;

        let describe = |importer: &mut Self, declared: Declared| {
            let Some(id) = scope.own(declared.name) else { return };
            let value = &mut importer.model[id];
            if id.index() >= first_result && value.constant.is_none() {
                value.dtype = declared.dtype.and_then(Result::ok);
            }
            if id.index() >= first_result || value.constant.is_some() {
                value.shape = declared.shape.filter(|dims| check_dims(dims).is_ok());
            }
        };
        for value in message.messages(graph::VALUES) {
            describe(self, Declared::read(value?)?);
        }
        let mut outputs = Vec::new();
        for output in message.messages(graph::OUTPUTS) {
            let declared = Declared::read(output?)?;
            let id = scope.find(declared.name)?.ok_or_else(|| invalid("an output has no name"))?;
            if let Some(Err(lacking)) = &declared.dtype {
                self.refuse_output(id, lacking);
            }
            outputs.push(id);
            describe(self, declared);
        }
        scope.names.pop();
        self.depth -= 1;
        Ok(Graph { inputs, outputs, nodes: order::sorted(nodes)? })
    }

    fn initializers(&mut self, message: Message<'a>, scope: &mut Scope<'a>) -> Result<()> {
        for field in [graph::INITIALIZERS, graph::SPARSE_INITIALIZERS] {
            for tensor in message.messages(field) {
                let tensor = tensor?;
                let (named, stored) = match field {
                    graph::INITIALIZERS => (tensor, tensor::dense(tensor, &mut self.external)),
                    _ => (tensor.message(sparse::VALUES)?.unwrap_or_default(), self.sparse(tensor)),
                };
                let name = named.text(tensor_field::NAME)?;
                let stored = stored.map_err(|e| within(format_args!("the tensor {name:?}"), e))?;
                let id = self.define(scope, name)?;
                self.set_constant(id, stored);
            }
        }
        Ok(())
    }

    fn inputs(&mut self, message: Message<'a>, scope: &mut Scope<'a>) -> Result<Vec<ValueId>> {
        let (first_input, mut inputs) = (self.model.values.len(), Vec::new());
        for input in message.messages(graph::INPUTS) {
            let Declared { name, dtype, shape } = Declared::read(input?)?;
            // Older exporters list each weight as an input that the caller could override.
            if scope.own(name).is_some_and(|id| id.index() < first_input) {
                continue;
            }
            let (id, what) = (self.define(scope, name)?, format!("the input {name:?}"));
            match dtype {
                Some(Ok(dtype)) => self.model[id].dtype = Some(dtype),
                Some(Err(lacking)) => self.refuse(&what, lacking),
                None if self.depth == 1 => return Err(invalid(what + " has no type")),
                None => {}
            }
            match shape.as_deref().map(check_dims) {
                Some(Err(reason)) => self.refuse(what, reason),
                _ => self.model[id].shape = shape,
            }
            inputs.push(id);
        }
        Ok(inputs)
    }
}
