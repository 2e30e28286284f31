//! The global Contexts: one for each adapter, started on first use.

use std::sync::OnceLock;

use parking_lot::Mutex;

use super::{Context, ContextConfig};
use crate::vk::{Adapter, AdapterKind};
use crate::{Error, Result};

/// By the adapters' indices.
static SLOTS: OnceLock<Vec<Mutex<Option<Context>>>> = OnceLock::new();

/// The calling thread's current device.
///
/// Unless [`Context::enter`] or [`Stream::enter`](crate::Stream::enter) has set another, that is
/// the global Context of the best adapter, or of the one that `VKILN_DEVICE` names.
///
/// If there is no usable device, the error says what to install.
pub fn context() -> Result<Context> {
    if let Some(context) = super::current::device() {
        return Ok(context);
    }
    static PREFERRED: OnceLock<Result<Adapter>> = OnceLock::new();
    Context::global(PREFERRED.get_or_init(Adapter::preferred).as_ref().map_err(Clone::clone)?)
}

/// Whether [`context()`] succeeds. This never panics.
pub fn available() -> bool {
    context().is_ok()
}

impl Context {
    /// Whether this is its adapter's [global](Self::global) Context.
    pub fn is_global(&self) -> bool {
        SLOTS.get().into_iter().flatten().any(|slot| slot.lock().as_ref() == Some(self))
    }

    /// The global Context of `adapter`. One that has been lost is replaced by a new one.
    pub fn global(adapter: &Adapter) -> Result<Context> {
        let all = Adapter::all()?;
        if !all.contains(adapter) {
            return Err(Error::invalid(
                "Context::global",
                "an adopted device has no global Context",
            ));
        }
        let slots = SLOTS.get_or_init(|| all.iter().map(|_| Mutex::default()).collect());
        let mut slot = slots[adapter.index()].lock();
        if let Some(context) = slot.as_ref().filter(|context| !context.is_lost()) {
            return Ok(context.clone());
        }
        let context = Context::new(adapter, ContextConfig::default())?;
        if slot.replace(context.clone()).is_none() && adapter.kind() == AdapterKind::Software {
            log::warn!("{} is a software device: results are right, but slow", adapter.name());
        }
        Ok(context)
    }
}
