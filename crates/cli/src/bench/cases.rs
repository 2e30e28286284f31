//! The benchmark cases. `tools/bench` measures the same ones, by the same names, on vkiln's peers.

use vkiln::{Buffer, Context, DType, Graph, PinnedBuffer, Result, Tensor};

use super::data::{Random, error_by_row, relative_error, sampled_rows};
use super::models::ModelCase;
use super::shapes::{self, Shape};
use super::timing::{Pace, Timing, time};
use super::{fields, photos};

/// Elements in the add of the dispatch cases.
const SMALL: usize = 1024;
/// Launches of a large kernel for each timed wait, so that the wait's own cost is spread thin.
pub const LAUNCHES: usize = 10;
pub const EPSILON: f32 = 1e-5;

const EXACT: f64 = 0.0;
/// Below what one lost dispatch of 2,000 (5e-4) or TF32 inputs (3e-4) would give.
pub const F32: f64 = 1e-4;
pub const F16: f64 = 5e-3;
const F16_NETWORK: f64 = 3e-2;
const JPEG: f64 = 1e-1;

pub struct Case {
    pub name: String,
    /// The relative error above which the result is wrong.
    pub max_error: f64,
    pub measure: Box<dyn Measure>,
}

pub trait Measure: Fn(&Context, &Sizes) -> Result<Measurement> + 'static {}
impl<F: Fn(&Context, &Sizes) -> Result<Measurement> + 'static> Measure for F {}

fn case(name: &str, max_error: f64, measure: impl Measure) -> Case {
    Case { name: name.into(), max_error, measure: Box::new(measure) }
}

fn described(name: &str, shape: Shape, pace: Pace) -> Case {
    case(name, shape.precision().1, move |context: &Context, sizes: &Sizes| {
        shape.measure(context, sizes, pace)
    })
}

/// The cases that have targets.
pub fn usual() -> Vec<Case> {
    let shaped = |name, line| described(name, Shape(line), Pace::THOROUGH);
    let field = |name, measure: fn(&Context, &Sizes, usize) -> Result<Measurement>, axes| {
        case(name, F16_NETWORK, move |context: &Context, sizes: &Sizes| {
            measure(context, sizes, axes)
        })
    };
    let jpeg = |name, shape| {
        case(name, JPEG, move |context: &Context, sizes: &Sizes| {
            photos::encode(context, sizes, shape)
        })
    };
    vec![
        case("dispatch-chain", F32, |context: &Context, sizes: &Sizes| chain(context, sizes.chain)),
        case("dispatch-replay", F32, |context: &Context, sizes: &Sizes| {
            replay(context, sizes.chain)
        }),
        case("round-trip", F32, |context: &Context, _: &Sizes| chain(context, 1)),
        case("upload", EXACT, upload),
        case("download", EXACT, download),
        case("add-f32", F32, add),
        case("six-steps-f32", F32, six_steps),
        case("sixteen-steps-f32", F32, sixteen_steps),
        case("sum-f32", F32, sum),
        case("softmax-f32", F32, softmax),
        case("layer-norm-f32", F32, layer_norm),
        case("transpose-f32", EXACT, transpose),
        shaped("matvec-f16", "matmul f16 nn 1x16384x4096x1"),
        shaped("matmul-f16", "matmul f16 nt 1x4096x4096x4096"),
        shaped("matmul-f32", "matmul f32 nt 1x4096x4096x4096"),
        shaped("conv-f16", "conv f16 nhwc 64x128x28x128x3x1"),
        shaped("attention-f16", "attention f16 full 8x16x16x2048x2048x64"),
        jpeg("jpeg-224", [256, 224, 224]),
        jpeg("jpeg-1080p", [32, 1080, 1920]),
        jpeg("jpeg-4k", [8, 2160, 3840]),
        field("field-train-2d", fields::train, 2),
        field("field-infer-2d", fields::infer, 2),
        field("field-train-3d", fields::train, 3),
        field("field-infer-3d", fields::infer, 3),
    ]
}

/// The cases that run models.
pub fn models(models: Vec<ModelCase>, profiled: bool) -> impl Iterator<Item = Case> {
    models.into_iter().map(move |model| {
        case(&model.name.clone(), F16_NETWORK, move |context: &Context, _: &Sizes| {
            model.measure(context, profiled)
        })
    })
}

