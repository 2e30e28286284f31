//! Runs operators on a device and a buffer that this program made itself, with ash.
//!
//! The program fills the buffer with a command of its own, vkiln squares it in place, and the
//! program reads it. Timeline semaphores order the three, so the host waits only at the end.

use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, ensure};
use ash::vk::{self, Handle};
use vkiln::interop::{self, ForeignDevice};
use vkiln::{ContextConfig, Tensor};

const LEN: usize = 1024;
const BYTES: u64 = 4 * LEN as u64;

/// What an application has before it calls vkiln.
struct Application {
    entry: ash::Entry,
    instance: ash::Instance,
    physical: vk::PhysicalDevice,
    device: ash::Device,
    family: u32,
    /// vkiln takes this lock too, when it submits.
    queue: Arc<Mutex<vk::Queue>>,
    commands: vk::CommandPool,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    semaphore: vk::Semaphore,
}

fn main() -> Result<()> {
    let app = Application::new()?;
    app.submit(None, 1, |commands| {
        // SAFETY: the command buffer is recording, and the buffer has this size.
        unsafe { app.device.cmd_fill_buffer(commands, app.buffer, 0, BYTES, 3f32.to_bits()) }
    })?;

    let loader = app.entry.static_fn().get_instance_proc_addr as *const _;
    let (instance, device) = (app.instance.handle().as_raw(), app.device.handle().as_raw());
    let foreign =
        ForeignDevice::new(loader, instance, app.physical.as_raw(), device).queue(app.family, 0);
    // SAFETY: the device has the baseline features, the buffer has the four usages, and both
    // outlive the Context. The fill that signals the semaphore is submitted.
    let (context, buffer) = unsafe {
        let context = interop::adopt(&foreign, app.queue.clone(), ContextConfig::default())?;
        let buffer = interop::wrap_buffer::<f32>(&context, app.buffer.as_raw(), 0, LEN, ())?;
        interop::wait_for(&buffer, app.semaphore.as_raw(), 1)?;
        (context, buffer)
    };
    println!("adopted: {}", context.adapter().name());

    let x = Tensor::from_buffer(&buffer, [32, 32])?;
    x.copy_from(&x.matmul(&x)?)?;

    let done = interop::export(&buffer)?;
    let values = app.read_after((vk::Semaphore::from_raw(done.semaphore), done.value))?;
    ensure!(values == [32.0 * 9.0; LEN], "the product is wrong: {:?}", &values[..4]);
    println!("the application's buffer holds {}", values[0]);

    // Everything of vkiln's goes first, and leaves the device as it found it.
    drop((x, buffer, context));
    app.destroy()
}

