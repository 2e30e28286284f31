//! Uniform blocks.

use vkiln::{Buffer, Params};

use crate::fixtures::{assert_same, global, shader, shift, spirv};

/// Runs `store(params)`, which sets item `params[0]` to `params[1]`, as `program` says.
fn stored(len: usize, program: impl FnOnce(&dyn Fn(&Params<[u32; 2]>))) -> Vec<u32> {
    let kernel = shader("uniform", spirv!("uniform")).build().unwrap();
    let slots = Buffer::zeros(&global(), len).unwrap();
    program(&|params| kernel.dispatch([1]).params(params).output(&slots).enqueue().unwrap());
    slots.to_vec().unwrap()
}

#[test]
fn a_clone_is_a_copy() {
    let found = stored(2, |store| {
        let mut original = Params::new([0, 10]);
        let copy = original.clone();
        original.set([1, 20]);
        store(&copy);
        store(&original);
    });
    assert_eq!(found, [10, 20]);
}

#[test]
fn setting_or_dropping_leaves_work_in_flight_alone() {
    let found = stored(2000, |store| {
        let mut kept = Params::new([0, 0]);
        for slot in (0..2000).step_by(2) {
            kept.set([slot, slot]);
            store(&kept);
            store(&Params::new([slot + 1, slot + 1]));
        }
    });
    assert_same(&found, &Vec::from_iter(0..2000));
}

#[test]
fn a_read_only_reference_takes_params() {
    let (params, target) = (Params::new([4u32, 5, 6]), Buffer::<u32>::zeros(&global(), 3).unwrap());
    shift().dispatch([3]).params(&params).output(&target).push(&[3, 0]).enqueue().unwrap();
    assert_eq!(target.to_vec().unwrap(), [4, 5, 6]);
}
