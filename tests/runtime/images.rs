//! Images: formats, layouts, samplers and copies.

use vkiln::{AddressMode, Buffer, ContextConfig, Features, Filter, Format, Image, Sampler, f16};

use crate::fixtures::{
    assert_invalid, assert_same, assert_unsupported, global, noise, plain, private, shader, skip,
    spirv,
};

/// Each format, with the weaving shader for it in 2D and in 3D.
const FORMATS: [(Format, [&[u8]; 2]); 8] = [
    (Format::R8Unorm, [spirv!("weave.r8_2d"), spirv!("weave.r8_3d")]),
    (Format::Rgba8Unorm, [spirv!("weave.rgba8_2d"), spirv!("weave.rgba8_3d")]),
    (Format::R16Float, [spirv!("weave.r16f_2d"), spirv!("weave.r16f_3d")]),
    (Format::Rgba16Float, [spirv!("weave.rgba16f_2d"), spirv!("weave.rgba16f_3d")]),
    (Format::R32Float, [spirv!("weave"), spirv!("weave.r32f_3d")]),
    (Format::Rgba32Float, [spirv!("weave.rgba32f_2d"), spirv!("weave.rgba32f_3d")]),
    (Format::R32Uint, [spirv!("weave.r32ui_2d"), spirv!("weave.r32ui_3d")]),
    (Format::R32Sint, [spirv!("weave.r32i_2d"), spirv!("weave.r32i_3d")]),
];
const SIZES: [&[usize]; 2] = [&[7, 5], &[7, 5, 3]];

/// Bytes for an image that a shader moves unchanged, so no NaN and no subnormal.
fn texels(size: &[usize], format: Format, seed: u64) -> Vec<u8> {
    let len = size.iter().product::<usize>() * format.texel_size();
    let numbers = |width| noise(len / width, seed).into_iter().map(|byte| f32::from(byte) - 99.5);
    match format {
        Format::R16Float | Format::Rgba16Float => {
            numbers(2).flat_map(|number| f16::from_f32(number).to_ne_bytes()).collect()
        }
        Format::R32Float | Format::Rgba32Float => numbers(4).flat_map(f32::to_ne_bytes).collect(),
        _ => noise(len, seed),
    }
}

#[test]
fn every_format_serves_as_storage_and_sampled_in_turn() {
    let (context, sampler) = (global(), Sampler::new(Filter::Nearest, AddressMode::Zero));
    for (format, modules) in FORMATS {
        let narrow = format.texel_size() < 4;
        if narrow && !context.features().contains(Features::EXTENDED_IMAGE_FORMATS) {
            skip(&format!("the device has no {format:?} storage images"));
            continue;
        }
        for (size, module) in SIZES.into_iter().zip(modules) {
            let kernel = shader("weave", module).build().unwrap();
            let images = [(); 3].map(|()| Image::new(&context, size, format).unwrap());
            let mut model = [0, 1, 2].map(|seed| texels(size, format, seed));
            images.iter().zip(&model).for_each(|(image, bytes)| image.write(bytes).unwrap());
            // Each image takes each role, and so each layout.
            for [even, odd, woven] in [[0, 1, 2], [1, 2, 0], [1, 0, 2], [2, 0, 1], [2, 1, 0]] {
                let dispatch = kernel.dispatch(size).input(&images[even]);
                dispatch.sampled(&images[odd], sampler).output(&images[woven]).enqueue().unwrap();
                let column = |byte: usize| byte / format.texel_size() % size[0];
                let pick = |byte| model[[even, odd][column(byte) % 2]][byte];
                model[woven] = (0..model[woven].len()).map(pick).collect();
                let found = images[woven].to_vec::<u8>().unwrap();
                assert_eq!(found, model[woven], "{format:?} {size:?}");
                model[odd] = texels(size, format, 3 + odd as u64);
                images[odd].write(&model[odd]).unwrap();
            }
        }
    }
}

