//! `vkiln check`: runs folders in the layout of ONNX's backend tests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use vkiln::engine::{Engine, ExecutionContext, read_tensor};
use vkiln::{Adapter, Context, ContextConfig, DType, Tensor, bf16, f16};

use crate::DeviceChoice;
use crate::console::{self, print};
use crate::failure::{Failure, Result};

const MODEL: &str = "model.onnx";
/// Cases mostly wait for the driver's compiler, but each thread has a device of its own.
const MAX_THREADS: usize = 8;
/// A model is run eagerly, then captured, and then replayed.
const RUNS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder with model.onnx and test_data_set_N/, or a folder of such folders
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
}

enum Outcome {
    Passed,
    Failed(String),
    Skipped(String),
}

pub fn run(arguments: &Arguments, device: &DeviceChoice) -> Result<()> {
    let mut cases = Vec::new();
    for folder in &arguments.folders {
        cases.extend(cases_in(folder)?);
    }
    // The global Context warns of a software device once, where private ones would say nothing.
    let adapter = Context::global(&device.adapter()?)?.adapter().clone();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let (next, bar) = (AtomicUsize::new(0), console::progress(cases.len()));
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    std::thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for _ in 0..threads.min(MAX_THREADS).min(cases.len()) {
            let (sender, cases, next, adapter) = (sender.clone(), &cases, &next, &adapter);
            scope.spawn(move || {
                let mut context = None;
                while let Some(case) = cases.get(next.fetch_add(1, Ordering::Relaxed)) {
                    if sender.send((case, attempt(adapter, &mut context, case))).is_err() {
                        break;
                    }
                }
            });
        }
        drop(sender);
        outcomes.into_iter().try_for_each(|(case, outcome)| {
            bar.inc(1);
            let (count, line) = match outcome {
                Outcome::Passed => (&mut passed, None),
                Outcome::Failed(reason) => (&mut failed, Some(("FAILED", reason))),
                Outcome::Skipped(reason) => (&mut skipped, Some(("skipped", reason))),
            };
            *count += 1;
            let name = case.file_name().unwrap_or(case.as_os_str()).display();
            line.map_or(Ok(()), |(word, reason)| {
                bar.suspend(|| print(format_args!("{word} {name}: {reason}")))
            })
        })
    })?;
    drop(bar);
    print(format_args!("{passed} passed, {failed} failed, {skipped} skipped"))?;
    if failed == 0 { Ok(()) } else { Err(Failure::Silent) }
}

fn entries(folder: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let paths = folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|error| Failure::cannot("read", folder, error))?;
    paths.retain(|path| wanted(path));
    paths.sort();
    Ok(paths)
}

fn data_sets(case: &Path) -> Result<Vec<PathBuf>> {
    let named = |name: &std::ffi::OsStr| name.to_string_lossy().starts_with("test_data_set");
    entries(case, |path| path.is_dir() && path.file_name().is_some_and(named))
}

fn cases_in(folder: &Path) -> Result<Vec<PathBuf>> {
    // One that has lost its model is still a case, and fails.
    let is_case = |path: &Path| {
        path.join(MODEL).exists() || data_sets(path).is_ok_and(|sets| !sets.is_empty())
    };
    let cases = if is_case(folder) { vec![folder.to_owned()] } else { entries(folder, is_case)? };
    if cases.is_empty() {
        let folder = folder.display();
        return Err(Failure::Failed(format!("neither {folder} nor a folder in it has a {MODEL}")));
    }
    Ok(cases)
}

/// A kernel's fault is reported to its whole Context, so each thread has its own, and a new one
/// after a failure.
fn attempt(adapter: &Adapter, kept: &mut Option<Context>, case: &Path) -> Outcome {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let fresh = || Context::new(adapter, ContextConfig::default());
        let context = kept.take().map_or_else(fresh, Ok)?;
        let outcome = check_case(&context, case)?;
        *kept = Some(context);
        Ok::<_, Failure>(outcome)
    }));
    match outcome {
        Ok(outcome) => outcome.unwrap_or_else(|failure| Outcome::Failed(failure.into_message())),
        Err(_) => Outcome::Failed("it panicked".into()),
    }
}

