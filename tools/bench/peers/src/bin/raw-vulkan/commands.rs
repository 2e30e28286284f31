//! Recording, submitting and waiting.
//!
//! A submission is waited for before it returns, so nothing is ever pending when a caller has
//! control, and no barrier is needed between two submissions.

use anyhow::{Result, ensure};
use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use vkiln_bench_peers::workload;

use crate::buffer::Buffer;
use crate::device::Device;
use crate::pipeline::{AddParams, AddPipeline};

/// One command buffer and its fence.
pub struct Commands<'d> {
    device: &'d Device,
    pool: vk::CommandPool,
    raw: vk::CommandBuffer,
    fence: vk::Fence,
}

/// A finished recording. It borrows the buffers and the pipeline that it uses.
pub struct Recording<'r>(&'r Commands<'r>);

impl<'d> Commands<'d> {
    pub fn new(device: &'d Device) -> Result<Self> {
        // Filled in step by step, so that `Drop` frees what an early return leaves.
        let mut commands =
            Self { device, pool: <_>::default(), raw: <_>::default(), fence: <_>::default() };
        let pool = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(device.queue_family);
        // SAFETY: the family is the device's own, and the pool exists before it is used.
        unsafe {
            commands.pool = device.raw.create_command_pool(&pool, None)?;
            let one = vk::CommandBufferAllocateInfo::default()
                .command_pool(commands.pool)
                .command_buffer_count(1);
            commands.raw = device.raw.allocate_command_buffers(&one)?[0];
            commands.fence = device.raw.create_fence(&<_>::default(), None)?;
        }
        Ok(commands)
    }

    /// Records `launches` of sum = a + b, each ordered after the last. `sum` may be an input.
    pub fn record_adds<'r>(
        &'r mut self,
        pipeline: &'r AddPipeline,
        [sum, a, b]: [&'r Buffer; 3],
        launches: usize,
    ) -> Result<Recording<'r>> {
        ensure!(a.len == sum.len && b.len == sum.len, "add: the lengths differ");
        let vectors = u32::try_from(sum.len / 4)?;
        let params =
            AddParams { a: a.address, b: b.address, sum: sum.address, vectors, padding: 0 };
        let [width, height] = workload::grid(sum.len);
        let (device, stage) = (&self.device.raw, vk::ShaderStageFlags::COMPUTE);
        // SAFETY: the command buffer is not pending, and the shader stays below `vectors`, which
        // all three buffers hold.
        unsafe {
            device.begin_command_buffer(self.raw, &<_>::default())?;
            device.cmd_bind_pipeline(self.raw, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
            let constants = bytemuck::bytes_of(&params);
            device.cmd_push_constants(self.raw, pipeline.layout, stage, 0, constants);
            for launch in 0..launches {
                if launch > 0 {
                    self.barrier(
                        (Stage::COMPUTE_SHADER, Access::SHADER_WRITE),
                        (Stage::COMPUTE_SHADER, Access::SHADER_READ | Access::SHADER_WRITE),
                    );
                }
                device.cmd_dispatch(self.raw, width, height, 1);
            }
            device.end_command_buffer(self.raw)?;
        }
        Ok(Recording(self))
    }

    /// Records a copy of a whole buffer, after which the host may read the result.
    pub fn record_copy<'r>(
        &'r mut self,
        from: &'r Buffer,
        to: &'r Buffer,
    ) -> Result<Recording<'r>> {
        ensure!(from.len == to.len && from.raw != to.raw, "copy: needs two buffers of one length");
        let device = &self.device.raw;
        let region = vk::BufferCopy::default().size(from.bytes());
        // SAFETY: the command buffer is not pending, and the region lies in two distinct buffers.
        unsafe {
            device.begin_command_buffer(self.raw, &<_>::default())?;
            device.cmd_copy_buffer(self.raw, from.raw, to.raw, &[region]);
            self.barrier(
                (Stage::TRANSFER, Access::TRANSFER_WRITE),
                (Stage::HOST, Access::HOST_READ),
            );
            device.end_command_buffer(self.raw)?;
        }
        Ok(Recording(self))
    }

    /// # Safety
    /// The command buffer is recording, and each access is one that its stage supports.
    unsafe fn barrier(&self, from: (Stage, Access), to: (Stage, Access)) {
        let memory = [vk::MemoryBarrier::default().src_access_mask(from.1).dst_access_mask(to.1)];
        let (device, flags) = (&self.device.raw, vk::DependencyFlags::empty());
        // SAFETY: the caller's contract.
        unsafe { device.cmd_pipeline_barrier(self.raw, from.0, to.0, flags, &memory, &[], &[]) }
    }
}

impl Drop for Commands<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing is pending, and null handles are ignored.
        unsafe {
            self.device.raw.destroy_fence(self.fence, None);
            self.device.raw.destroy_command_pool(self.pool, None);
        }
    }
}

impl Recording<'_> {
    /// Submits, and spins until the device is done: waking from sleep costs more than a small add.
    pub fn run(&self) -> Result<()> {
        let Commands { device, raw, fence, .. } = *self.0;
        let buffers = [raw];
        let submission = vk::SubmitInfo::default().command_buffers(&buffers);
        // SAFETY: the command buffer is executable, what it uses is borrowed, the fence is
        // unsignalled, and only this thread uses the queue.
        unsafe {
            device.raw.queue_submit(device.queue, &[submission], fence)?;
            while !device.raw.get_fence_status(fence)? {
                std::hint::spin_loop();
            }
            Ok(device.raw.reset_fences(&[fence])?)
        }
    }
}
