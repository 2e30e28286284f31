//! Recording, flushing and reading, from one thread and from several.

use std::time::{Duration, Instant};

use vkiln::Buffer;

use crate::fixtures::{increase, plain};

#[test]
fn one_operation_runs() {
    let context = plain();
    let items = Buffer::from_slice(&context, &[1u32, 2, 3]).unwrap();
    increase().dispatch([3]).output(&items).push(&10u32).enqueue().unwrap();
    context.flush().unwrap();
    assert_eq!(items.to_vec().unwrap(), [11, 12, 13]);
}

#[test]
fn waiting_for_nothing_returns_at_once() {
    let (context, start) = (plain(), Instant::now());
    for _ in 0..100 {
        context.synchronize().unwrap();
        context.flush().unwrap();
    }
    // A wait that slept even once in each call would take 20 s.
    assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
}

#[test]
fn an_operation_runs_while_another_thread_records() {
    let (context, kernel) = (plain(), increase());
    let step = |items: &Buffer<u32>| kernel.dispatch([1]).output(items).push(&1u32).enqueue();
    let [ours, theirs] = [(); 2].map(|()| Buffer::<u32>::zeros(&context, 1).unwrap());
    std::thread::scope(|scope| {
        let flusher = scope.spawn(|| {
            for round in 1..=50 {
                step(&ours).unwrap();
                context.flush().unwrap();
                assert_eq!(ours.to_vec().unwrap(), [round]);
            }
        });
        let mut steps = 0;
        while !flusher.is_finished() && steps < 5000 {
            step(&theirs).unwrap();
            steps += 1;
        }
        flusher.join().unwrap();
        assert_eq!(theirs.to_vec().unwrap(), [steps]);
    });
}

#[test]
fn threads_that_share_a_buffer_lose_no_update() {
    let (context, kernel) = (plain(), increase());
    let items = Buffer::<u32>::zeros(&context, 40).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                for _ in 0..50 {
                    kernel.dispatch([40]).output(&items).push(&1u32).enqueue().unwrap();
                }
                context.synchronize().unwrap();
            });
        }
    });
    assert_eq!(items.to_vec().unwrap(), [16 * 50; 40]);
}
