//! A wgpu device and the few operations that the cases need.

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, anyhow};
use vkiln_bench_peers::adapter::{self, Adapter, Kind};
use vkiln_bench_peers::workload;
use wgpu::{Buffer, BufferUsages as Usage};

const SHADER: &str = include_str!("../../../../shaders/add.wgsl");
const ELEMENT_BYTES: u64 = size_of::<f32>() as u64;

/// A device at its adapter's limits.
pub struct Device {
    raw: wgpu::Device,
    queue: wgpu::Queue,
    errors: mpsc::Receiver<String>,
}

impl Device {
    /// Opens the chosen adapter.
    pub fn open() -> Result<Adapter<Self>> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::VULKAN));
        let Adapter { name, kind, handle } =
            adapter::choose(adapters.into_iter().map(describe).collect())?;
        let (raw, queue) = pollster::block_on(handle.request_device(&wgpu::DeviceDescriptor {
            // For `host_buffer`.
            required_features: wgpu::Features::MAPPABLE_PRIMARY_BUFFERS,
            required_limits: handle.limits(),
            ..Default::default()
        }))
        .with_context(|| format!("cannot open {name}"))?;
        // The default handler panics. Sending fails only once nobody is left to tell.
        let (sender, errors) = mpsc::channel();
        raw.on_uncaptured_error(Arc::new(move |error| drop(sender.send(error.to_string()))));
        Ok(Adapter { name, kind, handle: Self { raw, queue, errors } })
    }

    /// The most elements that one binding can hold, rounded down to a power of two.
    pub fn max_binding_len(&self) -> usize {
        let limits = self.raw.limits();
        let bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        1 << (bytes / ELEMENT_BYTES).ilog2().min(usize::BITS - 1)
    }

    /// Compiles one entry point of shaders/add.wgsl.
    pub fn kernel(&self, entry_point: &str) -> Result<Kernel> {
        let module = self.raw.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(SHADER.into()),
        });
        let pipeline = self.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(entry_point),
            layout: None,
            module: &module,
            entry_point: Some(entry_point),
            compilation_options: Default::default(),
            cache: None,
        });
        let layout = pipeline.get_bind_group_layout(0);
        self.check().map(|()| Kernel { pipeline, layout })
    }

    /// Allocates `len` elements of the device's own memory.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        self.allocate(len, Usage::STORAGE)
    }

    /// Allocates `len` elements of cached host memory.
    ///
    /// It serves uploads too: wgpu prefers the card's own memory for a MAP_WRITE buffer, and a
    /// copy from there would never cross the bus.
    pub fn host_buffer(&self, len: usize) -> Result<Buffer> {
        self.allocate(len, Usage::MAP_READ)
    }

    fn allocate(&self, len: usize, usage: Usage) -> Result<Buffer> {
        let buffer = self.raw.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: len as u64 * ELEMENT_BYTES,
            usage: usage | Usage::COPY_SRC | Usage::COPY_DST,
            mapped_at_creation: false,
        });
        self.check().map(|()| buffer)
    }

    /// Fills `buffer` and waits.
    pub fn write(&self, buffer: &Buffer, values: &[f32]) -> Result<()> {
        self.queue.write_buffer(buffer, 0, bytemuck::cast_slice(values));
        self.queue.submit([]);
        self.wait()
    }

    /// Submits a copy of a whole buffer, without waiting.
    pub fn copy(&self, from: &Buffer, to: &Buffer) {
        let mut encoder = self.raw.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(from, 0, to, 0, from.size());
        self.queue.submit([encoder.finish()]);
    }

    /// Waits for a host buffer and shows its contents to `inspect`.
    pub fn map<T>(&self, buffer: &Buffer, inspect: impl FnOnce(&[f32]) -> T) -> Result<T> {
        let (sender, mapped) = mpsc::channel();
        buffer.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        self.wait()?;
        mapped.try_recv().context("the buffer is not mapped after a wait")??;
        let result = inspect(bytemuck::cast_slice(&buffer.get_mapped_range(..)?));
        buffer.unmap();
        Ok(result)
    }

    /// Launches `kernel` once on each list of buffers, output first, in one pass, and waits.
    ///
    /// Each launch gets a new bind group, as in a framework whose tensors change with every call.
    pub fn run<'b, const N: usize>(
        &self,
        kernel: &Kernel,
        launches: impl IntoIterator<Item = [&'b Buffer; N]>,
    ) -> Result<()> {
        let mut encoder = self.raw.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&kernel.pipeline);
        for buffers in launches {
            let entries: [_; N] = std::array::from_fn(|i| wgpu::BindGroupEntry {
                binding: i as u32,
                resource: buffers[i].as_entire_binding(),
            });
            let group = self.raw.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &kernel.layout,
                entries: &entries,
            });
            let [width, height] = workload::grid((buffers[0].size() / ELEMENT_BYTES) as usize);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(width, height, 1);
        }
        drop(pass);
        self.queue.submit([encoder.finish()]);
        self.wait()
    }

    /// Waits for everything submitted.
    pub fn wait(&self) -> Result<()> {
        self.raw.poll(wgpu::PollType::wait_indefinitely())?;
        self.check()
    }

    /// Returns the first error since the last check, and discards those that followed from it.
    fn check(&self) -> Result<()> {
        let errors: Vec<_> = self.errors.try_iter().collect();
        errors.into_iter().next().map_or(Ok(()), |error| Err(anyhow!(error)))
    }
}

/// A pipeline with its layout, which is not looked up while the clock runs.
pub struct Kernel {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

fn describe(handle: wgpu::Adapter) -> Adapter<wgpu::Adapter> {
    let info = handle.get_info();
    let kind = match info.device_type {
        wgpu::DeviceType::DiscreteGpu => Kind::Discrete,
        wgpu::DeviceType::IntegratedGpu => Kind::Integrated,
        wgpu::DeviceType::Cpu => Kind::Software,
        _ => Kind::Other,
    };
    Adapter { name: info.name, kind, handle }
}
