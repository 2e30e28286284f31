//! A limit on the device memory that one owner holds, such as an engine.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::runtime::current::SetAside;
use crate::{Error, Result};

thread_local! {
    static BUDGET: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) };
}

/// A limit in bytes, and the blocks that count against it.
#[derive(Debug)]
pub(crate) struct Budget {
    limit: u64,
    in_use: AtomicU64,
}

impl Budget {
    #[cfg(any(test, feature = "engine"))]
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, in_use: AtomicU64::new(0) })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    #[cfg(any(test, feature = "engine"))]
    pub fn in_use(&self) -> u64 {
        self.in_use.load(Relaxed)
    }
}

/// Runs `body`, and charges the calling thread's device allocations in it to `budget` for as long as
/// they live. One that would pass the limit fails before it is made. The innermost scope wins.
#[cfg(any(test, feature = "engine"))]
pub(crate) fn with_budget<T>(budget: &Arc<Budget>, body: impl FnOnce() -> T) -> T {
    let _outer = SetAside::replace(&BUDGET, Some(budget.clone()));
    body()
}

/// Runs `body`, whose allocations are charged to no budget.
pub(crate) fn without_budget<T>(body: impl FnOnce() -> T) -> T {
    let _outer = SetAside::new(&BUDGET);
    body()
}

/// Whether the calling thread's allocations are charged to a budget that can run out.
pub(super) fn is_binding() -> bool {
    let binds = |budget: &Arc<Budget>| budget.limit() < u64::MAX;
    BUDGET.try_with(|budget| budget.borrow().as_ref().is_some_and(binds)).unwrap_or(false)
}

/// Bytes that count against a budget until this is dropped.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Charge {
    /// Charges a block of `bytes`, for a request of `requested`, to the calling thread's budget.
    pub fn new(requested: u64, bytes: u64) -> Result<Option<Self>> {
        let Ok(Some(budget)) = BUDGET.try_with(|budget| budget.borrow().clone()) else {
            return Ok(None);
        };
        let limit = budget.limit();
        let add = |in_use: u64| in_use.checked_add(bytes).filter(|&total| total <= limit);
        match budget.in_use.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(Some(Self { budget, bytes })),
            Err(in_use) => Err(Error::OutOfMemory { requested, in_use, limit }),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.in_use.fetch_sub(self.bytes, Relaxed);
    }
}
