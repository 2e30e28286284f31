//! `--profile` and `--trace`.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};
use vkiln::{Context, Profile};

use crate::console::{self, print_lines};
use crate::failure::Result;
use crate::file::{self, Claims};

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

    /// Fails now, and not after the work, if the trace has nowhere to go or would replace one of
    /// `files`. Results are then held back until the trace is saved.
    pub fn prepare(&self, files: &mut Claims) -> Result<()> {
        if let Some(path) = &self.trace {
            files.output(path)?;
            console::hold_results();
        }
        Ok(())
    }

    /// Runs `work`, under the profiler if either option needs it.
    pub fn measure<T>(
        &self,
        context: &Context,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Option<Profile>)> {
        if !self.wanted() {
            return Ok((work()?, None));
        }
        context.start_profiling()?;
        Ok((work()?, Some(context.stop_profiling()?)))
    }

    /// Saves and prints what [`measure`](Self::measure) found. Save the command's other files first.
    pub fn report(&self, title: &str, profile: Option<Profile>) -> Result<()> {
        self.report_beside(title, profile, false)
    }

    /// The same, but with the table on stderr if stdout `has_json`.
    pub fn report_beside(
        &self,
        title: &str,
        profile: Option<Profile>,
        has_json: bool,
    ) -> Result<()> {
        let Some(profile) = profile else { return Ok(()) };
        let table = self.profile.then(|| profile.to_string());
        self.save_trace(&[(title.into(), profile)])?;
        match table {
            Some(table) if has_json => console::note_lines(table),
            Some(table) => print_lines(table)?,
            None => {}
        }
        Ok(())
    }

    /// Writes the trace if one was asked for, with each titled profile as a process of its own.
    pub fn save_trace(&self, profiles: &[(String, Profile)]) -> Result<()> {
        let Some(path) = &self.trace else { return Ok(()) };
        file::write(path, |file| write_trace(file, profiles))?;
        console::release_results()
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
