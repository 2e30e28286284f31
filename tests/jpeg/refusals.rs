//! Batches that cannot be encoded.

use vkiln::jpeg::{Options, encode_jpegs, encode_jpegs_async};
use vkiln::{DType, Graph, Tensor};

use crate::fixtures::*;

#[test]
fn a_bad_image_is_named_by_its_index() {
    let (context, other) = (global(), private(Default::default()));
    let good = Tensor::zeros(&context, [3, 2, 2], DType::U8).unwrap();
    for (on, shape, dtype, words) in [
        (&context, &[3, 0, 5][..], DType::U8, "from 1 to 65535"),
        (&context, &[1, 1, 65_536], DType::U8, "from 1 to 65535"),
        (&context, &[65_536, 1], DType::U8, "from 1 to 65535"),
        (&context, &[3, 4, 4], DType::F32, "has to be u8"),
        (&context, &[1, 4, 4], DType::Bool, "has to be u8"),
        (&context, &[1, 3, 4, 4], DType::U8, "[channels, height, width]"),
        (&context, &[12], DType::U8, "[channels, height, width]"),
        (&context, &[4, 4, 3], DType::U8, "channels_last"),
        (&context, &[0, 4, 4], DType::U8, "1 or 3 channels"),
        (&other, &[3, 4, 4], DType::U8, "different Contexts"),
    ] {
        let batch = [good.clone(), good.clone(), Tensor::zeros(on, shape, dtype).unwrap()];
        assert_refused(encode_jpegs(&batch, &Options::default()), &["image 2", words]);
        assert_refused(encode_jpegs_async(&batch, &Options::default()).wait(), &["image 2", words]);
    }
    let huge = good.slice(1, ..1).unwrap().slice(2, ..1).unwrap().broadcast_to([3, 22_000, 22_000]);
    let outcome = encode_jpegs(&[good, huge.unwrap()], &Options::default());
    assert_refused(outcome, &["image 1", "scratch memory"]);
}

#[test]
fn no_images_a_bad_quality_and_a_capture_are_refused() {
    let context = global();
    let batch = [Tensor::zeros(&context, [3, 2, 2], DType::U8).unwrap()];
    assert_refused(encode_jpegs(&[], &Options::default()), &["empty"]);
    for quality in [0, 101] {
        let words = [&quality.to_string(), "from 1 to 100"];
        assert_refused(encode_jpegs(&batch, &Options::default().quality(quality)), &words);
    }
    let captured = Graph::capture(&context, || encode_jpegs(&batch, &Options::default()));
    assert_refused(captured, &["encode_jpegs", "captured"]);
}