/// The cases that show whether the speed is general.
pub fn awkward() -> Vec<Case> {
    shapes::awkward().map(|shape| described(&shape.name(), shape, Pace::BRISK)).collect()
}

pub struct Sizes {
    /// Dependent dispatches in a chain.
    chain: usize,
    /// The rows and columns of the cases that memory bounds.
    matrix: [usize; 2],
    /// What the sizes of a described shape are cut to.
    pub longest_axis: usize,
    /// The rows of a field's training batch.
    pub field_rows: usize,
    /// What the count, height and width of a batch of photos are cut to.
    pub photos: [usize; 3],
}

impl Sizes {
    pub const FULL: Self = Self {
        chain: 2000,
        matrix: [32_768, 4096],
        longest_axis: usize::MAX,
        field_rows: 1 << 18,
        photos: [usize::MAX; 3],
    };
    pub const SHRUNK: Self = Self {
        chain: 200,
        matrix: [64, 4096],
        longest_axis: 16,
        field_rows: 256,
        photos: [2, 224, 224],
    };

    fn elements(&self) -> usize {
        self.matrix[0] * self.matrix[1]
    }

    /// The rate of a case that moves the matrix `count` times.
    fn passes(&self, count: u64) -> Rate {
        Rate::Bytes(count * (self.elements() * size_of::<f32>()) as u64)
    }
}

/// What one launch gets done.
pub enum Rate {
    None,
    Images,
    Bytes(u64),
    Flops(u64),
}

pub struct Measurement {
    pub timing: Timing,
    pub rate: Rate,
    /// The relative L2 error of a sample of the output.
    pub error: f64,
}

fn chain(context: &Context, steps: usize) -> Result<Measurement> {
    let (start, step) = (Random::signed(1, SMALL), Random::signed(2, SMALL));
    let (mut x, y) = (start.tensor(context, [SMALL])?, step.tensor(context, [SMALL])?);
    let timing = time(context, Pace::THOROUGH, steps, || x.add(&y).map(|sum| x = sum))?;

    // Afresh, because one lost step would not show among all those that were timed.
    let found = (0..steps).try_fold(start.tensor(context, [SMALL])?, |x, _| x.add(&y))?;
    Ok(Measurement { timing, rate: Rate::None, error: chain_error(&found, [start, step], steps)? })
}

fn replay(context: &Context, steps: usize) -> Result<Measurement> {
    let (start, step) = (Random::signed(1, SMALL), Random::signed(2, SMALL));
    let (x, y) = (start.tensor(context, [SMALL])?, step.tensor(context, [SMALL])?);
    let (graph, found) = Graph::capture(context, || (0..steps).try_fold(x, |x, _| x.add(&y)))?;
    let mut timing = time(context, Pace::THOROUGH, 1, || graph.replay())?;
    timing.seconds /= steps as f64;
    Ok(Measurement { timing, rate: Rate::None, error: chain_error(&found, [start, step], steps)? })
}

fn chain_error(found: &Tensor, [start, step]: [Random; 2], steps: usize) -> Result<f64> {
    let expected = |i| (0..steps).fold(start.at(i), |x, _| f64::from((x + step.at(i)) as f32));
    Ok(relative_error(found.to_vec()?.into_iter().zip((0..SMALL).map(expected))))
}

fn upload(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let data = Random::signed(1, sizes.elements());
    let mut host = PinnedBuffer::zeros(context, sizes.elements())?;
    data.fill(host.as_mut_slice()?);
    // Zeros, because a reused block may still hold this data from an earlier case.
    let device = Buffer::zeros(context, sizes.elements())?;
    let timing = time(context, Pace::THOROUGH, 1, || host.upload_to(&device))?;
    let found = Tensor::from_buffer(&device, sizes.matrix)?;
    let error = error_by_row(&found, |row| data.row(row, sizes.matrix[1]))?;
    Ok(Measurement { timing, rate: sizes.passes(1), error })
}

