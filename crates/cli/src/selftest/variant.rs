//! The ways to set up one device so that, together, they reach every kernel that it can run.

use vkiln::{Adapter, ContextConfig, Features};

use super::case::Case;

pub struct Variant {
    pub name: &'static str,
    pub about: &'static str,
    pub configure: fn(ContextConfig) -> ContextConfig,
    /// Whether a case belongs here. One that would only repeat its `native` run does not.
    pub takes: fn(&Case) -> bool,
    /// Whether each result is checked again from a graph, if the operator can be captured.
    pub replays: bool,
    pub skip_reason: fn(&Adapter) -> Option<&'static str>,
}

/// The two that take most cases are neighbours, so that they can run side by side.
pub static VARIANTS: [Variant; 4] = [
    Variant {
        name: "native",
        about: "the device as it is",
        configure: |config| config,
        takes: |_| true,
        replays: false,
        skip_reason: |_| None,
    },
    Variant {
        name: "minimal",
        about: "no optional feature, and the least limits that Vulkan allows",
        configure: |config| config.disable(Features::all()).minimum_limits(true),
        takes: |case| !case.native_only,
        replays: false,
        skip_reason: |_| None,
    },
    Variant {
        name: "no-matrices",
        about: "without cooperative matrices",
        configure: |config| config.disable(Features::COOPERATIVE_MATRIX),
        takes: |case| case.matrix_kernel.is_some(),
        replays: false,
        skip_reason: |adapter| {
            let lacks = !adapter.features().contains(Features::COOPERATIVE_MATRIX);
            lacks.then_some("the device has no cooperative matrices to turn off")
        },
    },
    Variant {
        name: "split",
        about: "grids cut into many dispatches, directly and from a graph",
        // A few workgroups of the lightest kernels, and single ones of the others.
        configure: |config| config.work_limit(1 << 16),
        takes: |case| case.splits,
        replays: true,
        skip_reason: |_| None,
    },
];

impl Variant {
    pub fn name_of(&self, case: &Case) -> String {
        format!("{}/{}", self.name, case.name)
    }
}
