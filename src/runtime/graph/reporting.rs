//! Tells the replays of a graph apart, for its kernels that can fault.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::Result;
use crate::runtime::Context;
use crate::runtime::fault::Report;
use crate::runtime::kernel::{Arg, Grid, compiling_inline, kernels};
use crate::runtime::memory::{Span, Storage};

/// The shaders' `CurrentReplay`: where the kernels find the report of the replay that is running.
pub(super) struct CurrentReplay {
    storage: Arc<Storage>,
    /// The address that it holds after the operations so far, or 0.
    report: Mutex<u64>,
}

const BYTES: u64 = size_of::<u64>() as u64;

impl CurrentReplay {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self { storage: Storage::outside_capture(context, BYTES)?, report: Mutex::new(0) })
    }

    pub fn span(&self) -> Span<'_> {
        self.storage.span(0, BYTES)
    }

    /// Prepares a replay, and returns a report of its own for the graph's `sites`.
    ///
    /// If the last replay has finished, its report mostly comes round again and nothing is added.
    /// Otherwise one dispatch is.
    ///
    /// Hold the guard until the replay is enqueued, so that no other thread's comes in between.
    pub fn begin(&self, sites: usize) -> Result<(Arc<Report>, MutexGuard<'_, u64>)> {
        let (context, mut current) = (self.storage.context(), self.report.lock());
        let report = Report::for_replay(context, sites)?;
        let address = report.address();
        if *current != address {
            *current = 0;
            // Without it, the graph's kernels would report to a stale address.
            compiling_inline(|| self.point_at(address))?;
            *current = address;
        }
        Ok((report, current))
    }

    pub fn point_at(&self, report: u64) -> Result<()> {
        let begin = kernels::BeginReplay {
            current_replay: Arg::Overwritten(self.span()),
            faults: [report as u32, (report >> 32) as u32],
        };
        begin.launch(self.storage.context(), Grid::linear("begin_replay", 1, 1))
    }
}
