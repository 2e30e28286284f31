//! A bound on the allocations that one thread makes, for sizes that come from a file.

use std::cell::Cell;

use crate::{Error, Result};

thread_local! {
    static CEILING: Cell<u64> = const { Cell::new(u64::MAX) };
}

/// Runs `body`, in which a device allocation of more than `bytes` fails before it is made.
#[cfg(feature = "engine")]
pub(crate) fn with_ceiling<T>(bytes: u64, body: impl FnOnce() -> T) -> T {
    struct Restore(u64);
    impl Drop for Restore {
        fn drop(&mut self) {
            CEILING.set(self.0);
        }
    }
    let _restore = Restore(CEILING.replace(bytes.min(CEILING.get())));
    body()
}

pub(super) fn check(requested: u64) -> Result<()> {
    match CEILING.get() {
        limit if requested > limit => Err(Error::OutOfMemory { requested, in_use: 0, limit }),
        _ => Ok(()),
    }
}
