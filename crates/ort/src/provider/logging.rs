//! ONNX Runtime's log, which also gets vkiln's own warnings.

use log::{Level, LevelFilter};
use ort_sys::OrtLoggingLevel::*;
use ort_sys::{OrtLogger, os_char};
use parking_lot::RwLock;

use crate::ffi;

#[derive(Clone, Copy)]
pub struct Logger(pub *const OrtLogger);

// SAFETY: any thread may log.
unsafe impl Send for Logger {}
// SAFETY: as above.
unsafe impl Sync for Logger {}

impl Logger {
    pub fn log(self, level: Level, message: &str) {
        let level = match level {
            Level::Error => ORT_LOGGING_LEVEL_ERROR,
            Level::Warn => ORT_LOGGING_LEVEL_WARNING,
            _ => ORT_LOGGING_LEVEL_INFO,
        };
        let (message, file) = (ffi::c_string(message), b"vkiln\0".map(|letter| letter as os_char));
        // There is nowhere to report that logging failed.
        let _ = unsafe {
            call!(Logger_LogMessage(
                self.0,
                level,
                message.as_ptr(),
                file.as_ptr(),
                0,
                c"".as_ptr()
            ))
        };
    }
}

/// The runtime's default logger, once for each registration of the library. vkiln's threads outlive those.
struct Forwarder(RwLock<Vec<Logger>>);

static FORWARDER: Forwarder = Forwarder(RwLock::new(Vec::new()));

impl log::Log for Forwarder {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        if let Some(logger) = self.0.read().last() {
            logger.log(record.level(), &record.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// Forwards the `log` crate's warnings while it lives.
pub struct Forwarding(());

impl Forwarding {
    pub fn to(logger: Logger) -> Self {
        if log::set_logger(&FORWARDER).is_ok() {
            log::set_max_level(LevelFilter::Warn);
        }
        FORWARDER.0.write().push(logger);
        Self(())
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        FORWARDER.0.write().pop();
    }
}
