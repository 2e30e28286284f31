//! The caching allocator, its statistics and its limits.

use std::fmt::Debug;

use vkiln::{Buffer, ContextConfig, DType, Error, Format, Image, PinnedBuffer, Result, Tensor};

use crate::fixtures::{assert_same, global, plain, private};

const MIB: usize = 1 << 20;

/// The bytes asked for, the bytes in use, and the limit.
#[track_caller]
fn out_of_memory<T: Debug>(result: Result<T>) -> [u64; 3] {
    match result {
        Err(Error::OutOfMemory { requested, in_use, limit, .. }) => [requested, in_use, limit],
        other => panic!("{other:?} is not OutOfMemory"),
    }
}

#[test]
fn past_the_limit_is_a_typed_error_and_the_context_lives_on() {
    let context = private(ContextConfig::default().memory_limit(4 << 20));
    let kept = Buffer::from_slice(&context, &vec![7u8; 3 * MIB]).unwrap();
    let numbers = [2 << 20, 3 << 20, 4 << 20];
    assert_eq!(out_of_memory(Buffer::<u8>::empty(&context, 2 * MIB)), numbers);
    assert_eq!(out_of_memory(Image::new(&context, [1024, 512], Format::R32Float)), numbers);
    let rest = Buffer::<u8>::zeros(&context, MIB).unwrap();
    assert_same(&rest.to_vec().unwrap(), &vec![0; MIB]);
    assert_same(&kept.to_vec().unwrap(), &vec![7; 3 * MIB]);
}

#[test]
fn what_was_dropped_in_flight_makes_room() {
    let context = private(ContextConfig::default().memory_limit(4 << 20));
    drop(Buffer::<u8>::zeros(&context, 3 * MIB).unwrap());
    drop(Image::new(&context, [1024, 768], Format::R32Float).unwrap());
    let all = Buffer::<u8>::zeros(&context, 4 * MIB).unwrap();
    let stats = context.memory_stats();
    assert_eq!([stats.in_use, stats.cached, stats.peak], [4 << 20, 0, 4 << 20]);
    assert_same(&all.to_vec().unwrap(), &vec![0; 4 * MIB]);
}

#[test]
fn a_size_that_overflows_is_out_of_memory() {
    let (context, huge) = (global(), usize::MAX / 2);
    assert_eq!(out_of_memory(Buffer::<u64>::empty(&context, huge))[0], u64::MAX);
    assert_eq!(out_of_memory(PinnedBuffer::<u64>::zeros(&context, huge))[0], u64::MAX);
    // The second shape's size wraps to exactly 0.
    for shape in [&[huge, huge][..], &[1 << 16; 4], &[huge, 3]] {
        assert_eq!(out_of_memory(Tensor::zeros(&context, shape, DType::F32))[0], u64::MAX);
    }
    let [requested, _, limit] = out_of_memory(Tensor::empty(&context, [1 << 20; 2], DType::F32));
    assert_eq!(requested, 1 << 42);
    assert!(limit <= context.limits().max_allocation);
    assert_eq!(Buffer::from_slice(&context, &[1u8]).unwrap().to_vec().unwrap(), [1]);
}

#[test]
fn ten_thousand_small_buffers_share_a_few_driver_blocks() {
    let context = plain();
    let make = |item: u32| Buffer::from_slice(&context, &[item]).unwrap();
    let buffers: Vec<_> = (0..10_000).map(make).collect();
    assert!(context.memory_stats().driver_blocks <= 16, "{:?}", context.memory_stats());
    let all = Buffer::empty(&context, buffers.len()).unwrap();
    for (at, buffer) in buffers.iter().enumerate() {
        all.slice(at..=at).unwrap().copy_from(buffer).unwrap();
    }
    assert_same(&all.to_vec().unwrap(), &Vec::from_iter(0..10_000));
}

#[test]
fn a_steady_loop_makes_no_driver_allocation() {
    let context = plain();
    let step = |value: f32| {
        let x = Tensor::from_slice(&context, &[value; 8192], [8192]).unwrap();
        let y = x.add(&x).unwrap().add(&x).unwrap();
        assert_same(&y.to_vec::<f32>().unwrap(), &[3.0 * value; 8192]);
    };
    (0..10).for_each(|_| step(1.0));
    let warm = context.memory_stats();
    (0..100u8).for_each(|round| step(round.into()));
    assert_eq!(context.memory_stats(), warm);
}

#[test]
fn a_steady_loop_of_small_uploads_makes_no_driver_allocation() {
    let context = plain();
    let step = |value: u32| {
        assert_eq!(Buffer::from_slice(&context, &[value]).unwrap().to_vec().unwrap(), [value]);
    };
    (0..50).for_each(step);
    let warm = context.memory_stats();
    (0..200).for_each(step);
    assert_eq!(context.memory_stats(), warm);
}

#[test]
fn statistics_follow_a_block_from_use_to_the_cache_and_back_to_the_driver() {
    let context = plain();
    let sizes = || {
        let stats = context.memory_stats();
        [stats.in_use, stats.cached, stats.peak, stats.host].map(|bytes| bytes as usize)
    };
    assert_eq!(sizes(), [0; 4]);
    let (kept, dropped) = (Buffer::<u8>::zeros(&context, MIB), Buffer::<u8>::zeros(&context, MIB));
    let (kept, pinned) = (kept.unwrap(), PinnedBuffer::<u8>::zeros(&context, MIB).unwrap());
    let view = dropped.unwrap().slice(..1).unwrap();
    assert_eq!(sizes(), [2 * MIB, 0, 2 * MIB, MIB]);
    drop((view, pinned));
    assert_eq!(sizes(), [MIB, MIB, 2 * MIB, MIB]);
    context.release_cache().unwrap();
    assert_eq!(sizes(), [MIB, 0, 2 * MIB, 0]);
    assert_same(&kept.to_vec().unwrap(), &vec![0; MIB]);
}

#[test]
fn releasing_the_cache_returns_a_large_block_to_the_driver() {
    let context = plain();
    let before = context.memory_stats().driver_bytes;
    let large = Buffer::<u8>::empty(&context, 320 * MIB).unwrap();
    large.slice(..4).unwrap().write(&[1; 4]).unwrap();
    let held = context.memory_stats().driver_bytes;
    assert!(held - before >= 320 << 20);
    drop(large);
    context.release_cache().unwrap();
    assert!(held - context.memory_stats().driver_bytes >= 320 << 20);
}

#[test]
fn dropped_images_are_freed() {
    let context = plain();
    for _ in 0..100 {
        Image::new(&context, [64, 64], Format::R32Float).unwrap();
    }
    context.flush().unwrap();
    assert_eq!(context.memory_stats().in_use, 0);
}
