//! Uploads, downloads, copies and views.

use vkiln::{Buffer, Tensor};

use crate::fixtures::{assert_invalid, assert_same, global, noise, plain};

#[test]
fn the_host_slice_may_change_as_soon_as_an_upload_returns() {
    let context = global();
    // Either side of the inline limit and of one staging piece, and more pieces than are in flight.
    for len in [0, 1, 3, 16 << 10, (16 << 10) + 1, 4 << 20, (4 << 20) + 1, (41 << 20) + 3] {
        let wanted = noise(len, len as u64);
        let mut host = wanted.clone();
        let buffer = Buffer::from_slice(&context, &host).unwrap();
        host.fill(0);
        let later = Buffer::from_slice(&context, &host).unwrap();
        assert_same(&buffer.to_vec().unwrap(), &wanted);
        assert_same(&later.to_vec().unwrap(), &host);
    }
}

#[test]
fn uploads_that_outgrow_a_page_of_parameters_stay_apart() {
    let (context, bytes) = (global(), noise(40 * 15_001, 1));
    let upload = |piece| Buffer::from_slice(&context, piece).unwrap();
    let buffers: Vec<_> = bytes.chunks(15_001).map(upload).collect();
    let found: Vec<u8> = buffers.iter().flat_map(|buffer| buffer.to_vec().unwrap()).collect();
    assert_same(&found, &bytes);
}

#[test]
fn zeros_clear_a_reused_block_to_the_last_byte() {
    let context = plain();
    for len in [0, 1, 3, 4, 5, 255, 1001] {
        drop(Buffer::from_slice(&context, &vec![0xffu8; len]).unwrap());
        assert_eq!(Buffer::<u8>::zeros(&context, len).unwrap().to_vec().unwrap(), vec![0; len]);
    }
}

#[test]
fn a_write_through_one_view_shows_in_the_others() {
    let buffer = Buffer::from_slice(&global(), &[0u32, 1, 2, 3, 4, 5]).unwrap();
    let matrix = Tensor::from_buffer(&buffer, [2, 3]).unwrap();
    let before = matrix.duplicate().unwrap();
    matrix.t().unwrap().slice(0, 1..2).unwrap().add_assign(10).unwrap();
    buffer.reinterpret::<u8>().unwrap().slice(20..).unwrap().write(&50u32.to_ne_bytes()).unwrap();
    assert_eq!(buffer.slice(1..).unwrap().to_vec().unwrap(), [11, 2, 3, 14, 50]);
    assert_eq!(before.to_vec::<u32>().unwrap(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn random_writes_and_overlapping_copies_act_in_program_order() {
    const LEN: usize = 40_000;
    let (mut model, mut random) = (noise(LEN, 2), fastrand::Rng::with_seed(3));
    let buffer = Buffer::from_slice(&global(), &model).unwrap();
    for step in 0..200 {
        let len = random.usize(..=LEN) >> random.u32(..12);
        let (from, to) = (random.usize(..=LEN - len), random.usize(..=LEN - len));
        let [source, target] = [from, to].map(|at| buffer.slice(at..at + len).unwrap());
        match random.u32(..5) {
            0 => assert_same(&source.to_vec().unwrap(), &model[from..from + len]),
            1 | 2 => {
                target.copy_from(&source).unwrap();
                model.copy_within(from..from + len, to);
            }
            _ => {
                model[to..to + len].copy_from_slice(&noise(len, step));
                target.write(&model[to..to + len]).unwrap();
            }
        }
    }
    assert_same(&buffer.to_vec().unwrap(), &model);
}

#[test]
fn wrong_ranges_lengths_and_contexts_are_errors() {
    let buffer = Buffer::from_slice(&global(), &[7u8; 8]).unwrap();
    assert_invalid(buffer.slice(..9), "0..9 is not within 0..8");
    assert_invalid(buffer.slice(9..), "not within");
    assert_invalid(buffer.slice(..=usize::MAX), "not within");
    assert_invalid(buffer.slice(..6).unwrap().reinterpret::<u32>(), "not whole");
    assert_invalid(buffer.slice(1..5).unwrap().reinterpret::<u32>(), "at offset 1");
    assert_invalid(buffer.write(&[0; 7]), "lengths differ");
    assert_invalid(buffer.read(&mut [0; 9]), "lengths differ");
    assert_invalid(buffer.copy_from(&buffer.slice(1..).unwrap()), "lengths differ");
    assert_invalid(buffer.copy_from(&Buffer::zeros(&plain(), 8).unwrap()), "different Contexts");
    assert_eq!(buffer.to_vec().unwrap(), [7; 8]);
}
