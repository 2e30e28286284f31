//! Contexts side by side, and each thread's current one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::rig::{Rig, assert_invalid, plain, streams};
use crate::{Buffer, Context, Tensor};

fn current() -> Context {
    crate::context().unwrap()
}

#[test]
fn the_current_device_is_the_threads_own_and_is_restored() {
    let (global, a, b) = (current(), plain(), plain());
    let outer = a.enter();
    assert_eq!(current(), a);
    assert_eq!(b.scope(current), b);
    assert_eq!(std::thread::spawn(current).join().unwrap(), global);
    assert!(catch_unwind(AssertUnwindSafe(|| b.scope(|| panic!("on purpose")))).is_err());
    assert_eq!(current(), a);

    let inner = b.enter();
    drop(outer);
    assert_eq!(current(), b);
    drop(inner);
    assert_eq!(current(), global);
}

#[test]
fn each_context_has_its_own_current_stream() {
    let (a, b) = (plain(), plain());
    let ([on_a], [on_b]) = (streams(&a), streams(&b));
    assert_ne!(on_a, on_b);
    let _a = on_a.enter();
    assert_eq!((current(), b.current_stream()), (a.clone(), b.default_stream()));
    let _b = on_b.enter();
    assert_eq!(current(), b);
    assert_eq!(a.scope(|| [a.current_stream(), b.current_stream()]), [on_a, on_b]);
}

#[test]
fn to_context_copies_between_devices_after_other_streams_work() {
    let mut rig = Rig::borrow();
    let (a, b) = (rig.context(), rig.other());
    let [side] = streams(&a);
    let x = Tensor::from_slice(&a, &[1u32, 2, 3, 4], [2, 2]).unwrap();
    side.scope(|| x.mul_assign(10)).unwrap();
    let copy = x.t().unwrap().to_context(&b).unwrap();
    x.add_assign(1).unwrap();
    assert_eq!((copy.context(), copy.shape()), (&b, &[2, 2][..]));
    assert_eq!(copy.to_vec::<u32>().unwrap(), [10, 30, 20, 40]);

    // More than one piece of staging memory.
    let items = Vec::from_iter(0..(1u32 << 20) + 3);
    let copy = Buffer::from_slice(&a, &items).unwrap().to_context(&b).unwrap();
    assert!(*copy.context() == b && copy.to_vec().unwrap() == items);
}

#[test]
fn an_operator_that_mixes_contexts_says_what_to_do() {
    let [x, y] = [plain(), plain()].map(|context| Tensor::full(&context, [2, 2], 1.0f32).unwrap());
    let indices = Tensor::full(y.context(), [2], 0u32).unwrap();
    for result in [
        x.add(&y).map(drop),
        x.add_assign(&y),
        x.matmul(&y).map(drop),
        x.gather(0, &indices).map(drop),
        x.copy_from(&y),
        x.as_buffer::<f32>().unwrap().copy_from(&y.as_buffer().unwrap()),
    ] {
        assert_invalid(result, "to_context");
    }
    let sum = x.add(&y.to_context(x.context()).unwrap()).unwrap();
    assert_eq!(sum.to_vec::<f32>().unwrap(), [2.0; 4]);
}
