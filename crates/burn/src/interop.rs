//! Tensors between Burn and vkiln, without a copy.

use burn_backend::{DType, Element, TensorPrimitive};
use burn_tensor::{BasicOps, Bool, Float, Int, Tensor};
use vkiln::{Error, Result};

use crate::{Vkiln, VkilnDevice, VkilnTensor, dtype};

/// Burn's kinds of tensor: `Float`, `Int` and `Bool`.
pub trait Kind<F: Element, I: Element>: sealed::Kind<F, I> {}

impl<F: Element, I: Element, K: sealed::Kind<F, I>> Kind<F, I> for K {}

mod sealed {
    use super::*;

    pub trait Kind<F: Element, I: Element>: BasicOps<Vkiln<F, I>> {
        fn admits(dtype: DType) -> bool;
        fn wrap(tensor: VkilnTensor) -> Self::Primitive;
        fn unwrap(primitive: Self::Primitive) -> VkilnTensor;
    }

    macro_rules! kinds {
        ($($kind:ty: $admits:expr, $wrap:expr, $unwrap:expr;)*) => {$(
            impl<F: Element, I: Element> Kind<F, I> for $kind {
                fn admits(dtype: DType) -> bool {
                    $admits(&dtype)
                }

                fn wrap(tensor: VkilnTensor) -> Self::Primitive {
                    $wrap(tensor)
                }

                fn unwrap(primitive: Self::Primitive) -> VkilnTensor {
                    $unwrap(primitive)
                }
            }
        )*};
    }

    kinds! {
        Float: DType::is_float, TensorPrimitive::Float, TensorPrimitive::tensor;
        Int: |dtype: &DType| dtype.is_int() || dtype.is_uint(), VkilnTensor::from, VkilnTensor::from;
        Bool: DType::is_bool, VkilnTensor::from, VkilnTensor::from;
    }
}

/// A Burn tensor on the memory of `tensor`, which may be any view with `D` axes and a type of kind `K`.
///
/// You may go on writing to that memory. Each of Burn's operations reads it as it is when that
/// operation is called, and none writes to it while you have it. For `Autodiff`, follow this with
/// `Tensor::from_inner`.
///
/// ```
/// use burn::tensor::Tensor;
/// use burn_vkiln::{Vkiln, from_vkiln, into_vkiln};
///
/// let pixels = vkiln::Tensor::full(&vkiln::context()?, [2, 2], 3.0f32)?;
/// let x: Tensor<Vkiln, 2> = from_vkiln(pixels)?;
/// assert_eq!(into_vkiln(x.sum())?.item::<f32>()?, 12.0);
/// # Ok::<(), vkiln::Error>(())
/// ```
pub fn from_vkiln<F: Element, I: Element, const D: usize, K: Kind<F, I>>(
    tensor: vkiln::Tensor,
) -> Result<Tensor<Vkiln<F, I>, D, K>> {
    let dtype = dtype::of_stored(tensor.dtype())?;
    if tensor.rank() != D || !K::admits(dtype) {
        let reason = format!("from_vkiln: {tensor:?} is no {} tensor of {D} axes", K::name());
        return Err(Error::other(reason));
    }
    let (device, is_exposed) =
        (VkilnDevice::from_context(tensor.context()), !tensor.is_exclusive());
    let value = VkilnTensor::new(&device, dtype, tensor.shape().into(), Ok(tensor));
    Ok(Tensor::from_primitive(K::wrap(value.exposed(is_exposed))))
}

/// The memory of a Burn tensor, or the error that it came from. A quantised one is dequantised.
///
/// It may be any view, a broadcast one too. Other Burn tensors may share it, and Burn takes those to
/// be constant, so write to it only if it [is exclusive](vkiln::Tensor::is_exclusive).
pub fn into_vkiln<F: Element, I: Element, const D: usize, K: Kind<F, I>>(
    tensor: Tensor<Vkiln<F, I>, D, K>,
) -> Result<vkiln::Tensor> {
    K::unwrap(tensor.into_primitive()).tensor()
}
