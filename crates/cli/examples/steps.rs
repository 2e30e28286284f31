//! Runs a model step by step, with outputs fed back as inputs on the device. tools/models drives it.
//!
//! `steps MODEL [--fp16]` reads a line of JSON for each step, and answers with one that has the
//! type and shape of each saved output. Files hold bare elements, in row-major order.
//!
//! ```text
//! {"load": {INPUT: {"file": FILE, "shape": [1, 4]}}, "states": {INPUT: OUTPUT that replaces it},
//!  "feed": {INPUT: OUTPUT of the step before}, "save": {OUTPUT: FILE}}
//! ```
//!
//! An input stays until it is given again. `states` concerns those that the same step loads.

use std::error::Error;
use std::process::ExitCode;

use serde_json::{Map, Value, from_value, json};
use vkiln::engine::{Engine, ExecutionContext, Inputs, Outputs};
use vkiln::{DType, Tensor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn entries<'a>(step: &'a Value, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    step[key].as_object().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| format!("{value} is no string").into())
}

fn load(engine: &Engine, step: &Value, inputs: &mut Inputs) -> Result<()> {
    for (name, source) in entries(step, "load") {
        let port = engine.port(name).ok_or_else(|| format!("there is no input {name:?}"))?;
        let shape: Vec<usize> = from_value(source["shape"].clone())?;
        let bytes = std::fs::read(text(&source["file"])?)?;
        let tensor = || Tensor::from_bytes(engine.context(), &bytes, &shape, port.dtype());
        match (step["states"].get(name), port.dtype()) {
            (Some(output), _) => inputs.state(name, tensor()?, text(output)?),
            // Flags and sizes are host values, so that no branch waits for the device.
            (_, DType::Bool) => {
                inputs.host(name, &Vec::from_iter(bytes.iter().map(|&byte| byte != 0)), &shape)?
            }
            (_, DType::I64) => {
                let items = bytes.as_chunks().0.iter().map(|&item| i64::from_ne_bytes(item));
                inputs.host(name, &Vec::from_iter(items), &shape)?
            }
            _ => inputs.tensor(name, &tensor()?),
        };
    }
    Ok(())
}

fn output<'a>(outputs: Option<&'a Outputs>, name: &str) -> Result<&'a Tensor> {
    Ok(outputs
        .and_then(|all| all.get(name))
        .ok_or_else(|| format!("there is no output {name:?}"))?)
}

fn serve(engine: &Engine) -> Result<()> {
    let (mut execution, stream) =
        (ExecutionContext::new(engine), engine.context().current_stream());
    let (mut inputs, mut outputs) = (Inputs::new(), None);
    for line in std::io::stdin().lines() {
        let step: Value = serde_json::from_str(&line?)?;
        load(engine, &step, &mut inputs)?;
        for (name, source) in entries(&step, "feed") {
            inputs.tensor(name, output(outputs.as_ref(), text(source)?)?);
        }
        // A state grows in place only if nothing else holds it.
        drop(outputs.take());
        outputs = Some(execution.run(&stream, &mut inputs)?);

        let mut saved = Map::new();
        for (name, file) in entries(&step, "save") {
            let tensor = output(outputs.as_ref(), name)?;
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
