//! `vkiln bench MODEL.gguf`: tokens a second, on random tokens.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;
use vkiln::{AdapterKind, Context, Sampling, Tensor};
use vkiln_llm::{Model, Session};

use super::Precision;
use crate::console::print;
use crate::failure::{Failure, Result};
use crate::{DeviceChoice, profiling};

/// An idle card lowers its clocks, and needs about a second under load to raise them.
const WARM_UP: Duration = Duration::from_secs(1);
const SAMPLES: usize = 5;
/// Decoding and prefill round differently, each to 11 bits or more.
const MAX_ERROR: f64 = 0.05;
/// A software device runs so many times fewer tokens.
const SHRINKING: usize = 32;

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    sequences: usize,
    /// The tokens in the cache before the timed ones.
    depth: usize,
    tokens: usize,
    decodes: bool,
}

const CASES: [Case; 4] = [
    Case { name: "pp512", sequences: 1, depth: 0, tokens: 512, decodes: false },
    Case { name: "tg128", sequences: 1, depth: 0, tokens: 128, decodes: true },
    Case { name: "tg-deep", sequences: 1, depth: 4096, tokens: 64, decodes: true },
    Case { name: "tg128-x8", sequences: 8, depth: 0, tokens: 128, decodes: true },
];

impl Case {
    /// The median seconds of one token, and how far the last logits of decoding are from those of prefill.
    fn measure(
        self,
        model: &Model,
        (warm_up, samples): (Duration, usize),
    ) -> vkiln_llm::Result<(f64, f64)> {
        let (mut random, vocabulary) =
            (fastrand::Rng::with_seed(1), model.config().vocabulary as u32);
        let all = Vec::from_iter((0..self.depth + self.tokens).map(|_| random.u32(..vocabulary)));
        let ((before, timed), greedy) = (all.split_at(self.depth), Sampling::new());
        let mut session = Session::new(model, self.sequences, 0)?;
        if !before.is_empty() {
            let logits = session.prefill(0, before)?;
            session.sample(&logits, greedy)?;
        }
        // Each step's result reaches the host.
        let mut round = || {
            (0..self.sequences).try_for_each(|sequence| session.truncate(sequence, self.depth))?;
            let start = Instant::now();
            match self.decodes {
                true => timed.iter().try_for_each(|&token| {
                    session.decode(&vec![Some(token); self.sequences], greedy).map(drop)
                })?,
                false => session
                    .prefill(0, timed)
                    .and_then(|logits| session.sample(&logits, greedy))
                    .map(drop)?,
            }
            Ok::<_, vkiln_llm::Error>(start.elapsed())
        };
        // The first compiles the pipelines, and so does not warm the card.
        let (_, warming) = (round()?, Instant::now());
        while warming.elapsed() < warm_up {
            round()?;
        }
        let mut times = (0..samples).map(|_| round()).collect::<Result<Vec<_>, _>>()?;
        times.sort_unstable();

        if !self.decodes {
            session.truncate(0, all.len() - 1)?;
            session.decode(&[all.last().copied()], greedy)?;
        }
        let decoded = session.decoded_logits().map(Tensor::duplicate).transpose()?;
        session.truncate(0, self.depth)?;
        let prefilled = session.prefill(0, timed)?;
        let norm = |x: Tensor| x.mul(&x)?.mean(..)?.sqrt()?.item::<f32>();
        let error = decoded
            .map(|decoded| {
                Ok::<_, vkiln::Error>(norm(decoded.sub(&prefilled)?)? / norm(prefilled)?)
            })
            .transpose()?;
        Ok((
            times[samples / 2].as_secs_f64() / (self.tokens * self.sequences) as f64,
            error.map_or(f64::NAN, f64::from),
        ))
    }
}

pub fn run(
    path: &Path,
    as_json: bool,
    tunes: bool,
    profiling: &profiling::Options,
    device: &DeviceChoice,
) -> Result<()> {
    let (adapter, start) = (device.adapter()?, Instant::now());
    let (checkpoint, context) = (super::open(path)?, Context::global(&adapter)?);
    let mut files = crate::file::Claims::default();
    files.inputs(checkpoint.weight_files());
    profiling.prepare(&mut files)?;
    let model = super::load(&checkpoint, &context, &Precision::default())?;
    let weight_bytes = context.memory_stats().in_use;
    Session::new(&model, 1, 0)?.decode(&[Some(0)], Sampling::new())?;
    let first_token = start.elapsed().as_secs_f64();

    let shrunk = adapter.kind() == AdapterKind::Software;
    let (by, pace) =
        if shrunk { (SHRINKING, (Duration::ZERO, 1)) } else { (1, (WARM_UP, SAMPLES)) };
    let mut report = json!({ "device": adapter.name(), "weight_bytes": weight_bytes, "first_token_seconds": first_token, "cases": {} });
    let mut lines = vec![
        format!(
            "{}{}",
            adapter.name(),
            if shrunk { ": the cases are shrunk for a software device" } else { "" }
        ),
        format!(
            "{:.1} MiB on the device, and a first token after {first_token:.2} s",
            weight_bytes as f64 / f64::from(1 << 20)
        ),
        format!("{:<10}{:>12}{:>10}", "case", "tokens/s", "error"),
    ];
    if tunes {
        // Nothing is tuned inside a graph's capture, so the rows of each case go through prefill once.
        for rows in [1, 8, 512 / by].map(|rows| rows.min(model.config().context_len)) {
            context.tune(|| Session::new(&model, 1, 0)?.evaluate(0, &vec![0; rows]))?;
        }
    }
    let mut failed = Vec::new();
    let mut measure = || {
        for case in
            CASES.map(|case| Case { depth: case.depth / by, tokens: case.tokens / by, ..case })
        {
            let (name, _label) = (case.name, vkiln::label(case.name));
            if let Err(error) = model.config().check_len(case.depth + case.tokens) {
                lines.push(format!("{name:<10}not run: {error}"));
                report["skipped"][name] = error.to_string().into();
                continue;
            }
            let (seconds, error) = case.measure(&model, pace)?;
            if error.is_nan() || error > MAX_ERROR {
                failed.push(format!("{name}: decoding and prefill differ by {error:.1e}"));
            }
            report["cases"][name] = json!({ "seconds": seconds, "tokens_per_second": 1.0 / seconds, "error": error, "shrunk": shrunk });
            lines.push(format!("{name:<10}{:>12.1}{error:>10.1e}", 1.0 / seconds));
        }
        Ok(())
    };
    let profile = profiling.measure(&context, &mut measure)?.1;
    if as_json { print(report) } else { lines.iter().try_for_each(print) }?;
    profiling.report_beside(adapter.name(), profile, as_json)?;
    if failed.is_empty() { Ok(()) } else { Err(Failure::Failed(failed.join("; "))) }
}
