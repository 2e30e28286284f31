//! Queues, which a device lends to its Contexts.

use std::sync::Arc;

use super::fixtures::{Increment, own_device, private};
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

#[test]
fn nvidias_workarounds_are_valid_on_any_device() {
    let mut device = own_device();
    Arc::get_mut(&mut device).unwrap().pretend_to_be_nvidia();
    let borrow = |_| {
        let context = Context::on_device(device.clone(), ContextConfig::default()).unwrap();
        let items = Buffer::zeros(&context, 1).unwrap();
        // Each Context compiles this anew, while the others submit.
        move || {
            for expected in 1..=20 {
                Increment::named("step").run(&items).unwrap();
                assert_eq!(items.to_vec().unwrap(), [expected]);
            }
        }
    };
    std::thread::scope(|scope| (0..4).map(borrow).for_each(|work| drop(scope.spawn(work))));
}
