//! What a shader's interface implies beyond the kinds of its arguments: sizes and alignments.

use vkiln::{Buffer, Context, Features, Kernel, Params};

use crate::fixtures::{assert_invalid, assert_unsupported, global, shader, skip, spirv};

#[test]
fn blocks_are_sized_by_the_chosen_constants() {
    let kernel = shader("sized", spirv!("sized")).constant(0, 3u32).build().unwrap();
    let target = Buffer::<f32>::zeros(&global(), 3).unwrap();
    let (weights, values) = (Params::new([[1.0f32; 4], [2.0; 4], [3.0; 4]]), [10.0f32, 20.0, 30.0]);
    let start = || kernel.dispatch([1]);
    start().params(&weights).output(&target).push(&values).enqueue().unwrap();
    assert_eq!(target.to_vec().unwrap(), [11.0, 22.0, 33.0]);

    let (one_weight, one_item) = (Params::new([1.0f32; 4]), target.slice(..1).unwrap());
    assert_invalid(start().params(&one_weight).output(&target).push(&values).enqueue(), "48 bytes");
    assert_invalid(start().params(&weights).output(&one_item).push(&values).enqueue(), "12 bytes");
    assert_invalid(start().params(&weights).output(&target).push(&1f32).enqueue(), "12 bytes");
}

#[test]
fn shared_memory_sized_by_a_shift_is_checked() {
    let kernel = shader("sized", spirv!("sized")).constant(1, 20u32).build().unwrap();
    let (weights, target) = (Params::new([0f32; 4]), Buffer::<f32>::zeros(&global(), 1).unwrap());
    let result = kernel.dispatch([1]).params(&weights).output(&target).push(&0f32).enqueue();
    assert_unsupported(result, "4194304 bytes of shared memory");
}

fn bytes_kernel(context: &Context) -> Option<Kernel> {
    if !context.features().contains(Features::STORAGE_8) {
        skip("the device has no 8-bit storage");
        return None;
    }
    Some(shader("bytes", spirv!("bytes")).build().unwrap())
}

#[test]
fn an_empty_view_exposes_none_of_its_parent() {
    let context = global();
    let Some(kernel) = bytes_kernel(&context) else { return };
    let (parent, vector) =
        (Buffer::<u8>::zeros(&context, 512).unwrap(), Buffer::<f32>::zeros(&context, 4).unwrap());
    let empty = parent.slice(256..256).unwrap();
    kernel.dispatch([1]).output(&empty).output(&vector).enqueue().unwrap();
    assert_eq!(parent.to_vec().unwrap(), [0; 512]);
}

#[test]
fn a_buffer_reference_needs_its_alignment() {
    let context = global();
    let Some(kernel) = bytes_kernel(&context) else { return };
    let (bytes, items) = (
        Buffer::<u8>::zeros(&context, 1).unwrap(),
        Buffer::from_slice(&context, &[1f32; 8]).unwrap(),
    );
    let from = |start| kernel.dispatch([1]).output(&bytes).output(&items.slice(start..)?).enqueue();
    assert_invalid(from(1), "alignment of 16 bytes");
    from(4).unwrap();
    assert_eq!(items.to_vec().unwrap(), [1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0]);
}
