//! Runs a model step by step, with outputs fed back as inputs on the device. tools/models drives it.
//!
//! `steps MODEL [--fp16]` reads a line of JSON for each step, and answers with one that has the
//! type and shape of each saved output. Files hold bare elements, in row-major order.
//!
//! ```text
//! {"load": {INPUT: {"file": FILE, "shape": [1, 4]}}, "feed": {INPUT: OUTPUT of the step before},
//!  "keep": [INPUT that later steps get too], "save": {OUTPUT: FILE}}
//! ```

use std::collections::HashMap;
use std::error::Error;
use std::process::ExitCode;

use serde_json::{Map, Value, from_value, json};
use vkiln::Tensor;
use vkiln::engine::{Engine, ExecutionContext};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Tensors = HashMap<String, Tensor>;

fn entries<'a>(step: &'a Value, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    step[key].as_object().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| format!("{value} is no string").into())
}

fn load(engine: &Engine, name: &str, source: &Value) -> Result<Tensor> {
    let port = engine.port(name).ok_or_else(|| format!("there is no input {name:?}"))?;
    let shape: Vec<usize> = from_value(source["shape"].clone())?;
    let bytes = std::fs::read(text(&source["file"])?)?;
    Ok(Tensor::from_bytes(engine.context(), &bytes, shape, port.dtype())?)
}

fn serve(engine: &Engine) -> Result<()> {
    let (mut execution, stream) =
        (ExecutionContext::new(engine), engine.context().current_stream());
    let (mut kept, mut outputs) = (Tensors::new(), Tensors::new());
    for line in std::io::stdin().lines() {
        let (step, mut inputs): (Value, _) = (serde_json::from_str(&line?)?, kept.clone());
        for (name, source) in entries(&step, "load") {
            inputs.insert(name.clone(), load(engine, name, source)?);
        }
        for (name, output) in entries(&step, "feed") {
            let tensor = outputs.remove(text(output)?);
            inputs.insert(name.clone(), tensor.ok_or_else(|| format!("there is no {output} yet"))?);
        }
        for name in step["keep"].as_array().into_iter().flatten() {
            let (name, tensor) =
                inputs.get_key_value(text(name)?).ok_or("no such input to keep")?;
            kept.insert(name.clone(), tensor.clone());
        }

        let named = Vec::from_iter(inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)));
        let results = execution.enqueue(&stream, &named)?;
        outputs = results.iter().map(|(name, tensor)| (name.into(), tensor.clone())).collect();

        let mut saved = Map::new();
        for (name, file) in entries(&step, "save") {
            let tensor = outputs.get(name).ok_or_else(|| format!("there is no output {name:?}"))?;
            std::fs::write(text(file)?, tensor.to_bytes()?)?;
            let form = json!({"type": tensor.dtype().to_string(), "shape": tensor.shape()});
            saved.insert(name.clone(), form);
        }
        println!("{}", Value::Object(saved));
    }
    Ok(())
}

fn main() -> ExitCode {
    env_logger::init();
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let (model, f16) = match &arguments[..] {
        [model] => (model, false),
        [model, flag] if flag == "--fp16" => (model, true),
        _ => {
            eprintln!("usage: steps MODEL [--fp16]");
            return ExitCode::from(2);
        }
    };
    match Engine::builder().f16(f16).open(model).map_err(Into::into).and_then(|e| serve(&e)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
