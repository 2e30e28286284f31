//! Operations on quantised tensors. Burn dequantises them for arithmetic, which a matmul sees through.

use burn_backend::ops::QTensorOps;
use burn_backend::quantization::{QuantScheme, QuantizationParametersPrimitive};

use super::prelude::*;
use crate::VkilnQuantized as Q;

impl<F: Element, I: Element> QTensorOps<Self> for Vkiln<F, I> {
    methods! {
        q_from_data(data: TensorData, device: &Device) -> Q = Q::from_data(data, device);
        q_into_data(x: Q) -> impl Future<Output = Data> + Send = x.into_data();
        q_device(x: &Q) -> Device = x.device().clone();
        q_to_device(x: Q, device: &Device) -> Q = x.moved_to(device);

        quantize(x, scheme: &QuantScheme, parameters: QuantizationParametersPrimitive<Self>) -> Q =
            Q::quantize(x, scheme, parameters.scales);
        quantize_dynamic(x, scheme: &QuantScheme) -> Q = Q::fitted(x, scheme);
        dequantize(x: Q, to: FloatDType) = x.dequantize(to);

        q_reshape(x: Q, shape: Shape) -> Q = x.reshape(shape);
        q_expand(x: Q, shape: Shape) -> Q = x.rearranged(|x| x.expand(shape));
        q_swap_dims(x: Q, a: usize, b: usize) -> Q = x.swap_dims(a, b);
        q_permute(x: Q, axes: &[usize]) -> Q = x.permute(axes);
        q_flip(x: Q, axes: &[usize]) -> Q = x.rearranged(|x| x.flip(axes));
        q_slice(x: Q, slices: &[Slice]) -> Q = x.rearranged(|x| x.slice(slices));
        q_select(x: Q, dim: usize, indices) -> Q = x.rearranged(|x| x.select(dim, indices));
        q_gather(dim: usize, x: Q, indices) -> Q = x.rearranged(|x| x.gather(dim, indices));
    }
}