fn check_case(context: &Context, case: &Path) -> Result<Outcome> {
    let engine = match Engine::builder().context(context).build_file(case.join(MODEL)) {
        Err(vkiln::Error::Unsupported { reason, .. }) => {
            return Ok(Outcome::Skipped(reason.replace("\n ", ";")));
        }
        built => built?,
    };
    let (tolerance, sets) = (Tolerance::of(case)?, data_sets(case)?);
    if sets.is_empty() {
        return Err(Failure::Failed("it has no test_data_set_N".into()));
    }
    let mut execution = ExecutionContext::new(&engine);
    for set in sets {
        let read = |kind: &str, count: usize| {
            let path = |index| set.join(format!("{kind}_{index}.pb"));
            if path(count).exists() {
                return Err(Failure::Failed(format!("the model has only {count} {kind}s")));
            }
            (0..count).map(|index| Ok(read_tensor(context, path(index))?)).collect()
        };
        let inputs: Vec<Tensor> = read("input", engine.inputs().len())?;
        let expected: Vec<Tensor> = read("output", engine.outputs().len())?;
        let inputs = Vec::from_iter(engine.inputs().iter().map(|port| port.name()).zip(&inputs));
        for run in 1..=RUNS {
            let outputs = execution.enqueue(&context.current_stream(), &inputs)?;
            for ((name, found), expected) in outputs.iter().zip(&expected) {
                if let Some(difference) = tolerance.difference(found, expected)? {
                    let set = set.file_name().unwrap_or_default().display();
                    return Err(Failure::Failed(format!(
                        "{set}, run {run}: {name:?} {difference}"
                    )));
                }
            }
        }
    }
    Ok(Outcome::Passed)
}

/// As in ONNX's own runner, an element may be off by `absolute + relative * |expected|`.
struct Tolerance {
    relative: f64,
    absolute: f64,
}

impl Tolerance {
    fn of(case: &Path) -> Result<Self> {
        let (path, mut settings) = (case.join("data.json"), serde_json::Value::Null);
        if path.is_file() {
            let read = || Ok::<_, std::io::Error>(serde_json::from_slice(&std::fs::read(&path)?)?);
            settings = read().map_err(|error| Failure::cannot("read", &path, error))?;
        }
        let setting = |name: &str, default| settings[name].as_f64().unwrap_or(default);
        Ok(Self { relative: setting("rtol", 1e-3), absolute: setting("atol", 1e-7) })
    }

    fn difference(&self, found: &Tensor, expected: &Tensor) -> Result<Option<String>> {
        let (dtype, shape) = (expected.dtype(), expected.shape());
        if (found.dtype(), found.shape()) != (dtype, shape) {
            let found = format!("{}{:?}", found.dtype(), found.shape());
            return Ok(Some(format!("is {found}, and should be {dtype}{shape:?}")));
        }
        // ONNX allows bf16 two units in the last place.
        let relative = self.relative.max(if dtype == DType::BF16 { 1.0 / 64.0 } else { 0.0 });
        let (found, expected) = (found.to_bytes()?, expected.to_bytes()?);
        let pairs = found.chunks(dtype.size()).zip(expected.chunks(dtype.size()));
        let mut wrong = pairs.enumerate().filter_map(|(index, (found, expected))| {
            let (a, b) = (number(dtype, found), number(dtype, expected));
            let near = b.is_finite() && (a - b).abs() <= self.absolute + relative * b.abs();
            let right = found == expected || dtype.is_float() && (near || a.is_nan() && b.is_nan());
            (!right).then_some((index, a, b))
        });
        Ok(wrong.next().map(|(index, a, b)| {
            let (count, all) = (1 + wrong.count(), found.len() / dtype.size());
            format!("has {a} at {index}, and should have {b}; {count} of {all} are wrong")
        }))
    }
}

fn number(dtype: DType, bytes: &[u8]) -> f64 {
    fn raw<const N: usize>(bytes: &[u8]) -> [u8; N] {
        std::array::from_fn(|index| bytes[index])
    }
    match dtype {
        DType::F32 => f32::from_ne_bytes(raw(bytes)).into(),
        DType::F16 => f16::from_ne_bytes(raw(bytes)).into(),
        DType::BF16 => bf16::from_ne_bytes(raw(bytes)).into(),
        DType::I64 => i64::from_ne_bytes(raw(bytes)) as f64,
        DType::I32 => i32::from_ne_bytes(raw(bytes)).into(),
        DType::U32 => u32::from_ne_bytes(raw(bytes)).into(),
        DType::I8 => i8::from_ne_bytes(raw(bytes)).into(),
        _ => bytes[0].into(),
    }
}
