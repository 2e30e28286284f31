//! Dispatches that are too large or too long for one command.

use vkiln::{Buffer, Context, ContextConfig, Tensor};

use crate::fixtures::{assert_same, assert_unsupported, global, increase, private, shader, spirv};

const MAX_WORKGROUPS: usize = 65_535;

fn small_device() -> Context {
    private(ContextConfig::default().minimum_limits(true))
}

/// Checks that each invocation runs once and sees one whole grid, and returns the number of parts.
fn run_positions(context: &Context, extent: [usize; 3], local: [u32; 3]) -> usize {
    let kernel = shader("positions", spirv!("positions")).local_size(local).build().unwrap();
    let reports = Buffer::<[u32; 10]>::zeros(context, extent.iter().product()).unwrap();
    let sides @ [width, height, _] = extent.map(|side| side as u32);
    context.start_profiling().unwrap();
    kernel.dispatch(extent).output(&reports).push(&sides).enqueue().unwrap();
    let parts = context.stop_profiling().unwrap().entries().len();

    let [nx, ny, nz] = [0, 1, 2].map(|axis| sides[axis].div_ceil(local[axis]));
    let report = |index: u32| {
        let [x, y, z] = [index % width, index / width % height, index / width / height];
        [x, y, z, x / local[0], y / local[1], z / local[2], nx, ny, nz, 1]
    };
    let wanted: Vec<_> = (0..reports.len() as u32).map(report).collect();
    assert_same(&reports.to_vec().unwrap(), &wanted);
    parts
}

#[test]
fn a_kernel_sees_one_grid_past_the_limit_on_each_axis() {
    let context = small_device();
    for axis in 0..3 {
        let (mut extent, mut local) = ([1; 3], [1; 3]);
        (extent[axis], local[axis]) = (2 * MAX_WORKGROUPS + 1, 2);
        assert_eq!(run_positions(&context, extent, local), 2, "axis {axis}");
    }
    assert_eq!(run_positions(&context, [MAX_WORKGROUPS, 1, 1], [1; 3]), 1);
}

#[test]
fn a_kernel_sees_one_grid_when_its_work_is_split() {
    for work_limit in [1, 5000, 50_000] {
        let context = private(ContextConfig::default().work_limit(work_limit));
        assert!(run_positions(&context, [19, 11, 7], [4, 2, 2]) > 1);
    }
}

#[test]
fn a_kernel_with_descriptors_can_be_split() {
    let len = 16 * MAX_WORKGROUPS + 1;
    let items = Buffer::<u32>::zeros(&small_device(), len).unwrap();
    increase().dispatch([len]).output(&items).push(&3u32).enqueue().unwrap();
    assert_same(&items.to_vec().unwrap(), &vec![3; len]);
}

#[test]
fn an_operator_reaches_the_last_of_two_to_the_25_and_one_floats() {
    // Under these limits that is 65,537 workgroups even at four elements an invocation.
    const LEN: usize = (1 << 25) + 1;
    const PERIOD: u16 = 8191;
    let repeated = |factor: f32| {
        let period: Vec<_> = (0..PERIOD).map(|item| factor * f32::from(item)).collect();
        let mut items = period.repeat(LEN.div_ceil(PERIOD.into()));
        items.truncate(LEN);
        items
    };
    let context = private(ContextConfig::default().minimum_limits(true).work_limit(1 << 40));
    let buffer = Buffer::from_slice(&context, &repeated(1.0)).unwrap();
    context.start_profiling().unwrap();
    Tensor::from_buffer(&buffer, [LEN]).unwrap().mul_assign(2.0).unwrap();
    assert!(context.stop_profiling().unwrap().entries().len() > 1);
    let (found, wanted) = (buffer.to_vec().unwrap(), repeated(2.0));
    // Bytes compare quickly even in a debug build.
    assert_same::<u8>(bytemuck::cast_slice(&found), bytemuck::cast_slice(&wanted));
}

#[test]
fn a_reduction_has_more_rows_than_a_dispatch_has_workgroups() {
    let rows = MAX_WORKGROUPS as u32 + 2;
    let column = Vec::from_iter(0..rows);
    let column = Tensor::from_slice(&small_device(), &column, [column.len(), 1]).unwrap();
    let sums = column.broadcast_to([rows as usize, 64]).unwrap().sum(1).unwrap();
    assert_same(&sums.to_vec::<u32>().unwrap(), &Vec::from_iter((0..rows).map(|row| 64 * row)));
}

#[test]
fn an_empty_extent_does_nothing_and_one_past_32_bits_is_an_error() {
    let (kernel, items) = (increase(), Buffer::<u32>::zeros(&global(), 1).unwrap());
    let run = |extent: &[usize]| kernel.dispatch(extent).output(&items).push(&1u32).enqueue();
    run(&[0]).unwrap();
    run(&[1, 1, 0]).unwrap();
    assert_unsupported(run(&[u32::MAX as usize]), "32 bits");
    assert_unsupported(run(&[usize::MAX; 3]), "32 bits");
    assert_eq!(items.to_vec().unwrap(), [0]);
}
