//! Guard bytes around allocations, which show a kernel that writes out of bounds.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Span, Storage};
use crate::runtime::{Context, transfer};
use crate::{Error, Result};

pub(super) const GUARD_BYTES: u64 = 256;
/// As a float of any width this is NaN, so reading it by mistake shows in the result.
const POISON: u8 = 0xff;

/// The allocations made since the last check, with their sizes.
#[derive(Default)]
pub(super) struct Guarded(Mutex<Vec<(Arc<Storage>, u64)>>);

/// Poisons a new allocation of `bytes` and its guards, and keeps it for the next check.
pub(super) fn arm(storage: &Arc<Storage>, bytes: u64) -> Result<()> {
    let whole = Span { storage, offset: 0, len: (bytes + 2 * GUARD_BYTES).next_multiple_of(4) };
    transfer::fill(whole, u32::from_ne_bytes([POISON; 4]))?;
    storage.context().core().memory.guarded.0.lock().push((storage.clone(), bytes));
    Ok(())
}

impl Context {
    /// Checks the guard bytes of every buffer allocated since the last check, and lets go of them.
    ///
    /// This needs [`ContextConfig::guard_allocations`](crate::ContextConfig::guard_allocations).
    /// Unchecked buffers keep the Context alive, so end with a check.
    pub fn check_guards(&self) -> Result<()> {
        if !self.core().config.guard_allocations {
            let reason = "the Context was made without ContextConfig::guard_allocations";
            return Err(Error::invalid("check_guards", reason));
        }
        self.check_not_capturing("check_guards")?;
        let guarded = std::mem::take(&mut *self.core().memory.guarded.0.lock());
        let mut copies = Vec::new();
        for (storage, bytes) in &guarded {
            for (side, offset) in [("before", 0), ("after", GUARD_BYTES + bytes)] {
                let guard = Span { storage, offset, len: GUARD_BYTES };
                copies.push((side, bytes, transfer::stage(guard)?));
            }
        }
        for (side, bytes, copy) in copies {
            copy.wait_for_host(false)?;
            if copy.raw().bytes(GUARD_BYTES as usize).iter().any(|&byte| byte != POISON) {
                let reason = format!("it wrote {side} a buffer of {bytes} bytes");
                return Err(Error::Kernel { reason });
            }
        }
        Ok(())
    }
}
