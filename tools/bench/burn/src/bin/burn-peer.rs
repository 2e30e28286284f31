//! The cases on Burn's own Vulkan backend, with fusion and autotune.
#![recursion_limit = "256"]

use burn::backend::wgpu::{WgpuDevice, graphics, init_setup};
use burn::backend::{Autodiff, Vulkan};

fn main() -> std::process::ExitCode {
    let open = || {
        let setup = init_setup::<graphics::Vulkan>(&WgpuDevice::default(), Default::default());
        setup.adapter.get_info().name
    };
    vkiln_bench_burn::main::<Autodiff<Vulkan>>(open, |_| None, |_| {})
}
