//! Queues, which a device lends to its Contexts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::fixtures::{Increment, own_device, private};
use super::streams::rig::MOMENT;
use crate::vk::QueueLease;
use crate::{Buffer, Context, ContextConfig};

#[test]
fn contexts_with_equal_features_share_a_device() {
    let [a, b] = [(); 2].map(|()| private(ContextConfig::default()));
    assert!(Arc::ptr_eq(&a.core().device, &b.core().device));
}

#[test]
fn a_queue_is_returned_with_the_last_handle() {
    let (device, increment) = (own_device(), Increment::named("step"));
    let borrow = |_| {
        let context = Context::on_device(device.clone(), ContextConfig::default()).unwrap();
        Buffer::zeros(&context, 1).unwrap()
    };
    // More Contexts than a device has queues, so that some share one.
    let mut buffers: Vec<_> = (0..10).map(borrow).collect();
    buffers.iter().for_each(|items| increment.run(items).unwrap());
    while let Some(items) = buffers.pop() {
        assert_eq!(QueueLease::borrowers(&device), buffers.len() + 1);
        assert_eq!(items.to_vec().unwrap(), [1]);
    }
    assert_eq!(QueueLease::borrowers(&device), 0);
}

/// A Context that treats its driver as NVIDIA's.
fn as_on_nvidia() -> Context {
    let mut device = own_device();
    Arc::get_mut(&mut device).unwrap().workarounds.add_nvidias();
    Context::on_device(device, ContextConfig::default()).unwrap()
}

#[test]
fn on_nvidia_an_empty_pipeline_follows_each_new_one() {
    let context = as_on_nvidia();
    let made = || context.core().device.faults.empty_pipelines.load(Relaxed);
    let (items, before) = (Buffer::zeros(&context, 1).unwrap(), made());
    for expected in 1..=3 {
        Increment::named("step").run(&items).unwrap();
        assert_eq!((items.to_vec().unwrap(), made()), (vec![expected], before + 1));
    }
}

#[test]
fn on_nvidia_a_submission_waits_for_its_turn() {
    let context = as_on_nvidia();
    let items = Buffer::from_slice(&context, &[7u32]).unwrap();
    thread::scope(|scope| {
        let turn = context.core().device.workarounds.take_turn();
        let reader = scope.spawn(|| items.to_vec());
        thread::sleep(4 * MOMENT);
        assert!(!reader.is_finished());
        drop(turn);
        assert_eq!(reader.join().unwrap().unwrap(), [7]);
    });
}
