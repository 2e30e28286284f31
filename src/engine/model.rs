//! The typed graph that the importer makes, the passes rewrite, plans store and the executor runs.
//!
//! Nodes are ONNX's, with their attributes and opsets, and some of vkiln's own. A model and all its
//! subgraphs share one table of values, so a subgraph names an outer value as it does its own. Each
//! value is defined once, and nodes stand after those that they read.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::array::Array;
use super::ops::Operator;
use super::ops::image::Place;
use super::port::Dim;
use super::shapes::Fact;
use crate::tensor::DType;
use crate::{Error, Result};

/// How deep subgraphs may lie within subgraphs.
pub(crate) const MAX_NESTING: usize = 16;
/// The attribute of a node that the user keeps in `f32`.
pub(crate) const KEEP_F32: &str = "vkiln.f32";
/// The attribute of a node that is folded even if its result is much larger than its inputs.
pub(crate) const ALWAYS_FOLD: &str = "vkiln.fold";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(pub u32);

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ValueInfo {
    pub name: String,
    /// The type as the model has it. Once types are inferred, every value in use has one.
    pub dtype: Option<DType>,
    /// What the model declares. Only that of an input is checked, and so to be trusted.
    pub shape: Option<Vec<Dim>>,
    /// The elements, if no node or input defines the value. Those of an `f32` value may have
    /// been rounded to the model's `half`.
    pub constant: Option<Array>,
    /// Whether a constant lies on the device as channels-last convolutions read their filters.
    pub channels_last: bool,
    /// The `vkiln.Blocks` that makes it from constants, once an engine has taken that out of the graph.
    pub blocks: Option<Box<Node>>,
}

impl ValueInfo {
    pub fn is_constant(&self) -> bool {
        self.constant.is_some() || self.blocks.is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    pub values: Vec<ValueInfo>,
    pub graph: Graph,
    /// The 16-bit type that `f32` values may have on the device, where their use allows it.
    pub half: Option<DType>,
    /// By value: what shape inference has found. Not kept in plans.
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub name: String,
    /// ONNX's name for the operator. One from another domain has that and a dot before it.
    pub op: String,
    /// The version of its domain that the model imports.
    pub opset: u32,
    /// `None` is an optional input or output that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: BTreeMap<String, Attribute>,
    /// Worked out after the passes, and not kept in plans.
    pub schedule: Schedule,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    pub operator: Option<&'static Operator>,
    /// Whether an element-wise result is left for its one reader to compute along with its own.
    pub defers: bool,
    pub precision: Precision,
    /// The values that nothing reads after this node.
    pub frees: Vec<ValueId>,
    /// Where in a later concatenation it may write its result.
    pub place: Option<Place>,
    /// Whether it is an attention over KV caches that a replayed step gives it with all their room.
    pub reads_caches: bool,
}

/// The types on the device of the values that the model gives `f32`. The default changes none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Precision {
    /// By input: the type that it is converted to first, if any.
    pub reads: Box<[Option<DType>]>,
    /// The type in which an attention that converts its own operands multiplies them.
    pub operands: Option<DType>,
    /// The type in which an operator that has a choice stores its first output.
    pub result: Option<DType>,
    /// The error if rounding to 16 bits overflows, for a node that rounds.
    pub overflow: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Array(Array),
    Graph(Graph),
}

impl Index<ValueId> for Model {
    type Output = ValueInfo;

    fn index(&self, id: ValueId) -> &ValueInfo {
        &self.values[id.index()]
    }
}

impl IndexMut<ValueId> for Model {
    fn index_mut(&mut self, id: ValueId) -> &mut ValueInfo {
        &mut self.values[id.index()]
    }
}

impl Model {
    pub fn add_value(&mut self, value: ValueInfo) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() as u32 - 1)
    }

    pub fn add_constant(&mut self, name: String, array: Array) -> ValueId {
        let id = self.add_value(ValueInfo {
            name,
            dtype: Some(array.dtype()),
            constant: Some(array),
            ..ValueInfo::default()
        });
        self.infer_constant(id);
        id
    }
}

impl Graph {
    /// Hands `visit` each node, those of subgraphs too.
    pub fn for_each_node<'a>(&'a self, visit: &mut dyn FnMut(&'a Node)) {
        for node in &self.nodes {
            visit(node);
            node.subgraphs().for_each(|graph| graph.for_each_node(visit));
        }
    }
}

macro_rules! attribute_getters {
    ($($name:ident: $variant:ident($value:ident) => $type:ty = $result:expr;)*) => {$(
        /// `None` if the attribute is absent, and an error if it has another type.
        pub fn $name(&self, name: &str) -> Result<Option<$type>> {
            match self.attributes.get(name) {
                None => Ok(None),
                Some(Attribute::$variant($value)) => Ok(Some($result)),
                Some(_) => Err(self.invalid(format!("the attribute {name:?} has the wrong type"))),
            }
        }
    )*};
}

impl Node {
    attribute_getters! {
        int: Int(value) => i64 = *value;
        float: Float(value) => f32 = *value;
        text: Text(value) => &str = value;
        ints: Ints(value) => &[i64] = value;
        floats: Floats(value) => &[f32] = value;
        texts: Texts(value) => &[String] = value;
        array: Array(value) => &Array = value;
        graph: Graph(value) => &Graph = value;
    }

    /// An integer attribute as a switch.
    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// An attribute that has to be there, as in `node.required("axis", Node::int)`.
    pub fn required<'a, T>(
        &'a self,
        name: &str,
        get: fn(&'a Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        get(self, name)?.ok_or_else(|| self.invalid(format!("the attribute {name:?} is missing")))
    }

    pub fn is_kept_f32(&self) -> bool {
        self.attributes.contains_key(KEEP_F32)
    }

    pub fn keep_f32(&mut self) {
        self.attributes.insert(KEEP_F32.into(), Attribute::Int(1));
    }

    pub fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn output(&self, index: usize) -> Option<ValueId> {
        self.outputs.get(index).copied().flatten()
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.values().filter_map(|attribute| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attributes.values_mut().filter_map(|attribute| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    /// Hands `visit` each value that this or one of its subgraphs reads, once for each reading.
    pub fn for_each_read(&self, visit: &mut dyn FnMut(ValueId)) {
        self.inputs.iter().flatten().for_each(|&id| visit(id));
        for graph in self.subgraphs() {
            graph.nodes.iter().for_each(|node| node.for_each_read(visit));
            graph.outputs.iter().for_each(|&id| visit(id));
        }
    }

    /// How errors name this node.
    pub fn title(&self) -> String {
        format!("{} (node {:?}, opset {})", self.op.escape_debug(), self.name, self.opset)
    }

    pub fn invalid(&self, reason: impl Into<String>) -> Error {
        Error::invalid(self.title(), reason)
    }

    pub fn unsupported(&self, reason: impl Into<String>) -> Error {
        Error::unsupported(self.title(), reason)
    }
}

/// The type with this number in ONNX's `TensorProto.DataType`, or the name of one that vkiln lacks.
pub(crate) fn onnx_type(number: i64) -> Result<DType, String> {
    let name = match number {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        12 => return Ok(DType::U32),
        16 => return Ok(DType::BF16),
        4 => "uint16",
        5 => "int16",
        8 => "string",
        11 => "double",
        13 => "uint64",
        14 | 15 => "complex",
        17..=20 | 24 => "float8",
        21 | 22 => "int4",
        23 => "float4",
        _ => return Err(format!("the type number {number}")),
    };
    Err(format!("the type {name}"))
}
