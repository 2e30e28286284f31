//! A software device compiles the kernel too slowly to choose it, so its selftest does not reach it.

use super::*;
use crate::DType::{F16, F32};
use crate::{Activation, Epilogue, Generator, PackedWeights, Quantization};

#[test]
fn packed_and_plain_inputs_give_the_matmul_of_the_dequantised_weights() -> Result<()> {
    let context = crate::context()?;
    let Some(layouts) = Layouts::of(&context)? else {
        crate::tests::skip("this device's fragment layout is not known");
        return Ok(());
    };
    let (random, [m, n]) = (Generator::new(&context, 1)?, [21, 44]);
    let cases = [(true, 4, 300, Pairing::Stored), (false, 8, 352, Pairing::Gated)];
    for (packs_input, bits, k, pairing) in cases {
        let packed =
            PackedWeights::quantize(&random.normal([k, n], F16)?, Quantization::new(bits, 32))?;
        let (rows, bias) = (random.normal([m, k], F16)?, random.normal([n], F32)?);
        let epilogue = Epilogue::new().bias(&bias).activation(Activation::Relu).output(F32);
        let sums = rows.cast(F32)?.matmul(&packed.to_tensor()?)?.add(&bias)?;
        let expected = if packs_input { sums.relu() } else { sums.gated(epilogue, F32) }?;

        let gemm = FragmentGemm { weights: packed.blocks().unwrap(), rows, layouts, pairing };
        let config = Config {
            reg_tile: [1, 1],
            subgroups_n: 1 + u32::from(packs_input),
            subgroups_k: 2 - u32::from(packs_input),
            input_stages: 8,
            prefetches: packs_input,
            packs_input,
        };
        let found = Tensor::full(&context, expected.shape(), f32::NAN)?;
        gemm.launch(config, &found, &epilogue.prepare(NAME, &found, n)?)?;
        let greatest = |x: Tensor| x.abs()?.max(..)?.item::<f32>();
        let error = greatest(found.sub(&expected)?)? / greatest(expected)?;
        assert!(error < 1e-3, "{config:?} is off by {error}");
    }
    Ok(())
}
