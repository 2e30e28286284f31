//! Where, and in which order, futures' callbacks run.

use super::rig::plain;
use crate::{Error, GpuFuture, Graph, StreamKind, Tensor};

#[test]
fn a_callback_takes_neither_the_stream_nor_the_capture_of_its_thread() {
    let context = plain();
    let x = Tensor::from_slice(&context, &[1], [1]).unwrap();
    let pending_step = || {
        let ((promise, future), x) = (GpuFuture::<()>::pending(), x.clone());
        (promise, future.then(move |()| x.add_assign(1)))
    };

    let (transfer, (promise, stepped)) =
        (context.stream(StreamKind::Transfer).unwrap(), pending_step());
    transfer.scope(|| {
        promise.complete(());
        assert_eq!(context.current_stream(), transfer);
    });
    stepped.wait().unwrap();

    let (promise, stepped) = pending_step();
    let (graph, still_capturing) = Graph::capture(&context, || {
        promise.complete(());
        Ok(context.is_capturing())
    })
    .unwrap();
    stepped.wait().unwrap();
    assert_eq!((still_capturing, graph.operation_count(), x.item::<i32>().unwrap()), (true, 0, 3));
}

#[test]
fn a_chain_runs_to_its_end_before_a_later_callback() {
    let (promise, root) = GpuFuture::<u32>::pending();
    let chain = root.then(|x| Ok(x + 1)).then(|x| Ok(x * 10));
    let both = root.then(move |x| {
        assert!(chain.is_ready());
        Ok(x + chain.wait()?)
    });
    promise.complete(1);
    assert_eq!(both.wait().unwrap(), 21);
}

#[test]
fn callbacks_that_complete_promises_take_no_stack() {
    let (first, mut last) = GpuFuture::<u32>::pending();
    for _ in 0..10_000 {
        let (promise, next) = GpuFuture::pending();
        last.then(move |x| {
            promise.complete(x + 1);
            Ok(())
        });
        last = next;
    }
    first.complete(0);
    assert!(last.is_ready());
    assert_eq!(last.wait().unwrap(), 10_000);
}

#[test]
fn a_kernels_fault_reaches_every_waiter_of_a_future() {
    let context = plain();
    let x = Tensor::from_slice(&context, &[5], [1]).unwrap();
    let future = GpuFuture::ready(x.gather(0, &x).unwrap());
    for result in [future.synchronize(), future.synchronize(), pollster::block_on(future)] {
        assert!(matches!(result, Err(Error::Kernel { .. })), "{result:?}");
    }
    context.synchronize().unwrap();
}
