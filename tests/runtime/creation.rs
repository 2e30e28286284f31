//! Pipelines and images that are made while other threads submit.
//!
//! A GPU caches their code and their descriptors. These tests look for a stale entry, so each
//! object gives an answer of its own. A software device has no such caches, and gets a short run.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use vkiln::{
    AddressMode, Buffer, Context, ContextConfig, Filter, Format, Image, Kernel, Sampler, StreamKind,
};

use crate::common::is_software;
use crate::fixtures::{assert_same, plain, private, shader, spirv};
use crate::scramble;

const MAKERS: usize = 8;

/// Makes `count` objects on several threads and checks each at once, while one more thread keeps
/// checking the newest. With `own_streams` the threads submit to different queues.
fn race<T: Clone + Send>(
    context: &Context,
    (count, own_streams): (u32, bool),
    make: impl Fn(u32) -> T + Sync,
    check: impl Fn(&T) + Sync,
) {
    let (next, newest) = (AtomicU32::new(0), Mutex::new(None));
    let on_a_stream = |work: &dyn Fn()| {
        if own_streams { context.stream(StreamKind::Compute).unwrap().scope(work) } else { work() }
    };
    let make_some = || {
        while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|&n| n < count) {
            let object = make(number);
            check(&object);
            *newest.lock().unwrap() = Some(object);
        }
    };
    thread::scope(|scope| {
        let makers = [(); MAKERS].map(|()| scope.spawn(|| on_a_stream(&make_some)));
        on_a_stream(&|| {
            while !makers.iter().all(|maker| maker.is_finished()) {
                let object = newest.lock().unwrap().clone();
                object.as_ref().map_or_else(thread::yield_now, &check);
            }
        });
    });
}

#[test]
fn a_newly_compiled_kernel_runs_its_own_code() {
    let context = private(ContextConfig::default().cache_dir(None));
    let count = if is_software(&context) { 8 } else { 400 };
    let make = |_| {
        let key = scramble::key(fastrand::u32(..));
        (shader("scramble", scramble::SPIRV).constant(0, key).build().unwrap(), key)
    };
    let check = |(kernel, key): &(Kernel, u32)| {
        let (items, seed) = (Buffer::<u32>::empty(&context, 256).unwrap(), fastrand::u32(..));
        kernel.dispatch([items.len()]).output(&items).push(&seed).enqueue().unwrap();
        assert_same(&items.to_vec().unwrap(), &[scramble::expected(seed, *key); 256]);
    };
    thread::scope(|scope| {
        let races =
            scope.spawn(|| [false, true].map(|own| race(&context, (count, own), make, check)));
        // The driver's allocations hold up the end of a compilation, which widens the race.
        let other = plain();
        while !races.is_finished() {
            drop(Buffer::<u8>::empty(&other, 20 << 20).unwrap());
            other.release_cache().unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn a_new_image_shows_its_own_texels() {
    let (context, kernel) = (plain(), shader("sample", spirv!("sample")).build().unwrap());
    let count = if is_software(&context) { 20 } else { 5000 };
    let places = Buffer::from_slice(&context, &[[0.5f32; 2]; 64]).unwrap();
    let make = |number: u32| {
        let width = 1 + number as usize % 7;
        let image = Image::new(&context, [width, 1], Format::R32Float).unwrap();
        image.write(&vec![number as f32; width]).unwrap();
        (image, number as f32)
    };
    for own_streams in [false, true] {
        race(&context, (count, own_streams), make, |(image, texel)| {
            let samples = Buffer::<f32>::empty(&context, 64).unwrap();
            let sampler = Sampler::new(Filter::Nearest, AddressMode::Edge);
            let dispatch = kernel.dispatch([samples.len()]).sampled(image, sampler);
            dispatch.input(&places).output(&samples).enqueue().unwrap();
            assert_same(&samples.to_vec().unwrap(), &[*texel; 64]);
        });
    }
}
