//! Who is told of a bad value that a kernel met.

use super::rig::{plain, streams};
use crate::{Context, Error, Graph, Result, Stream, Tensor};

#[track_caller]
fn assert_fault<T: std::fmt::Debug>(result: Result<T>) {
    assert!(matches!(result, Err(Error::Kernel { .. })), "{result:?}");
}

fn index(context: &Context, at: i32) -> Tensor {
    Tensor::full(context, [1], at).unwrap()
}

/// Waits for a stream's work, and takes no fault.
fn let_finish(stream: &Stream) {
    let event = stream.record_event().unwrap();
    while !event.is_complete().unwrap() {
        std::thread::yield_now();
    }
}

#[test]
fn other_streams_do_not_take_it_although_they_share_a_table_that_its_stream_made() {
    let context = plain();
    let [bad, good] = streams(&context);
    let table = bad.scope(|| index(&context, 7).gather(0, &index(&context, 0))).unwrap();
    bad.synchronize().unwrap();
    let look_up = |stream: &Stream, at| stream.scope(|| table.gather(0, &index(&context, at)));
    for _ in 0..3 {
        let right = look_up(&good, 0).unwrap();
        let wrong = look_up(&bad, 9).unwrap();
        let_finish(&bad);
        assert_eq!(good.scope(|| right.to_vec::<i32>()).unwrap(), [7]);
        good.synchronize().unwrap();
        good.record_event().unwrap().synchronize().unwrap();
        assert_fault(bad.scope(|| wrong.to_vec::<i32>()));
    }
    context.synchronize().unwrap();
}

#[test]
fn it_follows_the_result_to_other_streams() {
    let context = plain();
    let [first, second] = streams(&context);
    let x = index(&context, 9);
    for (finished, awaited) in [(false, false), (true, false), (false, true), (true, true)] {
        let wrong = first.scope(|| x.gather(0, &x)).unwrap();
        if finished {
            let_finish(&first);
        }
        let derived = second.scope(|| wrong.add(1)).unwrap();
        match awaited {
            true => assert_fault(pollster::block_on(derived.to_vec_async::<i32>().unwrap())),
            false => assert_fault(derived.to_vec::<i32>()),
        }
    }
    first.scope(|| x.gather(0, &x)).unwrap();
    assert_fault(context.synchronize());
}

#[test]
fn a_graph_reports_on_the_stream_that_replays_it() {
    let context = plain();
    let [side] = streams(&context);
    let x = index(&context, 9);
    let (graph, result) = Graph::capture(&context, || x.gather(0, &x)).unwrap();
    side.scope(|| graph.replay()).unwrap();
    assert_fault(side.synchronize());
    side.scope(|| graph.replay()).unwrap();
    assert_fault(result.to_vec::<i32>());
}
