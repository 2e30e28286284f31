//! Buffers of f32, each with its own allocation.

use anyhow::{Context, Result};
use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Memory};

use crate::device::Device;

/// A buffer that shaders reach by its address.
pub struct Buffer<'d> {
    device: &'d Device,
    memory: vk::DeviceMemory,
    pub raw: vk::Buffer,
    pub address: vk::DeviceAddress,
    pub len: usize,
}

impl<'d> Buffer<'d> {
    /// Allocates `len` elements of the device's own memory.
    pub fn on_device(device: &'d Device, len: usize) -> Result<Self> {
        Self::new(device, len, Memory::DEVICE_LOCAL)
    }

    fn new(device: &'d Device, len: usize, flags: Memory) -> Result<Self> {
        // Filled in step by step, so that `Drop` frees what an early return leaves.
        let mut buffer =
            Self { device, len, memory: Default::default(), raw: Default::default(), address: 0 };
        let info = vk::BufferCreateInfo::default()
            .size(buffer.bytes())
            .usage(Usage::TRANSFER_SRC | Usage::TRANSFER_DST | Usage::SHADER_DEVICE_ADDRESS);
        // SAFETY: the device has buffer addresses, and the memory is allocated for them, of the
        // size and a type that the buffer asks for.
        unsafe {
            buffer.raw = device.raw.create_buffer(&info, None)?;
            let needs = device.raw.get_buffer_memory_requirements(buffer.raw);
            let (index, _) = (0u32..)
                .zip(device.memory.memory_types_as_slice())
                .filter(|(index, _)| needs.memory_type_bits & (1 << index) != 0)
                .find(|(_, kind)| kind.property_flags.contains(flags))
                .with_context(|| format!("the device has no {flags:?} memory"))?;
            let mut addressable = vk::MemoryAllocateFlagsInfo::default()
                .flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let allocation = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(index)
                .push_next(&mut addressable);
            buffer.memory = (device.raw.allocate_memory(&allocation, None))
                .with_context(|| format!("cannot allocate {} bytes of {flags:?}", needs.size))?;
            device.raw.bind_buffer_memory(buffer.raw, buffer.memory, 0)?;
            let query = vk::BufferDeviceAddressInfo::default().buffer(buffer.raw);
            buffer.address = device.raw.get_buffer_device_address(&query);
        }
        Ok(buffer)
    }

    pub fn bytes(&self) -> u64 {
        (self.len * size_of::<f32>()) as u64
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: submissions are waited for before they return, and null handles are ignored.
        unsafe {
            self.device.raw.destroy_buffer(self.raw, None);
            self.device.raw.free_memory(self.memory, None);
        }
    }
}

/// A buffer in cached host memory, mapped for as long as it lives.
pub struct Pinned<'d> {
    pub buffer: Buffer<'d>,
    mapping: *mut f32,
}

impl<'d> Pinned<'d> {
    /// Allocates `len` zeros.
    pub fn new(device: &'d Device, len: usize) -> Result<Self> {
        // Without HOST_CACHED a driver may hand out the card's own memory, and a "transfer" would
        // never cross the bus.
        let flags = Memory::HOST_VISIBLE | Memory::HOST_COHERENT | Memory::HOST_CACHED;
        let buffer = Buffer::new(device, len, flags)?;
        // SAFETY: the memory is host-visible, not yet mapped, and holds `len` elements.
        let mapping = unsafe {
            let whole = device.raw.map_memory(buffer.memory, 0, vk::WHOLE_SIZE, <_>::default())?;
            whole.cast::<f32>().write_bytes(0, len);
            whole.cast()
        };
        Ok(Self { buffer, mapping })
    }

    /// The contents, for reading or writing.
    pub fn values(&mut self) -> &mut [f32] {
        // SAFETY: the mapping is aligned, initialised and coherent, and a recording that lets the
        // device touch it borrows `self`, which rules out this call.
        unsafe { std::slice::from_raw_parts_mut(self.mapping, self.buffer.len) }
    }
}
