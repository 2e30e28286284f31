//! C's strings, paths, arrays and owned pointers.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;

use ort_sys::os_char;

use crate::failure::caught;

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// # Safety
/// `text` is null, which gives an empty string, or a C string that lives for `'a`.
pub unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

/// # Safety
/// `path` is a string in the system's encoding that ends with a zero.
pub unsafe fn path(path: *const os_char) -> PathBuf {
    // SAFETY: the caller's promise.
    let units = unsafe { items(path, (0..).take_while(|&i| *path.add(i) != 0).count()) };
    #[cfg(unix)]
    return <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(
        units.iter().map(|unit| unit.to_ne_bytes()[0]).collect(),
    )
    .into();
    #[cfg(windows)]
    return <std::ffi::OsString as std::os::windows::ffi::OsStringExt>::from_wide(units).into();
}

/// # Safety
/// As for `slice::from_raw_parts`, but an empty array may be null.
pub unsafe fn items<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// # Safety
/// As for `slice::from_raw_parts_mut`, but an empty array may be null.
pub unsafe fn items_mut<'a, T>(start: *mut T, len: usize) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, len) } }
}

/// Hands `value` to C, as the opaque type `C`.
pub fn give<T, C>(value: T) -> *mut C {
    Box::into_raw(Box::new(value)).cast()
}

/// # Safety
/// `given` is null, or from [`give`] with this `T`, and is not used again.
pub unsafe extern "system" fn release<T, C>(given: *mut C) {
    if !given.is_null() {
        // SAFETY: the caller's promise.
        let value = unsafe { Box::from_raw(given.cast::<T>()) };
        // The panic hook has reported it, and there is no status to return.
        let _ = caught(|| {
            drop(value);
            Ok(())
        });
    }
}