fn download(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let data = Random::signed(1, sizes.elements());
    let (device, mut host) =
        (data.buffer(context)?, PinnedBuffer::zeros(context, sizes.elements())?);
    let timing = time(context, Pace::THOROUGH, 1, || host.download_from(&device))?;
    let (found, [rows, width]) = (host.as_slice()?, sizes.matrix);
    let sample = sampled_rows(rows).flat_map(|row| row * width..(row + 1) * width);
    let error = relative_error(sample.map(|index| (found[index], data.at(index))));
    Ok(Measurement { timing, rate: sizes.passes(1), error })
}

/// Times an operator that makes a matrix, and checks some of its rows.
fn by_row(
    context: &Context,
    rate: Rate,
    operator: impl Fn() -> Result<Tensor>,
    expected: impl Fn(usize) -> Vec<f64>,
) -> Result<Measurement> {
    let timing = time(context, Pace::THOROUGH, LAUNCHES, || operator().map(drop))?;
    Ok(Measurement { timing, rate, error: error_by_row(&operator()?, expected)? })
}

/// Times an element-wise operator of two matrices. `element` is the same on the host.
fn binary(
    context: &Context,
    sizes: &Sizes,
    operator: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
    element: impl Fn(f64, f64) -> f64,
) -> Result<Measurement> {
    let [a, b] = [1, 2].map(|seed| Random::signed(seed, sizes.elements()));
    let (x, y) = (a.tensor(context, sizes.matrix)?, b.tensor(context, sizes.matrix)?);
    let width = sizes.matrix[1];
    let expected =
        |row| (row * width..(row + 1) * width).map(|i| element(a.at(i), b.at(i))).collect();
    by_row(context, sizes.passes(3), || operator(&x, &y), expected)
}

fn add(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    binary(context, sizes, |x, y| x.add(y), |a, b| a + b)
}

/// An expression that moves as many bytes as the add.
fn six_steps(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    binary(
        context,
        sizes,
        |x, y| x.expr().mul(2.0).add(y).sigmoid().mul(x).sub(0.25).maximum(y).eval(),
        |a, b| (1.0 / (1.0 + (-(a * 2.0 + b)).exp()) * a - 0.25).max(b),
    )
}

/// The same with 16 steps, the most that one dispatch takes.
fn sixteen_steps(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    binary(
        context,
        sizes,
        |x, y| (0..4).fold(x.expr(), |value, _| (value * 0.5 + y).relu() - 0.25).eval(),
        |a, b| (0..4).fold(a, |value, _| (value * 0.5 + b).max(0.0) - 0.25),
    )
}

fn sum(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    // Terms of both signs would cancel, and leave a relative error that says nothing.
    let data = Random::new(1, sizes.elements(), 0.0..1.0, DType::F32);
    let x = data.tensor(context, [sizes.elements()])?;
    let timing = time(context, Pace::THOROUGH, LAUNCHES, || x.sum(..).map(drop))?;
    let error = relative_error([(x.sum(..)?.item()?, data.sum())]);
    Ok(Measurement { timing, rate: sizes.passes(1), error })
}

fn softmax(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let data = Random::signed(1, sizes.elements());
    let x = data.tensor(context, sizes.matrix)?;
    let expected = |row| {
        let row = data.row(row, sizes.matrix[1]);
        let sum: f64 = row.iter().map(|value| value.exp()).sum();
        row.iter().map(|value| value.exp() / sum).collect()
    };
    by_row(context, sizes.passes(2), || x.softmax(-1), expected)
}

fn layer_norm(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let data = Random::signed(1, sizes.elements());
    let x = data.tensor(context, sizes.matrix)?;
    let expected = |row| {
        let row = data.row(row, sizes.matrix[1]);
        let mean = row.iter().sum::<f64>() / row.len() as f64;
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
        row.iter().map(|x| (x - mean) / (variance + f64::from(EPSILON)).sqrt()).collect()
    };
    by_row(
        context,
        sizes.passes(2),
        || x.layer_norm(-1, vkiln::NormOptions::new(EPSILON)),
        expected,
    )
}

fn transpose(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let (data, [rows, width]) = (Random::signed(1, sizes.elements()), sizes.matrix);
    let x = data.tensor(context, sizes.matrix)?;
    let expected = |column| (0..rows).map(|row| data.at(row * width + column)).collect();
    by_row(context, sizes.passes(2), || x.t()?.contiguous(), expected)
}
