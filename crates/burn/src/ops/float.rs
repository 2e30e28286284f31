//! Operations on floats.

use burn_backend::ops::{FloatTensorOps, GridSampleOptions};
use vkiln::Expr;

use super::prelude::*;
use crate::module::{linear, sampling};

impl<F: Element, I: Element> FloatTensorOps<Self> for Vkiln<F, I> {
    methods! {
        float_from_data(data: TensorData, device: &Device) = Value::from_data(data, device);
        float_into_data(x) -> impl Future<Output = Data> + Send = x.into_data();
        float_device(x: &Value) -> Device = x.device().clone();
        float_to_device(x, device: &Device) = x.moved_to(device);
        float_empty(shape: Shape, device: &Device, dtype: FloatDType) =
            Value::constant(device, dtype, shape, 0.0);
        float_zeros(shape: Shape, device: &Device, dtype: FloatDType) =
            Value::constant(device, dtype, shape, 0.0);
        float_ones(shape: Shape, device: &Device, dtype: FloatDType) =
            Value::constant(device, dtype, shape, 1.0);
        float_full(shape: Shape, value: Scalar, device: &Device, dtype: FloatDType) =
            Value::constant(device, dtype, shape, value);
        float_random(shape: Shape, distribution: Distribution, device: &Device, dtype: FloatDType) =
            Value::random(device, dtype.into(), shape, distribution);

        float_reshape(x, shape: Shape) = x.viewed(|x| x.reshape(shape.clone()));
        float_swap_dims(x, a: usize, b: usize) = x.viewed(|x| x.swap_dims(a, b));
        float_permute(x, axes: &[usize]) = x.viewed(|x| x.permute(axes));
        float_flip(x, axes: &[usize]) = x.flip(axes);
        float_expand(x, shape: Shape) = x.expand(shape);
        float_unfold(x, dim: usize, size: usize, step: usize) = x.unfold(dim, size, step);
        float_slice(x, slices: &[Slice]) = x.slice(slices);
        float_slice_assign(x, slices: &[Slice], value) = x.slice_assign(slices, value);
        float_repeat_dim(x, dim: usize, times: usize) = x.repeat_dim(dim, times);
        float_cat(parts: Vec<Value>, dim: usize) = Value::cat(parts, dim);

        float_mask_where(x, mask, value) = x.mask_where(mask, value);
        float_mask_fill(x, mask, value: Scalar) = x.mask_fill(mask, value);
        float_gather(dim: usize, x, indices) = x.gather(dim, indices);
        float_select(x, dim: usize, indices) = x.select(dim, indices);
        float_scatter_add(dim: usize, x, indices, values) = x.scatter_add(dim, indices, values);
        float_select_add(x, dim: usize, indices, values) = x.select_add(dim, indices, values);
        float_gather_nd(x, indices) = x.gather_nd(indices);
        float_scatter_nd(x, indices, values, update: IndexingUpdateOp) =
            x.scatter_nd(indices, values, update);

        float_add(a, b) = a.zip(b, |a, b| a.add(b));
        float_add_scalar(a, b: Scalar) = a.staying_wide(|a| a.with(b, |a, b| a.add(b)));
        float_sub(a, b) = a.zip(b, |a, b| a.sub(b));
        float_sub_scalar(a, b: Scalar) = a.staying_wide(|a| a.with(b, |a, b| a.sub(b)));
        float_mul(a, b) = a.product(b);
        float_mul_scalar(a, b: Scalar) = a.times(b);
        float_div(a, b) = a.quotient(b);
        float_div_scalar(a, b: Scalar) = a.staying_wide(|a| a.with(b, |a, b| a.div(b)));
        float_remainder(a, b) = a.zip(b, |a, b| a.rem_floor(b));
        float_remainder_scalar(a, b: Scalar) = a.with(b, |a, b| a.rem_floor(b));
        float_clamp_min(x, low: Scalar) = x.with(low, |a, b| a.maximum(b));
        float_clamp_max(x, high: Scalar) = x.with(high, |a, b| a.minimum(b));
        float_clamp(x, low: Scalar, high: Scalar) = x.map(move |x| x.clamp(number(low), number(high)));
        float_neg(x) = x.map(Expr::neg);
        float_abs(x) = x.map(Expr::abs);
        float_sign(x) = x.map(Expr::sign);

        float_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.eq(b));
        float_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.eq(b));
        float_not_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.ne(b));
        float_not_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.ne(b));
        float_greater(a, b, to: BoolDType) = a.test(b, to, |a, b| a.gt(b));
        float_greater_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.gt(b));
        float_greater_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.ge(b));
        float_greater_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.ge(b));
        float_lower(a, b, to: BoolDType) = a.test(b, to, |a, b| a.lt(b));
        float_lower_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.lt(b));
        float_lower_equal(a, b, to: BoolDType) = a.test(b, to, |a, b| a.le(b));
        float_lower_equal_elem(a, b: Scalar, to: BoolDType) = a.test_with(b, to, |a, b| a.le(b));

        float_sum(x) = x.reduce(None, Tensor::sum);
        float_sum_dim(x, dim: usize) = x.totalled(|x| x.sum_dim(dim));
        float_prod(x) = x.reduce(None, Tensor::prod);
        float_prod_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::prod);
        float_max(x) = x.reduce(None, Tensor::max);
        float_max_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::max);
        float_min(x) = x.reduce(None, Tensor::min);
        float_min_dim(x, dim: usize) = x.reduce(Some(dim), Tensor::min);
        float_mean(x) = x.reduce(None, Tensor::mean);
        float_mean_dim(x, dim: usize) = x.totalled(|x| x.reduce(Some(dim), Tensor::mean));
        float_any(x, to: BoolDType) = x.cast(to).reduce(None, Tensor::any);
        float_any_dim(x, dim: usize, to: BoolDType) = x.cast(to).reduce(Some(dim), Tensor::any);
        float_all(x, to: BoolDType) = x.cast(to).reduce(None, Tensor::all);
        float_all_dim(x, dim: usize, to: BoolDType) = x.cast(to).reduce(Some(dim), Tensor::all);
        float_cumsum(x, dim: usize) = x.along(dim, Tensor::cumsum);
        float_cumprod(x, dim: usize) = x.along(dim, Tensor::cumprod);
        float_cummin(x, dim: usize) = x.along(dim, Tensor::cummin);
        float_cummax(x, dim: usize) = x.along(dim, Tensor::cummax);

        float_argmax(x, dim: usize, to: IntDType) = x.reduce_as(to, Some(dim), Tensor::argmax);
        float_argmin(x, dim: usize, to: IntDType) = x.reduce_as(to, Some(dim), Tensor::argmin);
        float_argtopk(x, dim: usize, k: usize, to: IntDType) = x.top_k(dim, k, to).1;
        float_topk(x, dim: usize, k: usize) = x.top_k(dim, k, IntDType::I32).0;
        float_sort(x, dim: usize, descending: bool) = x.sort(dim, descending, IntDType::I32).0;
        float_sort_with_indices(x, dim: usize, descending: bool, to: IntDType) -> Pair =
            x.sort(dim, descending, to);
        float_argsort(x, dim: usize, descending: bool, to: IntDType) =
            x.argsort(dim, descending, to);

        float_recip(x) = x.map(Expr::recip);
        float_sqrt(x) = x.reading_wide(|x| x.map(Expr::sqrt));
        float_exp(x) = x.map(Expr::exp);
        float_log(x) = x.map(Expr::log);
        float_log1p(x) = x.map(Expr::log1p);
        float_erf(x) = x.map(Expr::erf);
        float_sin(x) = x.map(Expr::sin);
        float_cos(x) = x.map(Expr::cos);
        float_tan(x) = x.map(Expr::tan);
        float_asin(x) = x.map(Expr::asin);
        float_acos(x) = x.map(Expr::acos);
        float_atan(x) = x.map(Expr::atan);
        float_sinh(x) = x.map(Expr::sinh);
        float_cosh(x) = x.map(Expr::cosh);
        float_tanh(x) = x.map(Expr::tanh);
        float_asinh(x) = x.map(Expr::asinh);
        float_acosh(x) = x.map(Expr::acosh);
        float_atanh(x) = x.map(Expr::atanh);
        float_round(x) = x.map(Expr::round);
        float_floor(x) = x.map(Expr::floor);
        float_ceil(x) = x.map(Expr::ceil);
        float_trunc(x) = x.map(Expr::trunc);
        float_atan2(y, x) = y.zip(x, |y, x| y.atan2(x));
        float_powf(a, b) = a.zip(b, |a, b| a.pow(b));
        float_powf_scalar_impl(a, b: Scalar) = a.reading_wide(|a| a.with(b, |a, b| a.pow(b)));
        float_is_nan(x, to: BoolDType) = Value::fuse([x], to.into(), 1, |[x]| x.is_nan());
        float_is_inf(x, to: BoolDType) = Value::fuse([x], to.into(), 1, |[x]| x.is_inf());
        float_cast(x, to: FloatDType) = x.cast(to);
        float_into_int(x, to: IntDType) = x.cast(to);

        float_matmul(a, b) = linear::linear(a, b, None);
        float_cross(a, b, dim: usize) = linear::cross(a, b, dim);
        float_grid_sample_2d(x, grid, options: GridSampleOptions) =
            sampling::grid_sample(x, grid, options);
    }
}
