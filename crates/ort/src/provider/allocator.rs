//! ONNX Runtime's allocator and data transfer, on [`memory`].

use std::ffi::c_void;

use ort_sys::*;
use vkiln::Context;

use super::runtime::entry;
use super::value::{OrtTensor, Side, side};
use super::{abi, memory};
use crate::failure::{Failure, Result, caught};
use crate::ffi;

#[repr(C)]
pub struct Allocator {
    table: OrtAllocator,
    /// The factory's, which outlives this.
    info: *const OrtMemoryInfo,
    /// `None` for the one that belongs to no session.
    context: Option<Context>,
}

impl Allocator {
    pub fn new(info: *const OrtMemoryInfo, context: Option<Context>) -> Self {
        // SAFETY: it holds a number and optional functions. How many depends on ort-sys's features.
        let mut table: OrtAllocator = unsafe { std::mem::zeroed() };
        table.version = abi::VERSION;
        table.Alloc = Some(allocate);
        table.Reserve = Some(reserve);
        table.Free = Some(free);
        table.Info = Some(memory_info);
        Self { table, info, context }
    }
}

unsafe extern "system" fn allocate(this: *mut OrtAllocator, len: usize) -> *mut c_void {
    reserve(this, len)
}

unsafe extern "system" fn reserve(this: *const OrtAllocator, len: usize) -> *mut c_void {
    let address = caught(|| Ok(memory::allocate(len, (*this.cast::<Allocator>()).context.clone())));
    std::ptr::without_provenance_mut(address.ok().flatten().unwrap_or(0))
}

extern "system" fn free(_: *mut OrtAllocator, address: *mut c_void) {
    // There is no status to return.
    let _ = caught(|| {
        memory::free(address.addr());
        Ok(())
    });
}

unsafe extern "system" fn memory_info(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    (*this.cast::<Allocator>()).info
}

pub const DATA_TRANSFER: abi::DataTransfer = abi::DataTransfer {
    version: abi::VERSION,
    release: ffi::release::<abi::DataTransfer, _>,
    can_copy,
    copy,
};

unsafe extern "system" fn can_copy(
    _: *const abi::DataTransfer,
    from: *const abi::MemoryDevice,
    to: *const abi::MemoryDevice,
) -> bool {
    let sides = [side(from), side(to)];
    sides.contains(&Side::Ours) && !sides.contains(&Side::Foreign)
}

unsafe extern "system" fn copy(
    _: *mut abi::DataTransfer,
    from: *const *const OrtValue,
    to: *const *mut OrtValue,
    _: *mut *mut OrtSyncStream,
    count: usize,
) -> OrtStatusPtr {
    let mut pairs = ffi::items(from, count).iter().zip(ffi::items(to, count));
    entry(|| pairs.try_for_each(|(&from, &to)| copy_one(OrtTensor(from), OrtTensor(to))))
}

unsafe fn copy_one(from: OrtTensor, to: OrtTensor) -> Result<()> {
    let (source, target) = (from.addresses()?, to.addresses()?);
    if source.len() != target.len() {
        return Err(Failure::invalid(format!(
            "{} bytes cannot be copied into {}",
            source.len(),
            target.len()
        )));
    } else if source.is_empty() {
        return Ok(());
    }
    let context = if to.is_on_host() { None } else { memory::context_of(&target)? };
    to.store(from.load(context.as_ref())?)
}
