//! Runs futures' callbacks in the order that recursion would, without its stack.

use std::cell::{Cell, RefCell};

/// Callbacks that complete promises themselves nest this deep, and then take turns.
const MAX_DEPTH: u32 = 32;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// What the innermost loop has to run once its present job returns.
    static POSTPONED: RefCell<Vec<Job>> = const { RefCell::new(Vec::new()) };
}

/// A callback with its outcome. It returns the jobs that it has made due, and does not run them.
pub(super) struct Job(pub Box<dyn FnOnce() -> Vec<Job>>);

struct Level;

impl Drop for Level {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

/// Depth first, so that a chain has run to its end before the callback that was added after it.
pub(super) fn run(mut jobs: Vec<Job>) {
    if DEPTH.get() >= MAX_DEPTH {
        // While the thread ends there is no list, and the jobs run here after all.
        let _ = POSTPONED.try_with(|postponed| postponed.borrow_mut().append(&mut jobs));
    }
    DEPTH.set(DEPTH.get() + 1);
    let _level = Level;
    jobs.reverse();
    while let Some(Job(job)) = jobs.pop() {
        jobs.extend(job().into_iter().rev());
        jobs.extend(POSTPONED.try_with(RefCell::take).into_iter().flatten().rev());
    }
}
