//! Which values fail to read back, and until when.

use super::{BAD, GOOD, assert_fault, assert_reason, look_up, read, scalar};
use crate::tests::fixtures::{Increment, private};
use crate::tests::streams::rig::plain;
use crate::{Buffer, Combine, ContextConfig, DType, Format, Image, PinnedBuffer, Result, Tensor};

#[test]
fn on_one_stream_the_bad_result_alone_fails_each_time() {
    let context = plain();
    let results = [BAD, GOOD, GOOD, GOOD].map(|at| look_up(&context, at));
    for _ in 0..2 {
        results[1..].iter().rev().for_each(|good| assert_eq!(read(good).unwrap(), [7]));
        assert_fault(read(&results[0]));
    }
}

#[test]
fn a_check_fails_as_a_read_back_would_and_counts_as_one() {
    let context = plain();
    let [bad, good] = [BAD, GOOD].map(|at| look_up(&context, at).add(1).unwrap());
    good.check_faults().unwrap();
    (0..2).for_each(|_| assert_fault(bad.check_faults()));
    context.synchronize().unwrap();
    bad.copy_from(&good).unwrap();
    bad.check_faults().unwrap();
}

#[test]
fn every_kind_of_read_back_fails() {
    let (context, other) = (plain(), plain());
    let wrong = look_up(&context, BAD).add(1).unwrap();
    let buffer = wrong.as_buffer::<i32>().unwrap();
    assert_fault(wrong.item::<i32>());
    assert_fault(wrong.to_bytes());
    assert_fault(read(&wrong.broadcast_to([3]).unwrap()));
    assert_fault(wrong.to_vec_async::<i32>().unwrap().synchronize());
    assert_fault(pollster::block_on(buffer.to_vec_async().unwrap()));
    assert_fault(buffer.read(&mut [0]));
    assert_fault(wrong.to_context(&other));
    assert_fault(buffer.to_context(&other));

    let image = Image::new(&context, [1, 1], Format::R32Sint).unwrap();
    image.copy_from_buffer(&buffer).unwrap();
    assert_fault(image.to_vec::<i32>());
    image.write(&[3]).unwrap();
    assert_eq!(image.to_vec::<i32>().unwrap(), [3]);
}

#[test]
fn a_pinned_buffer_fails_until_its_owner_knows_and_overwrites_it() {
    let context = plain();
    let wrong = look_up(&context, BAD).as_buffer::<i32>().unwrap();
    let (mut host, device) =
        (PinnedBuffer::zeros(&context, 1).unwrap(), Buffer::zeros(&context, 1).unwrap());
    for _ in 0..2 {
        host.download_from(&wrong).unwrap();
        assert_fault(host.as_mut_slice());
        assert_fault(host.as_slice());
        host.upload_to(&device).unwrap();
        assert_fault(device.to_vec());

        host.as_mut_slice().unwrap().fill(3);
        assert_eq!(host.as_slice().unwrap(), [3]);
        host.upload_to(&device).unwrap();
        assert_eq!(device.to_vec().unwrap(), [3]);
    }
}

#[test]
fn a_read_back_under_way_keeps_its_outcome() {
    let context = plain();
    let x = scalar(&context, 1);
    let before = x.to_vec_async::<i32>().unwrap();
    x.add_assign(&look_up(&context, BAD)).unwrap();
    let during = x.to_vec_async::<i32>().unwrap();
    x.write(&[2]).unwrap();
    assert_eq!(read(&x).unwrap(), [2]);
    assert_fault(during.synchronize());
    assert_eq!(before.synchronize().unwrap(), [1]);
}

