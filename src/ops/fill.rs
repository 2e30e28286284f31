//! Tensors of one value, and of evenly spaced ones.

use super::elementwise::{Program, Scalar, Value};
use crate::runtime::Context;
use crate::runtime::kernels::codes;
use crate::tensor::{DType, Element, Tensor};
use crate::{Error, Result};

/// Fills.
impl Tensor {
    /// A tensor with `value` in every element.
    pub fn full<T: Element>(
        context: &Context,
        shape: impl AsRef<[usize]>,
        value: T,
    ) -> Result<Tensor> {
        let mut bits = [0; 8];
        bits[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        let tensor = Tensor::allocate("full", context, shape.as_ref(), T::DTYPE)?;
        tensor.fill_bits("full", u64::from_le_bytes(bits)).map(|()| tensor)
    }

    /// A tensor of `dtype` with `value` in every element.
    pub fn full_as(
        context: &Context,
        shape: impl AsRef<[usize]>,
        value: impl Into<Scalar>,
        dtype: DType,
    ) -> Result<Tensor> {
        const NAME: &str = "full_as";
        let bits = value.into().element(NAME, dtype)?;
        let tensor = Tensor::allocate(NAME, context, shape.as_ref(), dtype)?;
        tensor.fill_bits(NAME, bits).map(|()| tensor)
    }

    /// Overwrites every element of this view with `value`.
    pub fn fill(&self, value: impl Into<Scalar>) -> Result<()> {
        self.fill_bits("fill", value.into().element("fill", self.dtype())?)
    }

    fn fill_bits(&self, name: &'static str, bits: u64) -> Result<()> {
        let mut program = Program::new(name);
        let value = program.scalar(bits, self.dtype());
        program.assign(value, self)
    }

    /// `start`, `start + step` and so on, up to but not including `end`, along one axis.
    ///
    /// The length is `ceil((end - start) / step)`, or 0. Integers are exact. Floats are
    /// `start + i * step`, computed in `f32`.
    ///
    /// ```
    /// use vkiln::{DType, Tensor};
    ///
    /// let countdown = Tensor::arange(&vkiln::context()?, 9, 0, -4, DType::I64)?;
    /// assert_eq!(countdown.to_vec::<i64>()?, [9, 5, 1]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn arange(
        context: &Context,
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
        dtype: DType,
    ) -> Result<Tensor> {
        const NAME: &str = "arange";
        let numbers @ [start, end, step] = [start.into(), end.into(), step.into()];
        if step.real() == 0.0 || !numbers.iter().all(|number| number.real().is_finite()) {
            let reason = format!("there is no range from {start} to {end} in steps of {step}");
            return Err(Error::invalid(NAME, reason));
        }
        let (len, [start, step]) = if dtype.is_float() {
            let len = ((end.real() - start.real()) / step.real()).ceil() as usize;
            (len, [start, step].map(|number| number.rounded(DType::F32).to_bits().into()))
        } else {
            let [start, end, step] = numbers.map(|number| number.whole(NAME, DType::I64));
            let (start, end, step) = (i128::from(start?), i128::from(end?), i128::from(step?));
            let len = ((end - start + step - step.signum()) / step).max(0);
            for value in [start, start + (len - 1) * step].into_iter().filter(|_| len > 0) {
                Scalar::from(value as i64).whole(NAME, dtype)?;
            }
            (usize::try_from(len).unwrap_or(usize::MAX), [start as u64, step as u64])
        };
        let tensor = Tensor::allocate(NAME, context, &[len], dtype)?;
        // Storing narrows the values, and until then a step may be past a narrow type's range.
        let working = match dtype {
            DType::I64 => dtype,
            _ if dtype.is_float() => DType::F32,
            _ => DType::U32,
        };
        let mut program = Program::new(NAME);
        let (start, step) = (program.scalar(start, working), program.scalar(step, working));
        let index = program.cast(Value::INDEX, DType::U32, working);
        let distance = program.step(codes::OP_MUL, working, &[index, step]);
        let result = program.step(codes::OP_ADD, working, &[start, distance]);
        program.assign(result, &tensor).map(|()| tensor)
    }
}
