//! The benchmark cases. `tools/bench` measures the same ones, by the same names, on vkiln's peers.

use vkiln::{Buffer, Context, DType, Graph, PinnedBuffer, Result, Tensor};

use super::data::{Random, error_by_row, relative_error, sampled_rows};
use super::timing::{Timing, time};

/// Elements in the add of the dispatch cases.
const SMALL: usize = 1024;
/// Launches of a large kernel for each timed wait, so that the wait's own cost is spread thin.
const LAUNCHES: usize = 10;
const EPSILON: f32 = 1e-5;

const EXACT: f64 = 0.0;
/// Below what one lost dispatch of 2,000 (5e-4) or TF32 inputs (3e-4) would give.
const F32: f64 = 1e-4;
const F16: f64 = 5e-3;

pub struct Case {
    pub name: &'static str,
    /// The relative error above which the result is wrong.
    pub max_error: f64,
    pub measure: Measure,
}

type Measure = fn(&Context, &Sizes) -> Result<Measurement>;

const fn case(name: &'static str, max_error: f64, measure: Measure) -> Case {
    Case { name, max_error, measure }
}

pub const CASES: &[Case] = &[
    case("dispatch-chain", F32, |context, sizes| chain(context, sizes.chain)),
    case("dispatch-replay", F32, |context, sizes| replay(context, sizes.chain)),
    case("round-trip", F32, |context, _| chain(context, 1)),
    case("upload", EXACT, upload),
    case("download", EXACT, download),
    case("add-f32", F32, add),
    case("sum-f32", F32, sum),
    case("softmax-f32", F32, softmax),
    case("layer-norm-f32", F32, layer_norm),
    case("transpose-f32", EXACT, transpose),
    case("matmul-f16", F16, |context, sizes| matmul(context, sizes.matmul, DType::F16)),
    case("matmul-f32", F32, |context, sizes| matmul(context, sizes.matmul, DType::F32)),
];

pub struct Sizes {
    /// Dependent dispatches in a chain.
    chain: usize,
    /// The rows and columns of the cases that memory bounds.
    matrix: [usize; 2],
    /// Each side of a matrix product.
    matmul: usize,
}

impl Sizes {
    pub const FULL: Self = Self { chain: 2000, matrix: [32_768, 4096], matmul: 4096 };
    pub const SHRUNK: Self = Self { chain: 200, matrix: [64, 4096], matmul: 128 };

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
    let timing = time(context, steps, || x.add(&y).map(|sum| x = sum))?;

    // Afresh, because one lost step would not show among all those that were timed.
    let found = (0..steps).try_fold(start.tensor(context, [SMALL])?, |x, _| x.add(&y))?;
    Ok(Measurement { timing, rate: Rate::None, error: chain_error(&found, [start, step], steps)? })
}

fn replay(context: &Context, steps: usize) -> Result<Measurement> {
    let (start, step) = (Random::signed(1, SMALL), Random::signed(2, SMALL));
    let (x, y) = (start.tensor(context, [SMALL])?, step.tensor(context, [SMALL])?);
    let (graph, found) = Graph::capture(context, || (0..steps).try_fold(x, |x, _| x.add(&y)))?;
    let mut timing = time(context, 1, || graph.replay())?;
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
    let timing = time(context, 1, || host.upload_to(&device))?;
    let found = Tensor::from_buffer(&device, sizes.matrix)?;
    let error = error_by_row(&found, |row| data.row(row, sizes.matrix[1]))?;
    Ok(Measurement { timing, rate: sizes.passes(1), error })
}

fn download(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let data = Random::signed(1, sizes.elements());
    let (device, mut host) =
        (data.buffer(context)?, PinnedBuffer::zeros(context, sizes.elements())?);
    let timing = time(context, 1, || host.download_from(&device))?;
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
    let timing = time(context, LAUNCHES, || operator().map(drop))?;
    Ok(Measurement { timing, rate, error: error_by_row(&operator()?, expected)? })
}

fn add(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let [a, b] = [1, 2].map(|seed| Random::signed(seed, sizes.elements()));
    let (x, y) = (a.tensor(context, sizes.matrix)?, b.tensor(context, sizes.matrix)?);
    let width = sizes.matrix[1];
    let expected = |row| (row * width..(row + 1) * width).map(|i| a.at(i) + b.at(i)).collect();
    by_row(context, sizes.passes(3), || x.add(&y), expected)
}

fn sum(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    // Terms of both signs would cancel, and leave a relative error that says nothing.
    let data = Random::new(1, sizes.elements(), 0.0..1.0, DType::F32);
    let x = data.tensor(context, [sizes.elements()])?;
    let timing = time(context, LAUNCHES, || x.sum(..).map(drop))?;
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
    by_row(context, sizes.passes(2), || x.layer_norm(-1, vkiln::Norm::new(EPSILON)), expected)
}

fn transpose(context: &Context, sizes: &Sizes) -> Result<Measurement> {
    let (data, [rows, width]) = (Random::signed(1, sizes.elements()), sizes.matrix);
    let x = data.tensor(context, sizes.matrix)?;
    let expected = |column| (0..rows).map(|row| data.at(row * width + column)).collect();
    by_row(context, sizes.passes(2), || x.t()?.contiguous(), expected)
}

fn matmul(context: &Context, side: usize, dtype: DType) -> Result<Measurement> {
    let [a, b] = [1, 2].map(|seed| Random::new(seed, side * side, -1.0..1.0, dtype));
    let (x, y) = (a.tensor(context, [side; 2])?, b.tensor(context, [side; 2])?.t()?);
    let timing = time(context, LAUNCHES, || x.matmul(&y).map(drop))?;

    // Each element is a whole dot product on the host, so the columns are sampled too.
    let (product, mut pairs) = (x.matmul(&y)?.cast(DType::F32)?, Vec::new());
    for row in sampled_rows(side) {
        let found = product.slice(0, row..=row)?.to_vec::<f32>()?;
        let dot = |column| (0..side).map(|k| a.at(row * side + k) * b.at(column * side + k)).sum();
        pairs.extend(sampled_rows(side).map(|column: usize| (found[column], dot(column))));
    }
    let rate = Rate::Flops(2 * (side as u64).pow(3));
    Ok(Measurement { timing, rate, error: relative_error(pairs) })
}
