//! `--profile` and `--trace`.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};
use vkiln::{Context, Profile};

use crate::console::print;
use crate::failure::Result;
use crate::file;

#[derive(clap::Args)]
pub struct Options {
    /// Print the device's time by kernel
    #[arg(long)]
    pub profile: bool,
    /// Write a Chrome trace of the device's work, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

impl Options {
    /// Whether either option needs the profiler.
    pub fn wanted(&self) -> bool {
        self.profile || self.trace.is_some()
    }

    /// Fails now, and not after the work, if the trace has nowhere to go.
    pub fn check(&self) -> Result<()> {
        self.trace.as_deref().map_or(Ok(()), file::check_writable)
    }

    /// Runs `work`, and then reports on it as the options ask.
    pub fn around<T>(
        &self,
        context: &Context,
        title: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if !self.wanted() {
            return work();
        }
        context.start_profiling()?;
        let (result, profile) = (work()?, context.stop_profiling()?);
        if self.profile {
            print(&profile)?;
        }
        self.save_trace(&[(title.into(), profile)]).map(|()| result)
    }

    /// Writes the trace if one was asked for, with each titled profile as a process of its own.
    pub fn save_trace(&self, profiles: &[(String, Profile)]) -> Result<()> {
        let Some(path) = &self.trace else { return Ok(()) };
        file::write(path, |file| write_trace(file, profiles))
    }
}

fn write_trace(file: &mut dyn Write, profiles: &[(String, Profile)]) -> std::io::Result<()> {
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
    Ok(serde_json::to_writer(file, &json!({ "traceEvents": events }))?)
}
