//! Operations on integers.

use std::ops::Range;

use burn_backend::ops::IntTensorOps;
use burn_backend::{Backend, get_device_settings};
use vkiln::{Axes, Expr};

use super::prelude::*;
use crate::module::linear;

impl<F: Element, I: Element> IntTensorOps<Self> for Vkiln<F, I> {
    methods! {
        int_from_data(data: TensorData, device: &Device) = Value::from_data(data, device);
        int_into_data(x) -> impl Future<Output = Data> + Send = x.into_data();
        int_device(x: &Value) -> Device = x.device().clone();
        int_to_device(x, device: &Device) = x.moved_to(device);
        int_empty(shape: Shape, device: &Device, dtype: IntDType) =
            Value::constant(device, dtype, shape, 0);
        int_zeros(shape: Shape, device: &Device, dtype: IntDType) =
            Value::constant(device, dtype, shape, 0);
        int_ones(shape: Shape, device: &Device, dtype: IntDType) =
            Value::constant(device, dtype, shape, 1);
        int_full(shape: Shape, value: Scalar, device: &Device, dtype: IntDType) =
            Value::constant(device, dtype, shape, value);
        int_random(shape: Shape, distribution: Distribution, device: &Device, dtype: IntDType) =
            Value::random(device, dtype.into(), shape, distribution);

        int_reshape(x, shape: Shape) = x.reshape(shape);
        int_swap_dims(x, a: usize, b: usize) = x.swap_dims(a, b);
        int_permute(x, axes: &[usize]) = x.permute(axes);
        int_flip(x, axes: &[usize]) = x.flip(axes);
        int_expand(x, shape: Shape) = x.expand(shape);
        int_unfold(x, dim: usize, size: usize, step: usize) = x.unfold(dim, size, step);
        int_slice(x, slices: &[Slice]) = x.slice(slices);
        int_slice_assign(x, slices: &[Slice], value) = x.slice_assign(slices, value);
        int_repeat_dim(x, dim: usize, times: usize) = x.repeat_dim(dim, times);
        int_cat(parts: Vec<Value>, dim: usize) = Value::cat(parts, dim);

        int_mask_where(x, mask, value) = x.mask_where(mask, value);
        int_mask_fill(x, mask, value: Scalar) = x.mask_fill(mask, value);
        int_gather(dim: usize, x, indices) = x.gather(dim, indices);
        int_select(x, dim: usize, indices) = x.select(dim, indices);
        int_scatter_add(dim: usize, x, indices, values) = x.scatter_add(dim, indices, values);
        int_select_add(x, dim: usize, indices, values) = x.select_add(dim, indices, values);
        int_gather_nd(x, indices) = x.gather_nd(indices);
        int_scatter_nd(x, indices, values, update: IndexingUpdateOp) =
            x.scatter_nd(indices, values, update);

        int_add(a, b) = a.zip(b, |a, b| a.add(b));
        int_add_scalar(a, b: Scalar) = a.with(b, |a, b| a.add(b));
        int_sub(a, b) = a.zip(b, |a, b| a.sub(b));
        int_sub_scalar(a, b: Scalar) = a.with(b, |a, b| a.sub(b));
        int_mul(a, b) = a.zip(b, |a, b| a.mul(b));
        int_mul_scalar(a, b: Scalar) = a.with(b, |a, b| a.mul(b));
        int_div(a, b) = a.zip(b, |a, b| a.div(b));
        int_div_scalar(a, b: Scalar) = a.with(b, |a, b| a.div(b));
        int_remainder(a, b) = a.zip(b, |a, b| a.rem_floor(b));
        int_remainder_scalar(a, b: Scalar) = a.with(b, |a, b| a.rem_floor(b));
        int_clamp_min(x, low: Scalar) = {
            let low = bound(&x, low);
            x.map(move |x| x.maximum(low))
        };
        int_clamp_max(x, high: Scalar) = {
            let high = bound(&x, high);
            x.map(move |x| x.minimum(high))
        };
        int_clamp(x, low: Scalar, high: Scalar) = {
            let (low, high) = (bound(&x, low), bound(&x, high));
            x.map(move |x| x.clamp(low, high))
        };
        int_neg(x) = x.map(Expr::neg);
        int_abs(x) = x.map(Expr::abs);
        int_sign(x) = x.map(Expr::sign);

        int_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.eq(b));
        int_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.eq(b));
        int_not_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.ne(b));
        int_not_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.ne(b));
        int_greater(a, b, to: BoolDType) = a.test(b, to, |a, b| a.gt(b));
        int_greater_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.gt(b));
        int_greater_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.ge(b));
        int_greater_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.ge(b));
        int_lower(a, b, to: BoolDType) = a.test(b, to, |a, b| a.lt(b));
        int_lower_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.lt(b));
        int_lower_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.le(b));
        int_lower_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.le(b));

        int_sum(x) = x.reduce(None, Tensor::sum);
        int_sum_dim(x, dim: usize) = x.sum_dim(dim);
        int_prod(x) = x.reduce(None, Tensor::prod);
        int_prod_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::prod);
        int_max(x) = x.reduce(None, Tensor::max);
        int_max_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::max);
        int_min(x) = x.reduce(None, Tensor::min);
        int_min_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::min);
        int_any(x, to: BoolDType) = x.cast(to).reduce(None, Tensor::any);
        int_any_dim(x, dim: usize, to: BoolDType) = x.cast(to).reduce(Some(dim), Tensor::any);
        int_all(x, to: BoolDType) = x.cast(to).reduce(None, Tensor::all);
        int_all_dim(x, dim: usize, to: BoolDType) = x.cast(to).reduce(Some(dim), Tensor::all);
        int_cumsum(x, dim: usize) = x.along(dim, Tensor::cumsum);
        int_cumprod(x, dim: usize) = x.along(dim, Tensor::cumprod);
        int_cummin(x, dim: usize) = x.along(dim, Tensor::cummin);
        int_cummax(x, dim: usize) = x.along(dim, Tensor::cummax);

        int_argmax(x, dim: usize) =
            x.reduce_as(index_type::<Self>(&x), Some(dim), Tensor::argmax);
        int_argmin(x, dim: usize) =
            x.reduce_as(index_type::<Self>(&x), Some(dim), Tensor::argmin);
        int_argtopk(x, dim: usize, k: usize) = x.top_k(dim, k, index_type::<Self>(&x)).1;
        int_topk(x, dim: usize, k: usize) = x.top_k(dim, k, IntDType::I32).0;
        int_sort(x, dim: usize, descending: bool) = x.sort(dim, descending, IntDType::I32).0;
        int_sort_with_indices(x, dim: usize, descending: bool) -> Pair =
            x.sort(dim, descending, index_type::<Self>(&x));
        int_argsort(x, dim: usize, descending: bool) =
            x.argsort(dim, descending, index_type::<Self>(&x));

        bitwise_and(a, b) = a.zip(b, |a, b| a.and(b));
        bitwise_and_scalar(a, b: Scalar) = a.with(b, |a, b| a.and(b));
        bitwise_or(a, b) = a.zip(b, |a, b| a.or(b));
        bitwise_or_scalar(a, b: Scalar) = a.with(b, |a, b| a.or(b));
        bitwise_xor(a, b) = a.zip(b, |a, b| a.xor(b));
        bitwise_xor_scalar(a, b: Scalar) = a.with(b, |a, b| a.xor(b));
        bitwise_left_shift(a, b) = a.zip(b, |a, b| a.shl(b));
        bitwise_left_shift_scalar(a, b: Scalar) = a.with(b, |a, b| a.shl(b));
        bitwise_right_shift(a, b) = a.zip(b, |a, b| a.shr(b));
        bitwise_right_shift_scalar(a, b: Scalar) = a.with(b, |a, b| a.shr(b));
        bitwise_not(x) = x.map(Expr::not);
        int_powi(a, b) = a.zip(b, |a, b| a.pow(b));
        int_powi_scalar_impl(a, b: Scalar) = a.with(b, |a, b| a.pow(b));
        int_cast(x, to: IntDType) = x.cast(to);
        int_into_float(x, to: FloatDType) = x.cast(to);

        int_mean(x) = x.reduce(None, mean);
        int_mean_dim(x, dim: usize) = x.reduce(Some(dim), mean);
        int_matmul(a, b) = linear::integer_matmul(a, b);
        int_arange_step(range: Range<i64>, step: usize, device: &Device, dtype: IntDType) = {
            let (Range { start, end }, step) = (range, step.min(i64::MAX as usize) as i64);
            let len = end.max(start).abs_diff(start).div_ceil(step.max(1) as u64) as usize;
            Value::make(device, dtype, [len].into(), |context, _, dtype| {
                Tensor::arange(context, start, end.max(start), step, dtype)
            })
        };
    }
}

/// The type of indices into `x`. Its own may be too narrow.
fn index_type<B: Backend<Device = Device>>(x: &Value) -> IntDType {
    get_device_settings::<B>(x.device()).int_dtype
}

/// Rounds towards zero. The sum is wide, so that it does not wrap.
fn mean(x: &Tensor, axes: Axes) -> vkiln::Result<Tensor> {
    let sums = x.cast(vkiln::DType::I64)?.sum(axes)?;
    sums.div((x.len() / sums.len().max(1)) as i64)
}

/// One that lies beyond the type of `x` is that type's end.
fn bound(x: &Value, bound: Scalar) -> vkiln::Scalar {
    number(crate::dtype::saturated(bound, x.dtype()).unwrap_or(bound))
}
