//! Each operation on floats, and its gradient.

use burn::tensor::IndexingUpdateOp::{Add, Assign, Max, Min, Mul};
use burn::tensor::activation as act;

use crate::compare::*;

cases! { i;
    add: i.x() + i.floats([3, 1, 5]) + 1.5;
    sub: i.floats([1, 4, 1]) - i.x() - 0.25;
    mul: i.x() * i.floats([1, 1, 5]) * -3.0;
    div: i.x() / i.positive() / 7.0;
    remainder: [i.x().remainder(i.positive()), i.x().remainder_scalar(-0.7)];
    powers: [i.positive().powf(i.x()), i.positive().powf_scalar(1.7), i.x().powi_scalar(3)];
    clamps: [i.x().clamp(-0.5, 1.0), i.x().clamp_min(0.1), i.x().clamp_max(0.1)];
    signs: [-i.x(), i.x().abs(), i.x().sign()];
    roots: [i.positive().recip(), i.positive().sqrt()];
    exponentials: [i.x().exp(), i.positive().log(), i.positive().log1p(), i.x().erf()];
    angles: [i.x().sin(), i.x().cos(), i.between([1, 4, 5], -1.2, 1.2).tan()];
    inverse_angles: [i.between([9], -0.9, 0.9).asin(), i.between([9], -0.9, 0.9).acos()];
    inverse_tangents: [i.x().atan(), i.x().atan2(i.x())];
    hyperbolic: [i.x().sinh(), i.x().cosh(), i.x().tanh()];
    inverse_hyperbolic:
        [i.floats([9]).asinh(), i.between([9], 1.1, 5.0).acosh(), i.between([9], -0.9, 0.9).atanh()];
    rounding: [i.x().round(), i.x().floor(), i.x().ceil(), i.x().trunc()];
    constants: i.x() * Tensor::ones([3, 4, 5], &i.device).mul_scalar(0.5)
        + Tensor::<B, 1>::full([20], 2.5, &i.device).reshape([1, 4, 5]).exp()
        - Tensor::zeros([1, 1, 1], &i.device);
    a_constant_alone_has_the_whole_shape: i.floats([3, 1]) * Tensor::ones([3, 4], &i.device);
    a_long_chain: (0..30).fold(i.x(), |x, _| (x.clone() * 0.5 + x.sin()) * 0.6);
    many_inputs: (0..20).fold(i.x(), |sum, _| sum * 0.5 + i.x());

    matmul: [
        i.floats([2, 1, 3, 7]).matmul(i.floats([1, 3, 7, 2])),
        i.floats([1, 1, 4, 3]).transpose().matmul(i.floats([1, 1, 4, 1])),
    ];
    cross: i.floats([2, 4, 3]).cross(i.floats([2, 4, 3]), 2);

    views: i.x().swap_dims(0, 2).reshape([10, 2, 3]).permute([1, 2, 0]).flip([0, 2]);
    expand: i.floats([3, 1]).expand([2, 3, 4]);
    unfold: i.x().unfold::<4, _>(2, 3, 2);
    slice: [i.x().slice(s![1.., .., 1..4]), i.x().slice(s![..;-1, 1..4;2, ..;-3])];
    slice_assign: [
        i.x().slice_assign(s![1.., 1..3, ..], i.floats([2, 2, 5])),
        i.x().slice_assign(s![..;2, .., ..;-3], i.floats([2, 4, 2])),
    ];
    repeat: [i.x().repeat_dim(1, 3), i.floats([2, 1, 3]).repeat_dim(1, 4)];
    cat: Tensor::cat(vec![i.x(), i.floats([3, 1, 5]), i.x()], 1);

    masks: i.x().mask_where(i.mask([3, 4, 5]), i.x()).mask_fill(i.mask([1, 4, 5]), 9.0);
    gather: i.x().gather(1, i.ints([3, 6, 5], 0..4));
    select: i.x().select(2, i.ints([7], 0..5));
    scatter: i.x().scatter(1, i.ints([3, 6, 5], 0..4), i.floats([3, 6, 5]), Add);
    select_assign: i.x().select_assign(0, i.ints([5], 0..3), i.floats([5, 4, 5]), Add);
    gather_nd: i.x().gather_nd::<2, 2>(i.ints([6, 2], 0..3));
    scatter_nd: [Add, Assign].map(|update| {
        let places = Tensor::<B, 2, Int>::from_ints([[2, 0], [0, 3]], &i.device);
        i.x().scatter_nd::<2, 2>(places, i.floats([2, 5]), update)
    });

    sums: (i.x().sum(), [i.x().sum_dim(1), i.x().sum_dim(0).sum_dim(2), i.x().sum_dim(1).sum_dim(1)]);
    means: (i.x().mean(), i.x().mean_dim(2));
    products: (i.between([9], 0.5, 1.5).prod(), i.positive().prod_dim(1));
    extremes: ([i.x().max(), i.x().min(), i.x().max_abs()], [i.x().max_dim(1), i.x().min_dim(0)]);
    extremes_with_indices: [i.x().max_dim_with_indices(2), i.x().min_dim_with_indices(1)];
    scans: [i.x().cumsum(1), i.positive().cumprod(0), i.x().cummin(2), i.x().cummax(2)];
    sort: (i.x().sort(1), i.x().sort_descending_with_indices(2));

    relus: [act::relu(i.x()), act::leaky_relu(i.x(), 0.1), act::prelu(i.x(), i.floats([4]))];
    gelu: act::gelu(i.x());
    sigmoids: [act::sigmoid(i.x()), act::log_sigmoid(i.x()), act::hard_sigmoid(i.x(), 0.3, 0.5)];
    softmaxes: [act::softmax(i.x(), 2), act::log_softmax(i.x(), 1), act::softmin(i.x(), 0)];
}

