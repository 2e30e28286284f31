//! The `vkiln` command line. It uses the library's public API alone.
#![forbid(unsafe_code)]

mod bench;
mod console;
mod engine;
mod failure;
mod field;
mod file;
mod filter;
mod icc;
mod info;
mod interrupt;
mod jpeg;
mod llm;
mod npy;
mod picture;
mod profiling;
mod report;
mod selftest;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use vkiln::Adapter;

use failure::{Failure, Result};

/// Run ONNX models, language models, neural fields and a JPEG encoder on Vulkan devices, and test and measure those.
#[derive(Parser)]
#[command(name = "vkiln", version, after_help = ENVIRONMENT)]
struct Arguments {
    /// The adapter: its number in `vkiln info`, or part of its name [default: the best]
    #[arg(long, global = true, env = "VKILN_DEVICE", value_name = "N|NAME")]
    device: Option<String>,
    #[command(subcommand)]
    command: Command,
}

const ENVIRONMENT: &str = "\
Environment:
  RUST_LOG          what to log: error, warn (the default), info or debug
  VKILN_VALIDATION  Vulkan's validation layer: off (the default), on, or strict to abort on a message
  VKILN_CACHE_DIR   where compiled pipelines and tuned choices are kept; empty for nowhere";

#[derive(Subcommand)]
enum Command {
    /// List the adapters, their limits and their fast paths
    Info(info::Arguments),
    /// Check every kernel variant that the device can run against a host reference
    Selftest(selftest::Arguments),
    /// Time the runtime and the operators, or a language model
    Bench(bench::Arguments),
    /// Write a file on the device, the selftest and a short benchmark, to attach to a bug report
    Report(report::Arguments),
    /// Run an ONNX model or a plan, and time it
    Run(engine::run::Arguments),
    /// Optimise an ONNX model, and save it as a plan
    Build(engine::build::Arguments),
    /// List a model's inputs, outputs and operators, and what is not supported
    Inspect(engine::inspect::Arguments),
    /// Run folders of ONNX test cases, and compare the results
    Check(engine::check::Arguments),
    /// Answer a prompt with a language model, or chat with it
    Generate(llm::generate::Arguments),
    /// Encode images as JPEG
    Jpeg(jpeg::Arguments),
    /// Fit or evaluate a neural field
    #[command(subcommand)]
    Field(field::Command),
}

/// The adapter that `--device` names. It is looked up late, so that wrong usage shows without one.
struct DeviceChoice(Option<String>);

impl DeviceChoice {
    fn adapter(&self) -> Result<Adapter> {
        let choice = self.0.as_deref().filter(|choice| !choice.trim().is_empty());
        Adapter::find(choice.unwrap_or("0")).map_err(|error| match error {
            vkiln::Error::InvalidArgument { .. } => Failure::Usage(error.to_string()),
            _ => error.into(),
        })
    }
}

fn main() -> ExitCode {
    let Arguments { device, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() => help.exit(),
        // clap would repeat an argument as it stands, escape codes and all.
        Err(error) => {
            console::note_lines(error.render().to_string().trim_end());
            return ExitCode::from(failure::USAGE_STATUS);
        }
    };
    console::start_logging();
    let device = DeviceChoice(device);
    let outcome = match command {
        Command::Info(arguments) => info::run(&arguments, &device),
        Command::Selftest(arguments) => selftest::run(&arguments, &device),
        Command::Bench(arguments) => bench::run(&arguments, &device),
        Command::Report(arguments) => report::run(&arguments, &device),
        Command::Run(arguments) => engine::run::run(&arguments, &device),
        Command::Build(arguments) => engine::build::run(&arguments, &device),
        Command::Inspect(arguments) => engine::inspect::run(&arguments, &device),
        Command::Check(arguments) => engine::check::run(&arguments, &device),
        Command::Generate(arguments) => llm::generate::run(&arguments, &device),
        Command::Jpeg(arguments) => jpeg::run(&arguments, &device),
        Command::Field(command) => field::run(&command, &device),
    };
    outcome.and(console::release_results()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    /// A line for each command and for each of its arguments, with the values that it takes.
    fn list(path: &str, command: &clap::Command) -> String {
        let line = |argument: &clap::Arg| {
            let values = argument.get_possible_values();
            let values = Vec::from_iter(values.iter().map(|value| value.get_name())).join("|");
            let short = argument.get_short().map_or(String::new(), |short| format!("-{short} "));
            let need = if argument.is_required_set() { "required" } else { "optional" };
            format!("{path}: {need} {short}{argument} {values}").trim_end().to_owned() + "\n"
        };
        let inner = |inner: &clap::Command| list(&format!("{path} {}", inner.get_name()), inner);
        let commands = command.get_subcommands().filter(|inner| inner.get_name() != "help");
        command.get_arguments().map(line).chain(commands.map(inner)).collect()
    }

    #[test]
    fn the_commands_and_flags_are_those_of_the_listing() {
        let mut command = super::Arguments::command();
        command.build();
        // Found from the package's folder or from the root.
        let path = ["api/vkiln-cli.txt", "../../api/vkiln-cli.txt"]
            [usize::from(!std::path::Path::new("api").is_dir())];
        if std::env::var_os("VKILN_WRITE_DOCS").is_some() {
            std::fs::write(path, list("vkiln", &command)).unwrap();
        }
        let listed = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
        assert_eq!(listed, list("vkiln", &command), "mend what was taken away, and run `make api`");
    }
}
