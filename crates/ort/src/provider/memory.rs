//! The device memory that ONNX Runtime sees: addresses that stand for vkiln's tensors.
//!
//! The runtime never touches that memory itself. So an allocation only reserves addresses, and a write puts
//! a [`Value`] there without a copy. Values never change, and a later write hides them.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rangemap::RangeMap;
use slab::Slab;
use vkiln::{Context, Error, Tensor};

use crate::failure::{Failure, Result};
use crate::types::Form;

/// The addresses of each allocation.
const SLOT: usize = 1 << (usize::BITS * 5 / 8);
/// Above every address of the host's, so that a stray access faults.
const FIRST: usize = 1 << (usize::BITS - 2);
/// A value of up to so many bytes stays on the host too, in case it steers a run.
const SMALL: usize = 1024;

/// The elements of one tensor: on the host, on a device, or on both.
#[derive(Default)]
pub struct Contents {
    host: Option<Vec<u8>>,
    pub device: Option<Tensor>,
    /// Whether a run has computed it.
    pub is_result: bool,
}

pub type Value = Arc<Mutex<Contents>>;

impl Contents {
    pub fn on_host(bytes: Vec<u8>) -> Self {
        Self { host: Some(bytes), ..Self::default() }
    }

    pub fn result(tensor: Tensor) -> Self {
        Self { host: None, device: Some(tensor), is_result: true }
    }

    /// A copy of `bytes`. It is uploaded now if it is large and has a known `place`, and else on its first use.
    pub fn copy_of(bytes: &[u8], place: Option<(&Context, Form)>) -> Result<Self> {
        let upload =
            |(context, form): (_, Form)| Tensor::from_bytes(context, bytes, form.shape, form.dtype);
        let fits = |context: &Context| bytes.len() as u64 <= context.limits().max_allocation;
        match place.filter(|place| bytes.len() > SMALL && fits(place.0)).map(upload) {
            // The CPU may yet take a shape that vkiln does not.
            None | Some(Err(Error::Unsupported { .. } | Error::InvalidArgument { .. })) => {
                Ok(Self::on_host(bytes.into()))
            }
            Some(tensor) => Ok(Self { device: Some(tensor?), ..Self::default() }),
        }
    }

    pub fn into_value(self) -> Value {
        Arc::new(self.into())
    }

    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        match (&self.host, &self.device) {
            (Some(host), _) => bytes.copy_from_slice(host),
            (None, Some(tensor)) => tensor.read_bytes(bytes)?,
            (None, None) => {
                return Err(Failure::invalid("the value was lost with a run that panicked"));
            }
        }
        Ok(())
    }

    pub fn to_bytes(&self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(&mut bytes).map(|()| bytes)
    }

    /// Brings it to `context`, where it then stays.
    pub fn tensor(&mut self, context: &Context, form: &Form) -> Result<&Tensor> {
        let upload = |bytes: &[u8]| Tensor::from_bytes(context, bytes, &form.shape, form.dtype);
        let tensor = match (&self.device, &self.host) {
            (Some(tensor), _) if tensor.context() == context && tensor.dtype() == form.dtype => {
                if tensor.shape() == form.shape {
                    tensor.clone()
                } else {
                    tensor.reshape(&form.shape)?
                }
            }
            (_, Some(bytes)) => upload(bytes)?,
            _ => upload(&self.to_bytes(form.bytes())?)?,
        };
        self.host.take_if(|bytes| bytes.len() > SMALL);
        Ok(self.device.insert(tensor))
    }
}

/// A value, and the addresses that it was written to. Later writes may have hidden some of those.
#[derive(Clone)]
struct Written {
    value: Value,
    addresses: Range<usize>,
}

impl PartialEq for Written {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.value, &other.value) && self.addresses == other.addresses
    }
}

struct Allocation {
    len: usize,
    /// That of the session whose allocator made it.
    context: Option<Context>,
    written: RangeMap<usize, Written>,
}