cases! { @plain i;
    comparisons: {
        let (a, b) = (|| i.x().round(), || i.floats([1, 4, 5]).round());
        [
            a().equal(b()), a().not_equal(b()), a().greater(b()), a().greater_equal(b()),
            a().lower(b()), a().lower_equal(b()),
        ]
    };
    comparisons_with_numbers: {
        let a = || i.x().round();
        [
            a().equal_elem(1), a().not_equal_elem(1), a().greater_elem(1), a().greater_equal_elem(1),
            a().lower_elem(1), a().lower_equal_elem(1),
        ]
    };
    not_finite: [i.x().log().is_nan(), i.x().round().recip().is_inf()];
    any_and_all: {
        let a = || i.x().round();
        ([a().any(), a().all()], [a().any_dim(0), a().all_dim(0)])
    };
    indices: [i.x().argmax(1), i.x().argmin(2), i.x().argsort(1), (i.x() * 9.0).int()];
    top_k: (i.x().topk(2, 1), i.x().topk_with_indices(3, 2));
    products_of_any_sign: (i.floats([7]).prod(), i.x().prod_dim(2));
    scatter_nd_combinations: [Mul, Min, Max].map(|update| {
        i.x().scatter_nd::<2, 2>(i.ints([8, 2], 0..3), i.floats([8, 5]), update)
    });
    nothing: [i.x().slice(s![1..1]).exp(), Tensor::empty([2, 0, 3], &i.device)].map(Tensor::into_data);
}

#[test]
fn argtopk_gives_the_places_of_the_largest() {
    // burn-flex does not have it.
    let x = Tensor::<Vkiln, 1>::from_floats([1.0, 5.0, -2.0, 3.0], &Default::default());
    assert_eq!(x.clone().argtopk(2, 0).into_data(), TensorData::from([1, 3]));
    assert_eq!(x.int().argtopk(3, 0).into_data(), TensorData::from([1, 3, 0]));
}
