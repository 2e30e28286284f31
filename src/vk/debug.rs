//! Validation messages, routed into `log`.

use std::ffi::c_void;
use std::io::Write;

use ash::vk::{
    self, DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind,
};

/// How the validation layer is used, from `VKILN_VALIDATION`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Validation {
    Off,
    /// Messages go to `log`; a missing layer is a warning.
    Log,
    /// Any message aborts the process, and a missing layer is an error. For test suites.
    Strict,
}

impl Validation {
    pub(super) fn from_env() -> Self {
        let value = std::env::var("VKILN_VALIDATION").unwrap_or_default();
        match value.to_ascii_lowercase().as_str() {
            "" | "0" | "off" => Self::Off,
            "1" | "on" => Self::Log,
            "strict" => Self::Strict,
            _ => {
                log::warn!("VKILN_VALIDATION is {value:?}, not off, on or strict; taking it as on");
                Self::Log
            }
        }
    }
}

pub(super) fn messenger_info(mode: Validation) -> vk::DebugUtilsMessengerCreateInfoEXT<'static> {
    vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(Kind::GENERAL | Kind::VALIDATION | Kind::PERFORMANCE)
        .pfn_user_callback(Some(report))
        .user_data(std::ptr::without_provenance_mut(usize::from(mode == Validation::Strict)))
}

unsafe extern "system" fn report(
    severity: Severity,
    kind: Kind,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    strict: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes callback data whose strings live for the length of this call.
    let message = unsafe { data.as_ref().and_then(|data| data.message_as_c_str()) };
    let message = message.unwrap_or_default().to_string_lossy();
    let level = if severity == Severity::ERROR { log::Level::Error } else { log::Level::Warn };
    log::log!(target: "vkiln::validation", level, "{message}");
    // General messages are the loader's remarks on the installation, not faults of the program.
    if !strict.is_null() && kind != Kind::GENERAL {
        // Straight to the descriptor: a test harness would swallow `eprintln!` in the abort.
        let _ = writeln!(std::io::stderr(), "vkiln: validation message in strict mode: {message}");
        std::process::abort();
    }
    vk::FALSE
}
