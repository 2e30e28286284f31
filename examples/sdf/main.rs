//! Learns a shape's signed distance from points on its surface, with an eikonal loss.
//!
//! On the surface the field has to be 0, and its gradient the normal. Elsewhere only the gradient's
//! length is known, which is 1. A loss on a gradient needs the double backward pass.

mod torus;

use anyhow::{Result, ensure};
use vkiln::field::{Config, Trainer, Wanted};
use vkiln::{Context, DType, Tensor};

const CONFIG: &str = r#"{
    "n_input_dims": 3, "n_output_dims": 1, "precision": "f32",
    "encoding": {"otype": "Composite", "nested": [
        {"otype": "DenseGrid", "n_levels": 2, "base_resolution": 4, "per_level_scale": 2,
         "interpolation": "Smoothstep", "dims_to_encode_begin": 0, "n_dims_to_encode": 3},
        {"otype": "Identity", "scale": 2, "offset": -1,
         "dims_to_encode_begin": 0, "n_dims_to_encode": 3}
    ]},
    "network": {"n_neurons": 32, "n_hidden_layers": 2, "activation": "Softplus"},
    "optimizer": {"otype": "ExponentialDecay", "decay_start": 200, "decay_interval": 50,
        "decay_base": 0.5,
        "nested": {"otype": "Adam", "learning_rate": 0.02, "non_matrix_learning_rate_factor": 0.01}}
}"#;
const STEPS: usize = 400;
/// A batch has so many points on the surface, and then as many anywhere.
const POINTS: usize = 256;
const SURFACE_WEIGHT: f64 = 100.0;
const MAX_ERROR: f32 = 0.02;

/// The points, and the normals of those on the surface.
fn batch(context: &Context, random: &mut fastrand::Rng) -> vkiln::Result<[Tensor; 2]> {
    let (mut points, normals): (Vec<_>, Vec<_>) =
        (0..POINTS).map(|_| torus::sample(random).into()).unzip();
    points.extend((0..POINTS).map(|_| [(); 3].map(|()| random.f32())));
    let upload =
        |rows: &[[f32; 3]]| Tensor::from_slice(context, rows.as_flattened(), [rows.len(), 3]);
    Ok([upload(&points)?, upload(&normals)?])
}

/// Returns the eikonal term.
fn step(trainer: &mut Trainer, [points, normals]: [Tensor; 2]) -> vkiln::Result<Tensor> {
    let module = trainer.module();
    let (outputs, pass) = module.forward(&points, &trainer.params())?;
    let zeros = || Tensor::zeros(module.context(), outputs.shape(), DType::F32);
    // The distance is the first column, and the others are padding.
    let distance = zeros()?;
    distance.slice(1, ..1)?.fill(1.0)?;
    let slopes = module.backward(&pass, &distance, Wanted::INPUT)?.input.expect("it was wanted");
    let (on_surface, elsewhere) = (slopes.slice(0, ..POINTS)?, slopes.slice(0, POINTS..)?);
    let lengths = elsewhere.pow(2.0)?.sum(1)?.add(1e-12)?.sqrt()?.unsqueeze(1)?;

    // The loss's gradients by the outputs, and by the slopes. Each term is half a square.
    let by_outputs = zeros()?;
    let surface = |all: &Tensor| all.slice(0, ..POINTS)?.slice(1, ..1);
    surface(&outputs)?.expr().mul(SURFACE_WEIGHT).eval_into(&surface(&by_outputs)?)?;
    let eikonal = lengths.expr().sub(1.0).div(&lengths).mul(&elsewhere).eval()?;
    let by_slopes = Tensor::concat(&[on_surface.sub(&normals)?, eikonal], 0)?;

    let first = module.backward(&pass, &by_outputs, Wanted::PARAMS)?.params;
    let second = module.backward_backward_input(&pass, &distance, &by_slopes, Wanted::PARAMS)?;
    let (first, second) = first.zip(second.params).expect("they were wanted");
    // Sums over the rows are POINTS times the means.
    trainer.step_along(&first.add(&second)?, POINTS as f32)?;
    lengths.sub(1.0)?.pow(2.0)?.mean(..)
}

fn distances(trainer: &Trainer, points: &[[f32; 3]]) -> vkiln::Result<Vec<f32>> {
    let context = trainer.module().context();
    trainer
        .inference(&Tensor::from_slice(context, points.as_flattened(), [points.len(), 3])?)?
        .to_vec()
}

fn main() -> Result<()> {
    let (context, config) = (vkiln::context()?, Config::from_json(CONFIG)?);
    let mut trainer =
        Trainer::new(&config.module(&context)?, config.loss(), config.optimizer(), 1337)?;
    let mut random = fastrand::Rng::with_seed(1);
    for done in 1..=STEPS {
        let eikonal = step(&mut trainer, batch(&context, &mut random)?)?;
        if done % 100 == 0 {
            println!("step {done}: eikonal loss {:.4}", eikonal.item::<f32>()?);
        }
    }

    let (width, height) = (48, 24);
    let centre = |index: usize, count: usize| (index as f32 + 0.5) / count as f32;
    let slice =
        (0..width * height).map(|i| [centre(i % width, width), centre(i / width, height), 0.5]);
    // Inside, and then bands of equal distance.
    let shade = |&d: &f32| if d < 0.0 { '#' } else { [' ', '.'][(d / 0.06) as usize % 2] };
    for line in distances(&trainer, &Vec::from_iter(slice))?.chunks(width) {
        println!("{}", String::from_iter(line.iter().map(shade)));
    }

    let points = Vec::from_iter((0..4096).map(|_| [(); 3].map(|()| random.f32())));
    let found = distances(&trainer, &points)?;
    let errors =
        points.iter().zip(found).map(|(&point, found)| (found - torus::distance(point)).abs());
    let error = errors.sum::<f32>() / points.len() as f32;
    println!("mean error of the distance, over the whole cube: {error:.4}");
    ensure!(error < MAX_ERROR, "the error should be under {MAX_ERROR}");
    Ok(())
}
