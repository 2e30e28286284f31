//! A lost device, and a submission that fails.

use std::fmt::Debug;

use super::child;
use super::fixtures::{Increment, isolated, own_device};
use super::streams::rig::held;
use crate::vk::faults::Site;
use crate::{Buffer, Context, ContextConfig, Error, Format, Image, PinnedBuffer, Result};

#[track_caller]
fn in_flight<T: Debug>(result: Result<T>) -> Vec<String> {
    match result {
        Err(Error::DeviceLost { in_flight, .. }) => in_flight,
        other => panic!("{other:?} is not DeviceLost"),
    }
}

/// Runs one kernel to its end, records two more, and makes the next call at `site` fail.
fn doom(context: &Context, site: Site) -> Buffer<u32> {
    let items = Buffer::zeros(context, 1).unwrap();
    Increment::named("finished").run(&items).unwrap();
    context.flush().unwrap();
    ["first", "second"].iter().for_each(|name| Increment::named(name).run(&items).unwrap());
    context.core().device.faults.inject(site, 1);
    items
}

#[track_caller]
fn assert_works(context: &Context) {
    let items = Buffer::zeros(context, 1).unwrap();
    Increment::named("step").run(&items).unwrap();
    assert_eq!(items.to_vec().unwrap(), [1]);
}

#[test]
fn the_error_is_sticky_and_names_the_kernels_in_flight() {
    for (site, cause) in [(Site::Submit, "vkQueueSubmit"), (Site::Poll, "DEVICE_LOST")] {
        let context = isolated(ContextConfig::default());
        let pinned = PinnedBuffer::<u32>::zeros(&context, 1).unwrap();
        let items = doom(&context, site);
        let error = context.flush().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(context.is_lost());
        for result in [
            Err(error),
            context.flush(),
            context.synchronize(),
            context.release_cache(),
            context.start_profiling(),
            Increment::named("later").run(&items),
            items.write(&[0]),
            items.to_vec().map(drop),
            pinned.as_slice().map(drop),
            Buffer::<u32>::empty(&context, 1).map(drop),
            Image::new(&context, [1, 1], Format::R32Uint).map(drop),
        ] {
            assert_eq!(in_flight(result), ["first", "second"]);
        }
    }
}

#[test]
fn every_waiter_gets_the_error() {
    for site in [Site::Submit, Site::Poll] {
        let context = isolated(ContextConfig::default());
        let (_items, start) = (doom(&context, site), std::sync::Barrier::new(8));
        // A fault strikes one call, whereas a lost device fails them all.
        context.core().device.faults.inject(site, u32::MAX);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    assert_eq!(in_flight(context.synchronize()), ["first", "second"]);
                });
            }
        });
    }
}

#[test]
fn a_loss_that_only_a_fence_reports_ends_the_wait() {
    let device = own_device();
    device.faults.inject(Site::FenceSleep, 1);
    let context = Context::on_device(device, ContextConfig::default()).unwrap();
    // The gate stands for work that the driver has ended: its semaphore is never signalled.
    let (mut gate, items) = held(&context.default_stream(), 1);
    assert!(in_flight(items.to_vec()).contains(&"held".into()));
    gate.open();
}

#[test]
fn a_lost_global_context_is_replaced() {
    // In a process of its own, since other tests use the global Context and share its device.
    if child::role().is_none() {
        let test = "tests::device_loss::a_lost_global_context_is_replaced";
        child::run(&mut child::command(test, "go"));
        return;
    }
    let lost = crate::context().unwrap();
    let items = doom(&lost, Site::Poll);
    in_flight(lost.synchronize());

    let private = Context::new(lost.adapter(), ContextConfig::default()).unwrap();
    for new in [private, crate::context().unwrap()] {
        assert!(!std::sync::Arc::ptr_eq(&new.core().device, &lost.core().device));
        assert_works(&new);
    }
    in_flight(items.to_vec());
}
