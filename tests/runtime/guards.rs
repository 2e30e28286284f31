//! Guard bytes around allocations.

use vkiln::{Buffer, ContextConfig, Error};

use crate::fixtures::{assert_invalid, global, private, shift};

#[test]
fn a_write_one_word_outside_a_buffer_is_caught() {
    let context = private(ContextConfig::default().guard_allocations(true));
    let copy_shifted = |by: i32| {
        let [source, target] = [(); 2].map(|()| Buffer::<u32>::zeros(&context, 5).unwrap());
        shift().dispatch([5]).input(&source).output(&target).push(&[5, by]).enqueue().unwrap();
        context.check_guards()
    };
    for (by, words) in [(1, "after a buffer of 20 bytes"), (-1, "before a buffer of 20 bytes")] {
        let error = copy_shifted(by).unwrap_err();
        assert!(matches!(error, Error::Kernel { .. }), "{error:?}");
        assert!(error.to_string().contains(words), "{error}");
    }
    copy_shifted(0).unwrap();
}

#[test]
fn new_memory_is_poisoned_and_odd_sizes_leave_the_guards_whole() {
    let context = private(ContextConfig::default().guard_allocations(true));
    assert!(Buffer::<f32>::empty(&context, 1).unwrap().to_vec().unwrap()[0].is_nan());
    for len in [0, 1, 3, 5, 257] {
        assert_eq!(Buffer::<u8>::zeros(&context, len).unwrap().to_vec().unwrap(), vec![0; len]);
    }
    context.check_guards().unwrap();
}

#[test]
fn checking_without_guards_is_an_error() {
    assert_invalid(global().check_guards(), "guard_allocations");
}
