//! AdamW.

use vkiln::DType::{self, BF16, F16, F32};
use vkiln::{AdamW, AdamWParameter, Result, Tensor};

use crate::array::Array;
use crate::case::{Table, Tensors};
use crate::input::{Input, listed, random};
use crate::near::Near;

const RATE: f64 = 0.5;
const BETAS: [f64; 2] = [0.8, 0.95];
const EPSILON: f64 = 1e-3;
const DECAY: f64 = 0.1;

/// The scale, and then each parameter's values, moments and gradient. The nth is at step n + 1.
fn inputs(scale: f64, gradients: impl IntoIterator<Item = Input>) -> Vec<Input> {
    let four = |gradient: Input| {
        let state = random(F32, gradient.shape());
        [state.clone(), state.clone(), state.between(0.0, 1.0), gradient]
    };
    [listed(F32, &[scale])].into_iter().chain(gradients.into_iter().flat_map(four)).collect()
}

fn on_device(x: &Tensors) -> Result<Vec<Tensor>> {
    step(x, |gradient| Ok(gradient.clone()))
}

fn step(x: &Tensors, gradient: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let starts = || (1..).step_by(4).take_while(|&start| x.get(start).is_some());
    let state = starts()
        .flat_map(|start| start..start + 3)
        .map(|i| x[i].duplicate())
        .collect::<Result<Vec<_>>>()?;
    let gradients = starts().map(|start| gradient(&x[start + 3])).collect::<Result<Vec<_>>>()?;
    let parameters = state.chunks(3).zip(&gradients).zip(1..);
    let parameters = parameters.map(|((own, gradient), step)| AdamWParameter {
        values: &own[0],
        gradient,
        moments: [&own[1], &own[2]],
        step,
    });
    let adamw = AdamW::new(RATE).betas(BETAS[0], BETAS[1]).epsilon(EPSILON).weight_decay(DECAY);
    adamw.gradient_scale(&x[0]).step(&Vec::from_iter(parameters)).map(|()| state)
}

fn on_host(x: &[Array]) -> Vec<Near> {
    let (scale, mut all) = (x[0].items[0], Vec::new());
    for (own, step) in x[1..].chunks(4).zip(1..) {
        let [mut values, mut mean, mut square] = [0, 1, 2].map(|i| own[i].clone());
        for (i, gradient) in own[3]
            .items
            .iter()
            .map(|gradient| gradient * scale)
            .enumerate()
            .filter(|(_, gradient)| scale != 0.0 && (gradient * gradient) <= f32::MAX.into())
        {
            mean.items[i] = BETAS[0] * mean.items[i] + (1.0 - BETAS[0]) * gradient;
            square.items[i] = BETAS[1] * square.items[i] + (1.0 - BETAS[1]) * gradient * gradient;
            let [first, second] = BETAS.map(|beta| 1.0 - beta.powi(step));
            values.items[i] -= RATE
                * (DECAY * values.items[i]
                    + mean.items[i] / first / ((square.items[i] / second).sqrt() + EPSILON));
        }
        let named = [("values", values), ("first moment", mean), ("second moment", square)];
        all.extend(
            named.map(|(name, values)| {
                Near::rounded(&format!("parameter {step}'s {name}"), values, 1)
            }),
        );
    }
    all
}

pub fn cases(table: &mut Table) {
    let sized = |dtype: DType| [5, 0, 7, 1024, 70_001].map(|len| random(dtype, [len]));
    // A graph cannot rebind what the kernel's table names, so the case that is replayed gives it copies.
    table
        .approximates(
            "steps/sizes",
            inputs(1.0, sized(F32)),
            |x| step(x, Tensor::duplicate),
            on_host,
        )
        .also_split(true);
    table.approximates(
        "steps/mixed-types",
        inputs(0.25, [F16, F32, BF16].into_iter().flat_map(sized)),
        on_device,
        on_host,
    );
    table.approximates(
        "steps/views",
        inputs(1.0, [random(F32, [5, 7]).transposed(), random(F16, [9]).unaligned()]),
        on_device,
        on_host,
    );
    table.approximates(
        "steps/300-tensors",
        inputs(1.0, (1..=300).map(|len| random(F32, [len + 7]))),
        on_device,
        on_host,
    );
    for scale in [f64::NAN, f64::INFINITY, 0.0] {
        table.approximates(
            format!("steps/skipped-by-{scale}"),
            inputs(scale, [random(F32, [9])]),
            on_device,
            on_host,
        );
    }
    let overflowed = [F16, F32].map(|dtype| {
        random(dtype, [9]).starting_with(&[f64::INFINITY, 1.0, f64::NAN, -f64::INFINITY, 1e30])
    });
    for (name, scale) in [("loss-scale", 1.0 / 1024.0), ("clipped", 0.0)] {
        let name = format!("steps/overflow-{name}");
        table.approximates(name, inputs(scale, overflowed.clone()), on_device, on_host);
    }
    let step = |adamw: AdamW<'static>, [values, mean, square]: [usize; 3]| {
        move |x: &Tensors| {
            adamw.step(&[AdamWParameter {
                values: &x[values],
                gradient: &x[4],
                moments: [&x[mean], &x[square]],
                step: 1,
            }])
        }
    };
    let one = || inputs(1.0, [random(F32, [9])]);
    table.refuses("shared-memory", one(), step(AdamW::new(RATE), [1, 2, 2]), "share memory");
    table.refuses("shape", one(), step(AdamW::new(RATE), [1, 0, 3]), "parameter 0");
    table.refuses("beta", one(), step(AdamW::new(RATE).betas(1.0, 0.5), [1, 2, 3]), "below 1");
}
