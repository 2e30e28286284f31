//! Devices, and what the backend keeps for each.

use std::cell::RefCell;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use burn_backend::{Device, DeviceId, DeviceOps};
use parking_lot::Mutex;
use vkiln::{Adapter, Context, Error, Generator, Result};

use crate::tensor::Backlog;

/// The types in a [`DeviceId`].
const ADAPTER: u16 = 0;
const OWN_CONTEXT: u16 = 1;

/// An adapter's global [`Context`], or a Context of your own.
///
/// The default is the best adapter, or the one that `VKILN_DEVICE` names. Making a device cannot
/// fail. If it has no usable adapter, its tensors have that error, as has [`context`](Self::context).
#[derive(Clone)]
pub struct VkilnDevice(Arc<State>);

struct State {
    id: DeviceId,
    source: Result<Source>,
    /// The seed, and the generator once it is in use.
    random: Mutex<(u64, Option<(Context, Generator)>)>,
    backlog: Backlog,
}

enum Source {
    Adapter(Adapter, Mutex<Option<Context>>),
    Own(Context),
}

/// Adapters' devices are kept, so that a seed outlives the handle that it was set through.
static ADAPTERS: Mutex<Vec<VkilnDevice>> = Mutex::new(Vec::new());
static OWN: Mutex<Vec<Weak<State>>> = Mutex::new(Vec::new());

thread_local! {
    /// For each device, the first error since this thread last synchronised it.
    static ERRORS: RefCell<Vec<(DeviceId, Error)>> = const { RefCell::new(Vec::new()) };
}

impl VkilnDevice {
    fn new(type_id: u16, index_id: u16, source: Result<Source>) -> Self {
        Self(Arc::new(State {
            id: DeviceId { type_id, index_id },
            source,
            random: Mutex::new((RandomState::new().hash_one(0), None)),
            backlog: Backlog::default(),
        }))
    }

    /// The adapter with this number in [`Adapter::all`], and in `vkiln info`.
    pub fn adapter(index: usize) -> Self {
        let index_id = u16::try_from(index).unwrap_or(u16::MAX);
        let mut known = ADAPTERS.lock();
        if let Some(device) = known.iter().find(|device| device.0.id.index_id == index_id) {
            return device.clone();
        }
        let source =
            Adapter::find(&index.to_string()).map(|it| Source::Adapter(it, Mutex::default()));
        let device = Self::new(ADAPTER, index_id, source);
        known.push(device.clone());
        device
    }

    /// The device that works on `context`.
    pub fn from_context(context: &Context) -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        if context.is_global() {
            return Self::adapter(context.adapter().index());
        }
        let mut own = OWN.lock();
        own.retain(|state| state.strong_count() > 0);
        let is_it =
            |state: &Arc<State>| matches!(&state.source, Ok(Source::Own(c)) if c == context);
        own.iter().filter_map(Weak::upgrade).find(is_it).map(Self).unwrap_or_else(|| {
            let source = Source::Own(context.clone());
            let device = Self::new(OWN_CONTEXT, NEXT.fetch_add(1, Relaxed), Ok(source));
            own.push(Arc::downgrade(&device.0));
            device
        })
    }

    /// The Context in which new tensors are made. An adapter's is replaced if it has been lost.
    pub fn context(&self) -> Result<Context> {
        match self.0.source.as_ref().map_err(Error::clone)? {
            Source::Adapter(adapter, latest) => {
                let mut latest = latest.lock();
                match latest.as_ref() {
                    Some(context) if !context.is_lost() => return Ok(context.clone()),
                    // Its replacement must not hide the loss.
                    Some(lost) => drop(lost.synchronize().inspect_err(|error| self.report(error))),
                    None => {}
                }
                Ok(latest.insert(Context::global(adapter)?).clone())
            }
            Source::Own(context) => Ok(context.clone()),
        }
    }

    pub(crate) fn count(type_id: u16) -> usize {
        if type_id == ADAPTER { Adapter::all().map_or(0, <[_]>::len) } else { 0 }
    }

    pub(crate) fn backlog(&self) -> &Backlog {
        &self.0.backlog
    }

    pub(crate) fn seed(&self, seed: u64) {
        *self.0.random.lock() = (seed, None);
    }

    pub(crate) fn draw<T>(
        &self,
        context: &Context,
        draw: impl FnOnce(&Generator) -> Result<T>,
    ) -> Result<T> {
        let (seed, current) = &mut *self.0.random.lock();
        match current {
            Some((owner, generator)) if owner == context => draw(generator),
            _ => draw(&current.insert((context.clone(), Generator::new(context, *seed)?)).1),
        }
    }

    /// Keeps `error` for this thread's next [`synchronize`](Self::synchronize).
    pub(crate) fn report(&self, error: &Error) {
        // A thread that is ending has nobody left to tell.
        let _ = ERRORS.try_with(|errors| {
            let mut errors = errors.borrow_mut();
            if errors.iter().all(|(id, _)| *id != self.0.id) {
                log::warn!("{self:?}: {error}");
                errors.push((self.0.id, error.clone()));
            }
        });
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        self.0.backlog.run();
        let finished = self.context().and_then(|context| context.synchronize());
        let earlier = ERRORS.try_with(|errors| {
            errors.borrow_mut().extract_if(.., |(id, _)| *id == self.0.id).next()
        });
        earlier.ok().flatten().map_or(finished, |(_, error)| Err(error))
    }
}

impl Default for VkilnDevice {
    fn default() -> Self {
        static PREFERRED: LazyLock<VkilnDevice> = LazyLock::new(|| match Adapter::preferred() {
            Ok(adapter) => VkilnDevice::adapter(adapter.index()),
            Err(error) => VkilnDevice::new(ADAPTER, u16::MAX, Err(error)),
        });
        PREFERRED.clone()
    }
}

impl Device for VkilnDevice {
    fn from_id(id: DeviceId) -> Self {
        if id.type_id == ADAPTER {
            return Self::adapter(id.index_id.into());
        }
        let found = OWN.lock().iter().rev().filter_map(Weak::upgrade).find(|state| state.id == id);
        let gone = || Err(Error::other(format!("no device has {id}")));
        found.map_or_else(|| Self::new(id.type_id, id.index_id, gone()), Self)
    }

    fn to_id(&self) -> DeviceId {
        self.0.id
    }
}

impl DeviceOps for VkilnDevice {}

impl PartialEq for VkilnDevice {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for VkilnDevice {}

impl std::hash::Hash for VkilnDevice {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

impl fmt::Debug for VkilnDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.0.id.type_id == ADAPTER { "adapter" } else { "context" };
        write!(f, "VkilnDevice({kind} {})", self.0.id.index_id)
    }
}
