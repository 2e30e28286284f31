//! The bad values that kernels meet, tracked through the data that is computed from them.
//!
//! A dispatch that can fault gets a [`Report`] of its own in host memory. Nobody knows what it says
//! until the dispatch has finished, so meanwhile the bytes that it writes carry a *taint*, which
//! operations pass from what they read to what they write. A taint is a node of the [`Ledger`]. Once
//! the host has seen the node's operation finish it is *settled*: a clean one is dropped where it is
//! next met, and a faulty one fails each read-back of the bytes that carry it.
//!
//! A dispatch that could not be recorded, because its pipeline failed to compile, takes the same way
//! to its readers. What it should have written is *void*, and kernels that read void bytes are
//! skipped, since those could be anything.
//!
//! A capture traces the same flow once, into a [`Dataflow`]. A replay is then one node, and the
//! dataflow is evaluated only if something did fault.

mod dataflow;
mod flow;
mod ledger;
mod overflow;
mod propagate;
mod ranges;
mod rebound;
mod suspects;
mod unreported;
mod words;

use std::sync::Arc;

pub(crate) use dataflow::{Dataflow, Tracer};
pub(crate) use flow::{Effect, Flow};
pub(crate) use ledger::{Ledger, Taint, Undecided};
pub(crate) use overflow::{checking_overflow, overflow_message};
pub(crate) use propagate::{Lineage, propagate};
pub(crate) use ranges::RangeMap;
pub(crate) use rebound::Rebound;
pub(crate) use suspects::{Suspects, visit_memory};
use unreported::{Tickets, Unreported};
pub(crate) use words::Report;

use super::kernel::kernels::codes;
use crate::Error;

/// The dispatch that reported a fault. These are ordered as they were recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Origin {
    /// Its node's number.
    serial: u64,
    /// Its number among the dispatches of a graph that can fault.
    site: u32,
    /// The `Stream::serial` of the handle through which its stream was lent.
    loan: u64,
}

/// The faults behind a value: the error and origin of the earliest, and the tickets of all.
#[derive(Clone, Debug)]
struct Fault {
    error: Arc<Error>,
    origin: Origin,
    tickets: Tickets,
}

impl Fault {
    /// What a kernel means by `code`, which is no fault if it is 0.
    fn decode(code: u32, overflow: Option<&Arc<str>>, origin: Origin) -> Option<Self> {
        let out_of_range = |operator| format!("{operator}: an index is out of range").into();
        let reason: Arc<str> = match code {
            0 => return None,
            codes::FAULT_EXTENT => {
                "extent_from: the extent on the device is negative or past the capacity".into()
            }
            codes::FAULT_GATHER_INDEX => out_of_range("gather"),
            codes::FAULT_GATHER_ELEMENTS_INDEX => out_of_range("gather_elements"),
            codes::FAULT_GATHER_ND_INDEX => out_of_range("gather_nd"),
            codes::FAULT_SCATTER_INDEX => out_of_range("scatter"),
            codes::FAULT_SCATTER_ELEMENTS_INDEX => out_of_range("scatter_elements"),
            codes::FAULT_SCATTER_ND_INDEX => out_of_range("scatter_nd"),
            codes::FAULT_SCATTER_CONTENTION => "scatter: an update never got its turn".into(),
            codes::FAULT_KV_LEN => {
                "attention: a KV length is negative or past the cache's capacity".into()
            }
            codes::FAULT_SLICE_START => {
                "slice_assign: a slice begins below 0 or ends past its axis".into()
            }
            codes::FAULT_CACHE_FULL => {
                "KvCache: the new tokens begin below 0 or end past its capacity".into()
            }
            codes::FAULT_ROI_IMAGE => out_of_range("roi_align"),
            codes::FAULT_ROI_SAMPLES => {
                "roi_align: a region is far larger than its image; set a sampling ratio".into()
            }
            codes::FAULT_OVERFLOW => {
                overflow.cloned().unwrap_or_else(|| "a value is too large for f16".into())
            }
            other => format!("fault {other}").into(),
        };
        Some(Self::new(Error::Kernel { reason: reason.to_string() }, origin))
    }

    fn new(error: Error, origin: Origin) -> Self {
        Self { error: Arc::new(error), origin, tickets: Tickets::default() }
    }

    fn earliest<'a>(faults: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        faults.into_iter().min_by_key(|fault| fault.origin)
    }

    fn to_error(&self) -> Error {
        (*self.error).clone()
    }
}
