//! Lets Python exit while a daemon thread is in a run.
//!
//! Before 3.14, Python ends such a thread when it comes back, by an unwinding that aborts ONNX Runtime's
//! package. vkiln's exit hook waits for the device, so without this each run in flight would come back.

/// Runs `body`, and never returns if this process's Python has shut down meanwhile.
pub fn outliving<T>(body: impl FnOnce() -> T) -> T {
    let (was_running, result) = (is_running(), body());
    while was_running && !is_running() {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    result
}

#[cfg(unix)]
fn is_running() -> bool {
    type Query = Option<unsafe extern "C" fn() -> std::ffi::c_int>;
    static QUERY: std::sync::LazyLock<Query> = std::sync::LazyLock::new(|| unsafe {
        std::mem::transmute::<*mut libc::c_void, Query>(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"Py_IsInitialized".as_ptr(),
        ))
    });
    QUERY.is_some_and(|query| unsafe { query() } != 0)
}

/// Windows ends threads without unwinding.
#[cfg(not(unix))]
fn is_running() -> bool {
    false
}
