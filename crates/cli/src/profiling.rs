//! `--profile` and `--trace`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use vkiln::Profile;

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Options {
    /// Print the device's time by kernel
    #[arg(long)]
    pub profile: bool,
    /// Write a Chrome trace of the device's work, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Options {
    /// Whether either option needs the profiler.
    pub fn wanted(&self) -> bool {
        self.profile || self.trace.is_some()
    }

    /// Fails now, and not after the work, if the trace has nowhere to go.
    pub fn check(&self) -> Result<()> {
        self.trace.as_deref().map_or(Ok(()), |path| {
            let probe = tempfile::tempfile_in(folder_of(path));
            probe.map(drop).map_err(|error| cannot_write(path, &error))
        })
    }

    /// Writes the trace if one was asked for, with each titled profile as a process of its own.
    pub fn save_trace(&self, profiles: &[(String, Profile)]) -> Result<()> {
        let Some(path) = &self.trace else { return Ok(()) };
        write_trace(path, profiles).map_err(|error| cannot_write(path, &error))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path, error: &std::io::Error) -> Failure {
    Failure::Failed(format!("cannot write {}: {error}", path.display()))
}

fn write_trace(path: &Path, profiles: &[(String, Profile)]) -> std::io::Result<()> {
    let mut events = Vec::new();
    for (process, (title, profile)) in profiles.iter().enumerate() {
        let mut trace: Value = serde_json::from_str(&profile.to_chrome_trace())?;
        for event in trace["traceEvents"].as_array_mut().into_iter().flatten() {
            event["pid"] = process.into();
            if event["name"] == "process_name" {
                event["args"]["name"] = title.as_str().into();
            }
            events.push(event.take());
        }
    }
    // A rename makes the file appear whole or not at all. `create_new` gives it the usual
    // permissions.
    let mut file = tempfile::Builder::new()
        .make_in(folder_of(path), |path| std::fs::File::create_new(path))?;
    let mut writer = BufWriter::new(&mut file);
    serde_json::to_writer(&mut writer, &json!({ "traceEvents": events }))?;
    writer.flush()?;
    drop(writer);
    file.persist(path)?;
    Ok(())
}
