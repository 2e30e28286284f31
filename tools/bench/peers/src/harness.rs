//! A peer's command line and its JSON report.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use crate::adapter::Adapter;
use crate::workload::Workload;

const WRONG_USAGE: u8 = 2;

/// The result of one case.
pub struct Measurement {
    /// Median wall time of one unit of work.
    pub seconds: f64,
    /// Relative L2 error against the host.
    pub error: f64,
    /// Whether the work was smaller than the case defines.
    pub shrunk: bool,
}

/// A case's name and the function that measures it on a device `D`.
pub type Case<D> = (&'static str, fn(&D, Workload) -> Result<Measurement>);

/// Runs the cases that the command line selects on the device that `open` gives.
pub fn main<D>(program: &str, cases: &[Case<D>], open: fn() -> Result<Adapter<D>>) -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|a| a.to_string_lossy().into_owned()).collect();
    let filters: Vec<_> =
        arguments.iter().flat_map(|a| a.split(',')).filter(|f| !f.is_empty()).collect();
    let names: Vec<_> = cases.iter().map(|(name, _)| *name).collect();
    let usage = format!("usage: {program} [PART OF A NAME]...\ncases: {}", names.join(", "));
    if filters.iter().any(|filter| matches!(*filter, "-h" | "--help")) {
        return print(&usage);
    }
    let selected: Vec<_> = cases
        .iter()
        .filter(|(name, _)| filters.is_empty() || filters.iter().any(|f| name.contains(f)))
        .collect();
    if selected.is_empty() {
        eprintln!("{program}: no case matches {}\n{usage}", filters.join(", "));
        return ExitCode::from(WRONG_USAGE);
    }
    let device = match open() {
        Ok(device) => device,
        Err(error) => {
            eprintln!("{program}: {error:#}");
            return ExitCode::FAILURE;
        }
    };

    let mut report = json!({ "device": device.name, "cases": {} });
    let mut failed = false;
    for (name, measure) in selected {
        match measure(&device.handle, Workload::for_device(device.kind)) {
            Ok(measurement) => report["cases"][name] = measurement.to_json(),
            Err(error) => {
                eprintln!("{program}: {name}: {error:#}");
                report["failures"][name] = format!("{error:#}").into();
                failed = true;
            }
        }
    }
    let printed = print(&report.to_string());
    if failed { ExitCode::FAILURE } else { printed }
}

impl Measurement {
    /// An error that is not finite becomes `null`, which the comparison treats as wrong.
    fn to_json(&self) -> Value {
        let mut entry = json!({ "seconds": self.seconds, "error": self.error });
        if self.shrunk {
            entry["shrunk"] = true.into();
        }
        entry
    }
}

/// `println!` would panic on a closed pipe.
fn print(text: &str) -> ExitCode {
    writeln!(std::io::stdout(), "{text}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
