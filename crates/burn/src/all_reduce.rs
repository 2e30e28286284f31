//! All-reduce among the devices of one process.
//!
//! Burn may make every device's call from one thread, so no call waits for the others. The last one does
//! the work, and a result that is needed sooner waits for it. Calls are matched by their order on each device.

use std::sync::Arc;
use std::time::Duration;

use burn_backend::DeviceId;
use parking_lot::{Condvar, Mutex};
use vkiln::{DType, Error, Result, Tensor};

/// Those that some device has yet to join, oldest first.
static OPEN: Mutex<Vec<Arc<AllReduce>>> = Mutex::new(Vec::new());

/// One device's tensor, and whether it asks for the mean and not the sum.
type Term = (Result<Tensor>, bool);

/// Only calls with the same group are matched.
#[derive(Clone, PartialEq)]
pub(crate) struct Group {
    pub devices: Vec<DeviceId>,
    /// Burn's gradient server calls from a thread of its own, and so in no order with a model's calls.
    pub is_servers: bool,
}

pub(crate) struct AllReduce {
    /// With its devices sorted. A device's rank is its place among them.
    group: Group,
    terms: Mutex<Vec<Option<Term>>>,
    /// A copy for each rank, until that takes it. All fail together, so that replicas stay alike.
    results: Mutex<Option<Result<Vec<Option<Tensor>>>>>,
    finished: Condvar,
}

impl AllReduce {
    fn new(group: Group) -> Self {
        let terms = Mutex::new(vec![None; group.devices.len()]);
        Self { group, terms, results: Mutex::default(), finished: Condvar::new() }
    }

    /// A rank of `device` that has not joined.
    fn vacancy(&self, device: DeviceId) -> Option<usize> {
        let terms = self.terms.lock();
        self.group
            .devices
            .iter()
            .zip(&*terms)
            .position(|(id, term)| *id == device && term.is_none())
    }

    /// With the rank of `device`, or `None` if that is not in `group`.
    pub fn join(device: DeviceId, mut group: Group, term: Term) -> Option<(Arc<Self>, usize)> {
        group.devices.sort_by_key(|id| (id.type_id, id.index_id));
        let mut open = OPEN.lock();
        let place = |one: &Arc<Self>| Some((one.clone(), one.vacancy(device)?));
        let (joined, rank) = match open.iter().filter(|one| one.group == group).find_map(place) {
            Some(found) => found,
            None => place(&Arc::new(Self::new(group))).inspect(|new| open.push(new.0.clone()))?,
        };
        joined.terms.lock()[rank] = Some(term);
        if joined.terms.lock().iter().all(Option::is_some) {
            open.retain(|one| !Arc::ptr_eq(one, &joined));
            drop(open);
            let results = reduce(joined.terms.lock().drain(..).flatten().collect());
            joined.results.lock().get_or_insert(results);
            joined.finished.notify_all();
        }
        Some((joined, rank))
    }

    pub fn take(&self, rank: usize, timeout: Duration) -> Result<Tensor> {
        let mut results = self.results.lock();
        self.finished.wait_while_for(&mut results, |results| results.is_none(), timeout);
        let results = results.get_or_insert_with(|| {
            self.finished.notify_all();
            let (count, seconds) = (self.group.devices.len(), timeout.as_secs());
            Err(Error::other(format!(
                "all_reduce: not all of the {count} devices have joined after {seconds} s; each has to make the same calls"
            )))
        });
        results.as_mut().map_err(|error| error.clone())?[rank].take().ok_or(Error::Abandoned)
    }
}

/// Adds in `f32` on the first device and copies the result to the others, so all get the same bits.
fn reduce(terms: Vec<Term>) -> Result<Vec<Option<Tensor>>> {
    let (tensors, are_means): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
    let tensors = Result::<Vec<_>>::from_iter(tensors)?;
    let operation = |rank: usize| if are_means[rank] { "mean" } else { "sum" };
    let form = |rank: usize| (operation(rank), tensors[rank].dtype(), tensors[rank].shape());
    if let Some(rank) = (1..tensors.len()).find(|&rank| form(rank) != form(0)) {
        let (first, other) = (form(0), form(rank));
        return Err(Error::other(format!(
            "all_reduce: the devices' calls differ: {first:?} and {other:?}"
        )));
    }
    let first = &tensors[0];
    let mut total = first.cast(DType::F32)?;
    for tensor in &tensors[1..] {
        total = total.add(&tensor.to_context(first.context())?.cast(DType::F32)?)?;
    }
    if are_means[0] {
        total = total.div(tensors.len() as f64)?;
    }
    let total = total.cast(first.dtype())?;
    tensors.iter().map(|tensor| total.to_context(tensor.context()).map(Some)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_is_too_late_fails_the_result_on_all() {
        let devices = Vec::from([0, 1].map(|index_id| DeviceId { type_id: u16::MAX, index_id }));
        let join = |rank: usize| {
            let term = (Err(Error::Abandoned), false);
            let group = Group { devices: devices.clone(), is_servers: false };
            AllReduce::join(devices[rank], group, term).unwrap()
        };
        for rank in 0..2 {
            let (all, rank) = join(rank);
            let error = all.take(rank, Duration::ZERO).unwrap_err().to_string();
            assert!(error.contains("not all of the 2 devices have joined"), "{error}");
        }
        assert!(OPEN.lock().is_empty());
    }
}
