//! The cases on vkiln. After the case's name, `--profile` prints the time by kernel of five steps, and
//! `--memory` the peak of device memory in bytes.

use burn::backend::Autodiff;
use burn_vkiln::{Vkiln, vkiln};

fn profile(round: &mut dyn FnMut()) -> vkiln::Result<vkiln::Profile> {
    let context = vkiln::context()?;
    context.start_profiling()?;
    round();
    context.stop_profiling()
}

fn main() -> std::process::ExitCode {
    let open = || vkiln::context().map_or_else(|e| e.to_string(), |c| c.adapter().name().into());
    vkiln_bench_burn::main::<Autodiff<Vkiln>>(open, vkiln_bench_burn::fused::case, |round| {
        if std::env::args().any(|argument| argument == "--profile") {
            eprintln!("{}", profile(round).map_or_else(|e| e.to_string(), |all| all.to_string()));
        }
        if let (true, Ok(context)) =
            (std::env::args().any(|argument| argument == "--memory"), vkiln::context())
        {
            println!("{}", context.memory_stats().peak);
        }
    })
}
