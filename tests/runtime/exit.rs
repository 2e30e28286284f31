//! A process that ends with work in flight, or with tensors that are never dropped in order.

use std::cell::RefCell;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use vkiln::{Adapter, Context, ContextConfig, Tensor};

use crate::child;

const RUNS: u64 = 40;
const AT_A_TIME: u64 = 4;

static IN_STATIC: OnceLock<Tensor> = OnceLock::new();
thread_local! {
    static IN_THREAD_LOCAL: RefCell<Option<Tensor>> = const { RefCell::new(None) };
}

/// Twelve runs in a row cover each holder, kind of Context and way of leaving.
fn leave_work_behind(run: u64) {
    let context = match run % 2 {
        0 => vkiln::context(),
        _ => Context::new(&Adapter::preferred().unwrap(), ContextConfig::default()),
    };
    let x = Tensor::from_slice(&context.unwrap(), &vec![1.0f32; 1 << 16], [1 << 16]).unwrap();
    for _ in 0..50 {
        x.add_assign(1.0).unwrap();
    }
    match run % 3 {
        0 => drop(x),
        1 => IN_STATIC.set(x).unwrap(),
        _ => IN_THREAD_LOCAL.set(Some(x)),
    }
    // From at once to 60 ms, so that the exit finds the driver compiling, running and idle.
    std::thread::sleep(Duration::from_micros(run.pow(3)));
    if run % 4 >= 2 {
        std::process::exit(0);
    }
}

/// Leaves a thread behind, and its work. The thread that exits has never used vkiln.
fn leave_a_worker_behind(run: u64) {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let x = Tensor::from_slice(&vkiln::context().unwrap(), &[1.0f32; 64], [8, 8]).unwrap();
        if run > 0 {
            let y = x.matmul(&x).and_then(|y| y.softmax(-1)).and_then(|y| y.add(1.0)).unwrap();
            drop(y.to_vec_async::<f32>().unwrap());
        }
        sender.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    receiver.recv().unwrap();
    std::thread::sleep(Duration::from_millis(10 * run * run));
}

/// lavapipe sets its compiler up, and adds exit hooks, with the first kernel that its cache lacks.
#[test]
fn the_status_is_zero_when_only_the_start_is_in_the_driver_s_cache() {
    const NAME: &str = "exit::the_status_is_zero_when_only_the_start_is_in_the_driver_s_cache";
    if let Some(run) = child::role() {
        return leave_a_worker_behind(run.parse().unwrap());
    }
    for run in ["1", "2", "3", "4", "5"] {
        let cache = tempfile::tempdir().unwrap();
        for role in ["0", run] {
            child::run(
                child::command(NAME, role).envs(
                    ["VKILN_CACHE_DIR", "MESA_SHADER_CACHE_DIR"].map(|to| (to, cache.path())),
                ),
            );
        }
    }
}

#[test]
fn the_status_is_always_zero() {
    if let Some(run) = child::role() {
        return leave_work_behind(run.parse().unwrap());
    }
    let run_cold = |run: u64| {
        let cache = tempfile::tempdir().unwrap();
        child::run(
            child::command("exit::the_status_is_always_zero", &run.to_string())
                .env("VKILN_CACHE_DIR", cache.path())
                .envs([("MESA_SHADER_CACHE_DISABLE", "true"), ("__GL_SHADER_DISK_CACHE", "0")]),
        );
    };
    std::thread::scope(|scope| {
        for first in 0..AT_A_TIME {
            scope.spawn(move || (first..RUNS).step_by(AT_A_TIME as usize).for_each(run_cold));
        }
    });
}
