//! Operations on booleans.

use burn_backend::ops::BoolTensorOps;
use vkiln::Expr;

use super::prelude::*;

impl<F: Element, I: Element> BoolTensorOps<Self> for Vkiln<F, I> {
    methods! {
        bool_from_data(data: TensorData, device: &Device) = Value::from_data(data, device);
        bool_into_data(x) -> impl Future<Output = Data> + Send = x.into_data();
        bool_device(x: &Value) -> Device = x.device().clone();
        bool_to_device(x, device: &Device) = x.moved_to(device);
        bool_empty(shape: Shape, device: &Device, dtype: BoolDType) =
            Value::constant(device, dtype, shape, false);
        bool_zeros(shape: Shape, device: &Device, dtype: BoolDType) =
            Value::constant(device, dtype, shape, false);
        bool_ones(shape: Shape, device: &Device, dtype: BoolDType) =
            Value::constant(device, dtype, shape, true);

        bool_reshape(x, shape: Shape) = x.reshape(shape);
        bool_swap_dims(x, a: usize, b: usize) = x.swap_dims(a, b);
        bool_permute(x, axes: &[usize]) = x.permute(axes);
        bool_flip(x, axes: &[usize]) = x.flip(axes);
        bool_expand(x, shape: Shape) = x.expand(shape);
        bool_unfold(x, dim: usize, size: usize, step: usize) = x.unfold(dim, size, step);
        bool_slice(x, slices: &[Slice]) = x.slice(slices);
        bool_slice_assign(x, slices: &[Slice], value) = x.slice_assign(slices, value);
        bool_repeat_dim(x, dim: usize, times: usize) = x.repeat_dim(dim, times);
        bool_cat(parts: Vec<Value>, dim: usize) = Value::cat(parts, dim);

        bool_mask_where(x, mask, value) = x.mask_where(mask, value);
        bool_mask_fill(x, mask, value: Scalar) = x.mask_fill(mask, value);
        bool_gather(dim: usize, x, indices) = x.gather(dim, indices);
        bool_select(x, dim: usize, indices) = x.select(dim, indices);
        bool_scatter_or(dim: usize, x, indices, values) = x.scatter_add(dim, indices, values);
        bool_select_or(x, dim: usize, indices, values) = x.select_add(dim, indices, values);

        bool_equal(a, b) = a.zip(b, |a, b| a.eq(b));
        bool_not_equal(a, b) = a.zip(b, |a, b| a.ne(b));
        bool_equal_elem(a, b: Scalar) = a.with(b, |a, b| a.eq(b));
        bool_not(x) = x.map(Expr::not);
        bool_and(a, b) = a.zip(b, |a, b| a.and(b));
        bool_or(a, b) = a.zip(b, |a, b| a.or(b));
        bool_xor(a, b) = a.zip(b, |a, b| a.xor(b));
        bool_into_int(x, to: IntDType) = x.cast(to);
        bool_into_float(x, to: FloatDType) = x.cast(to);

        bool_any(x) = x.reduce(None, Tensor::any);
        bool_any_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::any);
        bool_all(x) = x.reduce(None, Tensor::all);
        bool_all_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::all);
        bool_argwhere(x, to: IntDType) -> impl Future<Output = Value> + Send + 'static =
            std::future::ready(x.argwhere(to));
    }
}