static ALLOCATIONS: LazyLock<Mutex<Slab<Allocation>>> = LazyLock::new(Mutex::default);

fn slot_of(address: usize) -> usize {
    address.wrapping_sub(FIRST) / SLOT
}

/// Returns the first address of `len` new ones.
pub fn allocate(len: usize, context: Option<Context>) -> Option<usize> {
    let mut all = ALLOCATIONS.lock();
    (len <= SLOT && all.vacant_key() < FIRST / SLOT)
        .then(|| FIRST + SLOT * all.insert(Allocation { len, context, written: RangeMap::new() }))
}

pub fn free(address: usize) {
    // Dropped after the lock, since the last tensor of a Context waits for the device.
    let _freed = ALLOCATIONS.lock().try_remove(slot_of(address));
}

fn with_allocation<T>(
    addresses: &Range<usize>,
    body: impl FnOnce(&mut Allocation) -> T,
) -> Result<T> {
    let mut all = ALLOCATIONS.lock();
    let found = all
        .get_mut(slot_of(addresses.start))
        .filter(|found| addresses.start % SLOT + addresses.len() <= found.len);
    found.map(body).ok_or_else(|| {
        Failure::invalid(format!("the addresses {addresses:#x?} are not from vkiln's allocator"))
    })
}

pub fn context_of(addresses: &Range<usize>) -> Result<Option<Context>> {
    with_allocation(addresses, |allocation| allocation.context.clone())
}

/// `value` has just as many bytes.
pub fn write(addresses: Range<usize>, value: Value) -> Result<()> {
    if addresses.is_empty() {
        return Ok(());
    }
    let written = Written { value, addresses: addresses.clone() };
    let replace = |allocation: &mut Allocation| {
        let hidden =
            Vec::from_iter(allocation.written.overlapping(&addresses).map(|old| old.1.clone()));
        allocation.written.insert(addresses.clone(), written);
        hidden
    };
    with_allocation(&addresses, replace).map(drop)
}

/// The value that was written there. Anything but one whole value is put together on the host.
pub fn read(addresses: Range<usize>) -> Result<Value> {
    let mut parts = Vec::new();
    if !addresses.is_empty() {
        with_allocation(&addresses, |allocation| {
            parts.extend(
                allocation
                    .written
                    .overlapping(&addresses)
                    .map(|(visible, written)| (visible.clone(), written.clone())),
            );
        })?;
    }
    if let [(visible, written)] = &parts[..]
        && *visible == addresses
        && written.addresses == addresses
    {
        return Ok(written.value.clone());
    }
    let mut bytes = vec![0; addresses.len()];
    for (visible, written) in parts {
        let (start, end) = (visible.start.max(addresses.start), visible.end.min(addresses.end));
        let whole = written.value.lock().to_bytes(written.addresses.len())?;
        bytes[start - addresses.start..end - addresses.start]
            .copy_from_slice(&whole[start - written.addresses.start..][..end - start]);
    }
    Ok(Contents::on_host(bytes).into_value())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_writes_read_back_as_in_flat_memory() -> Result<()> {
        let (base, mut flat) = (allocate(12, None).unwrap(), [0u8; 12]);
        for (round, range) in [0..12, 2..6, 4..9, 0..1, 4..9, 11..12, 5..5].into_iter().enumerate()
        {
            range.clone().for_each(|i| flat[i] = (round * 16 + i) as u8);
            write(
                base + range.start..base + range.end,
                Contents::on_host(flat[range].into()).into_value(),
            )?;
            for (start, end) in (0..12).flat_map(|start| (start..=12).map(move |end| (start, end)))
            {
                assert_eq!(
                    read(base + start..base + end)?.lock().to_bytes(end - start)?,
                    flat[start..end]
                );
            }
        }
        assert!(read(base + 4..base + 13).is_err() && read(8..12).is_err());
        free(base);
        assert!(read(base..base + 1).is_err());
        Ok(())
    }
}
