//! Launches the operators on shapes of real models, for `tools/gpus` to see their pipelines. It checks
//! no result, since nothing is executed there.
//!
//! `workload [--each-kernel] [WORD]...` takes the cases whose names contain one of the words.

use vkiln::DType::{self, BF16, F16, F32};
use vkiln::{
    AdamW, AdamWParameter, Adapter, AttentionOptions, Context, ContextConfig, ConvOptions,
    Epilogue, GatedWeights, Generator, GgufType, IntegerOptions, LinearOptions, NormOptions,
    PackedWeights, Result, SortOrder, Tensor,
};

type Case<'a> = (String, Box<dyn Fn() -> Result<Tensor> + 'a>);

struct Cases<'a> {
    context: &'a Context,
    dtype: DType,
    all: Vec<Case<'a>>,
}

/// Makes tensors of one type, whose values do not matter.
#[derive(Clone, Copy)]
struct Inputs<'a>(&'a Context, DType);

impl Inputs<'_> {
    fn of(self, shape: &[usize]) -> Result<Tensor> {
        Tensor::empty(self.0, shape, self.1)
    }

    fn channels_last(self, [batch, channels, height, width]: [usize; 4]) -> Result<Tensor> {
        self.of(&[batch, height, width, channels])?.permute([0, 3, 1, 2])
    }
}

impl<'a> Cases<'a> {
    fn add(&mut self, name: String, run: impl Fn(Inputs) -> Result<Tensor> + 'a) {
        let inputs = Inputs(self.context, self.dtype);
        self.all.push((format!("{}/{name}", self.dtype), Box::new(move || run(inputs))));
    }

    fn matmuls(&mut self) {
        let squares = [4096, 1000, 512, 256].map(|side| [side; 3]);
        for [m, k, n] in
            squares.into_iter().chain([[128, 384, 384], [16, 4096, 4096], [1, 4096, 4096]])
        {
            self.add(format!("matmul/{m}x{k}x{n}"), move |x| {
                x.of(&[m, k])?.matmul(&x.of(&[n, k])?.t()?)
            });
        }
        self.add("matmul/row-major".into(), |x| x.of(&[2048; 2])?.matmul(&x.of(&[2048; 2])?));
        for [m, k, n] in [[8192, 384, 1536], [128, 384, 384], [1, 4096, 4096]] {
            self.add(format!("weights/{m}x{k}x{n}"), move |x| {
                let weights = PackedWeights::new(&x.of(&[k, n])?)?;
                x.of(&[m, k])?.matmul_weights(&weights, Epilogue::new())
            });
        }
    }

    fn quantized(&mut self) {
        let (k, n) = (4096, 1024);
        let weights = move |x: Inputs, kind: GgufType| {
            PackedWeights::from_gguf(
                x.0,
                kind,
                &vec![0; k / kind.block_len() * kind.block_bytes() * n],
                [k, n],
            )
        };
        for kind in [GgufType::Q4_K, GgufType::Q6_K, GgufType::Q8_0] {
            for m in [1, 8, 512] {
                self.add(format!("quantized/{kind}-{m}"), move |x| {
                    x.of(&[m, k])?.matmul_weights(&weights(x, kind)?, Epilogue::new())
                });
            }
        }
        self.add("quantized/gated".into(), move |x| {
            let (half, norm) = (weights(x, GgufType::Q4_K)?, x.of(&[k])?);
            x.of(&[1, k])?.gated_linear(
                &GatedWeights::new(&half, &half)?,
                LinearOptions::new().rms_norm(&norm, 1e-5),
            )
        });
    }

    fn integers(&mut self) {
        for m in [128, 8192] {
            self.add(format!("matmul/{m}x384x1536"), move |x| {
                x.of(&[m, 384])?.matmul_int8(&x.of(&[1536, 384])?.t()?, IntegerOptions::new())
            });
        }
        for [channels, groups] in [[3, 1], [128, 1], [128, 128]] {
            self.add(format!("conv/{channels}-in-{groups}"), move |x| {
                let (filters, options) = (
                    x.channels_last([128, channels / groups, 3, 3])?,
                    ConvOptions::new().padding(1).groups(groups),
                );
                x.channels_last([64, channels, 28, 28])?.conv_int8(
                    &filters,
                    &options,
                    IntegerOptions::new(),
                )
            });
        }
    }

    fn attention(&mut self) {
        for head_dim in [32, 64, 128, 256] {
            self.add(format!("attention/head-dim-{head_dim}"), move |x| {
                let qkv = x.of(&[4, 16, 2048, head_dim])?;
                qkv.attention(&qkv, &qkv, AttentionOptions::new().causal(head_dim > 64))
            });
        }
        self.add("attention/decode".into(), |x| {
            let cache = x.of(&[8, 8, 4097, 128])?;
            x.of(&[8, 32, 1, 128])?.attention(&cache, &cache, AttentionOptions::new())
        });
    }

