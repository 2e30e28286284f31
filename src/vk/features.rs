//! Optional device features: their public names, and where each sits in Vulkan's structs.

use std::ffi::CStr;

use ash::{ext, khr, vk};

use super::newer;

bitflags::bitflags! {
    /// Optional abilities of a device. Every operator works without any of them.
    ///
    /// [`ContextConfig::disable`](crate::ContextConfig::disable) masks them, so that one machine
    /// can test the paths of lesser devices.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Features: u64 {
        /// 8-bit values in buffers.
        const STORAGE_8 = 1 << 0;
        /// 16-bit values in buffers.
        const STORAGE_16 = 1 << 1;
        /// 16-bit float arithmetic.
        const FLOAT_16 = 1 << 2;
        /// 64-bit float arithmetic.
        const FLOAT_64 = 1 << 3;
        /// 8-bit integer arithmetic.
        const INT_8 = 1 << 4;
        /// 16-bit integer arithmetic.
        const INT_16 = 1 << 5;
        /// 64-bit integer arithmetic.
        const INT_64 = 1 << 6;
        /// Subgroup vote, ballot, shuffle and arithmetic.
        const SUBGROUPS = 1 << 7;
        /// Pipelines can ask for full subgroups.
        const FULL_SUBGROUPS = 1 << 8;
        /// The Vulkan memory model.
        const MEMORY_MODEL = 1 << 9;
        /// `VK_KHR_cooperative_matrix`: tensor cores.
        const COOPERATIVE_MATRIX = 1 << 10;
        /// Atomic addition of `f32` in buffers.
        const ATOMIC_ADD_F32 = 1 << 11;
        /// Atomics on 64-bit integers in buffers.
        const ATOMIC_INT_64 = 1 << 12;
        /// `layout(scalar)` blocks.
        const SCALAR_LAYOUT = 1 << 13;
        /// Storage images of one and two channels narrower than 32 bits.
        const EXTENDED_IMAGE_FORMATS = 1 << 14;
        /// Writing to a storage image whose format the shader does not declare.
        const IMAGE_WRITE_WITHOUT_FORMAT = 1 << 15;
        /// Workgroup sizes given by `LocalSizeId`, as SPIR-V for Vulkan 1.3 does.
        const LOCAL_SIZE_ID = 1 << 16;
        /// `VK_KHR_shader_bfloat16`: `bf16` values, and cooperative matrices of them.
        const BF16_MATRICES = 1 << 17;
        /// Of `VK_NV_cooperative_matrix2`: conversions, reductions and functions of each element.
        const MATRIX_OPERATIONS = 1 << 18;
        /// Of `VK_NV_cooperative_matrix2`: matrices that a workgroup holds, and tensor addressing.
        const WORKGROUP_MATRICES = 1 << 19;
        /// The barriers of Vulkan 1.3, which cost the host less.
        const SYNCHRONIZATION_2 = 1 << 20;
        /// Dot products of four bytes, of Vulkan 1.3.
        const INTEGER_DOT_PRODUCT = 1 << 21;
    }
}

impl Features {
    pub(crate) const OF_MATRIX_2: Self = Self::MATRIX_OPERATIONS.union(Self::WORKGROUP_MATRICES);

    /// Drops the features whose prerequisites are missing.
    pub(super) fn consistent(mut self) -> Self {
        let for_matrices =
            Self::STORAGE_16 | Self::FLOAT_16 | Self::FULL_SUBGROUPS | Self::MEMORY_MODEL;
        if !self.contains(for_matrices) {
            self -= Self::COOPERATIVE_MATRIX;
        }
        if !self.contains(Self::COOPERATIVE_MATRIX) {
            self -= Self::BF16_MATRICES | Self::OF_MATRIX_2;
        }
        if !self.contains(Self::MATRIX_OPERATIONS | Self::LOCAL_SIZE_ID) {
            self -= Self::OF_MATRIX_2;
        }
        if !self.contains(Self::INT_16) {
            self -= Self::BF16_MATRICES;
        }
        if !self.contains(Self::INT_64) {
            self -= Self::ATOMIC_INT_64;
        }
        self
    }

    /// The flags' names in lower case, as in `float-16, subgroups`.
    pub(crate) fn names(self) -> String {
        let names = self.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"));
        names.collect::<Vec<_>>().join(", ")
    }
}

/// The device extension behind some features, and the first validation layer that knows it.
pub(super) const EXTENSIONS: [(Features, &CStr, u32); 4] = [
    (
        Features::COOPERATIVE_MATRIX,
        khr::cooperative_matrix::NAME,
        vk::make_api_version(0, 1, 3, 255),
    ),
    (Features::ATOMIC_ADD_F32, ext::shader_atomic_float::NAME, vk::make_api_version(0, 1, 2, 148)),
    (Features::BF16_MATRICES, newer::BFLOAT16, vk::make_api_version(0, 1, 4, 311)),
    (Features::OF_MATRIX_2, newer::COOPERATIVE_MATRIX_2, vk::make_api_version(0, 1, 3, 300)),
];

