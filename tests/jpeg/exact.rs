//! Files against libjpeg-turbo's.

use vkiln::jpeg::{Subsampling, encode_jpegs, encode_jpegs_to_vec};
use vkiln::{Context, ContextConfig, Features, Tensor};

use crate::fixtures::*;

/// Encodes one batch with both kinds of tables, and returns the files with the standard ones.
#[track_caller]
fn check(
    context: &Context,
    pictures: &[Picture],
    quality: u32,
    sampling: Subsampling,
) -> Vec<Vec<u8>> {
    let upload = |(index, picture): (usize, &Picture)| match index % 2 {
        0 => picture.planar(context),
        _ => picture.interleaved(context),
    };
    let images = Vec::from_iter(pictures.iter().enumerate().map(upload));
    let [standard, optimized] = [false, true].map(|optimize| {
        let settings = Settings { quality, sampling, optimize };
        let files = encode_jpegs_to_vec(&images, &settings.options()).unwrap();
        assert_eq!(files.len(), pictures.len());
        pictures
            .iter()
            .zip(&files)
            .for_each(|(picture, file)| settings.assert_exact(picture, file));
        files
    });
    for (Picture { shape, .. }, (standard, optimized)) in
        pictures.iter().zip(standard.iter().zip(optimized))
    {
        assert!(optimized.len() <= standard.len());
        assert!(decode(&optimized, *shape) == decode(standard, *shape), "{shape:?}");
    }
    standard
}

fn random_picture(random: &mut fastrand::Rng) -> Picture {
    let most = [9, 40, 150][random.usize(..3)];
    let shape = [random.usize(1..=most), random.usize(1..=most), [1, 3, 3][random.usize(..3)]];
    match random.u8(..5) {
        0 => Picture::noise(shape, random),
        // Long runs of zeros, and the largest coefficients.
        1 => Picture::from_fn(shape, |_| if random.u8(..) < 3 { 255 } else { 100 }),
        2 => Picture::from_fn(shape, |_| 255 * random.u8(..2)),
        _ => Picture::photo(shape, random.usize(..512)),
    }
}

#[test]
fn random_batches_of_every_size_and_quality() {
    let (context, mut random) = (global(), fastrand::Rng::with_seed(1));
    for quality in 1..=100 {
        let pictures = Vec::from_iter((0..random.usize(1..6)).map(|_| random_picture(&mut random)));
        check(&context, &pictures, quality, SAMPLINGS[quality as usize % 3]);
    }
}

#[test]
fn every_way_to_end_within_an_mcu() {
    let (context, mut random) = (global(), fastrand::Rng::with_seed(2));
    let sides = [1, 2, 7, 8, 9, 10, 15, 16, 17, 24, 33];
    let shapes = sides.into_iter().flat_map(|height| sides.map(|width| [height, width, 3]));
    let shapes = shapes.chain([[5, 7, 1], [33, 17, 3]]);
    let pictures = Vec::from_iter(shapes.map(|shape| Picture::noise(shape, &mut random)));
    assert_eq!(pictures[0].shape, [1, 1, 3]);
    SAMPLINGS.into_iter().for_each(|sampling| drop(check(&context, &pictures, 90, sampling)));
}

#[test]
fn the_longest_and_the_shortest_blocks_on_the_least_device() {
    let config = ContextConfig::default().disable(Features::all()).minimum_limits(true);
    // With so little work a dispatch, each is split.
    let context = private(config.guard_allocations(true).work_limit(1 << 20));
    let mut random = fastrand::Rng::with_seed(3);
    let pictures = [
        Picture::noise([120, 130, 1], &mut random),
        Picture::noise([70, 200, 3], &mut random),
        Picture::from_fn([64, 192, 3], |_| 255 * random.u8(..2)),
        Picture::from_fn([40, 80, 3], |[y, x, c]| 255 * ((y / 8 + x / 8 + c / 2) % 2) as u8),
        Picture::from_fn([16, 16, 1], |[y, x, _]| {
            255 * ((y.div_ceil(2) + x.div_ceil(2)) % 2) as u8
        }),
        // The last segment is one block, which is shorter than a byte.
        Picture::from_fn([8, 8 * 96, 1], |_| 128),
        Picture::from_fn([200, 200, 3], |_| 0),
    ];
    for sampling in SAMPLINGS {
        let files = check(&context, &pictures, 100, sampling);
        assert!(files[0].len() > pictures[0].bytes.len(), "noise should be larger than its pixels");
        context.check_guards().unwrap();
    }
}

