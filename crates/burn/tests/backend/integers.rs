//! Each operation on integers and on booleans.

use burn::tensor::IndexingUpdateOp::{Add, Max};

use crate::compare::*;

/// What both kinds have, on tensors from `$x`.
macro_rules! rearranged {
    ($i:ident, $x:expr, $value:expr) => {{
        let (x, places) = (|| $x, || $i.ints([3, 4, 5], 0..4));
        let picked = [
            x().gather(1, places()),
            x().select(2, $i.ints([7], 0..5)),
            x().scatter(1, places(), x(), Add),
            x().select_assign(1, $i.ints([4], 0..4), x(), Add),
            x().mask_where($i.mask([3, 4, 5]), x()),
            x().mask_fill($i.mask([3, 4, 5]), $value),
        ];
        let moved = [
            x().swap_dims(0, 2).reshape([10, 2, 3]).permute([1, 2, 0]).flip([0, 2]),
            x().slice(s![..;-1, 1..4;2, 2..3]).expand([3, 2, 6]),
            x().slice_assign(s![1.., ..;-2], x().slice(s![..2, ..2])),
            Tensor::cat(vec![x().repeat_dim(0, 2), x()], 0),
            x().to_device(&x().device()),
        ];
        ((picked, moved), x().unfold::<4, _>(2, 2, 3))
    }};
}

cases! { @plain i;
    arithmetic: {
        let divisor = || i.ints([1, 4, 5], 1..6);
        [
            i.n() + i.n() + 3, i.n() - i.n() - 3, i.n() * i.n() * -3, i.n() / divisor() / -2,
            i.n().remainder(divisor()), i.n().remainder_scalar(4), -i.n().abs(), i.n().sign(),
            i.n().powi(divisor()), i.n().powi_scalar(3),
            i.n().clamp(-2, 4), i.n().clamp_min(1), i.n().clamp_max(1),
        ]
    };
    bits: {
        let places = || i.ints([3, 4, 5], 0..9);
        [
            i.n().bitwise_and(i.n()), i.n().bitwise_or(i.n()), i.n().bitwise_xor(i.n()),
            i.n().bitwise_and_scalar(6.elem()), i.n().bitwise_or_scalar(6.elem()),
            i.n().bitwise_xor_scalar(6.elem()), i.n().bitwise_not(),
            i.n().bitwise_left_shift(places()), i.n().bitwise_left_shift_scalar(3.elem()),
            i.n().bitwise_right_shift(places()), i.n().bitwise_right_shift_scalar(2.elem()),
        ]
    };
    comparisons: [
        i.n().equal(i.n()), i.n().not_equal(i.n()), i.n().greater(i.n()), i.n().greater_equal(i.n()),
        i.n().lower(i.n()), i.n().lower_equal(i.n()),
        i.n().equal_elem(1), i.n().not_equal_elem(1), i.n().greater_elem(1),
        i.n().greater_equal_elem(1), i.n().lower_elem(1), i.n().lower_equal_elem(1),
    ];
    reductions: (
        [i.n().sum(), i.ints([9], 1..4).prod(), (i.n() * 9).mean(), i.n().max(), i.n().min()],
        [i.n().sum_dim(1), i.n().prod_dim(0), i.n().mean_dim(2), i.n().max_dim(1), i.n().min_dim(1)],
    );
    any_and_all: ([i.n().any(), i.n().all()], [(i.n() / 7).any_dim(0), i.n().all_dim(2)]);
    scans: [i.n().cumsum(1), i.n().cumprod(0), i.n().cummin(2), i.n().cummax(2)];
    order: {
        // Without equal elements, whose order is each backend's own.
        let n = || i.n() * 5 + Tensor::arange(0..5, &i.device).reshape([1, 1, 5]);
        let picked = [n().argmax(2), n().argmin(2), n().sort(2), n().argsort(2), n().topk(2, 2)];
        (picked, n().sort_with_indices(2))
    };
    matmul: i.ints([2, 1, 3, 7], -9..9).matmul(i.ints([1, 3, 7, 2], -9..9));
    made: [
        Tensor::<B, 1, Int>::arange_step(-3..20, 4, &i.device), Tensor::zeros([3], &i.device),
        Tensor::ones([3], &i.device), Tensor::full([3], -7, &i.device), Tensor::empty([0], &i.device),
    ];
    casts: (
        i.n().float(),
        [DType::I64, DType::I8, DType::U8, DType::U32].map(|to| i.n().abs().cast(to)),
    );
    by_tuples: (
        i.n().gather_nd::<2, 2>(i.ints([6, 2], 0..3)),
        [Add, Max].map(|update| {
            i.n().scatter_nd::<2, 2>(i.ints([8, 2], 0..3), i.ints([8, 5], 0..9), update)
        }),
    );
    rearranged_integers: rearranged!(i, i.n(), 7);

    rearranged_booleans: rearranged!(i, i.mask([3, 4, 5]), true);
    logic: {
        let m = || i.mask([4, 5]);
        [
            m().bool_and(m()), m().bool_or(m()), m().bool_xor(m()), m().bool_not(), m().equal(m()),
            m().not_equal(m()), m().equal_elem(false), m().any_dim(0), m().all_dim(0),
            Tensor::zeros([2, 2], &i.device), Tensor::ones([2, 2], &i.device),
            Tensor::empty([2, 0], &i.device),
        ]
    };
    from_booleans: {
        let m = || i.mask([4, 5]);
        (([m().int(), m().argwhere()], m().float()), [m().any(), m().all()])
    };
}

#[test]
fn bounds_may_lie_beyond_the_type() {
    let x = Tensor::<Vkiln, 1, Int>::from_ints([0, 255], &Default::default()).cast(DType::U8);
    assert_eq!(x.clone().lower_elem(256).into_data(), TensorData::from([true, true]));
    assert_eq!(x.clamp(1, 1000).into_data(), TensorData::from([1u8, 255]));
}
