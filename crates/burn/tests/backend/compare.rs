//! Runs one program on both backends, with and without gradients.

use std::cell::RefCell;

pub use burn::backend::Autodiff;
pub use burn::prelude::*;
pub use burn::tensor::DType;
use burn::tensor::backend::AutodiffBackend;
pub use burn_flex::Flex;
pub use burn_vkiln::{Vkiln, VkilnDevice};
use vkiln::{Adapter, Context, ContextConfig};

/// Of `f32` results, as a share of their size or of 1.
pub const TOLERANCE: f64 = 2e-5;

/// A table of tests, each of which gives tensors from the [`Inputs`] that it is passed.
///
/// One that starts with `@plain` is for what `Autodiff` has no gradient of.
macro_rules! cases {
    (@plain $($table:tt)*) => { cases! { @gradients false, $($table)* } };
    (@gradients $gradients:literal, $inputs:ident; $($name:ident: $body:expr;)*) => {$(
        #[test]
        fn $name() {
            fn run<B: Subject>() -> Vec<TensorData> {
                let $inputs = &Inputs::<B>::new();
                Outcome::read($body, $inputs)
            }
            assert_alike(&run::<Vkiln>(), &run::<Flex>(), TOLERANCE);
            if $gradients {
                assert_alike(&run::<Autodiff<Vkiln>>(), &run::<Autodiff<Flex>>(), TOLERANCE);
            }
        }
    )*};
    ($($table:tt)*) => { cases! { @gradients true, $($table)* } };
}

pub trait Subject: Backend {
    /// Those of `inputs` that reach `loss`.
    fn gradients(_loss: Tensor<Self, 1>, _inputs: &[Tensor<Self, 1>]) -> Vec<TensorData> {
        Vec::new()
    }
}

impl Subject for Vkiln {}
impl Subject for Flex {}

impl<B: Backend> Subject for Autodiff<B>
where
    Self: AutodiffBackend,
{
    fn gradients(loss: Tensor<Self, 1>, inputs: &[Tensor<Self, 1>]) -> Vec<TensorData> {
        let all = loss.backward();
        let found =
            Vec::from_iter(inputs.iter().filter_map(|input| Some(input.grad(&all)?.into_data())));
        assert!(!found.is_empty(), "no input has a gradient");
        found
    }
}

/// Seeded tensors, which are the same on each backend.
pub struct Inputs<B: Backend> {
    pub device: B::Device,
    random: RefCell<fastrand::Rng>,
    leaves: RefCell<Vec<Tensor<B, 1>>>,
}

impl<B: Backend> Inputs<B> {
    pub fn new() -> Self {
        let random = fastrand::Rng::with_seed(1).into();
        Self { device: Default::default(), random, leaves: RefCell::default() }
    }

    fn draw<T>(&self, shape: &[usize], draw: impl Fn(&mut fastrand::Rng) -> T) -> Vec<T> {
        (0..shape.iter().product()).map(|_: usize| draw(&mut self.random.borrow_mut())).collect()
    }

    fn values(&self, shape: &[usize], low: f32, high: f32) -> Tensor<B, 1> {
        let values = self.draw(shape, |random| low + (high - low) * random.f32());
        Tensor::from_floats(&values[..], &self.device)
    }

    pub fn between<const D: usize>(&self, shape: [usize; D], low: f32, high: f32) -> Tensor<B, D> {
        let leaf = self.values(&shape, low, high).require_grad();
        self.leaves.borrow_mut().push(leaf.clone());
        leaf.reshape(shape)
    }

    pub fn floats<const D: usize>(&self, shape: [usize; D]) -> Tensor<B, D> {
        self.between(shape, -2.0, 2.0)
    }

    /// The usual input.
    pub fn x(&self) -> Tensor<B, 3> {
        self.floats([3, 4, 5])
    }

    pub fn positive(&self) -> Tensor<B, 3> {
        self.between([3, 4, 5], 0.2, 3.0)
    }

    pub fn ints<const D: usize>(
        &self,
        shape: [usize; D],
        range: std::ops::Range<i32>,
    ) -> Tensor<B, D, Int> {
        let values = self.draw(&shape, |random| random.i32(range.clone()));
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    /// The usual integers.
    pub fn n(&self) -> Tensor<B, 3, Int> {
        self.ints([3, 4, 5], -9..10)
    }

    pub fn mask<const D: usize>(&self, shape: [usize; D]) -> Tensor<B, D, Bool> {
        Tensor::from_data(
            TensorData::new(self.draw(&shape, fastrand::Rng::bool), shape),
            &self.device,
        )
    }
}

pub trait Outcome<B: Subject> {
    fn read(self, inputs: &Inputs<B>) -> Vec<TensorData>;
}

impl<B: Subject, const D: usize> Outcome<B> for Tensor<B, D> {
    /// With the gradients of a random sum of the elements.
    fn read(self, inputs: &Inputs<B>) -> Vec<TensorData> {
        let weights = inputs.values(&self.dims(), -1.0, 1.0).reshape(self.dims());
        let loss = (self.clone() * weights).sum();
        [vec![self.into_data()], B::gradients(loss, &inputs.leaves.borrow())].concat()
    }
}

impl<B: Subject, const D: usize> Outcome<B> for Tensor<B, D, Int> {
    fn read(self, _: &Inputs<B>) -> Vec<TensorData> {
        vec![self.into_data()]
    }
}

impl<B: Subject, const D: usize> Outcome<B> for Tensor<B, D, Bool> {
    fn read(self, _: &Inputs<B>) -> Vec<TensorData> {
        vec![self.into_data()]
    }
}

impl<B: Subject> Outcome<B> for TensorData {
    fn read(self, _: &Inputs<B>) -> Vec<TensorData> {
        vec![self]
    }
}

/// Several results, which have to come from inputs of their own if they have gradients.
impl<B: Subject, T: Outcome<B>, const N: usize> Outcome<B> for [T; N] {
    fn read(self, inputs: &Inputs<B>) -> Vec<TensorData> {
        self.into_iter().flat_map(|one| one.read(inputs)).collect()
    }
}

impl<B: Subject, T: Outcome<B>, U: Outcome<B>> Outcome<B> for (T, U) {
    fn read(self, inputs: &Inputs<B>) -> Vec<TensorData> {
        [self.0.read(inputs), self.1.read(inputs)].concat()
    }
}

#[track_caller]
pub fn assert_alike(found: &[TensorData], expected: &[TensorData], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (result, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.shape, expected.shape, "result {result}");
        // Some of burn-flex's indices are `i64` whatever the device's type, and some booleans `u8`.
        let is_known = matches!(
            (found.dtype, expected.dtype),
            (DType::I32, DType::I64) | (DType::Bool(_), DType::U8)
        );
        assert!(found.dtype == expected.dtype || is_known, "result {result}: {:?}", found.dtype);
        let tolerance = if expected.dtype.is_float() { tolerance } else { 0.0 };
        for (index, (a, b)) in found.iter::<f64>().zip(expected.iter::<f64>()).enumerate() {
            let is_near = (a - b).abs() <= tolerance * b.abs().max(1.0);
            assert!(
                a == b || (is_near && b.is_finite()) || (a.is_nan() && b.is_nan()),
                "result {result}, element {index} of {}: {a}, expected {b}",
                found.shape
            );
        }
    }
}

/// A device whose memory, errors and seed no other test touches.
pub fn private(config: ContextConfig) -> (Context, VkilnDevice) {
    let context = Context::new(&Adapter::preferred().unwrap(), config).unwrap();
    let device = VkilnDevice::from_context(&context);
    (context, device)
}

pub fn items<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}
