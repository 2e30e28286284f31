//! When recorded work is submitted.

use std::sync::atomic::Ordering::Relaxed;

use super::fixtures::{Increment, isolated, journal, private};
use crate::{Buffer, ContextConfig, Tensor};

/// The sizes of the batches that `count` small dispatches and a flush make.
fn batches(config: ContextConfig, count: u32) -> Vec<u32> {
    let (context, increment) = (private(config), Increment::named("step"));
    let items = Buffer::zeros(&context, 1).unwrap();
    let log = journal(&context, || (0..count).for_each(|_| increment.run(&items).unwrap()));
    assert_eq!(items.to_vec().unwrap(), [count]);
    log.submissions.iter().map(|batch| batch.operations).collect()
}

#[test]
fn a_fixed_count_closes_each_batch() {
    assert_eq!(batches(ContextConfig::default().submit_every(4, 4), 14), [4, 4, 4, 2]);
    assert_eq!(batches(ContextConfig::default().submit_every(1, 1), 3), [1; 3]);
}

#[test]
fn batches_start_short_and_grow_no_further_than_allowed() {
    let sizes = batches(ContextConfig::default().submit_every(4, 12), 400);
    assert_eq!((sizes[0], sizes.iter().sum::<u32>()), (4, 400));
    assert!(sizes.iter().all(|size| [4, 8, 12].contains(size)), "{sizes:?}");
}

#[test]
fn a_flush_submits_what_is_recorded_and_nothing_else() {
    assert!(batches(ContextConfig::default(), 0).is_empty());
    assert_eq!(batches(ContextConfig::default(), 1), [1]);
}

/// On NVIDIA's driver a fence can signal long after its semaphore, so a wait for one is slow.
#[test]
fn a_round_trip_waits_for_no_fence() {
    let (context, increment) = (isolated(ContextConfig::default()), Increment::named("step"));
    let items = Buffer::zeros(&context, 1).unwrap();
    let faults = &context.core().device.faults;
    faults.late_fences.store(true, Relaxed);
    let before = faults.fence_waits.load(Relaxed);
    for _ in 0..20 {
        increment.run(&items).unwrap();
        context.synchronize().unwrap();
    }
    assert_eq!(items.to_vec().unwrap(), [20]);
    assert_eq!(faults.fence_waits.load(Relaxed), before);
}

#[test]
fn a_long_operator_is_split_across_submissions() {
    const SIDE: usize = 512;
    const DEPTH: usize = 64;
    const LIMIT: u64 = (SIDE * SIDE * DEPTH / 4) as u64;
    let context = private(ContextConfig::default().work_limit(LIMIT));
    let column: Vec<_> = (0..SIDE * DEPTH).map(|at| (at / DEPTH) as f32).collect();
    let a = Tensor::from_slice(&context, &column, [SIDE, DEPTH]).unwrap();
    let mut product = None;
    let log = journal(&context, || product = Some(a.matmul(&a.t().unwrap()).unwrap()));
    assert!(log.submissions.len() >= 4, "{:?}", log.submissions);
    assert!(log.submissions.iter().all(|batch| batch.work <= LIMIT), "{:?}", log.submissions);
    // Every partial sum is a whole number below 2^24, so the result is exact.
    let wanted = (0..SIDE * SIDE).map(|at| (at / SIDE * (at % SIDE) * DEPTH) as f32);
    assert!(product.unwrap().to_vec::<f32>().unwrap().into_iter().eq(wanted));
}

#[test]
fn a_users_estimate_of_work_splits_its_dispatch() {
    let context = private(ContextConfig::default().work_limit(1 << 20));
    let (items, increment) =
        (Buffer::<u32>::zeros(&context, 1024).unwrap(), Increment::named("long"));
    let log = journal(&context, || {
        let dispatch = increment.0.dispatch([1024]).output(&items).push(&1u32);
        dispatch.work_per_output(1 << 13).enqueue().unwrap();
    });
    assert_eq!(log.submissions.iter().map(|batch| batch.work).collect::<Vec<_>>(), [1 << 20; 8]);
    assert_eq!(items.to_vec().unwrap(), [1; 1024]);
}
