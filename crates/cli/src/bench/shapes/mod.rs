//! Cases that a line of text describes, so that vkiln and PyTorch read one list of them.

mod conv;
mod lines;
mod products;

use vkiln::{Context, DType, Result, Tensor};

use super::cases::{F16, F32, LAUNCHES, Measurement, Rate, Sizes};
use super::data::{Random, relative_error};
use super::timing::{Pace, time};

/// The outputs that are checked, spread over the result.
const SAMPLES: usize = 61;
/// `bf16` has three bits less than `f16`.
const BF16: f64 = 8.0 * F16;

/// A line of `awkward.txt`, or one like it.
#[derive(Clone, Copy)]
pub struct Shape(pub &'static str);

/// What a shape's line says.
struct Spec<'a> {
    context: &'a Context,
    operator: &'a str,
    dtype: DType,
    form: &'a str,
    sizes: Vec<usize>,
}

struct Work {
    run: Box<dyn Fn() -> Result<Tensor>>,
    /// The output at a row-major index.
    expected: Box<dyn Fn(usize) -> f64>,
    rate: Rate,
}

pub fn awkward() -> impl Iterator<Item = Shape> {
    include_str!("awkward.txt").lines().filter(|line| !line.starts_with('#')).map(Shape)
}

impl Shape {
    fn word(self, index: usize) -> &'static str {
        self.0.split(' ').nth(index).unwrap_or_default()
    }

    pub fn name(self) -> String {
        self.0.replace(' ', "-")
    }

    /// The type, and the relative error above which a result is wrong.
    pub fn precision(self) -> (DType, f64) {
        match self.word(1) {
            "f16" => (DType::F16, F16),
            "bf16" => (DType::BF16, BF16),
            _ => (DType::F32, F32),
        }
    }

    pub fn measure(self, context: &Context, sizes: &Sizes, pace: Pace) -> Result<Measurement> {
        let numbers = self.word(3).split('x').filter_map(|number| number.parse::<usize>().ok());
        let spec = Spec {
            context,
            operator: self.word(0),
            dtype: self.precision().0,
            form: self.word(2),
            sizes: numbers.map(|size| size.min(sizes.longest_axis)).collect(),
        };
        let Work { run, expected, rate } = match spec.operator {
            "matmul" => products::matmul(&spec),
            "attention" => products::attention(&spec),
            "add" => lines::add(&spec),
            "transpose" => lines::transpose(&spec),
            "softmax" | "layer-norm" | "sum" | "cumsum" => lines::along(&spec),
            _ => conv::conv(&spec),
        }?;
        let timing = time(context, pace, LAUNCHES, || run().map(drop))?;

        let result = run()?;
        let places: Vec<_> =
            (0..SAMPLES).map(|i| (i * (result.len() - 1) / (SAMPLES - 1)) as u32).collect();
        let sample = result
            .reshape([result.len()])?
            .gather(0, &Tensor::from_slice(context, &places, [SAMPLES])?)?;
        let found = sample.cast(DType::F32)?.to_vec()?;
        let error =
            relative_error(found.into_iter().zip(places.iter().map(|&at| expected(at as usize))));
        Ok(Measurement { timing, rate, error })
    }
}

impl Spec<'_> {
    fn sizes<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|i| self.sizes[i])
    }

    /// Values from -1 to 1, whose axes lie in memory in this `order`, outermost first.
    fn input<const N: usize>(
        &self,
        seed: u64,
        shape: [usize; N],
        order: [usize; N],
    ) -> Result<(Host<N>, Tensor)> {
        self.input_from(-1.0, seed, shape, order)
    }

    fn input_from<const N: usize>(
        &self,
        low: f32,
        seed: u64,
        shape: [usize; N],
        order: [usize; N],
    ) -> Result<(Host<N>, Tensor)> {
        let data = Random::new(seed, shape.iter().product(), low..1.0, self.dtype);
        let mut axes = [0; N];
        order.iter().zip(0..).for_each(|(&axis, place)| axes[axis] = place);
        let tensor = data.tensor(self.context, order.map(|axis| shape[axis]))?.permute(axes)?;
        Ok((Host { data, strides: std::array::from_fn(|axis| tensor.strides()[axis]) }, tensor))
    }

    fn bytes(&self, elements: usize) -> Rate {
        Rate::Bytes((elements * self.dtype.size()) as u64)
    }
}

/// An input on the host.
struct Host<const N: usize> {
    data: Random,
    strides: [usize; N],
}

impl<const N: usize> Host<N> {
    fn at(&self, index: [usize; N]) -> f64 {
        self.data.at(index.iter().zip(self.strides).map(|(i, stride)| i * stride).sum())
    }
}

/// A row-major index of `shape`, by axis.
fn unravel<const N: usize>(mut index: usize, shape: [usize; N]) -> [usize; N] {
    let mut places = [0; N];
    for axis in (0..N).rev() {
        (places[axis], index) = (index % shape[axis], index / shape[axis]);
    }
    places
}

fn flops(factors: &[usize]) -> Rate {
    Rate::Flops(2 * factors.iter().map(|&factor| factor as u64).product::<u64>())
}
