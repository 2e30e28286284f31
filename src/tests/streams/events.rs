//! Events: queries, waits on the host and on streams, and elapsed time.

use std::time::{Duration, Instant};

use super::rig::{MOMENT, Rig, assert_invalid, held, is_stalled, plain, skip, streams, waits_for};
use crate::tests::fixtures::{isolated, journal};
use crate::{Buffer, ContextConfig, Error, Tensor};

#[test]
fn an_event_on_an_idle_stream_is_complete() {
    let [stream] = streams(&plain());
    let event = stream.record_event().unwrap();
    assert!(event.is_complete().unwrap());
    assert!(event.synchronize_timeout(Duration::ZERO).unwrap());
    assert_eq!(event.context(), stream.context());
}

#[test]
fn an_event_completes_with_the_work_before_it_and_no_other() {
    let mut rig = Rig::borrow();
    let [stream] = streams(&rig.context());
    let (mut first_gate, _first) = held(&stream, 1);
    let event = stream.record_event().unwrap();
    let (mut second_gate, _second) = held(&stream, 1);
    let later = stream.record_event().unwrap();

    assert!(!event.is_complete().unwrap());
    assert!(!event.synchronize_timeout(Duration::ZERO).unwrap());
    let start = Instant::now();
    assert!(!event.synchronize_timeout(MOMENT).unwrap());
    assert!(start.elapsed() >= MOMENT);

    first_gate.open();
    event.synchronize().unwrap();
    assert!(event.is_complete().unwrap() && !later.is_complete().unwrap());
    second_gate.open();
    assert!(later.synchronize_timeout(Duration::MAX).unwrap());
}

#[test]
fn a_stream_waits_for_an_event_and_the_host_does_not() {
    let mut rig = Rig::borrow();
    let context = rig.context();
    let [producer, consumer] = streams(&context);
    let log = journal(&context, || {
        let (mut gate, _items) = held(&producer, 1);
        let event = producer.record_event().unwrap();
        producer.wait_event(&event).unwrap();
        consumer.wait_event(&event).unwrap();
        assert!(is_stalled(&consumer));
        gate.open();
    });
    assert!(waits_for(&log, consumer.id(), &producer, "held"));
}

#[test]
fn a_stream_waits_for_an_event_of_another_context() {
    let mut rig = Rig::borrow();
    let producer = rig.context().default_stream();
    for context in [rig.other(), rig.context()] {
        let (mut gate, _items) = held(&producer, 1);
        let [consumer] = streams(&context);
        consumer.wait_event(&producer.record_event().unwrap()).unwrap();
        let after = consumer.scope(|| Buffer::from_slice(&context, &[4u32])).unwrap();
        assert!(is_stalled(&consumer));
        gate.open();
        assert_eq!(after.to_vec().unwrap(), [4]);
    }
}

#[test]
fn elapsed_time_is_the_devices_and_spans_a_stall() {
    let mut rig = Rig::borrow();
    let [stream] = streams(&rig.context());
    let began = Instant::now();
    let start = match stream.record_timed_event() {
        Err(Error::Unsupported { .. }) => return skip("the queue has no timestamps"),
        start => start.unwrap(),
    };
    start.synchronize().unwrap();
    let (mut gate, _items) = held(&stream, 1);
    let end = stream.record_timed_event().unwrap();
    // Both are recorded by now, so only the device's clock sees this.
    std::thread::sleep(2 * MOMENT);
    gate.open();
    let elapsed = end.elapsed_since(&start).unwrap();
    assert!(elapsed >= MOMENT && elapsed <= began.elapsed() + MOMENT, "{elapsed:?}");
    assert_eq!(end.clone().elapsed_since(&start).unwrap(), elapsed);
    assert_eq!(start.elapsed_since(&end).unwrap(), Duration::ZERO);

    assert_invalid(stream.record_event().unwrap().elapsed_since(&start), "record_timed_event");
    let foreign = plain().default_stream().record_timed_event().unwrap();
    assert_invalid(foreign.elapsed_since(&start), "different Contexts");
}

#[test]
fn without_timestamps_only_timed_events_are_refused() {
    let context = isolated(ContextConfig::default());
    context.core().device.faults.hide_timestamps();
    let stream = context.default_stream();
    assert!(matches!(stream.record_timed_event(), Err(Error::Unsupported { .. })));
    stream.record_event().unwrap().synchronize().unwrap();
}

#[test]
fn waiting_for_an_event_reports_a_kernels_fault_once() {
    let context = plain();
    let [table, indices] = [1u32, 9].map(|item| Tensor::full(&context, [2], item).unwrap());
    table.gather(0, &indices).unwrap();
    let event = context.default_stream().record_event().unwrap();
    assert!(matches!(pollster::block_on(event.clone()), Err(Error::Kernel { .. })));
    event.synchronize().unwrap();
}
