//! What the encoder asks of the allocator.

use vkiln::jpeg::{Options, encode_jpegs, encode_jpegs_to_vec, encode_jpegs_to_vec_async};
use vkiln::{ContextConfig, Error};

use crate::fixtures::*;

#[test]
fn a_second_run_asks_nothing_of_the_driver() {
    let context = private(ContextConfig::default());
    let images = Vec::from_iter(
        (0..400).map(|i| Picture::photo([9, 1 + i % 50, 3], i).interleaved(&context)),
    );
    for options in [Options::default(), Options::default().optimize(true)] {
        let [first, second] = [(); 2].map(|()| {
            encode_jpegs(&images, &options).unwrap();
            encode_jpegs_to_vec(&images, &options).unwrap();
            context.memory_stats().driver_allocations
        });
        assert_eq!(first, second);
    }
}

#[test]
fn memory_levels_off_over_2000_batches() {
    let (context, mut random) = (private(ContextConfig::default()), fastrand::Rng::with_seed(1));
    let images = Vec::from_iter((1..8).map(|i| Picture::photo([5 * i, 24, 3], i).planar(&context)));
    let [half, all] = [(); 2].map(|()| {
        for _ in 0..1000 {
            encode_jpegs(&images[random.usize(..7)..], &Options::default()).unwrap();
        }
        context.memory_stats()
    });
    assert_eq!(
        (all.in_use, all.cached, all.driver_bytes),
        (half.in_use, half.cached, half.driver_bytes)
    );
    assert!(all.host <= 2 * half.host, "{half:?}, and then {all:?}");
}

#[test]
fn a_batch_too_large_for_memory_is_worked_in_parts() {
    let (roomy, tight) = (global(), private(ContextConfig::default().memory_limit(1 << 20)));
    let pictures = Vec::from_iter((0..40).map(|i| Picture::photo([60, 70 + i, 3], i)));
    let [expected, found] = [&roomy, &tight].map(|context| {
        let images = Vec::from_iter(pictures.iter().map(|picture| picture.interleaved(context)));
        encode_jpegs_to_vec_async(&images, &Options::default().optimize(true)).wait().unwrap()
    });
    assert!(found == expected);

    let images =
        [[8, 8, 3], [400, 400, 3]].map(|shape| Picture::photo(shape, 1).interleaved(&tight));
    let outcome = encode_jpegs(&images, &Options::default());
    assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");
    encode_jpegs(&images[..1], &Options::default()).unwrap();
}
