//! A lost device and a full heap, with work pending on several streams.

use super::rig::{MOMENT, Rig, held, is_stalled, streams};
use crate::tests::fixtures::Increment;
use crate::vk::faults::Site;
use crate::{Buffer, Error, GpuFuture, Graph, Result, StreamKind};

#[track_caller]
fn assert_names_the_held_kernel(result: Result<()>) {
    match result {
        Err(Error::DeviceLost { in_flight, .. }) if in_flight.contains(&"held".into()) => {}
        other => panic!("{other:?}"),
    }
}

fn every_waiter_wakes_after_a_fault_at(site: Site) {
    let mut rig = Rig::borrow();
    let context = rig.context();
    let [slow, trigger] = streams(&context);
    let (graph, _) = Graph::capture(&context, || Buffer::<u32>::zeros(&context, 1)).unwrap();
    let (mut gate, items) = held(&slow, 1);
    let [blocking, awaited] = [(); 2].map(|()| slow.scope(|| items.to_vec_async()).unwrap());
    let future = slow.scope(|| GpuFuture::ready(items.clone())).then(Ok);
    let event = slow.record_event().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();

    std::thread::scope(|scope| {
        let waiters = [
            scope.spawn(|| context.synchronize()),
            scope.spawn(|| slow.synchronize()),
            scope.spawn(|| event.synchronize()),
            scope.spawn(|| future.synchronize().map(drop)),
            scope.spawn(|| blocking.synchronize().map(drop)),
            scope.spawn(|| items.to_vec().map(drop)),
            scope.spawn(|| pollster::block_on(event.clone())),
            scope.spawn(|| pollster::block_on(awaited).map(drop)),
            scope.spawn(|| runtime.block_on(future.clone()).map(drop)),
        ];
        std::thread::sleep(MOMENT);
        context.core().device.faults.inject(site, 1);
        let work = trigger.scope(|| Buffer::<u32>::zeros(&context, 1));
        assert_names_the_held_kernel(work.and_then(|_| context.synchronize()));
        waiters.into_iter().for_each(|waiter| assert_names_the_held_kernel(waiter.join().unwrap()));
    });
    gate.open();

    for result in [
        context.stream(StreamKind::Compute).map(drop),
        slow.record_event().map(drop),
        trigger.wait_event(&event),
        event.is_complete().map(drop),
        future.wait().map(drop),
        future.then(Ok).wait().map(drop),
        GpuFuture::ready(items).wait().map(drop),
        graph.replay(),
        Graph::capture(&context, || Ok(())).map(drop),
    ] {
        assert_names_the_held_kernel(result);
    }
    let [fresh] = streams(&rig.context());
    let (mut gate, items) = held(&fresh, 3);
    gate.open();
    assert_eq!(pollster::block_on(items.to_vec_async().unwrap()).unwrap(), [3]);
}

#[test]
fn a_lost_device_wakes_every_waiter() {
    every_waiter_wakes_after_a_fault_at(Site::Poll);
}

#[test]
fn a_failed_submission_wakes_every_waiter() {
    every_waiter_wakes_after_a_fault_at(Site::Submit);
}

#[test]
fn a_stream_that_waits_for_a_lost_context_is_let_go() {
    let mut rig = Rig::borrow();
    let (doomed, survivor) = (rig.context(), rig.other());
    let (mut gate, _items) = held(&doomed.default_stream(), 1);
    let event = doomed.default_stream().record_event().unwrap();
    survivor.default_stream().wait_event(&event).unwrap();
    assert!(is_stalled(&survivor.default_stream()));
    doomed.core().device.faults.inject(Site::Poll, 1);
    assert_names_the_held_kernel(event.synchronize());
    assert_eq!(Buffer::from_slice(&survivor, &[2u32]).unwrap().to_vec().unwrap(), [2]);
    gate.open();
}

#[test]
fn a_full_heap_waits_for_blocks_that_other_streams_still_read() {
    let mut rig = Rig::borrow();
    let context = rig.context();
    let [reader] = streams(&context);
    for failures in [1, 2] {
        let source = Buffer::from_slice(&context, &[5u32; 1024]).unwrap();
        let (mut gate, copy) = held(&reader, 1);
        reader.scope(|| copy.copy_from(&source.slice(..1)?)).unwrap();
        drop(source);
        context.core().device.faults.inject(Site::Allocate, failures);
        let result = std::thread::scope(|scope| {
            let allocation = scope.spawn(|| Buffer::<u8>::zeros(&context, 1 << 20));
            std::thread::sleep(MOMENT);
            assert!(!allocation.is_finished(), "a block was freed under its reader");
            gate.open();
            allocation.join().unwrap()
        });
        match (failures, result) {
            (1, Ok(_)) | (2, Err(Error::OutOfMemory { requested: 0x10_0000, .. })) => {}
            other => panic!("{other:?}"),
        }
        assert_eq!(copy.to_vec().unwrap(), [5]);
        context.release_cache().unwrap();
    }
}

#[test]
fn a_capture_survives_a_full_heap() {
    let mut rig = Rig::borrow();
    let (context, step) = (rig.context(), Increment::named("step"));
    let faults = &context.core().device.faults;
    drop(Buffer::<u8>::zeros(&context, 1 << 20).unwrap());
    let (graph, items) = Graph::capture(&context, || {
        faults.inject(Site::Allocate, 1);
        let items = Buffer::zeros(&context, 1)?;
        assert_eq!(context.memory_stats().cached, 0);
        faults.inject(Site::Allocate, 2);
        let refused = Buffer::<u8>::zeros(&context, 4096);
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{refused:?}");
        step.run(&items).map(|()| items)
    })
    .unwrap();
    graph.replay().unwrap();
    assert_eq!(items.to_vec().unwrap(), [1]);
}

#[test]
fn a_full_heap_in_a_callback_travels_down_the_chain() {
    let mut rig = Rig::borrow();
    let context = rig.context();
    let future = GpuFuture::ready(Buffer::from_slice(&context, &[4u32]).unwrap());
    context.core().device.faults.inject(Site::Allocate, 2);
    let next = future.then(|items| Buffer::<u8>::empty(items.context(), 4096)).then(Ok);
    assert!(matches!(next.wait(), Err(Error::OutOfMemory { .. })));
    assert_eq!(future.wait().unwrap().to_vec().unwrap(), [4]);
}