#[test]
fn overwriting_clears_it_and_updating_does_not() {
    let context = plain();
    let ones = Tensor::full(&context, [128, 128], 1).unwrap();
    let wrong = || ones.add(&look_up(&context, BAD)).unwrap();
    type Change<'a> = &'a dyn Fn(&Tensor) -> Result<()>;
    let overwrites: [Change<'_>; 7] = [
        &|x| x.write(&[1; 128 * 128]),
        &|x| x.fill(1),
        &|x| x.copy_from(&ones),
        &|x| x.copy_from(&ones.transpose(0, 1)?),
        &|x| x.transpose(0, 1)?.fill(1),
        &|x| x.as_buffer::<i32>()?.copy_from(&ones.as_buffer()?),
        &|x| x.slice(0, ..5)?.fill(1).and(x.slice(0, 5..)?.fill(1)),
    ];
    for overwrite in overwrites {
        let x = wrong();
        overwrite(&x).unwrap();
        assert_eq!(read(&x).unwrap(), [1; 128 * 128]);
    }
    let updates: [Change<'_>; 5] = [
        &|x| x.mul_assign(0),
        &|x| x.slice(0, 1..)?.fill(1),
        &|x| x.slice(1, ..127)?.fill(1).and(x.slice(0, 127..)?.fill(1)),
        &|x| x.copy_from(&x.transpose(0, 1)?),
        &|x| x.scatter_assign(0, &scalar(&context, GOOD), &scalar(&context, 1), Combine::Replace),
    ];
    for update in updates {
        let x = wrong();
        update(&x).unwrap();
        assert_fault(read(&x));
    }
}

#[test]
fn an_upload_in_several_pieces_clears_it() {
    const LEN: usize = (1 << 20) + 1;
    let context = plain();
    let x = Tensor::zeros(&context, [LEN], DType::I32).unwrap();
    x.slice(0, LEN - 2..).unwrap().copy_from(&look_up(&context, BAD)).unwrap();
    assert_fault(read(&x).map(drop));
    x.write(&vec![1; LEN]).unwrap();
    assert!(read(&x).unwrap() == vec![1; LEN]);
}

#[test]
fn a_users_kernel_passes_it_on() {
    let context = plain();
    let items = look_up(&context, BAD).as_buffer::<i32>().unwrap().reinterpret().unwrap();
    Increment::named("increment").run(&items).unwrap();
    assert_fault(items.to_vec());
}

#[test]
fn views_beside_it_read_well() {
    let context = plain();
    let rows = Tensor::zeros(&context, [3], DType::I32).unwrap();
    let row = |at: usize| rows.slice(0, at..=at).unwrap();
    for (at, index) in [GOOD, BAD, GOOD].into_iter().enumerate() {
        row(at).copy_from(&look_up(&context, index)).unwrap();
    }
    assert_eq!(read(&row(0).add(&row(2)).unwrap()).unwrap(), [14]);
    assert_fault(read(&row(1)));
    assert_fault(read(&rows));
    row(1).fill(1).unwrap();
    assert_eq!(read(&rows).unwrap(), [7, 1, 7]);
}

#[test]
fn one_of_many_rows_in_flight_fails_alone() {
    let context = private(ContextConfig::default().submit_every(4096, 4096));
    let rows = Tensor::zeros(&context, [200], DType::I32).unwrap();
    let row = |at: usize| rows.slice(0, at..=at).unwrap();
    for at in 0..rows.len() {
        row(at).copy_from(&look_up(&context, if at == 3 { BAD } else { GOOD })).unwrap();
    }
    assert_fault(read(&row(3)));
    assert_eq!(Vec::from_iter((0..rows.len()).filter(|&at| read(&row(at)).is_err())), [3]);
}

#[test]
fn a_reused_block_starts_clean() {
    let context = plain();
    let x = scalar(&context, BAD);
    let wrong = x.gather(0, &x).unwrap();
    let address = wrong.span().address();
    drop(wrong);
    let heir = x.sum(0).unwrap();
    assert_eq!(heir.span().address(), address);
    assert_eq!(read(&heir).unwrap(), [BAD]);
}

#[test]
fn the_earliest_of_several_is_reported() {
    let context = plain();
    let x = scalar(&context, BAD);
    let (first, second) = (x.gather_elements(0, &x).unwrap(), x.gather(0, &x).unwrap());
    assert_reason(read(&second), "gather:");
    assert_reason(read(&second.add(&first).unwrap()), "gather_elements:");
    assert_reason(read(&first.gather(0, &x).unwrap()), "gather_elements:");
}

#[test]
fn each_part_of_a_split_dispatch_counts() {
    const LEN: usize = 1 << 14;
    let context = private(ContextConfig::default().work_limit(1 << 16));
    for place in [0, LEN - 1] {
        let mut indices = vec![GOOD; LEN];
        indices[place] = BAD;
        let indices = Tensor::from_slice(&context, &indices, [LEN]).unwrap();
        let picked = scalar(&context, 7).gather(0, &indices).unwrap();
        assert_fault(read(&picked.add(1).unwrap()).map(drop));
        context.synchronize().unwrap();
    }
}
