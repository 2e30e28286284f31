//! Adoption, with one of our own devices standing in for someone else's.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::vk::{Allocator, MemoryKind, RawBuffer};
use crate::{Buffer, Context, ContextConfig, StreamKind, Tensor, interop};

#[derive(Default)]
struct CountingLock(AtomicUsize);

impl QueueLock for CountingLock {
    fn with_lock(&self, submit: &mut dyn FnMut()) {
        self.0.fetch_add(1, Relaxed);
        submit();
    }
}

fn owners_device() -> (Arc<Device>, ForeignDevice) {
    let adapter = Adapter::preferred().unwrap();
    let device = Device::new(&adapter, adapter.features()).unwrap();
    let (handles, instance) = (device.handles(), &adapter.0.instance);
    let loader = instance.entry.static_fn().get_instance_proc_addr as *const c_void;
    let version = instance.api_version;
    let foreign =
        ForeignDevice::new(loader, handles.instance, handles.physical_device, handles.device)
            .queue(device.queues[0].family, 0)
            .api_version(vk::api_version_major(version), vk::api_version_minor(version));
    (device, foreign)
}

fn adopt(foreign: &ForeignDevice, lock: Arc<dyn QueueLock>) -> Result<Context> {
    // SAFETY: each test keeps the device, and leaves its queue alone; bad descriptions are refused.
    unsafe { interop::adopt(foreign, lock, ContextConfig::default()) }
}

#[test]
fn all_streams_submit_under_the_owners_lock() {
    let ((device, foreign), lock) = (owners_device(), Arc::new(CountingLock::default()));
    let context = adopt(&foreign, lock.clone()).unwrap();
    assert_eq!(interop::device_handles(&context).device, device.handles().device);
    assert!(context.features().is_empty());

    context.core().journal.start();
    let before = lock.0.load(Relaxed);
    let [copies, urgent] =
        [StreamKind::Transfer, StreamKind::HighPriority].map(|kind| context.stream(kind).unwrap());
    let x = copies.scope(|| Tensor::from_slice(&context, &[1u32, 2], [2])).unwrap();
    urgent.scope(|| x.mul_assign(3)).unwrap();
    assert_eq!(pollster::block_on(x.to_vec_async::<u32>().unwrap()).unwrap(), [3, 6]);
    assert_eq!(lock.0.load(Relaxed) - before, 3);
    assert_eq!(context.core().journal.read().submissions.len(), 3);
}

#[test]
fn dropping_the_context_finishes_its_work_and_leaves_the_device() {
    let (device, foreign) = owners_device();
    let allocator = Allocator::new(&device).unwrap();
    let raw = Arc::new(RawBuffer::new(&allocator, 4, MemoryKind::Host).unwrap().unwrap());
    raw.flag(0).store(1, Relaxed);
    let lock = Arc::new(std::sync::Mutex::new(()));
    for wanted in [2, 4] {
        let context = adopt(&foreign, lock.clone()).unwrap();
        // SAFETY: the buffer is this device's, has every usage, and is kept by its clone.
        let items =
            unsafe { interop::wrap_buffer::<u32>(&context, raw.handle(), 0, 1, raw.clone()) };
        Tensor::from_buffer(&items.unwrap(), [1]).unwrap().mul_assign(2).unwrap();
        drop(context);
        assert_eq!((Arc::strong_count(&raw), Arc::strong_count(&lock)), (1, 1));
        assert_eq!(raw.flag(0).load(Relaxed), wanted);
    }
}

#[test]
fn an_exported_semaphore_reaches_its_value_with_no_further_call() {
    let (device, foreign) = owners_device();
    let context = adopt(&foreign, Arc::new(CountingLock::default())).unwrap();
    let exported = interop::export(&Buffer::<u32>::zeros(&context, 1).unwrap()).unwrap();
    let (semaphores, values) = ([Handle::from_raw(exported.semaphore)], [exported.value]);
    let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
    // SAFETY: the semaphore is this device's, and lives as long as the Context.
    let reached = unsafe {
        device.raw.wait_semaphores(&info, 20_000_000_000).unwrap();
        device.raw.get_semaphore_counter_value(semaphores[0]).unwrap()
    };
    assert!(exported.value > 0 && reached == exported.value);
}

/// lavapipe's crash needs its thread to be held up, so this checks for the wait that prevents it.
#[test]
fn an_exported_semaphore_outlasts_the_owners_waits_for_it() {
    let (device, foreign) = owners_device();
    let [kept, exported] = [false, true].map(|exports| {
        let lock = Arc::new(CountingLock::default());
        let context = adopt(&foreign, lock.clone()).unwrap();
        let items = Buffer::<u32>::zeros(&context, 1).unwrap();
        if exports {
            interop::export(&items).unwrap();
        }
        context.synchronize().unwrap();
        let before = lock.0.load(Relaxed);
        drop((items, context));
        lock.0.load(Relaxed) - before
    });
    assert_eq!((kept, exported > 0), (0, device.workarounds.submits_waits_apart));
}

#[test]
fn a_panic_in_the_owners_lock_frees_nothing_that_is_in_flight() {
    struct Panicking(AtomicUsize);
    impl QueueLock for Panicking {
        fn with_lock(&self, submit: &mut dyn FnMut()) {
            if self.0.load(Relaxed) > 0 {
                submit();
            }
            std::panic::resume_unwind(Box::new(()));
        }
    }
    let ((_device, foreign), lock) = (owners_device(), Arc::new(Panicking(1.into())));
    let context = adopt(&foreign, lock.clone()).unwrap();
    let items = Buffer::from_slice(&context, &[7u32]).unwrap();
    assert_eq!(items.to_vec().unwrap(), [7]);
    lock.0.store(0, Relaxed);
    items.write(&[8]).unwrap();
    assert!(matches!(items.to_vec(), Err(Error::DeviceLost { .. })));
}

#[test]
fn null_handles_and_missing_queues_are_refused() {
    let (device, good) = owners_device();
    let without = |index: usize| {
        let mut foreign = good.clone();
        foreign.handles[index] = 0;
        foreign
    };
    for (foreign, words) in [
        (ForeignDevice { get_instance_proc_addr: std::ptr::null(), ..good.clone() }, "null"),
        (without(0), "null"),
        (without(1), "null"),
        (without(2), "null"),
        (good.clone().queue(99, 0), "no compute queue"),
        (good.clone().queue(device.queues[0].family, 999), "no compute queue"),
    ] {
        let error = adopt(&foreign, Arc::new(CountingLock::default())).unwrap_err();
        assert!(matches!(&error, Error::InvalidArgument { reason, .. } if reason.contains(words)));
    }
}
