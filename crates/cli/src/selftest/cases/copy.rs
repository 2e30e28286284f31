//! Fills, views and strided copies.

use vkiln::DType::{Bool, F16, F32, I32, U8, U32};
use vkiln::{Context, DType, Element, Result, Tensor, f16};

use super::layout::LENGTHS;
use crate::selftest::array::Array;
use crate::selftest::case::Table;
use crate::selftest::element::{ALL, edges};
use crate::selftest::input::{listed, random};

type View = (&'static str, fn(&Tensor) -> Result<Tensor>, fn(&Array) -> Array);

/// Views of a `[4, 1, 6, 5]` tensor whose lines have gaps between them.
const VIEWS: [View; 10] = [
    ("permute", |x| x.permute([-1, 0, 2, 1]), |x| x.permute(&[3, 0, 2, 1])),
    ("transpose", |x| x.transpose(0, -2), |x| x.transpose(0, 2)),
    ("t", Tensor::t, |x| x.transpose(2, 3)),
    ("slice", |x| x.slice(-2, 1..=3)?.slice(0, 2..), |x| x.slice(2, 1..4).slice(0, 2..4)),
    ("empty-slice", |x| x.slice(0, 4..), |x| x.slice(0, 4..4)),
    ("squeeze", |x| x.squeeze(1)?.unsqueeze(-1), |x| x.clone().reshape(&[4, 6, 5, 1])),
    ("broadcast_to", |x| x.broadcast_to([2, 4, 3, 6, 5]), |x| x.broadcast(&[2, 4, 3, 6, 5])),
    ("view", |x| x.view([8, 3, 5]), |x| x.clone().reshape(&[8, 3, 5])),
    ("reshape", |x| x.reshape([10, 12]), |x| x.clone().reshape(&[10, 12])),
    ("reshape-of-t", |x| x.t()?.reshape([120]), |x| x.transpose(2, 3).reshape(&[120])),
];

pub fn cases(table: &mut Table) {
    // Types of one size share their pipelines.
    for dtypes in [&[F32, I32, U32][..], &[F16], &[U8, Bool]] {
        for &dtype in dtypes {
            copies(table, &format!("{}-byte/{dtype}", dtype.size()), dtype);
        }
    }
    for (name, view, reference) in VIEWS {
        table.computes(
            format!("views/{name}"),
            [random(I32, [4, 1, 6, 5]).sliced(1)],
            move |x| view(&x[0]),
            move |x| reference(&x[0]).exactly(),
        );
    }
    table.computes(
        "views/item",
        [random(I32, [3, 4])],
        |x| {
            Tensor::from_slice(x.context, &[x[0].slice(0, 2..)?.slice(1, 1..2)?.item::<i32>()?], [])
        },
        |x| x[0].slice(0, 2..3).slice(1, 1..2).reshape(&[]).exactly(),
    );
    table.computes(
        "rank-8/reversed",
        [random(U8, [2, 3, 2, 2, 3, 2, 2, 3]).stored_as(&[7, 6, 5, 4, 3, 2, 1, 0])],
        |x| x[0].contiguous(),
        |x| x[0].exactly(),
    );
    transfers(table);
    fills(table);
    refusals(table);
}

fn copies(table: &mut Table, prefix: &str, dtype: DType) {
    let of = |shape: &[usize]| random(dtype, shape);
    // A copy moves bits, so even an `f32` that arithmetic may flush to zero has to survive.
    let values = [edges(dtype), vec![1e-40, -1e-40]].concat();
    let mut sources = vec![
        ("edges".to_owned(), listed(dtype, &values)),
        ("rank-0".into(), of(&[])),
        ("transposed".into(), of(&[67, 130]).transposed()),
        ("transposed-whole-tiles".into(), of(&[128, 64]).transposed()),
        ("transposed-batch".into(), of(&[3, 33, 70]).transposed().unaligned()),
        ("sliced".into(), of(&[5, 8]).sliced(4)),
        ("broadcast".into(), of(&[5, 1]).broadcast_to([5, 7])),
    ];
    for len in LENGTHS {
        sources.push((format!("aligned-{len}"), of(&[len])));
        sources.push((format!("unaligned-{len}"), of(&[len]).unaligned()));
    }
    for (name, source) in sources {
        table
            .computes(
                format!("{prefix}-{name}"),
                [source],
                |x| x[0].duplicate(),
                |x| x[0].exactly(),
            )
            .also_split(dtype == F32 && name == "transposed");
    }

    let mut writes = vec![
        ("transposed".to_owned(), [of(&[67, 35]).transposed().sliced(1), of(&[67, 35])]),
        ("each-row".into(), [of(&[5, 8]).sliced(4), of(&[8])]),
    ];
    for len in LENGTHS {
        writes.push((format!("aligned-{len}"), [of(&[len]), of(&[len])]));
        writes.push((format!("unaligned-{len}"), [of(&[len]).unaligned(), of(&[len])]));
    }
    for (name, inputs) in writes {
        table.updates(
            format!("{prefix}-into-{name}"),
            inputs,
            |x| x[0].copy_from(&x[1]),
            |x| x[1].broadcast(&x[0].shape).exactly(),
        );
    }
}

/// Three bytes to a line, so that no transfer starts or ends on a whole word.
fn transfers(table: &mut Table) {
    let matrix = || random(U8, [5, 3]).unaligned();
    for (name, view) in [("contiguous", matrix()), ("transposed", matrix().transposed().sliced(1))]
    {
        table.updates(
            format!("transfers/write-{name}"),
            [view.clone(), matrix()],
            |x| x[0].write(&x[1].to_vec::<u8>()?),
            |x| x[1].exactly(),
        );
        table.computes(
            format!("transfers/to_vec_async-{name}"),
            [view.clone()],
            |x| Tensor::from_slice(x.context, &x[0].to_vec_async::<u8>()?.wait()?, x[0].shape()),
            |x| x[0].exactly(),
        );
        table.computes(
            format!("transfers/to_context-{name}"),
            [view],
            |x| x[0].to_context(&Context::global(x.context.adapter())?)?.to_context(x.context),
            |x| x[0].exactly(),
        );
    }
}

fn fills(table: &mut Table) {
    fn full<T: Element + Into<f64>>(table: &mut Table, value: T) {
        for len in LENGTHS {
            table.computes(
                format!("full-{}/{len}", T::DTYPE),
                [],
                move |x| Tensor::full(x.context, [len], value),
                move |_| Array::new(T::DTYPE, &[len], vec![value.into(); len]).exactly(),
            );
        }
    }
    full(table, -0.1f32);
    full(table, f16::NEG_INFINITY);
    full(table, i32::MIN + 1);
    full(table, u32::MAX - 1);
    full(table, 201u8);
    full(table, true);
    for dtype in ALL {
        for len in LENGTHS {
            table.computes(
                format!("zeros/{dtype}-{len}"),
                [],
                move |x| Tensor::zeros(x.context, [len], dtype),
                move |_| Array::new(dtype, &[len], vec![0.0; len]).exactly(),
            );
        }
    }
}

fn refusals(table: &mut Table) {
    let matrix = || [random(F32, [2, 3])];
    table.refuses("view", matrix(), |x| x[0].t()?.view([6]), "use `reshape`");
    table.refuses("reshape", matrix(), |x| x[0].reshape([7]), "7 elements, not 6");
    table.refuses("permute", matrix(), |x| x[0].permute([0, 0]), "name each axis");
    table.refuses("transpose", matrix(), |x| x[0].transpose(0, -3), "has no axis -3");
    table.refuses("slice", matrix(), |x| x[0].slice(1, 2..4), "2..4 is not within 0..3");
    table.refuses("squeeze", matrix(), |x| x[0].squeeze(0), "does not have size 1");
    table.refuses("broadcast_to", matrix(), |x| x[0].broadcast_to([4, 3]), "does not broadcast");
    table.refuses("rank-9", [random(U8, [1; 8])], |x| x[0].unsqueeze(0), "more than 8 axes");
    table.refuses("to_vec", matrix(), |x| x[0].to_vec::<i32>(), "holds f32, not i32");
    table.refuses("write", matrix(), |x| x[0].write(&[0.0f32; 5]), "6 elements, not 5");
    table.refuses("item", matrix(), |x| x[0].item::<f32>(), "6 elements, not 1");
    let unlike = [random(F32, [3]), random(I32, [3])];
    table.refuses("copy_from", unlike, |x| x[0].copy_from(&x[1]), "types differ");
}
