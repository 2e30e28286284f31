//! Pinned host buffers.

use vkiln::{Buffer, PinnedBuffer};

use crate::fixtures::{assert_invalid, assert_same, global, increase, noise, plain};

#[test]
fn the_host_waits_for_the_copies_that_it_would_race() {
    let context = global();
    for len in [0, 1, 1000, 1 << 18] {
        let mut host = PinnedBuffer::from_slice(&context, &vec![5u32; len]).unwrap();
        let device = Buffer::empty(&context, len).unwrap();
        host.upload_to(&device).unwrap();
        host.as_mut_slice().unwrap().fill(0);
        increase().dispatch([len]).output(&device).push(&1u32).enqueue().unwrap();
        host.download_from(&device).unwrap();
        assert_same(host.as_slice().unwrap(), &vec![6; len]);
    }
}

#[test]
fn a_dropped_buffer_is_not_reused_under_its_copies() {
    let (context, wanted) = (plain(), noise(1000, 1));
    let device = Buffer::empty(&context, 1000).unwrap();
    PinnedBuffer::from_slice(&context, &wanted).unwrap().upload_to(&device).unwrap();
    PinnedBuffer::zeros(&context, 1000).unwrap().download_from(&device).unwrap();
    let next = PinnedBuffer::<u8>::zeros(&context, 1000).unwrap();
    assert_same(&device.to_vec().unwrap(), &wanted);
    assert_same(next.as_slice().unwrap(), &[0; 1000]);
}

#[test]
fn wrong_lengths_and_contexts_are_errors() {
    let mut host = PinnedBuffer::<u32>::zeros(&global(), 4).unwrap();
    let short = Buffer::zeros(&global(), 3).unwrap();
    let foreign = Buffer::zeros(&plain(), 4).unwrap();
    for (device, words) in [(short, "lengths differ"), (foreign, "different Contexts")] {
        assert_invalid(host.upload_to(&device), words);
        assert_invalid(host.download_from(&device), words);
    }
}