    fn training(&mut self) {
        for head_dim in [32, 64, 128] {
            self.add(format!("training/attention-{head_dim}"), move |x| {
                let (qkv, key) = (x.of(&[4, 16, 1024, head_dim])?, Generator::new(x.0, 0)?.key()?);
                let options = AttentionOptions::new()
                    .causal(true)
                    .dropout(if head_dim == 64 { 0.1 } else { 0.0 }, &key);
                Ok(qkv
                    .attention_gradients([&qkv; 3], &qkv.attention(&qkv, &qkv, options)?, options)?
                    .keys)
            });
        }
        for len in [768, 4097, 16_384] {
            self.add(format!("training/rows-{len}"), move |x| {
                let (rows, affine) = (x.of(&[1024, len])?, x.of(&[len])?);
                let options = NormOptions::new(1e-5).weight(&affine).bias(&affine);
                rows.layer_norm_gradients(&rows, -1, options)?;
                rows.rms_norm_gradients(&rows, -1, options)?;
                rows.batch_norm_gradients(&rows, &affine, &affine, options)?;
                rows.softmax_gradient(&rows, -1)
            });
        }
        self.add("training/adamw".into(), |x| {
            let state = || Inputs(x.0, F32).of(&[1 << 20]);
            let (values, gradient, moments) =
                (&state()?, &x.of(&[1 << 20])?, [&state()?, &state()?]);
            AdamW::new(1e-3)
                .step(&[AdamWParameter { values, gradient, moments, step: 1 }])
                .map(|()| values.clone())
        });
    }

    fn convolutions(&mut self) {
        self.add("conv/3x3".into(), |x| {
            let filters = x.channels_last([128, 128, 3, 3])?;
            x.channels_last([64, 128, 28, 28])?.conv(&filters, &ConvOptions::new().padding(1))
        });
        self.add("conv/stem".into(), |x| {
            let options = ConvOptions::new().padding(3).stride(2);
            x.of(&[8, 3, 224, 224])?.conv(&x.of(&[64, 3, 7, 7])?, &options)
        });
        for [channels, side, taps] in [[144, 56, 3], [384, 14, 7]] {
            self.add(format!("conv/depthwise-{taps}x{taps}"), move |x| {
                let options = ConvOptions::new().padding(taps / 2).groups(channels);
                let image = x.channels_last([64, channels, side, side])?;
                image.conv(&x.of(&[channels, 1, taps, taps])?, &options)
            });
        }
    }

    fn rows(&mut self) {
        for len in [384, 4096, 4097, 16_384, 50_257] {
            self.add(format!("softmax/{len}"), move |x| x.of(&[1024, len])?.softmax(-1));
            self.add(format!("layer-norm/{len}"), move |x| {
                let affine = x.of(&[len])?;
                let options = NormOptions::new(1e-5).weight(&affine).bias(&affine);
                x.of(&[1024, len])?.layer_norm(-1, options)
            });
        }
        self.add("sum".into(), |x| x.of(&[8192, 4096])?.sum(1));
        self.add("cumsum".into(), |x| x.of(&[8192, 4097])?.cumsum(1));
        self.add("sort".into(), |x| Ok(x.of(&[64, 50_257])?.sort(1, SortOrder::Descending)?.0));
    }
}

fn main() -> Result<()> {
    env_logger::Builder::from_default_env().init();
    let mut words: Vec<String> = std::env::args().skip(1).collect();
    let each_kernel = words.extract_if(.., |word| word == "--each-kernel").count() > 0;
    // Compiling inline puts each pipeline's statistics after the name of its case.
    let config = ContextConfig::default().cache_dir(None).compile_threads(0);
    let context = Context::new(&Adapter::preferred()?, config)?;
    let mut cases = Cases { context: &context, dtype: F16, all: Vec::new() };
    for dtype in [F16, F32, BF16] {
        cases.dtype = dtype;
        cases.matmuls();
        cases.attention();
        cases.training();
        if dtype != BF16 {
            cases.convolutions();
            cases.rows();
            cases.quantized();
        }
    }
    cases.dtype = DType::I8;
    cases.integers();
    for (name, run) in cases.all {
        if words.is_empty() || words.iter().any(|word| name.contains(word)) {
            eprintln!("case: {name}");
            let run = |_| run().and_then(|_| context.synchronize());
            if each_kernel { context.for_each_kernel(run) } else { run(0) }?;
        }
    }
    Ok(())
}
