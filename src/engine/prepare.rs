//! Compiles ahead the pipelines that other input shapes will need.
//!
//! No kernel is specialised on a length, but the choice of kernel depends on it. So the model is
//! recorded, and not run, at a ladder of sizes for each dynamic dimension.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::array::Array;
use super::executor::Generators;
use super::padding::Halted;
use super::request::Request;
use super::value::Value;
use super::{Dim, Engine, Port, outputs};
use crate::runtime::{Budget, Capture, PipelineSet, with_budget};
use crate::tensor::Dims;
use crate::{AdapterKind, DType, Error, Result, Tensor};

const NAME: &str = "prepare";
/// What is prepared for without being asked: sizes up to this, in so much memory and time.
const USUAL_SIZES: usize = 512;
const USUAL_BYTES: u64 = 256 << 20;
const USUAL_TIME: Duration = Duration::from_secs(2);
/// A ladder ends after so many sizes in a row that the model refuses.
const MAX_REFUSALS: usize = 12;

/// Sizes on each side of what kernels are chosen by: 1, alignment, and the number of tiles.
fn ladder(range: &RangeInclusive<usize>) -> Vec<usize> {
    let next = |&size: &usize| size.checked_add(size / 5 + 1)?.checked_next_multiple_of(8);
    let aligned = std::iter::successors(Some(8), next).take_while(|size| size <= range.end());
    let mut sizes =
        Vec::from_iter((0..8).chain(aligned.flat_map(|size| [size, size + 1, size + 4])));
    sizes.extend([*range.start(), *range.end()]);
    sizes.retain(|size| range.contains(size));
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

struct Survey<'a> {
    engine: &'a Engine,
    /// By variable.
    ranges: Vec<Option<RangeInclusive<usize>>>,
    /// The request to take host values and states from.
    model: Option<&'a Request>,
    budget: Arc<Budget>,
    deadline: Option<Instant>,
}

impl Engine {
    /// Compiles the pipelines for inputs within these ranges, so that no run waits for that, as
    /// TensorRT's profiles do. Each is an input's name, its least shape and its greatest. The other
    /// inputs [go with](Self::input_shapes) those, and shapes outside the ranges still work.
    ///
    /// Without this call, the first run on a GPU does the same for sizes up to 512, as far as 256 MiB
    /// and two seconds of recording go. With no ranges it only turns that off.
    pub fn prepare(&self, ranges: &[(&str, &[usize], &[usize])]) -> Result<()> {
        self.context.check_not_capturing(NAME)?;
        for &(name, least, most) in ranges {
            let port = self.inputs.get(name);
            let is_range = least.len() == most.len() && least.iter().zip(most).all(|(a, b)| a <= b);
            if let Some(port) =
                port.filter(|port| !(is_range && port.admits(least) && port.admits(most)))
            {
                let reason =
                    format!("{least:?} to {most:?} is no range for the input {name:?}, {port}");
                return Err(Error::invalid(NAME, reason));
            }
        }
        let sizes = |most: bool| {
            let given = ranges.iter().map(|range| (range.0, if most { range.2 } else { range.1 }));
            self.inputs
                .arrange("input", &Vec::from_iter(given))
                .map(|given| self.dimensions.sizes(&given))
        };
        let (least, most) = (sizes(false)?, sizes(true)?);
        self.is_prepared.store(true, Relaxed);
        if ranges.is_empty() {
            return Ok(());
        }
        let ranges =
            least.iter().zip(&most).map(|(&a, &b)| Some(a?.min(b?)..=a?.max(b?))).collect();
        Survey { engine: self, ranges, model: None, budget: self.budget.clone(), deadline: None }
            .run(&most)
    }

    /// What [`prepare`](Self::prepare) says of the first run, which has been enqueued.
    pub(super) fn prepare_unasked(&self, first: &Request) {
        // A software driver compiles on the threads that would do the work.
        if self.is_prepared.load(Relaxed)
            || self.is_prepared.swap(true, Relaxed)
            || self.context.adapter().kind() == AdapterKind::Software
        {
            return;
        }
        let sizes = self
            .dimensions
            .sizes(&Vec::from_iter(first.inputs.iter().map(|input| Some(input.shape()))));
        let ranges = sizes.iter().map(|&size| Some(1..=size?.max(USUAL_SIZES))).collect();
        let budget =
            Budget::new(USUAL_BYTES.min(self.budget.limit().saturating_sub(self.budget.in_use())));
        let deadline = Some(Instant::now() + USUAL_TIME);
        // A run that needs a pipeline that failed reports that itself.
        if let Err(error) =
            (Survey { engine: self, ranges, model: Some(first), budget, deadline }).run(&sizes)
        {
            log::debug!("not all pipelines are prepared: {error}");
        }
    }
}

