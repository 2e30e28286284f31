//! Calls into the ONNX Runtime that has loaded the plugin.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ort_sys::{OrtApi, OrtApiBase, OrtErrorCode, OrtKeyValuePairs, OrtStatusPtr};

use super::{abi, python};
use crate::failure::{Failure, Result, caught};
use crate::ffi;

static API: AtomicPtr<OrtApi> = AtomicPtr::new(null_mut());
static RELEASE: OnceLock<[u32; 3]> = OnceLock::new();

/// Calls a function of `OrtApi`. An older runtime's table is shorter than ort-sys's, so it is never borrowed whole.
macro_rules! ort {
    ($name:ident($($argument:expr),*)) => {
        ((*$crate::provider::runtime::api()).$name)($($argument),*)
    };
}

/// The same for one that returns a status.
macro_rules! call {
    ($($call:tt)*) => { $crate::provider::runtime::check(ort!($($call)*)) };
}

/// The same for one whose last parameter takes its result.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = std::mem::MaybeUninit::zeroed();
        call!($name($($argument,)* out.as_mut_ptr())).map(|()| out.assume_init())
    }};
}

/// The same for an enum, as its number, since a newer runtime may have values that ort-sys lacks.
macro_rules! get_number {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = 0i32;
        call!($name($($argument,)* (&raw mut out).cast())).map(|()| out)
    }};
}

/// An array of pointers, from the function that counts them and the one that lists them.
macro_rules! list {
    ($count:ident, $list:ident($owner:expr)) => {
        get!($count($owner)).and_then(|count| {
            let mut items = vec![std::ptr::null(); count];
            // Some of them refuse to fill an empty array.
            (count > 0).then(|| call!($list($owner, items.as_mut_ptr(), count))).transpose()?;
            Ok(items)
        })
    };
}

/// Takes the runtime's functions. If it is too old, they still serve to say so.
pub unsafe fn start(base: *const OrtApiBase) -> Result<()> {
    let text = ffi::text(((*base).GetVersionString)());
    let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
    let release = *RELEASE.get_or_init(|| [(); 3].map(|()| numbers.next().unwrap_or(0)));
    // It prints a complaint if asked for more than it has.
    API.store(
        ((*base).GetApi)(if is_at_least(24, 0) { 24 } else { release[1] }).cast_mut(),
        Relaxed,
    );
    match is_at_least(23, 0) {
        true => Ok(()),
        false => Err(Failure::unsupported(format!(
            "it needs ONNX Runtime 1.23 or later, and this is {text}"
        ))),
    }
}

pub fn api() -> *const OrtApi {
    API.load(Relaxed)
}

pub unsafe fn ep_api() -> *const abi::EpApi {
    ort!(GetEpApi()).cast()
}

/// Whether the runtime is 1.`minor`.`patch` or later.
pub fn is_at_least(minor: u32, patch: u32) -> bool {
    RELEASE.get().is_some_and(|&release| release >= [1, minor, patch])
}

/// Takes over a status that the runtime has returned.
pub unsafe fn check(status: OrtStatusPtr) -> Result<()> {
    if status.0.is_null() {
        return Ok(());
    }
    let failure = Failure::new(OrtErrorCode::ORT_FAIL, ffi::text(ort!(GetErrorMessage(status.0))));
    ort!(ReleaseStatus(status.0));
    Err(failure)
}

/// Runs the body of an entry, and returns its status.
pub unsafe fn entry(body: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    match python::outliving(|| caught(body)) {
        Ok(()) => OrtStatusPtr::default(),
        Err(failure) => ort!(CreateStatus(failure.code, failure.c_message().as_ptr())),
    }
}

/// An object of the runtime's, with the function that releases it.
pub struct Owned<T>(pub *mut T, pub unsafe extern "system" fn(*mut T));

// SAFETY: the runtime's objects belong to no thread. Those that threads share here are only read, or
// are sessions, which may run on several.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        unsafe { (self.1)(self.0) }
    }
}

/// `get!` for a result that the caller has to release.
macro_rules! own {
    ($release:ident, $($call:tt)*) => {
        get!($($call)*).map(|raw| $crate::provider::runtime::Owned(raw, (*$crate::provider::runtime::api()).$release))
    };
}

pub unsafe fn pairs(pairs: *const OrtKeyValuePairs) -> Vec<(String, String)> {
    let (mut keys, mut values, mut count) = (std::ptr::null(), std::ptr::null(), 0);
    ort!(GetKeyValuePairs(pairs, &mut keys, &mut values, &mut count));
    let texts = |all| ffi::items(all, count).iter().map(|&text| ffi::text(text).into_owned());
    texts(keys).zip(texts(values)).collect()
}

pub unsafe fn new_pairs(entries: &[(&str, &str)]) -> Owned<OrtKeyValuePairs> {
    let mut pairs = Owned(null_mut(), (*api()).ReleaseKeyValuePairs);
    ort!(CreateKeyValuePairs(&mut pairs.0));
    for (key, value) in entries {
        ort!(AddKeyValuePair(pairs.0, ffi::c_string(key).as_ptr(), ffi::c_string(value).as_ptr()));
    }
    pairs
}
