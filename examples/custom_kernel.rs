//! Runs a kernel of your own: the distances between two lists of points, a tile an invocation.
//!
//! The shader is shaders/pairwise_distance.comp. Specialisation constants choose its tile and its
//! metric when the pipeline is compiled, and push constants carry what changes between dispatches.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use vkiln::{Buffer, Kernel};

const SPIRV: &[u8] = include_bytes!("shaders/spirv/pairwise_distance.spv");

// The shader's `constant_id`s.
const TILE_COLUMNS: u32 = 2;
const TILE_ROWS: u32 = 3;
const MANHATTAN: u32 = 4;

// No tile divides these, so the edges are put to the test.
const COLUMNS: usize = 203;
const ROWS: usize = 101;
const DIMENSIONS: usize = 24;
const SCALE: f32 = 0.5;

/// The shader's push constants.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Values {
    columns: u32,
    rows: u32,
    dimensions: u32,
    scale: f32,
}

fn main() -> Result<()> {
    let context = vkiln::context()?;
    println!("device: {}", context.adapter().name());

    let mut rng = fastrand::Rng::with_seed(1);
    let mut points = |count| (0..count * DIMENSIONS).map(|_| rng.f32()).collect::<Vec<_>>();
    let (host_a, host_b) = (points(ROWS), points(COLUMNS));
    let (a, b) = (Buffer::from_slice(&context, &host_a)?, Buffer::from_slice(&context, &host_b)?);
    let values = Values {
        columns: COLUMNS as u32,
        rows: ROWS as u32,
        dimensions: DIMENSIONS as u32,
        scale: SCALE,
    };

    // SAFETY: the shader is valid and stays within the sizes in `values`, which are the buffers'.
    let shader = unsafe { Kernel::from_spirv("pairwise_distance", SPIRV) }?;
    for (tile, manhattan) in [([4, 2], false), ([2, 8], true)] {
        let kernel = shader
            .clone()
            .local_size([8, 8])
            .constant(TILE_COLUMNS, tile[0])
            .constant(TILE_ROWS, tile[1])
            .constant(MANHATTAN, manhattan)
            .output_tile(tile)
            .build()?;

        // A dispatch names its outputs; vkiln divides by the tile and by the local size.
        let distances = Buffer::<f32>::zeros(&context, ROWS * COLUMNS)?;
        let dispatch = kernel.dispatch([COLUMNS, ROWS]).work_per_output(DIMENSIONS as u64);
        dispatch.input(&a).input(&b).output(&distances).push(&values).enqueue()?;

        let expected = on_host(&host_a, &host_b, manhattan);
        for (i, (got, expected)) in distances.to_vec()?.into_iter().zip(expected).enumerate() {
            ensure!((got - expected).abs() < 1e-4, "distance {i} is {got}, not {expected}");
        }
        let metric = if manhattan { "Manhattan" } else { "Euclidean" };
        println!("{kernel:?}: {} {metric} distances match the host's", distances.len());
    }
    Ok(())
}

fn on_host(a: &[f32], b: &[f32], manhattan: bool) -> Vec<f32> {
    let distance = |p: &[f32], q: &[f32]| {
        let gaps = p.iter().zip(q).map(|(p, q)| (p - q).abs());
        SCALE * if manhattan { gaps.sum() } else { gaps.map(|gap| gap * gap).sum::<f32>().sqrt() }
    };
    a.chunks(DIMENSIONS).flat_map(|p| b.chunks(DIMENSIONS).map(move |q| distance(p, q))).collect()
}
