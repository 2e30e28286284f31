//! The benchmark cases on Vulkan with no runtime in the way: the floor that vkiln is held against.

mod buffer;
mod cases;
mod commands;
mod device;
mod pipeline;

fn main() -> std::process::ExitCode {
    vkiln_bench_peers::harness::main("raw-vulkan", cases::ALL, device::Device::open)
}
