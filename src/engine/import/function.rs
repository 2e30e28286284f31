//! The model's own functions, whose nodes take the place of each call.

use std::collections::HashMap;

use super::graph::{Importer, Scope, charge, domain};
use super::schema::{attribute, function, model};
use super::wire::Message;
use crate::Result;
use crate::engine::model::{MAX_NESTING, Node};
use crate::engine::ops::FIRST_OPSET;

pub(super) struct Functions<'a> {
    /// By domain, name and overload.
    bodies: HashMap<[&'a str; 3], Message<'a>>,
    /// How many calls are being inlined.
    depth: usize,
}

impl<'a> Functions<'a> {
    pub fn of(model: Message<'a>) -> Result<Self> {
        let mut bodies = HashMap::new();
        for body in model.messages(model::FUNCTIONS) {
            let body = body?;
            let (domain, name) = (domain(body.text(function::DOMAIN)?), body.text(function::NAME)?);
            bodies.insert([domain, name, body.text(function::OVERLOAD)?], body);
        }
        Ok(Self { bodies, depth: 0 })
    }

    pub fn find(&self, domain: &'a str, name: &'a str, overload: &'a str) -> Option<Message<'a>> {
        self.bodies.get(&[domain, name, overload]).copied()
    }
}

impl<'a> Importer<'a> {
    pub fn inline(
        &mut self,
        body: Message<'a>,
        call: &Node,
        attributes: Vec<(&'a str, Message<'a>)>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        if self.functions.depth == MAX_NESTING {
            return Err(call.invalid(format!("functions are nested more than {MAX_NESTING} deep")));
        }
        charge(&mut self.allowance, body.size())?;
        // Such a graph would name the caller's values, which the function's nodes do not see.
        if attributes.iter().any(|given| given.1.has(attribute::GRAPH)) {
            return Err(call.unsupported("a graph is passed to a function"));
        }
        let opsets = self.opsets(body, function::OPSETS)?;
        let mut scope = Scope { names: vec![HashMap::new()], opsets, ..Scope::default() };
        for default in body.messages(function::DEFAULTS) {
            let default = default?;
            scope.attributes.insert(default.text(attribute::NAME)?, default);
        }
        scope.attributes.extend(attributes);
        for (index, name) in body.texts(function::INPUTS).enumerate() {
            Self::bind(&mut scope, name?, call.input(index))?;
        }
        let names = body.texts(function::OUTPUTS).collect::<Result<Vec<_>>>()?;
        if call.outputs.len() > names.len() {
            return Err(call.invalid("it has more outputs than its function"));
        }
        let results = || names.iter().zip(&call.outputs).filter_map(|(&n, &id)| Some((n, id?)));

        self.functions.depth += 1;
        self.nodes(body, function::NODES, results().collect(), &mut scope, nodes)?;
        self.functions.depth -= 1;
        // A function may return one of its inputs, or one result twice.
        for (name, id) in results() {
            let source = scope.find(name)?;
            if source != Some(id) {
                nodes.push(Node {
                    name: call.name.clone(),
                    op: "Identity".into(),
                    opset: FIRST_OPSET,
                    inputs: vec![source],
                    outputs: vec![Some(id)],
                    ..Node::default()
                });
            }
        }
        Ok(())
    }
}
