//! The instance, the logical device and its one queue.

use anyhow::{Context, Result, ensure};
use ash::vk;
use vkiln_bench_peers::adapter::{self, Adapter, Kind};

/// Owns the instance, so that it is destroyed even if no device comes of it.
struct Instance {
    raw: ash::Instance,
    _loader: ash::Entry,
}

impl Instance {
    fn new() -> Result<Self> {
        // SAFETY: the system's Vulkan loader is trusted, and `_loader` keeps it in memory.
        let loader = unsafe { ash::Entry::load() }.context("install the Vulkan loader")?;
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: `info` asks for no layer or extension.
        let raw = unsafe { loader.create_instance(&info, None) }
            .context("no Vulkan instance: install your GPU's driver, or lavapipe")?;
        Ok(Self { raw, _loader: loader })
    }

    fn adapters(&self) -> Result<Vec<Adapter<vk::PhysicalDevice>>> {
        // SAFETY: the instance is alive.
        let handles = unsafe { self.raw.enumerate_physical_devices() }
            .context("no Vulkan adapter: install your GPU's driver, or lavapipe")?;
        let describe = |handle| {
            // SAFETY: the handle comes from this instance.
            let properties = unsafe { self.raw.get_physical_device_properties(handle) };
            let name = properties.device_name_as_c_str().unwrap_or_default();
            let kind = match properties.device_type {
                vk::PhysicalDeviceType::DISCRETE_GPU => Kind::Discrete,
                vk::PhysicalDeviceType::INTEGRATED_GPU => Kind::Integrated,
                vk::PhysicalDeviceType::CPU => Kind::Software,
                _ => Kind::Other,
            };
            Adapter { name: name.to_string_lossy().into_owned(), kind, handle }
        };
        Ok(handles.into_iter().map(describe).collect())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: the only child is the `Device` that owns `self`, and it is destroyed first.
        unsafe { self.raw.destroy_instance(None) }
    }
}

/// A device with buffer addresses. Every other object borrows it, and so is dropped before it.
pub struct Device {
    pub raw: ash::Device,
    pub queue: vk::Queue,
    pub queue_family: u32,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    _instance: Instance,
}

impl Device {
    /// Opens the chosen adapter.
    pub fn open() -> Result<Adapter<Self>> {
        let instance = Instance::new()?;
        let Adapter { name, kind, handle } = adapter::choose(instance.adapters()?)?;
        let device = Self::new(instance, handle).with_context(|| format!("cannot open {name}"))?;
        Ok(Adapter { name, kind, handle: device })
    }

    fn new(instance: Instance, physical: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: `physical` comes from this instance.
        let (properties, families, memory) = unsafe {
            (
                instance.raw.get_physical_device_properties(physical),
                instance.raw.get_physical_device_queue_family_properties(physical),
                instance.raw.get_physical_device_memory_properties(physical),
            )
        };
        ensure!(properties.api_version >= vk::API_VERSION_1_2, "its driver predates Vulkan 1.2");
        let queue_family = families
            .iter()
            .position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .context("it has no compute queue")? as u32;
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(queue_family)
            .queue_priorities(&[1.0])];
        let mut features =
            vk::PhysicalDeviceVulkan12Features::default().buffer_device_address(true);
        let info =
            vk::DeviceCreateInfo::default().queue_create_infos(&queues).push_next(&mut features);
        // SAFETY: the family exists, and a missing feature is a returned error.
        let raw = unsafe { instance.raw.create_device(physical, &info, None) }
            .context("no device with buffer addresses")?;
        // SAFETY: the device was created with this queue.
        let queue = unsafe { raw.get_device_queue(queue_family, 0) };
        Ok(Self { raw, queue, queue_family, memory, _instance: instance })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: the children borrowed `self` and are gone, and every submission was waited for.
        unsafe { self.raw.destroy_device(None) }
    }
}
