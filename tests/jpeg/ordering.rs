//! Streams, futures and threads.

use vkiln::jpeg::*;
use vkiln::{DType, Error, StreamKind, Tensor};

use crate::fixtures::*;

#[test]
fn an_image_is_read_after_its_producer_and_before_its_next_writer() {
    let (context, options) = (global(), Options::default());
    let source = Picture::photo([200, 300, 3], 1).planar(&context);
    let expected = encode_jpegs_to_vec(std::slice::from_ref(&source), &options).unwrap();
    let [producer, copier] =
        [StreamKind::Compute, StreamKind::Transfer].map(|kind| context.stream(kind).unwrap());
    for _ in 0..5 {
        // A long chain that ends where it began. Its last steps are not even submitted.
        let image = producer.scope(|| (0..64).try_fold(source.clone(), |x, _| x.add(4))).unwrap();
        let batch = [source.clone(), image.clone()];
        let (on_host, on_device) = copier.scope(|| {
            (encode_jpegs_to_vec_async(&batch, &options), encode_jpegs_async(&batch, &options))
        });
        image.fill(0).unwrap();
        drop((batch, image));
        assert_eq!(pollster::block_on(on_host).unwrap()[1], expected[0]);
        let copied = on_device.then(|files| files[1].add(0));
        assert_eq!(copied.wait().unwrap().to_vec::<u8>().unwrap(), expected[0]);
    }
}

#[test]
fn a_callback_may_wait_for_another_batch() {
    let image = Picture::photo([20, 30, 3], 1).planar(&global());
    let first = encode_jpegs_to_vec_async(std::slice::from_ref(&image), &Options::default());
    let second = first.then(move |_| {
        pollster::block_on(encode_jpegs_to_vec_async(&[image], &Options::default()))
    });
    assert_eq!(second.wait().unwrap(), first.wait().unwrap());
}

#[test]
fn a_fault_behind_an_image_fails_its_batch() {
    let context = private(Default::default());
    let image = Picture::photo([20, 30, 3], 1).planar(&context);
    let picked = image.gather(0, &Tensor::from_slice(&context, &[7], [1]).unwrap()).unwrap();
    let outcome = encode_jpegs(&[picked], &Options::default());
    assert!(matches!(outcome, Err(Error::Kernel { .. })), "{outcome:?}");
    encode_jpegs(&[image], &Options::default()).unwrap();
}

#[test]
fn ten_threads_get_the_bytes_that_each_gets_alone() {
    let context = global();
    let side = if is_software(&context) { 256 } else { 4096 };
    let image = |seed| [Picture::photo([side, side, 3], seed).interleaved(&context)];
    let options = |seed| Options::default().quality(50 + seed as u32).optimize(seed % 2 == 1);
    let images = Vec::from_iter((0..10).map(image));
    let encode = |seed: usize| {
        encode_jpegs(&images[seed], &options(seed)).unwrap()[0].to_vec::<u8>().unwrap()
    };
    let alone = Vec::from_iter((0..10).map(encode));
    std::thread::scope(|scope| {
        for (seed, alone) in alone.iter().enumerate() {
            scope.spawn(move || (0..5).for_each(|_| assert!(encode(seed) == *alone)));
        }
    });
}

#[test]
fn the_work_is_on_another_stream_and_does_not_grow_with_the_batch() {
    let context = private(Default::default());
    let image = |i: usize| Tensor::zeros(&context, [3, 8 + i, 20], DType::U8).unwrap();
    let images = Vec::from_iter((0..300).map(image));
    let [one, many] = [&images[..1], &images].map(|batch| {
        context.synchronize().and_then(|()| context.start_profiling()).unwrap();
        encode_jpegs(batch, &Options::default()).unwrap();
        let profile = context.stop_profiling().unwrap();
        assert!(profile.entries().iter().all(|entry| entry.stream() != 0));
        Vec::from_iter(profile.entries().iter().map(|entry| entry.name().to_string()))
    });
    assert_eq!(one, many);
    assert_eq!(one.iter().filter(|name| *name == "download").count(), 1, "{one:?}");
}

#[test]
fn an_image_that_changes_between_the_passes_does_no_harm() {
    let context = private(vkiln::ContextConfig::default().guard_allocations(true));
    let photo = Picture::photo([100, 150, 3], 1).planar(&context);
    let image = [photo.duplicate().unwrap()];
    let options = Options::default().quality(100).optimize(true);
    std::thread::scope(|scope| {
        let encoder =
            scope.spawn(|| (0..20).try_for_each(|_| encode_jpegs(&image, &options).map(drop)));
        while !encoder.is_finished() {
            image[0].fill(0).and(context.synchronize()).unwrap();
            image[0].copy_from(&photo).and(context.synchronize()).unwrap();
        }
        encoder.join().unwrap().unwrap();
    });
    context.check_guards().unwrap();
}
