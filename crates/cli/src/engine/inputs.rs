//! `--input` and `--shape`: a tensor for each of a model's inputs.

use std::collections::HashMap;
use std::path::Path;

use vkiln::engine::{Engine, Inputs, Port};
use vkiln::{DType, Generator, Tensor};

use crate::failure::{Failure, Result};
use crate::npy;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// An input's data. One that is not given is random: floats from 0 to 1, integers 0 or 1, an attention mask 1
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = parse_file)]
    files: Vec<String>,
    /// A random input's shape. Otherwise a dynamic axis follows from the other inputs, or is 1
    #[arg(long = "shape", value_name = "NAME=1x3x224x224", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,
}

fn parse_file(text: &str) -> Result<String, &'static str> {
    text.contains('=').then(|| text.into()).ok_or("it has to be NAME=FILE.npy")
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, sizes)| {
        let sizes = sizes.split('x').filter(|_| !sizes.is_empty()).map(|size| size.parse().ok());
        Some((name.into(), sizes.collect::<Option<_>>()?))
    });
    parsed.ok_or("it has to be NAME=SIZExSIZE..., such as image=1x3x224x224")
}

fn unknown(ports: &[Port], name: &str) -> Failure {
    let names: Vec<_> = ports.iter().map(Port::name).collect();
    Failure::Failed(format!("there is no input {name:?}, only {names:?}"))
}

/// Each way to read `NAME=FILE`, the longest name first: both may have a `=` of their own.
fn cuts(text: &str) -> impl Iterator<Item = (&str, &Path)> {
    text.rmatch_indices('=').map(|(at, _)| (&text[..at], Path::new(&text[at + 1..])))
}

impl Options {
    /// Every file that [`tensors`](Self::tensors) might read, whatever the model's inputs are called.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().flat_map(|text| cuts(text)).map(|(_, path)| path)
    }

    /// Whether any input is described.
    pub fn is_given(&self) -> bool {
        !(self.files.is_empty() && self.shapes.is_empty())
    }

    /// In the model's order.
    pub fn tensors(&self, engine: &Engine) -> Result<Vec<Tensor>> {
        let ports = engine.inputs();
        let places = HashMap::<_, _>::from_iter(ports.iter().map(Port::name).zip(0..));
        let place = |name: &str| places.get(name).copied();
        let twice = |index: usize| {
            Failure::Usage(format!("the input {:?} is given twice", ports[index].name()))
        };
        let (mut tensors, mut shapes) = (vec![None; ports.len()], vec![None; ports.len()]);
        for (name, shape) in &self.shapes {
            let index: usize = place(name).ok_or_else(|| unknown(ports, name))?;
            if shapes[index].replace(shape.clone()).is_some() {
                return Err(twice(index));
            }
        }
        for text in &self.files {
            let found = cuts(text).find_map(|(name, path)| Some((place(name)?, path)));
            let (index, path) =
                found.ok_or_else(|| unknown(ports, text.split('=').next().unwrap_or(text)))?;
            let tensor = npy::read(engine.context(), path, ports[index].dtype())?;
            let shape = shapes[index].get_or_insert_with(|| tensor.shape().to_vec());
            if shape != tensor.shape() || tensors[index].replace(tensor).is_some() {
                return Err(twice(index));
            }
        }

        let given = ports
            .iter()
            .zip(&shapes)
            .filter_map(|(port, shape)| Some((port.name(), shape.as_deref()?)));
        let shapes = engine.input_shapes(&Vec::from_iter(given));
        let shapes =
            shapes.map_err(|error| Failure::Failed(format!("{error}: give --input or --shape")))?;
        let generator = Generator::new(engine.context(), 0)?;
        let complete = |((port, tensor), shape): ((&Port, Option<Tensor>), &Vec<usize>)| {
            tensor
                .map_or_else(|| random(engine, &generator, shape, port), Ok)
                .map_err(|error| Failure::Failed(format!("the input {:?}: {error}", port.name())))
        };
        ports.iter().zip(tensors).zip(&shapes).map(complete).collect()
    }
}

/// The `tensors` as inputs, with those that steer the run on the host.
pub fn with_host_values(engine: &Engine, tensors: &[Tensor]) -> vkiln::Result<Inputs> {
    let mut inputs = Inputs::new();
    for (port, tensor) in engine.inputs().iter().zip(tensors) {
        let (name, shape) = (port.name(), tensor.shape());
        match port.dtype() {
            DType::Bool if port.steers() => inputs.host(name, &tensor.to_vec::<bool>()?, shape)?,
            DType::I64 if port.steers() => inputs.host(name, &tensor.to_vec::<i64>()?, shape)?,
            DType::I32 if port.steers() => inputs.host(name, &tensor.to_vec::<i32>()?, shape)?,
            DType::F32 if port.steers() => inputs.host(name, &tensor.to_vec::<f32>()?, shape)?,
            _ => inputs.tensor(name, tensor),
        };
    }
    Ok(inputs)
}

/// Integers are mostly indices, masks and lengths, so 0 and 1 are the likeliest to be valid.
fn random(
    engine: &Engine,
    generator: &Generator,
    shape: &[usize],
    port: &Port,
) -> vkiln::Result<Tensor> {
    let (dtype, is_mask) = (port.dtype(), port.name().contains("attention_mask"));
    if dtype.is_float() && !is_mask {
        generator.uniform(shape, dtype)
    } else if is_mask || shape.iter().all(|&size| size == 1) {
        Tensor::full(engine.context(), shape, true)?.cast(dtype)
    } else {
        generator.bernoulli(shape, 0.5)?.cast(dtype)
    }
}