#[test]
fn a_new_image_is_zero_and_copies_take_any_offset() {
    let context = global();
    for (format, size) in FORMATS.iter().flat_map(|entry| SIZES.map(|size| (entry.0, size))) {
        let image = Image::new(&context, size, format).unwrap();
        let len = size.iter().product::<usize>() * format.texel_size();
        assert_same(&image.to_vec::<u8>().unwrap(), &vec![0; len]);
        for (from, to) in [(0, 1), (1, 2), (2, 4), (4, 16), (16, 0)] {
            let (bytes, mut wanted) = (noise(len + 20, from as u64), vec![9; len + 20]);
            let [source, target] =
                [&bytes, &wanted].map(|items| Buffer::from_slice(&context, items).unwrap());
            image.copy_from_buffer(&source.slice(from..from + len).unwrap()).unwrap();
            image.copy_to_buffer(&target.slice(to..to + len).unwrap()).unwrap();
            wanted[to..to + len].copy_from_slice(&bytes[from..from + len]);
            assert_same(&target.to_vec().unwrap(), &wanted);
        }
    }
}

#[test]
fn samplers_filter_and_address_as_asked() {
    let (context, kernel) = (global(), shader("sample", spirv!("sample")).build().unwrap());
    // Every device can filter this format.
    let image = Image::new(&context, [4, 1], Format::R16Float).unwrap();
    image.write(&[1.0, 2.0, 4.0, 8.0].map(f16::from_f32)).unwrap();
    let outside = [-1.5, 1.5, 4.5];
    for (filter, address_mode, columns, wanted) in [
        (Filter::Nearest, AddressMode::Edge, outside, [1.0, 2.0, 8.0]),
        (Filter::Nearest, AddressMode::Zero, outside, [0.0, 2.0, 0.0]),
        (Filter::Nearest, AddressMode::Wrap, outside, [4.0, 2.0, 1.0]),
        (Filter::Nearest, AddressMode::Mirror, outside, [2.0, 2.0, 8.0]),
        (Filter::Linear, AddressMode::Zero, [1.0, 2.75, 4.0], [1.5, 5.0, 4.0]),
    ] {
        let places = Buffer::from_slice(&context, &columns.map(|x: f32| [x / 4.0, 0.5])).unwrap();
        let samples = Buffer::<f32>::empty(&context, 3).unwrap();
        let dispatch = kernel.dispatch([3]).sampled(&image, Sampler::new(filter, address_mode));
        dispatch.input(&places).output(&samples).enqueue().unwrap();
        assert_eq!(samples.to_vec().unwrap(), wanted, "{filter:?} {address_mode:?}");
    }
}

#[test]
fn an_image_may_be_dropped_with_work_in_flight() {
    let context = plain();
    let results = Buffer::<u32>::empty(&context, 100).unwrap();
    for at in 0..100 {
        let image = Image::new(&context, [1, 1], Format::R32Uint).unwrap();
        image.write(&[at as u32]).unwrap();
        image.copy_to_buffer(&results.slice(at..=at).unwrap()).unwrap();
    }
    assert_same(&results.to_vec().unwrap(), &Vec::from_iter(0..100));
}

#[test]
fn wrong_sizes_and_contexts_are_errors() {
    let context = private(ContextConfig::default().minimum_limits(true));
    let new = |size: &[usize]| Image::new(&context, size, Format::R32Float);
    for size in [&[][..], &[4], &[4, 0], &[1; 4]] {
        assert_invalid(new(size), "2 or 3 sides");
    }
    assert_unsupported(new(&[4097, 1]), "limit of 4096");
    assert_unsupported(new(&[1, 1, 257]), "limit of 256");
    assert_unsupported(new(&[usize::MAX; 3]), "limit of 256");

    let image = new(&[2, 2]).unwrap();
    assert_invalid(image.write(&[0.0f32; 3]), "16 bytes, the other side 12");
    assert_invalid(image.to_vec::<[u8; 3]>(), "16 bytes");
    let long = Buffer::<f32>::zeros(&context, 5).unwrap();
    let foreign = Buffer::<f32>::zeros(&global(), 4).unwrap();
    for (buffer, words) in [(long, "the other side 20"), (foreign, "different Contexts")] {
        assert_invalid(image.copy_from_buffer(&buffer), words);
        assert_invalid(image.copy_to_buffer(&buffer), words);
    }
}