/// Vulkan's feature structs. The same value serves to query and to enable.
#[derive(Default)]
pub(super) struct FeatureStructs {
    pub core: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    pub v12: vk::PhysicalDeviceVulkan12Features<'static>,
    v13: vk::PhysicalDeviceVulkan13Features<'static>,
    matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    atomic: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    bfloat: newer::Bfloat16Features,
    matrix2: newer::Matrix2Features,
}

impl FeatureStructs {
    fn switches(&mut self) -> impl Iterator<Item = (Features, &mut vk::Bool32)> {
        use Features as F;
        [
            (F::STORAGE_8, &mut self.v12.storage_buffer8_bit_access),
            (F::STORAGE_16, &mut self.v11.storage_buffer16_bit_access),
            (F::FLOAT_16, &mut self.v12.shader_float16),
            (F::FLOAT_64, &mut self.core.shader_float64),
            (F::INT_8, &mut self.v12.shader_int8),
            (F::INT_16, &mut self.core.shader_int16),
            (F::INT_64, &mut self.core.shader_int64),
            (F::FULL_SUBGROUPS, &mut self.v13.subgroup_size_control),
            (F::FULL_SUBGROUPS, &mut self.v13.compute_full_subgroups),
            (F::MEMORY_MODEL, &mut self.v12.vulkan_memory_model),
            (F::MEMORY_MODEL, &mut self.v12.vulkan_memory_model_device_scope),
            (F::COOPERATIVE_MATRIX, &mut self.matrix.cooperative_matrix),
            (F::ATOMIC_ADD_F32, &mut self.atomic.shader_buffer_float32_atomic_add),
            (F::ATOMIC_INT_64, &mut self.v12.shader_buffer_int64_atomics),
            (F::SCALAR_LAYOUT, &mut self.v12.scalar_block_layout),
            (F::EXTENDED_IMAGE_FORMATS, &mut self.core.shader_storage_image_extended_formats),
            (
                F::IMAGE_WRITE_WITHOUT_FORMAT,
                &mut self.core.shader_storage_image_write_without_format,
            ),
            (F::LOCAL_SIZE_ID, &mut self.v13.maintenance4),
            (F::SYNCHRONIZATION_2, &mut self.v13.synchronization2),
            (F::INTEGER_DOT_PRODUCT, &mut self.v13.shader_integer_dot_product),
            (F::BF16_MATRICES, &mut self.bfloat.types),
            (F::BF16_MATRICES, &mut self.bfloat.cooperative_matrix),
            (F::MATRIX_OPERATIONS, &mut self.matrix2.conversions),
            (F::MATRIX_OPERATIONS, &mut self.matrix2.reductions),
            (F::MATRIX_OPERATIONS, &mut self.matrix2.per_element_operations),
            (F::WORKGROUP_MATRICES, &mut self.matrix2.workgroup_scope),
            (F::WORKGROUP_MATRICES, &mut self.matrix2.flexible_dimensions),
            (F::WORKGROUP_MATRICES, &mut self.matrix2.tensor_addressing),
        ]
        .into_iter()
    }

    /// The baseline and `features`, switched on.
    pub fn enabling(features: Features) -> Self {
        let mut this = Self::default();
        this.v12 =
            this.v12.timeline_semaphore(true).buffer_device_address(true).host_query_reset(true);
        this.switches().for_each(|(feature, on)| *on = features.contains(feature).into());
        this
    }

    /// The features that no queried struct rules out.
    pub fn supported(&mut self) -> Features {
        let off = self.switches().filter(|(_, on)| **on == vk::FALSE);
        off.fold(Features::all(), |all, (feature, _)| all - feature)
    }

    /// Links the structs that a device of `api_version` with `extensions` understands.
    pub fn chain(
        &mut self,
        api_version: u32,
        extensions: Features,
    ) -> vk::PhysicalDeviceFeatures2<'_> {
        let mut chain = vk::PhysicalDeviceFeatures2::default()
            .features(self.core)
            .push_next(&mut self.v11)
            .push_next(&mut self.v12);
        if api_version >= vk::API_VERSION_1_3 {
            chain = chain.push_next(&mut self.v13);
        }
        if extensions.contains(Features::COOPERATIVE_MATRIX) {
            chain = chain.push_next(&mut self.matrix);
        }
        if extensions.contains(Features::ATOMIC_ADD_F32) {
            chain = chain.push_next(&mut self.atomic);
        }
        if extensions.contains(Features::BF16_MATRICES) {
            chain = chain.push_next(&mut self.bfloat);
        }
        if extensions.intersects(Features::OF_MATRIX_2) {
            chain = chain.push_next(&mut self.matrix2);
        }
        chain
    }
}