#[test]
fn a_photo_is_close_to_its_pixels() {
    let photo = [Picture::photo([1024, 1200, 3], 0)];
    let found = decode(&check(&global(), &photo, 95, Subsampling::Yuv444)[0], photo[0].shape);
    let error: u64 =
        found.iter().zip(&photo[0].bytes).map(|(a, b)| u64::from(a.abs_diff(*b))).sum();
    assert!(error < 3 * found.len() as u64);
}

#[test]
fn any_view_gives_the_file_of_its_copy() {
    let context = private(ContextConfig::default().guard_allocations(true));
    let picture = Picture::noise([41, 67, 4], &mut fastrand::Rng::with_seed(4));
    let views = || -> vkiln::Result<Vec<Tensor>> {
        let (planes, packed) =
            (picture.planar(&context), picture.interleaved(&context).slice(0, ..3)?);
        let rgb = packed.permute([1, 2, 0])?.contiguous()?.permute([2, 0, 1])?;
        let mut views = vec![packed.transpose(1, 2)?, packed.slice(0, 1..2)?, packed];
        for first in 0..8 {
            views.extend([
                planes.slice(0, 1..)?.slice(2, first..)?,
                rgb.slice(2, first..)?.slice(1, first..)?,
            ]);
        }
        views.push(planes.slice(0, ..1)?.broadcast_to([3, 41, 67])?);
        views.push(planes.slice(0, ..3)?.slice(1, ..1)?.slice(2, ..1)?.broadcast_to([3, 20, 30])?);
        Ok(views)
    };
    let (views, settings) =
        (views().unwrap(), Settings { sampling: Subsampling::Yuv420, ..Settings::USUAL });
    let last = Vec::from_iter(views.iter().map(|view| view.permute([1, 2, 0]).unwrap()));
    let files = encode_jpegs_to_vec(&last, &settings.options().channels_last(true)).unwrap();
    let on_device = encode_jpegs(&views, &settings.options()).unwrap();
    for ((view, file), on_device) in last.iter().zip(&files).zip(on_device) {
        let copy =
            Picture { shape: view.shape().try_into().unwrap(), bytes: view.to_vec().unwrap() };
        settings.assert_exact(&copy, file);
        assert_eq!(&on_device.to_vec::<u8>().unwrap(), file);
    }
    let flat = [views[1].squeeze(0).unwrap()];
    assert_eq!(encode_jpegs_to_vec(&flat, &settings.options()).unwrap()[0], files[1]);
    context.check_guards().unwrap();
}

#[test]
fn the_longest_sides() {
    // cjpeg stops at 65,500.
    let pictures =
        [[1, 65_500, 3], [65_500, 2, 3], [3, 65_535, 1]].map(|shape| Picture::photo(shape, 1));
    let (context, settings) =
        (global(), Settings { sampling: Subsampling::Yuv422, ..Settings::USUAL });
    let images = pictures.each_ref().map(|picture| picture.interleaved(&context));
    let files = encode_jpegs_to_vec(&images, &settings.options()).unwrap();
    (0..2).for_each(|index| settings.assert_exact(&pictures[index], &files[index]));
    decode(&files[2], pictures[2].shape);
}

#[test]
fn a_picture_of_361_million_pixels() {
    let context = global();
    if is_software(&context) {
        return skip("a software device would take minutes");
    }
    let picture = Picture::photo([13_272, 27_200, 3], 0);
    // Its scan has more than 2³² bits.
    let settings = Settings { quality: 100, optimize: true, ..Settings::USUAL };
    match encode_jpegs_to_vec(&[picture.interleaved(&context)], &settings.options()) {
        Err(error @ vkiln::Error::OutOfMemory { .. }) => skip(&error.to_string()),
        files => settings.assert_exact(&picture, &files.unwrap()[0]),
    }
}
