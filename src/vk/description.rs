//! What the choice of kernels and tiles needs to know of a device. No other place names a card.

use ash::vk::DriverId;

use super::{AdapterKind, Architecture};

/// The figures by which tiles are chosen. They come from the driver where Vulkan has a query for
/// them, and otherwise from a table by [`Architecture`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// The GPU's family.
    pub architecture: Architecture,
    /// What runs workgroups side by side: SMs, CUs, Xe cores or shader cores.
    pub compute_units: u32,
    /// The 32-bit registers that an invocation can have before the compiler spills.
    pub registers: u32,
    /// Whether a subgroup's registers are fixed, so that a narrower one has more for each
    /// invocation. The compiler then picks the widest that does not spill, if it is left free to.
    pub(crate) varies_subgroups: bool,
    /// `ROLLED_K` of `include/rolled_k.glsl`.
    pub(crate) rolled_k: bool,
    /// `None` if the built-in kernels are not to use cooperative matrices.
    pub(crate) matrix_units: Option<MatrixUnits>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MatrixUnits {
    /// The subgroup size of the built-in kernels on cooperative matrices.
    pub subgroup_size: u32,
    /// M, N and K of the family's fragments, and the invocations that share one. Only estimates of
    /// registers use these, so that they hold where the family is imitated.
    pub usual_shape: [u32; 3],
    pub usual_lanes: u32,
    /// How many invocations hold each element of A and of B.
    pub operand_copies: u32,
    /// About how many registers a kernel needs beside its fragments and prefetches: for addresses,
    /// indices and the compiler's temporaries.
    pub other_registers: u32,
    /// The subgroups of a GEMM's workgroup along M and N. They give a square tile and 128
    /// invocations.
    pub gemm_subgroups: [u32; 2],
    /// Whether each element of a fragment is known to belong to one invocation, in a layout that the
    /// kernels which fill fragments element by element have been run on.
    pub has_known_layout: bool,
}

const NVIDIA: MatrixUnits = MatrixUnits {
    subgroup_size: 32,
    usual_shape: [16; 3],
    usual_lanes: 32,
    operand_copies: 1,
    other_registers: 32,
    gemm_subgroups: [2, 2],
    has_known_layout: false,
};
/// In wave32. RDNA 4 has one copy, and so some registers to spare.
const RDNA3: MatrixUnits = MatrixUnits { operand_copies: 2, ..NVIDIA };
const XE2: MatrixUnits = MatrixUnits {
    subgroup_size: 16,
    usual_shape: [8, 16, 16],
    usual_lanes: 16,
    other_registers: 44,
    gemm_subgroups: [4, 2],
    ..NVIDIA
};

impl MatrixUnits {
    /// The registers that an invocation needs to hold its share of a fragment of A and of B just once.
    pub fn packed_registers(&self) -> [u32; 2] {
        let [m, n, k] = self.usual_shape;
        [m, n].map(|side| side * k / 2 / self.usual_lanes)
    }

    /// The registers of an invocation that a fragment takes: of A, of B, and of `f32` sums.
    pub fn fragment_registers(&self) -> [u32; 3] {
        let ([a, b], [m, n, _]) = (self.packed_registers(), self.usual_shape);
        [a * self.operand_copies, b * self.operand_copies, m * n / self.usual_lanes]
    }

    /// The subgroups of a workgroup of 128 invocations.
    pub fn subgroups(&self) -> u32 {
        self.gemm_subgroups[0] * self.gemm_subgroups[1]
    }
}

impl Description {
    /// A low estimate of the cache that all compute units share, for which Vulkan has no query.
    #[cfg(feature = "field")]
    pub(crate) fn l2_bytes(&self) -> u64 {
        let is_large = self.architecture == Architecture::Nvidia && self.compute_units >= 100;
        if is_large { 40 << 20 } else { 4 << 20 }
    }

    /// A common card of the family, or its integrated GPU.
    fn typical(architecture: Architecture, kind: AdapterKind) -> Self {
        use Architecture::*;
        let ([discrete, integrated], registers, matrix_units) = match architecture {
            Nvidia => ([48, 16], 255, Some(NVIDIA)),
            Rdna2 => ([40, 8], 256, None),
            Rdna3 => ([60, 12], 256, Some(RDNA3)),
            // In SIMD8. The A-series has matrix units, whose 8 × 8 × 16 tiles no kernel takes.
            Xe => ([32, 6], 128, None),
            Xe2 => ([20, 8], 128, Some(XE2)),
            Adreno => ([6, 6], 192, None),
            Apple => ([10, 10], 128, None),
            Other => ([32, 8], 128, None),
        };
        Self {
            architecture,
            compute_units: if kind == AdapterKind::Discrete { discrete } else { integrated },
            registers,
            varies_subgroups: matches!(architecture, Xe | Xe2),
            rolled_k: matches!(architecture, Xe | Xe2),
            matrix_units,
        }
    }

    pub(super) fn new(
        architecture: Architecture,
        kind: AdapterKind,
        driver: DriverId,
        compute_units: Option<u32>,
    ) -> Self {
        if driver == DriverId::MESA_LLVMPIPE {
            // Its speed hardly depends on tiles. As an H200, it tests the choices made for one.
            let matrix_units = MatrixUnits { subgroup_size: 8, has_known_layout: true, ..NVIDIA };
            let large = Self::typical(Architecture::Nvidia, kind);
            return Self {
                architecture,
                compute_units: 132,
                matrix_units: Some(matrix_units),
                ..large
            };
        }
        let typical = Self::typical(architecture, kind);
        let has_known_layout = driver == DriverId::NVIDIA_PROPRIETARY;
        Self {
            compute_units: compute_units
                .filter(|&count| count > 0)
                .unwrap_or(typical.compute_units),
            matrix_units: typical
                .matrix_units
                .map(|units| MatrixUnits { has_known_layout, ..units }),
            ..typical
        }
    }

    /// A discrete card of `architecture`, as far as this device can run what that one would choose.
    /// The subgroup sizes and the fragments' shape stay this device's own.
    pub(crate) fn imitating(self, architecture: Architecture) -> Self {
        let other = Self::typical(architecture, AdapterKind::Discrete);
        let matrix_units = (self.matrix_units.zip(other.matrix_units))
            .map(|(own, other)| MatrixUnits { subgroup_size: own.subgroup_size, ..other });
        Self { matrix_units, ..other }
    }

    /// Whether kernels that are fastest with some 200 registers need smaller tiles here.
    pub(crate) fn is_short_of_registers(&self) -> bool {
        self.registers <= 128
    }

    /// How many of something fill the device, if `per_unit` fill one compute unit. The units are
    /// rounded to a power of two, so that work which is split by this divides evenly.
    pub(crate) fn filling(&self, per_unit: usize) -> usize {
        per_unit << (self.compute_units * 3 / 2).ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queried_compute_units_replace_the_tables() {
        let on = |kind, units| {
            Description::new(Architecture::Rdna3, kind, DriverId::MESA_RADV, units).compute_units
        };
        assert_eq!(on(AdapterKind::Discrete, Some(96)), 96);
        assert_eq!(on(AdapterKind::Discrete, Some(0)), on(AdapterKind::Discrete, None));
        assert!(on(AdapterKind::Integrated, None) < on(AdapterKind::Discrete, None));
    }

    #[test]
    fn filling_rounds_to_the_nearest_power_of_two() {
        let any = Description::typical(Architecture::Other, AdapterKind::Other);
        let filling = |compute_units| Description { compute_units, ..any }.filling(2);
        assert_eq!([1, 6, 20, 108, 132].map(filling), [2, 16, 32, 256, 256]);
    }
}
