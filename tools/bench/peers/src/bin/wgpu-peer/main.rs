//! The benchmark cases on wgpu's Vulkan backend.

#![forbid(unsafe_code)]

mod cases;
mod device;

fn main() -> std::process::ExitCode {
    vkiln_bench_peers::harness::main("wgpu-peer", cases::ALL, device::Device::open)
}
