//! Serves one model from several threads, each with its own execution context and stream.
//!
//! ```sh
//! cargo run --release --example serve                  # a small built-in model
//! cargo run --release --example serve -- model.onnx    # or yours, with 1 for each dynamic size
//! ```
//!
//! The weights are on the device once. Each thread checks its answers against a run made alone.

use std::sync::Arc;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context as _, Result, ensure};
use vkiln::engine::{Dim, Engine, ExecutionContext};
use vkiln::{AdapterKind, DType, Generator, Stream, StreamKind, Tensor};

const THREADS: u64 = 4;
/// Two dense layers of random weights, from `x`, `[batch, 16]`, to `y`, `[batch, 4]`.
const BUILT_IN: &[u8] = include_bytes!("serve.onnx");

/// Random inputs from 0 to 2, in the order of the model's.
fn request(engine: &Engine, seed: u64) -> Result<Vec<Tensor>> {
    let generator = Generator::new(engine.context(), seed)?;
    let mut inputs = Vec::new();
    for port in engine.inputs() {
        let dims = port.shape().with_context(|| format!("{:?} has no shape", port.name()))?;
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 1 };
        let shape: Vec<_> = dims.iter().map(size).collect();
        inputs.push(generator.uniform(shape, DType::F32)?.mul(2.0)?.cast(port.dtype())?);
    }
    Ok(inputs)
}

/// The bytes of all outputs. Only reading them back waits for the device.
fn answer(
    execution: &mut ExecutionContext<Arc<Engine>>,
    stream: &Stream,
    request: &[Tensor],
) -> Result<Vec<u8>> {
    let names: Vec<_> =
        execution.engine().inputs().iter().map(|port| port.name().to_owned()).collect();
    let inputs: Vec<_> = names.iter().map(String::as_str).zip(request).collect();
    let outputs = execution.enqueue(stream, &inputs)?;
    let bytes = stream.scope(|| {
        outputs.iter().map(|output| output.1.to_bytes()).collect::<Result<Vec<_>, _>>()
    })?;
    Ok(bytes.concat())
}

fn main() -> Result<()> {
    let engine = Arc::new(match env::args_os().nth(1) {
        Some(path) => Engine::builder().build_file(path)?,
        None => Engine::builder().build_bytes(BUILT_IN)?,
    });
    let context = engine.context();
    println!(
        "device: {}, with {} bytes of weights",
        context.adapter().name(),
        engine.weight_bytes()
    );
    let requests = if context.adapter().kind() == AdapterKind::Software { 10 } else { 1000 };

    let (mut alone, mut jobs) = (ExecutionContext::new(engine.clone()), Vec::new());
    for seed in 0..THREADS {
        let request = request(&engine, seed)?;
        jobs.push((answer(&mut alone, &context.default_stream(), &request)?, request));
    }
    let serve = |(expected, request): &(Vec<u8>, Vec<Tensor>)| {
        let (mut execution, stream) =
            (ExecutionContext::new(engine.clone()), context.stream(StreamKind::Compute)?);
        for _ in 0..requests {
            ensure!(answer(&mut execution, &stream, request)? == *expected, "an answer differs");
        }
        Ok(())
    };
    let start = Instant::now();
    thread::scope(|scope| {
        let workers: Vec<_> = jobs.iter().map(|job| scope.spawn(|| serve(job))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no panic"))
    })?;
    println!("{THREADS} threads answered {requests} requests each in {:.1?}", start.elapsed());
    Ok(())
}
