//! What keeps memory level when the host runs ahead, and what must not make it wait.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::rig::{MOMENT, Rig, held, plain};
use crate::tests::fixtures::{Increment, isolated};
use crate::{Buffer, ContextConfig, Graph, StreamKind};

#[test]
fn batches_that_events_submit_count_as_in_flight() {
    let context = isolated(ContextConfig::default().batches_in_flight(4));
    let (stream, step) = (context.default_stream(), Increment::named("step"));
    let ((mut gate, items), rounds) = (held(&stream, 1), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..100 {
                step.run(&items).unwrap();
                stream.record_event().unwrap();
                rounds.fetch_add(1, Relaxed);
            }
        });
        std::thread::sleep(4 * MOMENT);
        let ahead = rounds.load(Relaxed);
        gate.open();
        assert!(ahead <= 5, "{ahead} batches were in flight");
    });
    assert_eq!(items.to_vec().unwrap(), [101]);
}

#[test]
fn a_loop_that_only_reads_back_frees_its_graphs() {
    let (context, step) = (plain(), Increment::named("step"));
    let items = Buffer::<u32>::zeros(&context, 1).unwrap();
    for round in 1..=20 {
        let (graph, ()) = Graph::capture(&context, || step.run(&items)).unwrap();
        graph.replay().unwrap();
        assert_eq!(items.to_vec().unwrap(), [round]);
    }
    assert_eq!(context.core().cleanup.stamps().len(), 1);
}

#[test]
fn a_read_back_starts_although_staging_is_tied_up() {
    const PIECE: usize = 1 << 20;
    let mut rig = Rig::borrow();
    let context = rig.context();
    let [large, small] = [8 * PIECE, PIECE].map(|len| Buffer::<u32>::zeros(&context, len).unwrap());
    let side = context.stream(StreamKind::Compute).unwrap();
    let (mut gate, _) = held(&side, 1);
    side.scope(|| large.write(&vec![1; 8 * PIECE])).unwrap();
    let readbacks = [small.to_vec_async().unwrap(), side.scope(|| small.to_vec_async()).unwrap()];
    small.write(&vec![2; PIECE]).unwrap();
    gate.open();
    for readback in readbacks {
        assert!(readback.synchronize().unwrap() == [0; PIECE]);
    }
}

#[test]
fn releasing_the_cache_frees_parameter_pages() {
    let context = plain();
    let items = Buffer::<u32>::zeros(&context, 1).unwrap();
    let new_allocations = || {
        let before = context.memory_stats().driver_allocations;
        items.write(&[1]).and_then(|()| context.flush()).unwrap();
        context.memory_stats().driver_allocations - before
    };
    assert_eq!([new_allocations(), new_allocations()], [1, 0]);
    context.release_cache().unwrap();
    assert_eq!(new_allocations(), 1);
}
