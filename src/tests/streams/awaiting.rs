//! Read-backs, events and futures under executors.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake, Waker};
use std::time::Duration;

use tokio::runtime::Builder;

use super::rig::{MOMENT, PATIENCE, Rig, held, plain, skip, streams};
use crate::{Buffer, GpuFuture, Result, Stream};

type Task = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// One of each kind of future, for the work that leaves 7 in `items` on `stream`.
fn tasks(stream: &Stream, items: &Buffer<u32>) -> [Task; 3] {
    let _scope = stream.enter();
    let (readback, future) = (items.to_vec_async().unwrap(), GpuFuture::ready(items.clone()));
    [
        Box::pin(async { readback.await.map(|found| assert_eq!(found, [7])) }),
        Box::pin(stream.record_event().unwrap()),
        Box::pin(async { future.await.map(|items| assert_eq!(items.len(), 1)) }),
    ]
}

/// Has `block_on` run each kind of future, which nothing but the library can wake.
fn resolves_under(block_on: impl Fn(Task) -> Result<()> + Sync) {
    let mut rig = Rig::borrow();
    let [stream] = streams(&rig.context());
    let (mut gate, items) = held(&stream, 7);
    std::thread::scope(|scope| {
        let waiters = tasks(&stream, &items).map(|task| scope.spawn(|| block_on(task)));
        std::thread::sleep(MOMENT);
        assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
        gate.open();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
    });
}

#[test]
fn pollster_resolves_each_kind() {
    resolves_under(pollster::block_on);
}

#[test]
fn tokio_resolves_each_kind() {
    resolves_under(|task| Builder::new_current_thread().build().unwrap().block_on(task));
    let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
    resolves_under(|task| runtime.block_on(runtime.spawn(task)).unwrap());
}

/// The processor time of the calling thread.
#[cfg(unix)]
#[allow(unsafe_code)]
fn thread_time() -> Option<Duration> {
    // SAFETY: all zeroes are a valid `timespec`, and the call only writes it.
    let (status, time) = unsafe {
        let mut time = std::mem::zeroed();
        (libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time), time)
    };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

#[cfg(not(unix))]
fn thread_time() -> Option<Duration> {
    None
}

/// Reports each wake, with the processor time of the thread that made it.
struct Bell(mpsc::Sender<Option<Duration>>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(thread_time());
    }
}

/// Polls a future that must be pending, with a new waker.
#[track_caller]
fn listen(future: &mut (impl Future + Unpin)) -> mpsc::Receiver<Option<Duration>> {
    let (sender, wakes) = mpsc::channel();
    let waker = Waker::from(Arc::new(Bell(sender)));
    assert!(Pin::new(future).poll(&mut task::Context::from_waker(&waker)).is_pending());
    wakes
}

#[test]
fn waiting_takes_no_processor_time() {
    const WAIT: Duration = Duration::from_millis(600);
    let mut rig = Rig::borrow();
    let [stream] = streams(&rig.context());
    let (mut gate, items) = held(&stream, 7);
    let mut tasks = tasks(&stream, &items);
    let bells = tasks.each_mut().map(listen);
    let event = stream.record_event().unwrap();
    let blocked = std::thread::spawn(move || event.synchronize().map(|()| thread_time()));
    std::thread::sleep(WAIT);
    assert!(bells.iter().all(|bell| bell.try_recv().is_err()), "a task was woken for nothing");
    gate.open();

    // The stream's completion thread is new, so all of its time went into this wait.
    let completion = bells.map(|bell| bell.recv_timeout(PATIENCE).unwrap());
    for time in completion.into_iter().chain([blocked.join().unwrap().unwrap()]) {
        let Some(time) = time else { return skip("a thread's processor time cannot be read") };
        assert!(time < WAIT / 4, "{time:?}");
    }
}

#[test]
fn the_newest_waker_is_woken_once_for_the_promise_and_once_for_the_device() {
    let mut rig = Rig::borrow();
    let stream = rig.context().default_stream();
    let ((mut gate, items), (promise, mut future)) = (held(&stream, 7), GpuFuture::pending());
    let [stale, newest] = [(); 2].map(|()| listen(&mut future));
    promise.complete(items);
    assert_eq!((stale.try_iter().count(), newest.try_iter().count()), (0, 1));

    let [stale, newest] = [(); 2].map(|()| listen(&mut future));
    gate.open();
    newest.recv_timeout(PATIENCE).unwrap();
    assert_eq!(pollster::block_on(future).unwrap().to_vec().unwrap(), [7]);
    assert_eq!((stale.try_iter().count(), newest.try_iter().count()), (0, 0));
}

#[test]
fn an_early_event_wakes_while_a_later_one_is_awaited() {
    let mut rig = Rig::borrow();
    let stream = rig.context().default_stream();
    let record = || (held(&stream, 1).0, stream.record_event().unwrap());
    let ((mut first_gate, mut early), (mut second_gate, mut late)) = (record(), record());
    let late_bell = listen(&mut late);
    std::thread::sleep(MOMENT);
    let early_bell = listen(&mut early);
    first_gate.open();
    early_bell.recv_timeout(PATIENCE).unwrap();
    assert!(late_bell.try_recv().is_err());
    second_gate.open();
    late_bell.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn futures_may_be_dropped_or_forgotten_with_their_work_pending() {
    let mut rig = Rig::borrow();
    let context = rig.context();
    let stream = context.default_stream();
    let (mut gate, items) = held(&stream, 7);
    drop(tasks(&stream, &items));
    let mut polled = tasks(&stream, &items);
    let bells = polled.each_mut().map(listen);
    drop(polled);
    std::mem::forget(tasks(&stream, &items));
    // It must not share staging memory with the abandoned copies.
    let other = Buffer::from_slice(&context, &[9u32]).unwrap().to_vec_async().unwrap();
    assert!(!other.is_complete().unwrap());
    gate.open();
    assert_eq!(pollster::block_on(other).unwrap(), [9]);
    assert_eq!(items.to_vec().unwrap(), [7]);
    assert!(bells.iter().all(|bell| bell.try_recv().is_err()), "a dropped task was woken");
}

#[test]
fn dropped_read_backs_leak_no_memory() {
    let context = plain();
    let items = Buffer::<u32>::zeros(&context, 1 << 10).unwrap();
    (0..50).for_each(|_| drop(items.to_vec_async().unwrap()));
    context.release_cache().unwrap();
    assert_eq!(context.memory_stats().host, 0);
}

#[test]
fn a_read_back_outlives_its_buffer_and_context() {
    let items = Buffer::from_slice(&plain(), &[1u32, 2]).unwrap();
    let (whole, empty) = (items.to_vec_async(), items.slice(..0).unwrap().to_vec_async());
    items.write(&[8, 9]).unwrap();
    drop(items);
    assert_eq!(pollster::block_on(whole.unwrap()).unwrap(), [1, 2]);
    assert!(empty.unwrap().synchronize().unwrap().is_empty());
}
