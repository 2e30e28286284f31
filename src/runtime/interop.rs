//! Sharing a device and buffers with other Vulkan code.
//!
//! Handles are plain `u64`s, as ash's `as_raw` gives them, so this ties you to no Vulkan binding or
//! version of one. `examples/adopt.rs` shows the whole round trip.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use smallvec::smallvec;

use super::buffer::byte_len;
use super::fault::Effect;
use super::memory::Storage;
use super::schedule::hazard::Stamp;
use super::schedule::operation::{Access, Operation};
use super::{Buffer, Context, ContextConfig};
use crate::vk::{Device, RawBuffer, SemaphoreId};
pub use crate::vk::{DeviceHandles, ForeignDevice, QueueLock};
use crate::{Error, Result};

/// A Context on a device that the caller made and keeps.
///
/// All of its streams share the one queue. Dropping its last handle waits for its work and frees
/// all that it made; the instance and the device are never destroyed.
///
/// This call runs a first dispatch, so it waits for what is already on the queue. Do not call vkiln,
/// or drop anything of its, while you hold `queue_lock`: it would wait for that lock.
///
/// NVIDIA's driver may run the wrong code if two queues of a device submit at once. If other threads
/// submit to other queues of this one, let `queue_lock` cover those too.
///
/// # Safety
///
/// `device` must describe live handles truly, with the Vulkan 1.2 features `timelineSemaphore`,
/// `bufferDeviceAddress` and `hostQueryReset` enabled, and a queue that can compute. They must
/// outlive the Context and everything made from it. Others may use the queue only under
/// `queue_lock`.
pub unsafe fn adopt(
    device: &ForeignDevice,
    queue_lock: Arc<dyn QueueLock>,
    config: ContextConfig,
) -> Result<Context> {
    config.validate()?;
    // SAFETY: the caller vouches for the handles.
    Context::on_device(unsafe { Device::adopt(device, queue_lock, config.disabled) }?, config)
}

/// The raw handles of a Context's device, which live as long as the Context.
pub fn device_handles(context: &Context) -> DeviceHandles {
    context.core().device.handles()
}

/// A view of `len` items at byte `offset` of the caller's `VkBuffer`.
///
/// `owner` is dropped once the last view is gone and vkiln's work on the buffer has finished: at a
/// later synchronisation, or when the Context goes. Put what destroys the buffer in it, or pass
/// `()`.
/// It must not hold the Context or anything made from it, or neither is ever freed.
///
/// # Safety
///
/// `buffer` must be a bound buffer of the Context's device with the usages `STORAGE_BUFFER`,
/// `SHADER_DEVICE_ADDRESS`, `TRANSFER_SRC` and `TRANSFER_DST`, shared among all of
/// [`DeviceHandles::queue_families`], and live until `owner` is dropped. It must hold the range,
/// rounded out to whole words of four bytes. No other wrapped range may overlap it. The caller's
/// own work on it must be ordered by [`export`] and [`wait_for`], or have finished.
pub unsafe fn wrap_buffer<T: Pod>(
    context: &Context,
    buffer: u64,
    offset: u64,
    len: usize,
    owner: impl Send + 'static,
) -> Result<Buffer<T>> {
    let (bytes, alignment) = (byte_len::<T>(len), align_of::<T>().max(4) as u64);
    context.check_allocation_size(bytes)?;
    let Some(end) =
        offset.checked_add(bytes).filter(|_| buffer != 0 && offset.is_multiple_of(alignment))
    else {
        let reason = format!(
            "it needs a handle, and an offset that {alignment} divides; got {buffer:#x} and {offset}"
        );
        return Err(Error::invalid("wrap_buffer", reason));
    };
    // SAFETY: the caller vouches for the buffer.
    let raw = unsafe { RawBuffer::foreign(&context.core().device, buffer, end, Box::new(owner)) };
    Ok(Buffer::from_storage(Storage::foreign(context, raw, offset), 0, len))
}

/// A buffer's raw handles, and when other code may use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportedBuffer {
    /// The `VkBuffer`, which stays vkiln's.
    pub buffer: u64,
    /// Where the items start in it, in bytes.
    pub offset: u64,
    /// The items' bytes.
    pub size: u64,
    /// The device address of the first item.
    pub address: u64,
    /// A timeline `VkSemaphore`, which lives as long as the Context.
    pub semaphore: u64,
    /// What the semaphore reaches when all of vkiln's work on the buffer so far has finished.
    pub value: u64,
}

/// Submits the work on `buffer`, and hands out its handles with the semaphore value to wait for.
///
/// Keep `buffer` alive until your own work has finished or you have called [`wait_for`].
pub fn export<T: Pod>(buffer: &Buffer<T>) -> Result<ExportedBuffer> {
    let (core, span, stamp) =
        (buffer.context().core(), buffer.span(), claim("export", buffer, None)?);
    core.submit(stamp)?;
    core.has_exported.store(true, Relaxed);
    Ok(ExportedBuffer {
        buffer: span.storage.raw().handle(),
        offset: span.offset,
        size: span.len,
        address: span.address(),
        semaphore: core.stream(stamp.stream).timeline.semaphore().handle(),
        value: core.stream(stamp.stream).timeline.signal_for(stamp.position),
    })
}

/// Orders all later use of `buffer`, on any stream, after a timeline semaphore reaches `value`.
///
/// The host does not wait.
///
/// # Safety
///
/// `semaphore` must be a timeline semaphore of the buffer's device, and live until the current
/// stream's work so far has finished. The work that signals it must be submitted already, or not
/// depend on the stream's queue.
pub unsafe fn wait_for<T: Pod>(buffer: &Buffer<T>, semaphore: u64, value: u64) -> Result<()> {
    if semaphore == 0 {
        return Err(Error::invalid("wait_for", "the semaphore is a null handle"));
    }
    claim("wait_for", buffer, Some((SemaphoreId::from_handle(semaphore), value))).map(drop)
}

/// Stands in for foreign work: an operation that does nothing, and counts as a write of `buffer`.
fn claim<T: Pod>(
    name: &str,
    buffer: &Buffer<T>,
    semaphore: Option<(SemaphoreId, u64)>,
) -> Result<Stamp> {
    let context = buffer.context();
    context.check_not_capturing(name)?;
    let accesses = smallvec![Access::buffer(buffer.span(), Effect::Update)];
    let operation = Operation { accesses, semaphore, ..Operation::marker() };
    context.stream_state().enqueue_now(context.core(), &operation, |_| Ok(()))
}
