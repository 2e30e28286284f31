//! Downloads that can be awaited.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use super::memory::{Span, Storage};
use super::{Event, transfer};
use crate::Result;

/// A copy to the host that is under way: a [`Future`] of the values as they were when it started.
///
/// It works under any executor and uses no processor time while it waits. Dropping it is fine.
///
/// ```
/// let context = vkiln::context()?;
/// let x = vkiln::Tensor::full(&context, [2], 7)?;
/// let readback = x.to_vec_async::<i32>()?;
/// x.add_assign(1)?;
/// assert_eq!(pollster::block_on(readback)?, [7, 7]);
/// # Ok::<(), vkiln::Error>(())
/// ```
#[must_use = "the values are lost unless this is awaited or synchronized"]
pub struct Readback<T> {
    staging: Arc<Storage>,
    bytes: usize,
    copied: Event,
    decode: fn(&[u8]) -> Result<Vec<T>>,
}

impl<T> Readback<T> {
    pub(crate) fn start(from: Span<'_>, decode: fn(&[u8]) -> Result<Vec<T>>) -> Result<Self> {
        let staging = transfer::stage(from)?;
        let copied = from.storage.context().current_stream().record_event()?;
        Ok(Self { staging, bytes: from.len as usize, copied, decode })
    }

    /// Whether the values have arrived. This never waits.
    pub fn is_complete(&self) -> Result<bool> {
        self.copied.is_complete()
    }

    /// Blocks the calling thread until the values have arrived.
    pub fn synchronize(self) -> Result<Vec<T>> {
        self.copied.synchronize()?;
        self.values()
    }

    fn values(&self) -> Result<Vec<T>> {
        self.staging.context().core().faults.take(self.staging.fault_words())?;
        (self.decode)(self.staging.raw().bytes(self.bytes))
    }
}

impl<T> Future for Readback<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        ready!(Pin::new(&mut self.copied).poll(task))?;
        Poll::Ready(self.values())
    }
}

impl<T> fmt::Debug for Readback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Readback({} bytes)", self.bytes)
    }
}
