//! Users' kernels: their constants, sizes and demands on the device.

use vkiln::{Buffer, Context, ContextConfig, Features, KernelBuilder, Result, Tensor};

use crate::fixtures::{
    assert_invalid, assert_unsupported, global, increase, plain, private, shader, shift, skip,
    spirv,
};

#[test]
fn constants_of_each_type_reach_the_shader() {
    let builder = shader("constants", spirv!("constants"));
    let report = |builder: KernelBuilder| {
        let words = Buffer::<u32>::empty(&global(), 4).unwrap();
        builder.build().unwrap().dispatch([1]).output(&words).enqueue().unwrap();
        words.to_vec().unwrap()
    };
    assert_eq!(report(builder.clone()), [1, 2, 3f32.to_bits(), 0]);
    let set = builder.constant(7, true).constant(3, -0.5f32).constant(2, -2).constant(1, u32::MAX);
    assert_eq!(report(set.clone()), [u32::MAX, u32::MAX - 1, (-0.5f32).to_bits(), 1]);
    assert_eq!(report(set.constant(1, 9u32))[0], 9);
}

#[test]
fn wrong_choices_are_refused_when_the_kernel_is_built() {
    let fixed = || shader("constants", spirv!("constants"));
    let free = || shader("positions", spirv!("positions"));
    for (builder, words) in [
        (fixed().constant(4, 1u32), "no specialisation constant 4"),
        (fixed().constant(1, 1), "is uint, and got int"),
        (fixed().constant(2, 1.0f32), "is int, and got float"),
        (fixed().constant(3, true), "is float, and got bool"),
        (fixed().constant(7, 1u32), "is bool, and got uint"),
        (fixed().local_size([2]), "local_size_x_id"),
        (fixed().output_tile([0]), "no 0"),
        (fixed().output_tile([1; 4]), "1 to 3 axes"),
        (free().local_size([8, 0]), "no 0"),
        (free().local_size([]), "1 to 3 axes"),
        (free().constant(1, 4u32).local_size([8, 2]), "local_size_y_id"),
    ] {
        assert_invalid(builder.build(), words);
    }
}

#[test]
fn the_local_size_comes_from_the_shader_a_constant_or_the_builder() {
    let size = |builder: KernelBuilder| builder.build().unwrap().local_size();
    let free = shader("positions", spirv!("positions"));
    assert_eq!(increase().local_size(), [16, 1, 1]);
    assert_eq!(size(free.clone().constant(1, 4u32)), [1, 4, 1]);
    assert_eq!(size(free.local_size([8, 2])), [8, 2, 1]);
}

#[test]
fn the_extent_is_divided_by_the_tile_and_then_by_the_local_size() {
    let builder = shader("positions", spirv!("positions")).local_size([8, 4]);
    let kernel = builder.output_tile([4, 2, 3]).build().unwrap();
    let report = Buffer::<u32>::zeros(&global(), 10).unwrap();
    kernel.dispatch([129, 9, 7]).output(&report).push(&[1u32; 3]).enqueue().unwrap();
    assert_eq!(report.to_vec().unwrap()[6..9], [5, 2, 3]);
}

#[test]
fn references_take_views_at_any_word_and_tensors() {
    let context = global();
    let source = Tensor::from_slice(&context, &[1u32, 2, 3, 4], [4]).unwrap();
    let target = Buffer::<u32>::zeros(&context, 7).unwrap();
    let (from, to) = (source.slice(0, 1..).unwrap(), target.slice(3..6).unwrap());
    shift().dispatch([3]).input(&from).output(&to).push(&3u32).push(&0).enqueue().unwrap();
    assert_eq!(target.to_vec().unwrap(), [0, 0, 0, 2, 3, 4, 0]);
}

#[test]
fn a_descriptor_covers_its_view_and_no_more() {
    let (kernel, items) = (increase(), Buffer::<u32>::zeros(&global(), 70).unwrap());
    for range in [64..67, 0..0] {
        let view = items.slice(range).unwrap();
        kernel.dispatch([16]).output(&view).push(&1u32).enqueue().unwrap();
    }
    let wanted: Vec<u32> = (0..70).map(|at| (64..67).contains(&at).into()).collect();
    assert_eq!(items.to_vec().unwrap(), wanted);
}

#[test]
fn one_kernel_runs_on_several_contexts() {
    let kernel = increase();
    for context in [plain(), global(), plain()] {
        let items = Buffer::from_slice(&context, &[1u32]).unwrap();
        kernel.dispatch([1]).output(&items).push(&1u32).enqueue().unwrap();
        assert_eq!(items.to_vec().unwrap(), [2]);
    }
}

/// What a variant of the demanding shader makes of 4.
fn double_four(context: &Context, builder: KernelBuilder) -> Result<f32> {
    let items = Buffer::from_slice(context, &[4.0f32])?;
    builder.build()?.dispatch([1]).output(&items).enqueue()?;
    Ok(items.to_vec()?[0])
}

#[test]
fn a_missing_feature_is_named() {
    let builder = shader("doubles", spirv!("demanding.doubles"));
    let masked = private(ContextConfig::default().disable(Features::FLOAT_64));
    assert_unsupported(double_four(&masked, builder.clone()), "float-64");
    if !global().features().contains(Features::FLOAT_64) {
        return skip("the device has no 64-bit floats");
    }
    assert_eq!(double_four(&global(), builder).unwrap(), 8.0);
}

#[test]
fn a_kernel_may_reach_a_limit_and_not_pass_it() {
    let context = private(ContextConfig::default().minimum_limits(true));
    let builder = || shader("demanding", spirv!("demanding"));
    let run = |builder| double_four(&context, builder);
    assert_eq!(run(builder().local_size([128]).constant(1, 4096u32)).unwrap(), 8.0);
    assert_unsupported(run(builder().local_size([129])), "129 invocations along x");
    assert_unsupported(run(builder().constant(1, 4097u32)), "16388 bytes of shared memory");

    let items = Buffer::<u32>::zeros(&context, 10).unwrap();
    for (size, words) in [([16, 16, 1], "256 invocations in a"), ([1, 1, 65], "along z")] {
        let kernel = shader("positions", spirv!("positions")).local_size(size).build().unwrap();
        assert_unsupported(kernel.dispatch([1]).output(&items).push(&[1u32; 3]).enqueue(), words);
    }
    let kernel = shader("buffers", spirv!("demanding.buffers")).build().unwrap();
    let dispatch = (0..4).fold(kernel.dispatch([1]).output(&items), |d, _| d.input(&items));
    assert_unsupported(dispatch.enqueue(), "5 storage buffers; the limit is 4");
}
