//! Matmul and convolution into a given tensor: what the selftest's values cannot show.

use vkiln::{
    Adapter, Context, ContextConfig, ConvOptions, DType, Epilogue, Error, PackedWeights, Result,
    Tensor,
};

fn own_context() -> Result<Context> {
    Context::new(&Adapter::preferred()?, ContextConfig::default().cache_dir(None))
}

/// The kernels that `work` runs, of which a copy would be one.
fn kernels_of<T>(context: &Context, work: impl FnOnce() -> Result<T>) -> Result<Vec<String>> {
    context.start_profiling()?;
    work()?;
    Ok(context.stop_profiling()?.entries().iter().map(|entry| entry.name().into()).collect())
}

#[test]
fn a_dense_target_costs_no_copy() -> Result<()> {
    let context = own_context()?;
    let of = |shape: &[usize]| Tensor::zeros(&context, shape, DType::F16);
    let shifted =
        |shape: &[usize]| of(&[shape.iter().product::<usize>() + 1])?.slice(0, 1..)?.view(shape);
    let none = Epilogue::new();

    let (a, b, c) = (of(&[8, 64])?, of(&[64, 16])?, of(&[8, 16])?);
    let usual = kernels_of(&context, || a.matmul(&b))?;
    let added = none.residual(&c);
    for (end, target) in
        [(none, &c), (added, &c), (none, &shifted(&[8, 16])?), (none, &of(&[16, 8])?.t()?)]
    {
        assert_eq!(kernels_of(&context, || a.matmul_into(&b, end, target))?, usual);
    }
    let with_gaps = of(&[8, 20])?.slice(1, ..16)?;
    assert!(kernels_of(&context, || a.matmul_into(&b, none, &with_gaps))?.len() > usual.len());

    let weights = PackedWeights::new(&b)?;
    let usual = kernels_of(&context, || a.matmul_weights(&weights, none))?;
    assert_eq!(kernels_of(&context, || a.matmul_weights_into(&weights, added, &c))?, usual);

    let (shape, options) = ([1, 16, 4, 4], ConvOptions::new());
    let (image, filters) = (of(&shape)?.channels_last()?, of(&[16, 16, 1, 1])?.channels_last()?);
    let usual = kernels_of(&context, || image.conv(&filters, &options))?;
    let into = |target| kernels_of(&context, || image.conv_into(&filters, &options, none, &target));
    assert_eq!(into(of(&shape)?.channels_last()?)?, usual);
    // `conv_registers` writes only channels-last, and the tiled kernel takes its place.
    let usual =
        Vec::from_iter(usual.iter().map(|name| name.replace("conv_registers", "conv_coopmat")));
    for target in [of(&shape)?, shifted(&shape)?] {
        assert_eq!(into(target)?, usual);
    }
    Ok(())
}

#[test]
fn tuning_accumulates_into_a_target_once() -> Result<()> {
    let context = own_context()?;
    let ones = |shape| Tensor::full(&context, shape, 1.0f32);
    let (a, b, c) = (ones([1, 16])?, ones([16, 8])?, ones([1, 8])?);
    let accumulate = || a.matmul_into(&b, Epilogue::new().residual(&c), &c);
    context.tune(accumulate)?;
    assert_eq!(c.to_vec::<f32>()?, [17.0; 8]);
    accumulate()?;
    assert_eq!(c.to_vec::<f32>()?, [33.0; 8]);
    Ok(())
}

#[test]
fn a_target_loses_its_fault_unless_it_is_read() -> Result<()> {
    let context = own_context()?;
    let (a, image) = (Tensor::full(&context, [2, 2], 1.0f32)?, [1, 2, 2]);
    let faulty = || a.gather(0, &Tensor::from_slice(&context, &[0i32, 7], [2])?);

    let target = faulty()?;
    a.matmul_into(&a, Epilogue::new().residual(&target), &target)?;
    assert!(matches!(target.to_vec::<f32>(), Err(Error::Kernel { .. })));
    a.matmul_into(&a, Epilogue::new(), &target)?;
    assert_eq!(target.to_vec::<f32>()?, [2.0; 4]);

    let (target, filters) = (faulty()?.view(image)?, a.view([2, 2, 1])?);
    a.view(image)?.conv_into(&filters, &ConvOptions::new(), Epilogue::new(), &target)?;
    assert_eq!(target.to_vec::<f32>()?, [2.0; 4]);
    Ok(())
}

#[test]
fn a_target_on_another_context_is_refused() -> Result<()> {
    let [a, target] =
        [own_context()?, own_context()?].map(|context| Tensor::full(&context, [2, 2], 1.0f32));
    let (a, target) = (a?, target?);
    let error = a.matmul_into(&a, Epilogue::new(), &target).unwrap_err().to_string();
    assert!(error.contains("matmul_into") && error.contains("Context"), "{error}");
    Ok(())
}
