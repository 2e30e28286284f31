//! How a run appends to the [caches](super::caches) among its inputs.

use super::caches;
use super::executor::Run;
use super::model::{Node, ValueId};
use super::shapes::from_start;
use super::steps::Filled;
use crate::ops::RopeJob;
use crate::{DType, Result, Tensor};

impl Run<'_> {
    /// Names the caches, each with whether the run owns its memory.
    pub(super) fn set_caches(&self, caches: impl Iterator<Item = (ValueId, bool)>) {
        self.caches.replace(caches.collect());
    }

    /// Whether a value may be [`appended`](Self::appended) to, for a result that is to be stored as `dtype`.
    pub fn is_cache(&self, id: ValueId, dtype: Option<DType>) -> bool {
        self.caches.borrow().contains_key(&id)
            && (dtype.is_none() || dtype == self.values[id.index()].dtype)
    }

    /// The value `past` with `new` after it along `axis`, if `past` is a cache and they fit. It is
    /// written with the [delayed](Self::delayed) jobs. Nothing else reads a `new` that `is_spent`.
    pub fn appended(
        &self,
        past: ValueId,
        new: &Tensor,
        axis: i64,
        is_spent: bool,
    ) -> Result<Option<Tensor>> {
        let Some(is_owned) = self.caches.borrow_mut().remove(&past) else { return Ok(None) };
        let past = self.result(past)?;
        let (old, are_floats) = (past.shape(), past.dtype().is_float() && new.dtype().is_float());
        let fits = |&axis: &usize| {
            (are_floats || past.dtype() == new.dtype())
                && old.len() == new.rank()
                && (0..old.len()).all(|i| i == axis || old[i] == new.shape()[i])
        };
        let Some(axis) = from_start(axis, old.len()).filter(fits) else { return Ok(None) };
        let takes_job = are_floats && old.len() == 4;
        let (whole, target, start) = match self.filled {
            None => {
                let whole = caches::extended(&past, is_owned, axis, new.shape()[axis])?;
                (whole.clone(), whole.stepped(axis, old[axis]..whole.shape()[axis], 1), None)
            }
            Some(filled) if takes_job && old[3] % 2 == 0 && new.shape()[axis] == filled.tokens => {
                (past.clone(), past.clone(), Some(filled.start.clone()))
            }
            Some(_) => return Err(Filled::misfit()),
        };
        if !(is_spent && self.delayed.redirect(new, &target, &start)) {
            self.delayed.settle(new)?;
            match takes_job {
                true => {
                    self.delayed.add(RopeJob { source: new.clone(), angles: None, target, start })
                }
                false => new.expr().cast(past.dtype()).eval_into(&target)?,
            }
        }
        Ok(Some(whole))
    }

    /// The value `past` with `count` more places along `axis`, if it is a cache. Those are not
    /// written yet, and the caller may write the old ones too.
    pub fn lengthened(&self, past: ValueId, axis: usize, count: usize) -> Result<Option<Tensor>> {
        match self.caches.borrow_mut().remove(&past) {
            Some(is_owned) if is_owned || count > 0 => {
                caches::extended(&self.result(past)?, is_owned, axis, count).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The result of a `Concat` that appends to a cache.
    pub(super) fn append(&self, node: &Node) -> Result<Option<Tensor>> {
        let (&[Some(past), Some(new)], "Concat") = (&node.inputs[..], &*node.op) else {
            return Ok(None);
        };
        if !self.is_cache(past, node.schedule.precision.result) {
            return Ok(None);
        }
        let (axis, is_spent) =
            (node.required("axis", Node::int)?, node.schedule.frees.contains(&new));
        self.appended(past, &self.result(new)?, axis, is_spent)
    }
}
