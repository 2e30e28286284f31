//! The pipeline of shaders/add.comp.

use anyhow::Result;
use ash::vk;

use crate::device::Device;

const SPIRV: &[u8] = include_bytes!("../../../../shaders/spirv/add.spv");

/// The shader's push constants.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct AddParams {
    pub a: vk::DeviceAddress,
    pub b: vk::DeviceAddress,
    pub sum: vk::DeviceAddress,
    pub vectors: u32,
    pub padding: u32,
}

/// Computes sum = a + b.
pub struct AddPipeline<'d> {
    device: &'d Device,
    module: vk::ShaderModule,
    pub layout: vk::PipelineLayout,
    pub raw: vk::Pipeline,
}

impl<'d> AddPipeline<'d> {
    pub fn new(device: &'d Device) -> Result<Self> {
        // Filled in step by step, so that `Drop` frees what an early return leaves.
        let mut add =
            Self { device, module: <_>::default(), layout: <_>::default(), raw: <_>::default() };
        let words = ash::util::read_spv(&mut std::io::Cursor::new(SPIRV))?;
        let module = vk::ShaderModuleCreateInfo::default().code(&words);
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(size_of::<AddParams>() as u32)];
        let layout = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&ranges);
        // SAFETY: the SPIR-V targets Vulkan 1.2 and needs only buffer addresses, which the device
        // has, and the layout covers its push constants.
        unsafe {
            add.module = device.raw.create_shader_module(&module, None)?;
            add.layout = device.raw.create_pipeline_layout(&layout, None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(add.module)
                .name(c"main");
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(add.layout);
            let made = device.raw.create_compute_pipelines(<_>::default(), &[info], None);
            add.raw = made.map_err(|(_, error)| error)?[0];
        }
        Ok(add)
    }
}

impl Drop for AddPipeline<'_> {
    fn drop(&mut self) {
        // SAFETY: submissions are waited for before they return, and null handles are ignored.
        unsafe {
            self.device.raw.destroy_pipeline(self.raw, None);
            self.device.raw.destroy_pipeline_layout(self.layout, None);
            self.device.raw.destroy_shader_module(self.module, None);
        }
    }
}
