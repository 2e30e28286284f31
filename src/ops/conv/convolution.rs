//! Checks the arguments of a convolution or of a gradient, and hands them to its pass.

use super::ConvOptions;
use super::data_pass::DataPass;
use super::geometry::{Direction, Geometry};
use super::weight_pass::WeightPass;
use crate::ops::gemm::{check_result_target, may_write_directly};
use crate::ops::window::{from_three_axes, with_three_axes};
use crate::ops::{Epilogue, check_alike, check_float};
use crate::tensor::Tensor;
use crate::{Error, Result};

/// A plain convolution, which goes forward, or a transposed one.
#[derive(Clone, Copy)]
pub(super) struct Convolution<'a> {
    pub name: &'static str,
    pub direction: Direction,
    pub options: &'a ConvOptions,
}

impl Convolution<'_> {
    /// Checks the two operands' types, and the shapes of the input and the weight.
    fn geometry(self, [a, b]: [&Tensor; 2], input: &[usize], weight: &[usize]) -> Result<Geometry> {
        check_float(self.name, a)?;
        check_alike(self.name, a, b)?;
        Geometry::new(self.name, self.direction, input, weight, self.options)
    }

    /// The same, where the first operand is the gradient of the result.
    fn gradient_geometry(
        self,
        operands: [&Tensor; 2],
        input: &[usize],
        weight: &[usize],
    ) -> Result<Geometry> {
        let geometry = self.geometry(operands, input, weight)?;
        let result = geometry.result_shape(self.direction, input.len() - 2);
        if result[..] == *operands[0].shape() {
            return Ok(geometry);
        }
        let (result, found) = (&result[..], operands[0].shape());
        let reason = format!(
            "input {input:?} and weight {weight:?} give {result:?}, but the gradient is {found:?}"
        );
        Err(Error::invalid(self.name, reason))
    }

    pub fn apply(self, input: &Tensor, weight: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        let geometry = self.geometry([input, weight], input.shape(), weight.shape())?;
        self.data_pass(&geometry, self.direction, input, weight).run(epilogue, input.rank() - 2)
    }

    pub fn apply_into(
        self,
        input: &Tensor,
        weight: &Tensor,
        epilogue: Epilogue,
        target: &Tensor,
    ) -> Result<()> {
        let geometry = self.geometry([input, weight], input.shape(), weight.shape())?;
        let rank = input.rank() - 2;
        let shape = geometry.result_shape(self.direction, rank);
        check_result_target(self.name, (input, &epilogue), &shape, target)?;
        let mut pass = self.data_pass(&geometry, self.direction, input, weight);
        let directly = may_write_directly(target, &[input, weight], &epilogue)
            && pass.write_to(&with_three_axes(target));
        let result = pass.run(epilogue, rank)?;
        if directly { Ok(()) } else { target.copy_from(&result) }
    }

    pub fn input_gradient(
        self,
        gradient: &Tensor,
        weight: &Tensor,
        input: &[usize],
    ) -> Result<Tensor> {
        let geometry = self.gradient_geometry([gradient, weight], input, weight.shape())?;
        let back = match self.direction {
            Direction::Forward => Direction::Backward,
            Direction::Backward => Direction::Forward,
        };
        self.data_pass(&geometry, back, gradient, weight).run(Epilogue::new(), input.len() - 2)
    }

    fn data_pass<'g>(
        self,
        geometry: &'g Geometry,
        direction: Direction,
        source: &Tensor,
        weight: &Tensor,
    ) -> DataPass<'g> {
        let [source, weights] = [source, weight].map(with_three_axes);
        DataPass { name: self.name, geometry, direction, source, weights, given: None }
    }

    pub fn weight_gradient(
        self,
        gradient: &Tensor,
        input: &Tensor,
        weight: &[usize],
    ) -> Result<Tensor> {
        let geometry = &self.gradient_geometry([gradient, input], input.shape(), weight)?;
        let [image, features] = match self.direction {
            Direction::Forward => [input, gradient],
            Direction::Backward => [gradient, input],
        }
        .map(with_three_axes);
        let pass = WeightPass { name: self.name, geometry, image, features }.in_one_order()?;
        Ok(from_three_axes(&pass.run()?, input.rank() - 2))
    }
}

#[cfg(feature = "engine")]
impl Tensor {
    /// The shape of [`conv`](Self::conv)'s result.
    pub(crate) fn conv_shape(
        &self,
        weight: &Tensor,
        options: &ConvOptions,
    ) -> Result<crate::tensor::Dims> {
        let geometry =
            Geometry::new("conv", Direction::Forward, self.shape(), weight.shape(), options)?;
        Ok(geometry.result_shape(Direction::Forward, self.rank() - 2))
    }
}
