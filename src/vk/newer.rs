//! The parts of extensions that are newer than ash's headers.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use ash::vk;

use super::instance::Instance;

pub(super) const BFLOAT16: &CStr = c"VK_KHR_shader_bfloat16";
pub(super) const COOPERATIVE_MATRIX_2: &CStr = c"VK_NV_cooperative_matrix2";
pub(super) const BFLOAT16_COMPONENT: vk::ComponentTypeKHR =
    vk::ComponentTypeKHR::from_raw(1_000_141_000);

/// Declares a struct that starts with Vulkan's type tag and chain pointer.
macro_rules! tagged {
    ($(#[$doc:meta])* $name:ident = $tag:literal { $($field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub(super) struct $name {
            s_type: vk::StructureType,
            p_next: *mut c_void,
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                let s_type = vk::StructureType::from_raw($tag);
                Self { s_type, p_next: null_mut(), $($field: Default::default(),)* }
            }
        }
    };
}

tagged! {
    /// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
    Bfloat16Features = 1_000_141_000 {
        types: vk::Bool32,
        dot_product: vk::Bool32,
        cooperative_matrix: vk::Bool32,
    }
}

tagged! {
    /// `VkPhysicalDeviceCooperativeMatrix2FeaturesNV`.
    Matrix2Features = 1_000_593_000 {
        workgroup_scope: vk::Bool32,
        flexible_dimensions: vk::Bool32,
        reductions: vk::Bool32,
        conversions: vk::Bool32,
        per_element_operations: vk::Bool32,
        tensor_addressing: vk::Bool32,
        block_loads: vk::Bool32,
    }
}

tagged! {
    /// `VkCooperativeMatrixFlexibleDimensionsPropertiesNV`.
    FlexibleDimensions = 1_000_593_001 {
        granularity: [u32; 3],
        types: [vk::ComponentTypeKHR; 4],
        saturates: vk::Bool32,
        scope: vk::ScopeKHR,
        invocations: u32,
    }
}

tagged! {
    /// `VkPhysicalDeviceCooperativeMatrix2PropertiesNV`.
    Matrix2Properties = 1_000_593_002 {
        max_invocations: u32,
        max_dimension: u32,
        reserved_shared_memory: u32,
    }
}

// SAFETY: each has the layout of the struct that it names, which Vulkan allows in that chain.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Matrix2Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsPhysicalDeviceProperties2 for Matrix2Properties {}

/// The granularities of matrices of any size, on a device that offers [`COOPERATIVE_MATRIX_2`].
pub(super) fn flexible_dimensions(
    instance: &Instance,
    device: vk::PhysicalDevice,
) -> Vec<FlexibleDimensions> {
    type Query = unsafe extern "system" fn(
        vk::PhysicalDevice,
        *mut u32,
        *mut FlexibleDimensions,
    ) -> vk::Result;
    let name = c"vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV";
    // SAFETY: the function of that name has that signature, and writes at most `count` structs.
    unsafe {
        let found = instance.entry.get_instance_proc_addr(instance.raw.handle(), name.as_ptr());
        let Some(query) = std::mem::transmute::<vk::PFN_vkVoidFunction, Option<Query>>(found)
        else {
            return Vec::new();
        };
        let mut count = 0;
        if query(device, &mut count, null_mut()) != vk::Result::SUCCESS {
            return Vec::new();
        }
        let mut all = vec![FlexibleDimensions::default(); count as usize];
        let complete = query(device, &mut count, all.as_mut_ptr()) == vk::Result::SUCCESS;
        all.truncate(if complete { count as usize } else { 0 });
        all
    }
}
