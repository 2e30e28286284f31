//! The cases that run whole models, from the files that `tools/bench/torch_models.py` writes.

use std::path::{Path, PathBuf};
use std::time::Instant;

use vkiln::engine::{Dim, Engine, ExecutionContext, Inputs, Outputs, Port};
use vkiln::{Context, DType, Error, Result, Tensor};

use super::cases::{Measurement, Rate};
use super::data::{Random, relative_error};
use super::timing::{Pace, Timing, time};
use crate::failure::Failure;
use crate::npy;

const OUTPUT: &str = ".output.npy";
const REQUESTS: usize = 500;
const LENGTHS: std::ops::Range<f32> = 4.0..257.0;

/// `NAME.output.npy` is a case. Its inputs are `NAME.INPUT.npy`, and its model is `NAME.onnx`, or
/// else has the name without its last part.
#[derive(Clone)]
pub struct ModelCase {
    pub name: String,
    pub model: PathBuf,
}

pub fn find(folder: &Path) -> Result<Vec<ModelCase>, Failure> {
    let entries = folder.read_dir().map_err(|error| Failure::cannot("read", folder, error))?;
    let case = |file: String| {
        let name = file.strip_suffix(OUTPUT)?;
        let [own, shared] = [name, name.rsplit_once('-').map_or(name, |parts| parts.0)]
            .map(|stem| folder.join(format!("{stem}.onnx")));
        Some(ModelCase { name: name.into(), model: if own.exists() { own } else { shared } })
    };
    let mut cases = Vec::from_iter(
        entries.filter_map(|entry| case(entry.ok()?.file_name().into_string().ok()?)),
    );
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    match cases.is_empty() {
        true => Err(Failure::cannot("find models in", folder, format!("no file ends in {OUTPUT}"))),
        false => Ok(cases),
    }
}

impl ModelCase {
    fn array(&self, context: &Context, name: &str, dtype: DType) -> Result<Tensor> {
        let path = self.model.with_file_name(format!("{}.{name}.npy", self.name));
        npy::read(context, &path, dtype).map_err(|failure| Error::other(failure.into_message()))
    }

    /// Times the model in `f16`, and compares its first output with the stored one.
    pub fn measure(&self, context: &Context, profiled: bool) -> Result<Measurement> {
        let engine = Engine::builder().context(context).f16(true).build_file(&self.model)?;
        let mut execution = ExecutionContext::new(&engine);
        // A profile would show a replay as one operation.
        if profiled {
            execution = execution.max_graphs(0);
        }
        let (timing, outputs) = match self.name.rsplit('-').next() {
            Some("decode") => self.decode(&mut execution)?,
            kind => self.requests(&mut execution, kind == Some("lengths"))?,
        };
        let first = outputs.iter().take(1).map(|output| output.1.cast(DType::F32)?.to_vec::<f32>());
        let found = first.collect::<Result<Vec<_>>>()?.concat();
        let expected = self.array(context, "output", DType::F32)?.to_vec::<f32>()?;
        let pairs = found.iter().zip(&expected).map(|(&found, &exact)| (found, exact.into()));
        let error =
            if found.len() == expected.len() { relative_error(pairs) } else { f64::INFINITY };
        Ok(Measurement { timing, rate: Rate::None, error })
    }

    /// The stored request again and again, or else its first tokens at random lengths.
    fn requests(
        &self,
        execution: &mut ExecutionContext<&Engine>,
        varied: bool,
    ) -> Result<(Timing, Outputs)> {
        let (context, ports) =
            (execution.engine().context().clone(), execution.engine().inputs().to_vec());
        let stored = ports.iter().map(|port| self.array(&context, port.name(), port.dtype()));
        let (stored, stream) = (stored.collect::<Result<Vec<_>>>()?, context.current_stream());
        if !varied {
            execution.engine().prepare(&[])?;
        }
        let mut run = |tensors: &[Tensor]| {
            execution.enqueue(&stream, &Vec::from_iter(ports.iter().map(Port::name).zip(tensors)))
        };
        let outputs = run(&stored)?;
        if !varied {
            return Ok((
                time(&context, Pace::THOROUGH, 1, || run(&stored).map(drop))?,
                run(&stored)?,
            ));
        }
        let lengths = Random::new(1, REQUESTS, LENGTHS, DType::F32);
        let request = |index| {
            let len = lengths.at(index) as usize;
            stored
                .iter()
                .map(|tensor| tensor.tile([1, len])?.slice(1, ..len)?.duplicate())
                .collect()
        };
        let requests = (0..REQUESTS).map(request).collect::<Result<Vec<Vec<_>>>>()?;
        // Only the card is warmed up. Each timed request may be the first of its length.
        time(&context, Pace::THOROUGH, 1, || run(&stored).map(drop))?;
        let (allocations, mut times) = (context.memory_stats().driver_allocations, Vec::new());
        for request in &requests {
            let start = Instant::now();
            run(request).and_then(|_| stream.synchronize())?;
            times.push(start.elapsed());
        }
        times.sort_unstable();
        log::info!("{}: the slowest request took {:.2?}", self.name, times[REQUESTS - 1]);
        let driver_allocations = context.memory_stats().driver_allocations - allocations;
        Ok((Timing { seconds: times[REQUESTS / 2].as_secs_f64(), driver_allocations }, outputs))
    }

    /// The time of a token. Each input but the first is a cache, which its output replaces, and each
    /// step's likeliest token reaches the host.
    fn decode(&self, execution: &mut ExecutionContext<&Engine>) -> Result<(Timing, Outputs)> {
        let engine = execution.engine();
        let (context, ports, results) =
            (engine.context().clone(), engine.inputs().to_vec(), engine.outputs().to_vec());
        let (first, caches) =
            ports.split_first().ok_or_else(|| Error::other("the decoder has no input"))?;
        let (tokens, stream) = (
            self.array(&context, first.name(), DType::I64)?.to_vec::<i64>()?,
            context.current_stream(),
        );
        let mut generate = || {
            let (mut inputs, mut outputs) = (Inputs::new(), None);
            for (cache, result) in caches.iter().zip(results.iter().skip(1)) {
                let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size } else { 0 };
                let shape = Vec::from_iter(cache.shape().unwrap_or_default().iter().map(size));
                inputs.state(
                    cache.name(),
                    Tensor::empty(&context, shape, cache.dtype())?,
                    result.name(),
                );
            }
            for &token in &tokens {
                drop(outputs.take());
                let step = outputs
                    .insert(execution.run(&stream, inputs.host(first.name(), &[token], [1, 1])?)?);
                step.iter()
                    .take(1)
                    .try_for_each(|logits| logits.1.argmax(-1)?.item::<i32>().map(drop))?;
            }
            outputs.ok_or_else(|| Error::other("there is no token to decode"))
        };
        let timing = time(&context, Pace::THOROUGH, 1, || generate().map(drop))?;
        Ok((Timing { seconds: timing.seconds / tokens.len() as f64, ..timing }, generate()?))
    }
}