impl Survey<'_> {
    /// Takes each variable through its ladder, with the others at `usual`, at their least and just above.
    fn run(&self, usual: &[Option<usize>]) -> Result<()> {
        let (dimensions, mut pipelines) =
            (&self.engine.dimensions, PipelineSet::for_replays(&self.engine.context)?);
        let free = Vec::from_iter(
            dimensions.free().filter_map(|free| Some((free, self.ranges[free].as_ref()?))),
        );
        let mut bases = Vec::new();
        for wanted in [None, Some(1), Some(3)] {
            let mut base = vec![None; usual.len()];
            for &(variable, range) in &free {
                base[variable] = wanted
                    .map(|size: usize| size.clamp(*range.start(), *range.end()))
                    .or(usual[variable]);
            }
            bases.push(base);
        }
        let mut seen = std::collections::HashSet::new();
        if free.is_empty() && self.model.is_none() {
            self.record(&dimensions.shapes(usual), &mut pipelines).ok();
        }
        for (base, &(variable, range)) in
            bases.iter().flat_map(|base| free.iter().map(move |free| (base, free)))
        {
            let (mut sizes, mut refusals) = (base.clone(), 0);
            for size in ladder(range) {
                sizes[variable] = Some(size);
                if refusals > MAX_REFUSALS || self.deadline.is_some_and(|end| Instant::now() > end)
                {
                    break;
                } else if seen.insert(sizes.clone()) {
                    match self.record(&dimensions.shapes(&sizes), &mut pipelines) {
                        Ok(()) => refusals = 0,
                        Err(Error::OutOfMemory { .. }) => break,
                        Err(_) => refusals += 1,
                    }
                }
            }
        }
        pipelines.wait()
    }

    /// Records each way that a run with these shapes may take. It is an error if none gets to the end.
    fn record(&self, shapes: &[Option<Dims>], pipelines: &mut PipelineSet) -> Result<()> {
        let engine = self.engine;
        let is_flag = |port: &Port| {
            port.steers
                && port.dtype == DType::Bool
                && port.shape().is_some_and(|dims| dims.iter().all(|dim| *dim == Dim::Fixed(1)))
        };
        let flags: &[bool] =
            if engine.inputs().iter().any(is_flag) { &[false, true] } else { &[false] };
        let all_caches =
            Vec::from_iter(engine.appended.iter().flatten().map(|&input| (input, false)));
        let mut kinds =
            self.model.map_or(vec![Vec::new(), all_caches], |model| vec![model.caches.clone()]);
        kinds.dedup();
        let mut record = |flag: bool, caches: &[(usize, bool)]| {
            let input = |(index, (port, shape)): (usize, (&Port, &Option<Dims>))| {
                let given = self.model.map(|model| &model.inputs[index]);
                let shape = shape.as_deref().or(given.map(Value::shape)).unwrap_or_default();
                match given {
                    _ if is_flag(port) => {
                        Array::from_ints(port.dtype, shape, [flag.into()]).map(Value::from)
                    }
                    Some(host @ Value::Host(_)) => Ok(host.clone()),
                    _ => Tensor::empty(&engine.context, shape, port.dtype).map(Value::from),
                }
            };
            let run = || {
                let inputs = engine
                    .inputs()
                    .iter()
                    .zip(shapes)
                    .enumerate()
                    .map(input)
                    .collect::<Result<_>>()?;
                let request = Request {
                    inputs,
                    caches: caches.iter().map(|cache| (cache.0, false)).collect(),
                };
                let results = engine.run_eagerly(&request, &Generators::default())?;
                // Layers that cannot be captured run eagerly.
                engine.rehearse_step(&request, &results).ok();
                if let Some(layers) =
                    engine.padded_layers.as_ref().ok().filter(|it| it.suit(&request))
                {
                    let generators = Generators::default();
                    let padded = Halted::start(engine, layers, &request, &generators)?.rehearse();
                    padded.and_then(|results| outputs::rehearse(engine, results)).ok();
                }
                outputs::rehearse(engine, results)
            };
            with_budget(&self.budget, || Capture::compile_only(&engine.context, pipelines, run))
        };
        let ways = flags.iter().flat_map(|&flag| kinds.iter().map(move |caches| (flag, caches)));
        ways.map(|(flag, caches)| record(flag, caches)).reduce(Result::or).unwrap_or(Ok(()))
    }
}
