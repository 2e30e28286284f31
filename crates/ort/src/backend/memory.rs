//! The one allocator, and descriptions of memory. All values are on the host.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

use ort_sys::*;

use super::{get, give};
use crate::failure::{Failure, Result};
use crate::ffi;

#[derive(Clone, Copy)]
pub struct MemoryInfo {
    id: c_int,
    kind: OrtMemType,
}

static HOST: MemoryInfo = MemoryInfo { id: 0, kind: OrtMemType::OrtMemTypeDefault };

pub fn host() -> *const OrtMemoryInfo {
    (&raw const HOST).cast()
}

static ALLOCATOR: LazyLock<OrtAllocator> = LazyLock::new(|| {
    unsafe extern "system" fn allocate(_: *mut OrtAllocator, len: usize) -> *mut c_void {
        libc::malloc(len.max(1))
    }
    unsafe extern "system" fn free(_: *mut OrtAllocator, address: *mut c_void) {
        libc::free(address);
    }
    extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
        host()
    }
    // SAFETY: it holds a number and optional functions. How many depends on ort-sys's features.
    let empty = unsafe { std::mem::zeroed() };
    OrtAllocator { Alloc: Some(allocate), Free: Some(free), Info: Some(info), ..empty }
});

/// A copy of `items`, for the caller to free with the allocator.
pub unsafe fn copy<T: Copy>(items: &[T]) -> Result<*mut T> {
    let copy = libc::malloc(size_of_val(items).max(1)).cast::<T>();
    if copy.is_null() {
        return Err(Failure::new(OrtErrorCode::ORT_FAIL, "the host is out of memory"));
    }
    copy.copy_from(items.as_ptr(), items.len());
    Ok(copy)
}

pub unsafe fn copy_text(text: &str) -> Result<*mut c_char> {
    copy(ffi::c_string(text).as_bytes_with_nul()).map(|bytes| bytes.cast())
}

pub fn set(api: &mut OrtApi) {
    handles! { api;
        OrtMemoryInfo => MemoryInfo, ReleaseMemoryInfo;
    }
    extern "system" fn keep(_: *mut OrtAllocator) {}
    api.ReleaseAllocator = keep;
    entries! { api;
        fn GetAllocatorWithDefaultOptions(out: *mut *mut OrtAllocator) {
            *out = (&raw const *ALLOCATOR).cast_mut();
        }
        fn CreateAllocator(_: *const OrtSession, _: *const OrtMemoryInfo, out: *mut *mut OrtAllocator) {
            *out = (&raw const *ALLOCATOR).cast_mut();
        }
        fn CreateMemoryInfo(
            name: *const c_char, _: OrtAllocatorType, id: c_int, kind: OrtMemType,
            out: *mut *mut OrtMemoryInfo,
        ) {
            let name = ffi::text(name);
            if name != "Cpu" {
                let reason = format!("CreateMemoryInfo: there is only \"Cpu\" memory, and no {name:?}");
                return Err(Failure::unsupported(reason));
            }
            *out = give(MemoryInfo { id, kind });
        }
        fn CreateCpuMemoryInfo(_: OrtAllocatorType, kind: OrtMemType, out: *mut *mut OrtMemoryInfo) {
            *out = give(MemoryInfo { id: 0, kind });
        }
        fn CompareMemoryInfo(a: *const OrtMemoryInfo, b: *const OrtMemoryInfo, out: *mut c_int) {
            let (a, b) = (get(a)?, get(b)?);
            *out = if (a.id, a.kind) == (b.id, b.kind) { 0 } else { -1 };
        }
        fn MemoryInfoGetName(_: *const OrtMemoryInfo, out: *mut *const c_char) {
            *out = c"Cpu".as_ptr();
        }
        fn MemoryInfoGetId(info: *const OrtMemoryInfo, out: *mut c_int) {
            *out = get(info)?.id;
        }
        fn MemoryInfoGetMemType(info: *const OrtMemoryInfo, out: *mut OrtMemType) {
            *out = get(info)?.kind;
        }
    }
}
