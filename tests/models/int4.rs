//! Constants of four bits, which are read as bytes.

use crate::fixtures::*;
use crate::onnx::*;

const RAW_DATA: u64 = 9;
const UINT4: i64 = 21;
const INT4: i64 = 22;

/// `x` plus a column of three dequantised levels, of which the last is alone in its byte.
fn dequantising(dtype: i64, bytes: &[u8], reader: &str) -> vkiln::Result<Vec<f32>> {
    let nodes =
        [node(reader, &["levels", "scale"], "weights"), node("Add", &["x", "weights"], "y")];
    let graph = graph(&[port("x", 1, &[1, 2])], &nodes, &["y"])
        .initializer(tensor("levels", dtype, &[3, 1]).with(RAW_DATA, bytes))
        .initializer(floats("scale", &[], &[0.5]));
    Ok(run(&build(model(graph))?, &[0.0; 2])?.into_iter().step_by(2).collect())
}

#[test]
fn the_first_level_is_in_the_low_half() {
    assert_eq!(dequantising(UINT4, &[0x1f, 0x08], "DequantizeLinear").unwrap(), [7.5, 0.5, 4.0]);
    assert_eq!(dequantising(INT4, &[0x1f, 0x08], "DequantizeLinear").unwrap(), [-0.5, 0.5, -4.0]);
}

#[test]
fn too_few_bytes_and_other_readers_are_refused() {
    for (bytes, reader, words) in
        [(&[0][..], "DequantizeLinear", "take 2 bytes"), (&[0, 0], "Mul", "int4")]
    {
        let error = dequantising(INT4, bytes, reader).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
