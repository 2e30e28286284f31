//! The ways to set up one device so that, together, they reach every kernel that it can run.

use vkiln::{Adapter, Architecture, ContextConfig, Features};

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
pub static VARIANTS: [Variant; 13] = [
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
        skip_reason: lacks_matrices,
    },
    Variant {
        name: "plain-matrices",
        about: "with cooperative matrices, but no reductions or conversions of them",
        configure: |config| config.disable(Features::MATRIX_OPERATIONS),
        takes: |case| case.matrix_kernel == Some("attention_coopmat"),
        replays: false,
        skip_reason: lacks_matrices,
    },
    Variant {
        name: "no-narrow-storage",
        about: "without 8-bit and 16-bit storage",
        configure: |config| config.disable(Features::STORAGE_8 | Features::STORAGE_16),
        takes: has_mixed_modules,
        replays: false,
        skip_reason: |_| None,
    },
    Variant {
        name: "narrow-storage-alone",
        about: "without subgroup operations and float atomics",
        configure: |config| config.disable(Features::SUBGROUPS | Features::ATOMIC_ADD_F32),
        // Attention on matrix units needs subgroups too, and has to make way for another kernel.
        takes: |case| has_mixed_modules(case) || case.group() == "attention/f16-gqa-packed",
        replays: false,
        skip_reason: |_| None,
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
    Variant {
        name: "like-rdna3",
        about: "the kernels and tiles that AMD's RDNA 3 and 4 would choose",
        configure: |config| config.imitate(Architecture::Rdna3),
        takes: has_matrix_tiles,
        replays: false,
        skip_reason: lacks_matrices,
    },
    Variant {
        name: "like-xe2",
        about: "the kernels and tiles that Intel's Xe2 would choose",
        configure: |config| config.imitate(Architecture::Xe2),
        takes: has_matrix_tiles,
        replays: false,
        skip_reason: lacks_matrices,
    },
    Variant {
        name: "like-rdna2",
        about: "the kernels and tiles that AMD's RDNA 2 would choose",
        configure: |config| config.imitate(Architecture::Rdna2),
        takes: has_plain_tiles,
        replays: false,
        skip_reason: |_| None,
    },
    Variant {
        name: "like-xe",
        about: "the kernels and tiles that Intel's Iris Xe and Arc A-series would choose",
        configure: |config| config.imitate(Architecture::Xe),
        takes: has_plain_tiles,
        replays: false,
        skip_reason: |_| None,
    },
    Variant {
        name: "like-adreno",
        about: "the kernels and tiles that Adreno would choose",
        configure: |config| config.imitate(Architecture::Adreno),
        takes: has_plain_tiles,
        replays: false,
        skip_reason: |_| None,
    },
    Variant {
        name: "like-apple",
        about: "the kernels and tiles that Apple's GPUs would choose",
        configure: |config| config.imitate(Architecture::Apple),
        takes: has_plain_tiles,
        replays: false,
        skip_reason: |_| None,
    },
];

fn lacks_matrices(adapter: &Adapter) -> Option<&'static str> {
    let lacks = !adapter.features().contains(Features::COOPERATIVE_MATRIX);
    lacks.then_some("the device has no cooperative matrices")
}

/// Whether its kernels have modules for some features without others, which neither `native` nor
/// `minimal` picks.
fn has_mixed_modules(case: &Case) -> bool {
    ["scatter/f32", "scatter/f16", "field/grid", "quantized/gemv"].contains(&case.group())
}

/// Whether it reaches the plain kernels whose tiles, splits or subgroups follow from the description.
fn has_plain_tiles(case: &Case) -> bool {
    let groups = [
        "attention-gradients/f32-bias",
        "attention/f32-gqa-apart",
        "attention/f32-gqa-decode",
        "attention/f32-split-kv",
        "conv/depthwise-large-last",
        "conv/methods-last",
        "matmul/f32-each-kernel-tn-aligned",
        "matmul/f32-split-k",
        "quantized/gemv-each-kernel",
        "reduce/each-kernel",
        "softmax/each-kernel",
    ];
    groups.contains(&case.group())
}

/// Likewise, the kernels on cooperative matrices.
fn has_matrix_tiles(case: &Case) -> bool {
    let starts = [
        "attention/f16-causal/67",
        "attention/f16-each-kernel",
        "attention/f16-gqa",
        "attention/f16-padding-each-kernel",
        "attention/kv-cache-each-kernel",
        "conv/methods-last",
        "field/fused-shapes",
        "matmul-into/weights",
        "matmul/bf16-each-kernel-nt",
        "matmul/f16-each-kernel",
        "matmul/f16-split-k",
        "quantized/gemm-each-kernel",
        "quantized/q4_k/",
        "weights/",
    ];
    starts.iter().any(|start| case.name.starts_with(start))
}

impl Variant {
    pub fn name_of(&self, case: &Case) -> String {
        format!("{}/{}", self.name, case.name)
    }
}