impl Application {
    fn new() -> Result<Self> {
        // SAFETY: each call takes handles that were just made, and structs that outlive it.
        unsafe {
            let entry = ash::Entry::load()?;
            let info = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
            let instance = entry.create_instance(
                &vk::InstanceCreateInfo::default().application_info(&info),
                None,
            )?;
            let physical = *instance.enumerate_physical_devices()?.first().context("no device")?;
            let families = instance.get_physical_device_queue_family_properties(physical);
            let computes =
                families.iter().position(|f| f.queue_flags.contains(vk::QueueFlags::COMPUTE));
            let family = computes.context("no compute queue")? as u32;

            let mut features = vk::PhysicalDeviceVulkan12Features::default()
                .timeline_semaphore(true)
                .buffer_device_address(true)
                .host_query_reset(true);
            let queues = [vk::DeviceQueueCreateInfo::default()
                .queue_family_index(family)
                .queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .push_next(&mut features);
            let device = instance.create_device(physical, &info, None)?;
            let queue = Arc::new(Mutex::new(device.get_device_queue(family, 0)));
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
            let commands = device.create_command_pool(&info, None)?;
            let mut timeline =
                vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let semaphore = device.create_semaphore(
                &vk::SemaphoreCreateInfo::default().push_next(&mut timeline),
                None,
            )?;

            use vk::{BufferUsageFlags as Usage, MemoryPropertyFlags as Memory};
            let usage = Usage::STORAGE_BUFFER
                | Usage::SHADER_DEVICE_ADDRESS
                | Usage::TRANSFER_SRC
                | Usage::TRANSFER_DST;
            let buffer = device
                .create_buffer(&vk::BufferCreateInfo::default().size(BYTES).usage(usage), None)?;
            let needs = device.get_buffer_memory_requirements(buffer);
            let types = instance.get_physical_device_memory_properties(physical).memory_types;
            let mappable = (0..32).find(|&i| {
                let flags = types[i as usize].property_flags;
                needs.memory_type_bits >> i & 1 == 1
                    && flags.contains(Memory::HOST_VISIBLE | Memory::HOST_COHERENT)
            });
            let mut flags = vk::MemoryAllocateFlagsInfo::default()
                .flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(mappable.context("no host-visible memory")?)
                .push_next(&mut flags);
            let memory = device.allocate_memory(&info, None)?;
            device.bind_buffer_memory(buffer, memory, 0)?;
            Ok(Self {
                entry,
                instance,
                physical,
                device,
                family,
                queue,
                commands,
                buffer,
                memory,
                semaphore,
            })
        }
    }

    /// Submits what `record` records, after `wait`, and then raises our semaphore to `signal`.
    fn submit(
        &self,
        wait: Option<(vk::Semaphore, u64)>,
        signal: u64,
        record: impl FnOnce(vk::CommandBuffer),
    ) -> Result<()> {
        let (semaphores, values): (Vec<_>, Vec<_>) = wait.into_iter().unzip();
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; semaphores.len()];
        let (signals, signal_values) = ([self.semaphore], [signal]);
        let mut timeline = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&values)
            .signal_semaphore_values(&signal_values);
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.commands)
            .command_buffer_count(1);
        // SAFETY: only this thread uses the pool, and the queue is locked for the submission.
        unsafe {
            let buffers = self.device.allocate_command_buffers(&info)?;
            self.device.begin_command_buffer(buffers[0], &Default::default())?;
            record(buffers[0]);
            self.device.end_command_buffer(buffers[0])?;
            let info = vk::SubmitInfo::default()
                .wait_semaphores(&semaphores)
                .wait_dst_stage_mask(&stages)
                .command_buffers(&buffers)
                .signal_semaphores(&signals)
                .push_next(&mut timeline);
            let queue = self.queue.lock().expect("no holder panicked");
            Ok(self.device.queue_submit(*queue, &[info], vk::Fence::null())?)
        }
    }

    fn read_after(&self, wait: (vk::Semaphore, u64)) -> Result<[f32; LEN]> {
        self.submit(Some(wait), 2, |commands| {
            let (from, to) = (vk::PipelineStageFlags::ALL_COMMANDS, vk::PipelineStageFlags::HOST);
            let barrier =
                [vk::MemoryBarrier::default().dst_access_mask(vk::AccessFlags::HOST_READ)];
            // SAFETY: the command buffer is recording.
            unsafe {
                self.device.cmd_pipeline_barrier(
                    commands,
                    from,
                    to,
                    Default::default(),
                    &barrier,
                    &[],
                    &[],
                )
            }
        })?;
        let semaphores = [self.semaphore];
        // SAFETY: the memory is host-visible and holds `LEN` floats, which nothing writes after the
        // wait.
        unsafe {
            let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&[2]);
            self.device.wait_semaphores(&info, u64::MAX)?;
            Ok(*self.device.map_memory(self.memory, 0, BYTES, Default::default())?.cast())
        }
    }

    fn destroy(self) -> Result<()> {
        // SAFETY: vkiln has let go of the device, and after the wait nothing is in flight.
        unsafe {
            self.device.device_wait_idle()?;
            self.device.destroy_buffer(self.buffer, None);
            self.device.free_memory(self.memory, None);
            self.device.destroy_semaphore(self.semaphore, None);
            self.device.destroy_command_pool(self.commands, None);
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
        Ok(())
    }
}
