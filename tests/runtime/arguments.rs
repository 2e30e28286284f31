//! A wrong argument is an error that names it, and nothing is recorded.

use vkiln::{
    AddressMode, Buffer, Context, ContextConfig, DType, Dispatch, Filter, Format, Image, Params,
    Sampler, Tensor,
};

use crate::fixtures::{assert_invalid, global, increase, plain, private, shader, shift, spirv};

#[track_caller]
fn assert_refused<const N: usize>(context: &Context, cases: [(Dispatch<'_>, &str); N]) {
    context.start_profiling().unwrap();
    for (dispatch, words) in cases {
        assert_invalid(dispatch.enqueue(), words);
    }
    let profile = context.stop_profiling().unwrap();
    assert!(profile.entries().is_empty(), "{profile}");
}

#[test]
fn wrong_counts_and_sizes() {
    let (context, kernel) = (plain(), increase());
    let items = Buffer::<u32>::zeros(&context, 3).unwrap();
    let constants = shader("constants", spirv!("constants")).build().unwrap();
    let uniform = shader("uniform", spirv!("uniform")).build().unwrap();
    let (short, long) = (Params::new(0u32), Params::new([0u32; 5]));
    let run = || kernel.dispatch([3]).output(&items);
    assert_refused(
        &context,
        [
            (uniform.dispatch([1]).output(&items), "takes 2 arguments"),
            (run().output(&items).push(&1u32), "increase: it takes 1 argument"),
            (run(), "4 bytes of push constants, and got 0"),
            (run().push(&[0u32; 100]), "4 bytes of push constants, and got 400"),
            (kernel.dispatch([]).output(&items).push(&1u32), "1 to 3 axes"),
            (kernel.dispatch([1; 4]).output(&items).push(&1u32), "1 to 3 axes"),
            (constants.dispatch([1]).output(&items), "at least 16 bytes, and got 12"),
            (uniform.dispatch([1]).params(&short).output(&items), "of 8 bytes, and got 4"),
            (uniform.dispatch([1]).params(&long).output(&items), "of 8 bytes, and got 20"),
        ],
    );
}

#[test]
fn wrong_kinds_access_and_contexts() {
    let (context, increase, shift) = (plain(), increase(), shift());
    let uniform = shader("uniform", spirv!("uniform")).build().unwrap();
    let items = Buffer::<u32>::zeros(&context, 4).unwrap();
    let foreign = Buffer::<u32>::zeros(&global(), 4).unwrap();
    let transposed = Tensor::zeros(&context, [2, 2], DType::U32).unwrap().t().unwrap();
    let image = Image::new(&context, [2, 2], Format::R32Uint).unwrap();
    let params = Params::new([0u32; 4]);
    let (add, copy) = (|| increase.dispatch([4]).push(&1u32), || shift.dispatch([4]).push(&[4, 0]));
    assert_refused(
        &context,
        [
            (add().input(&items), "is writable"),
            (add().output(&image), "is a buffer, and got an image"),
            (add().output(&transposed), "argument 0"),
            (copy().output(&items).output(&items), "is `readonly`"),
            (copy().input(&items).input(&items), "argument 1"),
            (copy().input(&items).params(&params), "is writable"),
            (copy().input(&items).output(&foreign), "different Contexts"),
            (uniform.dispatch([1]).input(&items).output(&items), "takes Params, and got a buffer"),
            (uniform.dispatch([1]).params(&params).params(&params), "a buffer, and got Params"),
        ],
    );
}

#[test]
fn views_that_a_descriptor_cannot_hold() {
    let (context, kernel) = (private(ContextConfig::default().minimum_limits(true)), increase());
    let large = Buffer::<u32>::empty(&context, (1 << 25) + 1).unwrap();
    let unaligned = large.slice(1..5).unwrap();
    let run = || kernel.dispatch([4]).push(&1u32);
    assert_refused(
        &context,
        [
            (run().output(&unaligned), "not a multiple of 256"),
            (run().output(&large), "limit of 134217728"),
        ],
    );
}

#[test]
fn wrong_images() {
    let context = plain();
    let floats = shader("weave", spirv!("weave")).build().unwrap();
    let integers = shader("weave", spirv!("weave.r32ui_2d")).build().unwrap();
    let image = |size: &[usize], format| Image::new(&context, size, format).unwrap();
    let [a, b, c] = [(); 3].map(|()| image(&[2, 2], Format::R32Float));
    let [u, v, w] = [(); 3].map(|()| image(&[2, 2], Format::R32Uint));
    let (volume, colour) = (image(&[2; 3], Format::R32Float), image(&[2; 2], Format::Rgba8Unorm));
    let buffer = Buffer::<f32>::zeros(&context, 4).unwrap();
    let [nearest, linear] =
        [Filter::Nearest, Filter::Linear].map(|filter| Sampler::new(filter, AddressMode::Zero));
    let run = || floats.dispatch([2, 2]);
    let weave = |even, odd, woven| run().input(even).sampled(odd, nearest).output(woven);
    assert_refused(
        &context,
        [
            (weave(&volume, &b, &c), "is a 2D image, and got a 3D one"),
            (weave(&a, &volume, &c), "is a 2D image, and got a 3D one"),
            (weave(&a, &b, &colour), "declared as R32f, and got Rgba8Unorm"),
            (weave(&a, &u, &c), "Float texels, and got R32Uint"),
            (weave(&a, &c, &c), "also a storage image"),
            (run().input(&a).input(&b).output(&c), "without a sampler"),
            (run().sampled(&a, nearest).sampled(&b, nearest).output(&c), "got a sampled image"),
            (run().input(&buffer).sampled(&b, nearest).output(&c), "got a buffer"),
            (run().input(&a).sampled(&b, nearest).input(&c), "is writable"),
            (integers.dispatch([2, 2]).input(&u).sampled(&v, linear).output(&w), "linear filter"),
        ],
    );
}
