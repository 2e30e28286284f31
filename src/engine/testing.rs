//! Models that tests write in Rust.

use super::array::Array;
use super::model::{Attribute, Graph, Model, Node, ValueId, ValueInfo};
use super::{Dim, Engine, ExecutionContext};
use crate::tensor::DType;
use crate::{Result, Tensor};

/// A model in the making.
pub(crate) struct Sketch {
    pub model: Model,
    /// That of the nodes to come.
    pub opset: u32,
}

pub(crate) fn floats(shape: &[usize], items: &[f64]) -> Array {
    Array::from_floats(DType::F32, shape, items.iter().copied()).unwrap()
}

/// `i64` along one axis.
pub(crate) fn ints(items: &[i64]) -> Array {
    Array::from_ints(DType::I64, &[items.len()], items.iter().copied()).unwrap()
}

/// `f32` from -1 to 1.
pub(crate) fn noise(shape: &[usize], seed: u64) -> Array {
    let mut generator = fastrand::Rng::with_seed(seed);
    let items = (0..shape.iter().product()).map(|_| 2.0 * generator.f64() - 1.0);
    Array::from_floats(DType::F32, shape, items).unwrap()
}

impl Sketch {
    pub fn new(opset: u32) -> Self {
        Self { model: Model::default(), opset }
    }

    /// A value that nothing defines yet, such as a subgraph's input.
    pub fn value(&mut self) -> ValueId {
        let name = format!("v{}", self.model.values.len());
        self.model.add_value(ValueInfo { name, ..ValueInfo::default() })
    }

    /// An input whose `rank` axes may have any sizes.
    pub fn input(&mut self, dtype: DType, rank: usize) -> ValueId {
        let id = self.value();
        self.model[id].dtype = Some(dtype);
        self.model[id].shape = Some(vec![Dim::Dynamic(String::new()); rank]);
        self.model.graph.inputs.push(id);
        id
    }

    pub fn constant(&mut self, array: Array) -> ValueId {
        self.model.add_constant(format!("v{}", self.model.values.len()), array)
    }

    /// A node with one output.
    pub fn node(
        &mut self,
        op: &str,
        inputs: &[ValueId],
        attributes: &[(&str, Attribute)],
    ) -> ValueId {
        self.nodes(op, &Vec::from_iter(inputs.iter().copied().map(Some)), attributes, 1)[0]
    }

    /// A node with any number of outputs, whose inputs may be left out.
    pub fn nodes(
        &mut self,
        op: &str,
        inputs: &[Option<ValueId>],
        attributes: &[(&str, Attribute)],
        outputs: usize,
    ) -> Vec<ValueId> {
        let outputs: Vec<_> = (0..outputs).map(|_| self.value()).collect();
        self.model.graph.nodes.push(Node {
            name: format!("n{}", self.model.values.len()),
            op: op.into(),
            opset: self.opset,
            inputs: inputs.into(),
            outputs: outputs.iter().copied().map(Some).collect(),
            attributes: attributes
                .iter()
                .map(|(name, value)| (name.to_string(), value.clone()))
                .collect(),
            ..Node::default()
        });
        outputs
    }

    /// The nodes and inputs that `body` adds, and the outputs that it returns, as a subgraph.
    pub fn subgraph(&mut self, body: impl FnOnce(&mut Self) -> Vec<ValueId>) -> Attribute {
        let outer = std::mem::take(&mut self.model.graph);
        let outputs = body(self);
        Attribute::Graph(Graph { outputs, ..std::mem::replace(&mut self.model.graph, outer) })
    }

    pub fn finish(&self, outputs: &[ValueId]) -> Model {
        let mut model = self.model.clone();
        model.graph.outputs = outputs.into();
        model
    }

    pub fn build(&self, outputs: &[ValueId], f16: bool) -> Result<Engine> {
        Engine::builder().f16(f16).build_model(self.finish(outputs))
    }

    /// Builds the model in `f32`, and [`run`]s it.
    pub fn run(&self, outputs: &[ValueId], inputs: &[Array]) -> Result<Vec<Array>> {
        run(&self.build(outputs, false)?, inputs)
    }
}

/// The outputs for `inputs` in order: those of a replay, if the model can be captured.
pub(crate) fn run(engine: &Engine, inputs: &[Array]) -> Result<Vec<Array>> {
    let tensors = inputs
        .iter()
        .map(|array| array.upload(engine.context()))
        .collect::<Result<Vec<Tensor>>>()?;
    let named: Vec<_> = engine.inputs().iter().map(|port| port.name()).zip(&tensors).collect();
    let (mut execution, stream) =
        (ExecutionContext::new(engine), engine.context().current_stream());
    execution.enqueue(&stream, &named)?;
    execution.enqueue(&stream, &named)?.iter().map(|output| Array::download(output.1)).collect()
}

/// The shapes and types are equal, and no element is further than `tolerance` from the expected.
#[track_caller]
pub(crate) fn assert_close(found: &Array, expected: &Array, tolerance: f64) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    for (index, (found, expected)) in found.floats().zip(expected.floats()).enumerate() {
        let close = found == expected || (found - expected).abs() <= tolerance;
        assert!(
            close || (found.is_nan() && expected.is_nan()),
            "element {index} is {found}, not {expected}"
        );
    }
}
