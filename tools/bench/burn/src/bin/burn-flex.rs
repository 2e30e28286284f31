//! The cases on Burn's CPU backend, whose values settle a difference between the other two.

fn main() -> std::process::ExitCode {
    vkiln_bench_burn::main::<burn::backend::Autodiff<burn_flex::Flex>>(
        || "CPU".into(),
        |_| None,
        |_| {},
    )
}
