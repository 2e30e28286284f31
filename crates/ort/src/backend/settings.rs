//! The environment, and the options of sessions and runs. Those that only tune the CPU provider are ignored.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ort_sys::*;

use super::{get, get_mut, give, memory};
use crate::failure::Failure;
use crate::ffi;
use crate::options::Options;

#[derive(Clone, Default)]
pub struct SessionOptions {
    pub options: Options,
    pub entries: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct RunOptions {
    pub is_terminated: Arc<AtomicBool>,
    tag: CString,
    severity: c_int,
    verbosity: c_int,
}

extern "system" fn build_info() -> *const c_char {
    concat!("ORT Build Info: vkiln ", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub fn set(api: &mut OrtApi) {
    handles! { api;
        OrtEnv => (), ReleaseEnv;
        OrtThreadingOptions => (), ReleaseThreadingOptions;
        OrtPrepackedWeightsContainer => (), ReleasePrepackedWeightsContainer;
        OrtSessionOptions => SessionOptions, ReleaseSessionOptions;
        OrtRunOptions => RunOptions, ReleaseRunOptions;
    }
    api.GetBuildInfoString = build_info;
    entries! { api;
        fn CreateEnv(_: OrtLoggingLevel, _: *const c_char, out: *mut *mut OrtEnv) {
            *out = give(());
        }
        fn CreateEnvWithCustomLogger(
            _: OrtLoggingFunction, _: *mut c_void, _: OrtLoggingLevel, _: *const c_char,
            out: *mut *mut OrtEnv,
        ) {
            *out = give(());
        }
        fn CreateEnvWithGlobalThreadPools(
            _: OrtLoggingLevel, _: *const c_char, _: *const OrtThreadingOptions,
            out: *mut *mut OrtEnv,
        ) {
            *out = give(());
        }
        fn CreateEnvWithCustomLoggerAndGlobalThreadPools(
            _: OrtLoggingFunction, _: *mut c_void, _: OrtLoggingLevel, _: *const c_char,
            _: *const OrtThreadingOptions, out: *mut *mut OrtEnv,
        ) {
            *out = give(());
        }
        fn CreateThreadingOptions(out: *mut *mut OrtThreadingOptions) {
            *out = give(());
        }
        fn CreatePrepackedWeightsContainer(out: *mut *mut OrtPrepackedWeightsContainer) {
            *out = give(());
        }
        fn GetEpDevices(_: *const OrtEnv, out: *mut *const *const OrtEpDevice, count: *mut usize) {
            (*out, *count) = (std::ptr::dangling(), 0);
        }
        fn GetAvailableProviders(out: *mut *mut *mut c_char, count: *mut c_int) {
            (*out, *count) = (memory::copy(&[c"VkilnExecutionProvider".as_ptr().cast_mut()])?, 1);
        }
        fn ReleaseAvailableProviders(names: *mut *mut c_char, _: c_int) {
            libc::free(names.cast());
        }

        fn CreateSessionOptions(out: *mut *mut OrtSessionOptions) {
            *out = give(SessionOptions::default());
        }
        fn CloneSessionOptions(options: *const OrtSessionOptions, out: *mut *mut OrtSessionOptions) {
            *out = give(get(options)?.clone());
        }
        fn AddSessionConfigEntry(
            options: *mut OrtSessionOptions, key: *const c_char, value: *const c_char,
        ) {
            let (options, key, value) = (get_mut(options)?, ffi::text(key), ffi::text(value));
            options.options.set(&key, &value)?;
            options.entries.insert(key.into(), value.into());
        }
        fn GetSessionConfigEntry(
            options: *const OrtSessionOptions, key: *const c_char, out: *mut c_char, len: *mut usize,
        ) {
            let key = ffi::text(key);
            let missing = || Failure::invalid(format!("there is no entry {key:?}"));
            let value = ffi::c_string(get(options)?.entries.get(&*key).ok_or_else(missing)?);
            let room = len.replace(value.count_bytes() + 1);
            match out.is_null() {
                true => {}
                false if room < *len => return Err(Failure::invalid("the buffer is too small")),
                false => out.copy_from(value.as_ptr(), *len),
            }
        }
        // The engine takes any size.
        fn AddFreeDimensionOverride(_: *mut OrtSessionOptions, _: *const c_char, _: i64) {}
        fn AddFreeDimensionOverrideByName(_: *mut OrtSessionOptions, _: *const c_char, _: i64) {}

        fn CreateRunOptions(out: *mut *mut OrtRunOptions) {
            *out = give(RunOptions::default());
        }
        fn RunOptionsSetTerminate(options: *mut OrtRunOptions) {
            get(options)?.is_terminated.store(true, Relaxed);
        }
        fn RunOptionsUnsetTerminate(options: *mut OrtRunOptions) {
            get(options)?.is_terminated.store(false, Relaxed);
        }
        fn RunOptionsSetRunTag(options: *mut OrtRunOptions, tag: *const c_char) {
            get_mut(options)?.tag = ffi::c_string(&ffi::text(tag));
        }
        fn RunOptionsGetRunTag(options: *const OrtRunOptions, out: *mut *const c_char) {
            *out = get(options)?.tag.as_ptr();
        }
        fn RunOptionsSetRunLogSeverityLevel(options: *mut OrtRunOptions, level: c_int) {
            get_mut(options)?.severity = level;
        }
        fn RunOptionsGetRunLogSeverityLevel(options: *const OrtRunOptions, out: *mut c_int) {
            *out = get(options)?.severity;
        }
        fn RunOptionsSetRunLogVerbosityLevel(options: *mut OrtRunOptions, level: c_int) {
            get_mut(options)?.verbosity = level;
        }
        fn RunOptionsGetRunLogVerbosityLevel(options: *const OrtRunOptions, out: *mut c_int) {
            *out = get(options)?.verbosity;
        }
    }
}
