//! Picking along an axis by indices.

use vkiln::DType::{Bool, F16, F32, I32, U8, U32};

use crate::selftest::array::Array;
use crate::selftest::case::{Case, Table};
use crate::selftest::expected::Expected;
use crate::selftest::input::{Input, listed, random};

fn reference(source: &Array, axis: isize, indices: &Array) -> Expected {
    let axis = source.axis(axis);
    let (before, len, after) =
        (&source.shape[..axis], source.shape[axis], &source.shape[axis + 1..]);
    let (inner, mut items) = (after.iter().product::<usize>(), Vec::new());
    for outer in 0..before.iter().product() {
        for &index in &indices.items {
            let index = if index < 0.0 { index + len as f64 } else { index };
            if (0.0..len as f64).contains(&index) {
                items.extend(&source.items[(outer * len + index as usize) * inner..][..inner]);
            } else {
                items.extend(vec![0.0; inner]);
            }
        }
    }
    Array::new(source.dtype, &[before, &indices.shape, after].concat(), items).exactly()
}

fn add<'a>(table: &'a mut Table, name: String, axis: isize, inputs: [Input; 2]) -> &'a mut Case {
    table.computes(
        name,
        inputs,
        move |x| x[0].gather(axis, &x[1]),
        move |x| reference(&x[0], axis, &x[1]),
    )
}

pub fn cases(table: &mut Table) {
    for dtype in [F32, I32, U32, F16, U8, Bool] {
        let name = |detail: &str| format!("{}-byte/{dtype}-{detail}", dtype.size());
        let of = |shape: &[usize]| random(dtype, shape);
        let signed = |shape: &[usize]| random(I32, shape).whole(-7, 6);
        let in_range = [
            ("middle", 1, [of(&[2, 7, 3]), signed(&[4, 5])]),
            ("last", -1, [of(&[3, 7]).unaligned(), signed(&[5]).unaligned()]),
            ("ends", 0, [of(&[7]), listed(I32, &[0.0, 6.0, -1.0, -7.0])]),
            ("unsigned", 0, [of(&[7, 5]), random(U32, [3]).whole(0, 6)]),
            ("rank-0-index", 0, [of(&[7, 3]), signed(&[])]),
            ("views", 0, [of(&[7, 5]).transposed(), signed(&[3, 2]).transposed()]),
            ("no-indices", 0, [of(&[7, 3]), signed(&[0])]),
            ("empty-rows", 0, [of(&[7, 0]), signed(&[3])]),
        ];
        for (detail, axis, inputs) in in_range {
            add(table, name(detail), axis, inputs);
        }
        add(table, name("rows"), 0, [of(&[7, 130]), signed(&[70])]).also_split(dtype == F16);

        let out_of_range = [
            ("past-the-end", [of(&[7, 3]), listed(I32, &[1.0, 7.0, 2.0])]),
            ("before-the-start", [of(&[7, 3]), listed(I32, &[-8.0, 3.0])]),
            ("far-out", [of(&[7, 3]), listed(I32, &[i32::MIN.into(), i32::MAX.into(), 0.0])]),
            ("unsigned-far-out", [of(&[7, 3]), listed(U32, &[u32::MAX.into(), 6.0])]),
            ("from-nothing", [of(&[0, 3]), listed(I32, &[0.0, -1.0])]),
        ];
        for (detail, inputs) in out_of_range {
            add(table, name(detail), 0, inputs).faults();
        }
    }
    let inputs = |indices| [random(F32, [3]), listed(indices, &[0.0])];
    table.refuses("float-indices", inputs(F32), |x| x[0].gather(0, &x[1]), "i32 or u32");
    table.refuses("axis", inputs(I32), |x| x[0].gather(1, &x[1]), "has no axis 1");
}
