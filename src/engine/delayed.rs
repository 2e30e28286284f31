//! Rotations and appends to KV caches that wait for their first reader, so as to share a dispatch.

use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::ops::{RopeJob, rope};
use crate::runtime::{checking_overflow, overflow_message};
use crate::{Result, Tensor};

/// More would only hold memory.
const MOST_JOBS: usize = 3;

#[derive(Default)]
pub(crate) struct Delayed {
    jobs: RefCell<SmallVec<[RopeJob; MOST_JOBS]>>,
    /// That of the first node among them that rounds.
    overflow: RefCell<Option<Arc<str>>>,
}

impl Delayed {
    pub fn add(&self, job: RopeJob) {
        self.note_overflow();
        self.jobs.borrow_mut().push(job);
    }

    fn note_overflow(&self) {
        let mut overflow = self.overflow.borrow_mut();
        *overflow = overflow.take().or_else(overflow_message);
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.borrow().is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.jobs.borrow().len() > MOST_JOBS
    }

    /// Launches the jobs if they write some of `tensor`.
    pub fn settle(&self, tensor: &Tensor) -> Result<()> {
        let is_due =
            self.jobs.borrow().iter().any(|job| job.target.span().overlaps(&tensor.span()));
        if is_due { self.flush() } else { Ok(()) }
    }

    /// Has the job that would write `old`, which nothing else will read, write `new` from `start` on.
    /// Says whether there was one.
    pub fn redirect(&self, old: &Tensor, new: &Tensor, start: &Option<Tensor>) -> bool {
        let mut jobs = self.jobs.borrow_mut();
        let Some(job) = jobs.iter_mut().find(|job| job.target.is_same_view(old)) else {
            return false;
        };
        (job.target, job.start) = (new.clone(), start.clone());
        self.note_overflow();
        true
    }

    pub fn flush(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        checking_overflow(self.overflow.take().as_ref(), || rope(&mut self.jobs.take()))
    }
}
