//! Wrapped and exported buffers. Adoption needs the loader, so its tests are in `vk`.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::rig::{Gate, Rig, assert_invalid, held, is_stalled, plain, streams};
use crate::tests::fixtures::Increment;
use crate::vk::{Allocator, MemoryKind, RawBuffer};
use crate::{Buffer, Tensor, interop};

#[test]
fn a_wrapped_buffers_owner_is_dropped_after_its_last_view_and_use() {
    let mut rig = Rig::borrow();
    let context = rig.context();
    let allocator = Allocator::new(&context.core().device).unwrap();
    let owner = Arc::new(RawBuffer::new(&allocator, 512, MemoryKind::Device).unwrap().unwrap());
    let (handle, alive) = (owner.handle(), Arc::downgrade(&owner));
    // SAFETY: the buffer is this device's, has every usage, holds the range and goes with `owner`.
    let wrapped = unsafe { interop::wrap_buffer::<u32>(&context, handle, 256, 4, owner) }.unwrap();
    wrapped.write(&[1, 2, 3, 4]).unwrap();
    Increment::named("step").run(&wrapped).unwrap();
    let view = wrapped.slice(2..).unwrap();
    drop(wrapped);
    context.flush().unwrap();
    assert!(alive.strong_count() > 0);

    let [reader] = streams(&context);
    let mut gate = reader.scope(|| Gate::before(&view));
    let doubled = reader.scope(|| Tensor::from_buffer(&view, [2])?.mul(2)).unwrap();
    drop(view);
    assert!(is_stalled(&reader));
    context.default_stream().synchronize().unwrap();
    assert!(alive.strong_count() > 0);

    gate.open();
    context.synchronize().unwrap();
    assert_eq!(alive.strong_count(), 0);
    assert_eq!(doubled.to_vec::<u32>().unwrap(), [8, 10]);
}

#[test]
fn an_exported_buffer_is_ready_at_its_semaphore_value() {
    let mut rig = Rig::borrow();
    // The second Context shares the device, and stands in for foreign code.
    let (context, foreign) = (rig.context(), rig.context());
    assert_eq!(interop::device_handles(&context), interop::device_handles(&foreign));
    let [writer] = streams(&context);
    let items = Buffer::<u32>::zeros(&context, 3).unwrap();
    let (mut gate, seven) = held(&writer, 7);
    let view = items.slice(1..).unwrap();
    writer.scope(|| view.slice(1..)?.copy_from(&seven)).unwrap();
    let (whole, part) = (interop::export(&items).unwrap(), interop::export(&view).unwrap());
    assert_eq!((part.buffer, part.size), (whole.buffer, 8));
    assert_eq!((part.offset, part.address), (whole.offset + 4, whole.address + 4));

    // SAFETY: `items` keeps the buffer alive and `context` the semaphore, whose work is submitted.
    let theirs = unsafe {
        let theirs = interop::wrap_buffer::<u32>(&foreign, part.buffer, part.offset, 2, items);
        theirs.inspect(|theirs| interop::wait_for(theirs, part.semaphore, part.value).unwrap())
    };
    let readback = theirs.unwrap().to_vec_async().unwrap();
    assert!(is_stalled(&foreign.default_stream()));
    gate.open();
    assert_eq!(readback.synchronize().unwrap(), [0, 7]);
    foreign.flush().unwrap();
}

#[test]
fn null_handles_and_bad_offsets_are_refused() {
    let context = plain();
    let items = Buffer::<u32>::zeros(&context, 4).unwrap();
    let handle = interop::export(&items).unwrap().buffer;
    for (buffer, offset) in [(0, 0), (handle, 2), (handle, u64::MAX - 3)] {
        // SAFETY: the arguments are refused before any use.
        let wrapped = unsafe { interop::wrap_buffer::<u32>(&context, buffer, offset, 1, ()) };
        assert_invalid(wrapped, "wrap_buffer");
    }
    // SAFETY: likewise.
    assert_invalid(unsafe { interop::wait_for(&items, 0, 1) }, "null");
}
