//! When the exit hook runs, and how long it waits.

use std::sync::Arc;
use std::time::Duration;

use super::child;
use crate::AdapterKind;
use crate::vk::exit::{self, Drain};

const FINISHED: &str = "the slow work has finished";

/// Stands for a driver that is still compiling, however fast the host is.
struct SlowWork;

impl Drain for SlowWork {
    fn drain(&self) {
        std::thread::sleep(exit::TIMEOUT + Duration::from_secs(2));
        println!("{FINISHED}");
    }
}

#[test]
fn only_a_software_device_is_awaited_past_the_timeout() {
    let is_software = crate::context().unwrap().adapter().kind() == AdapterKind::Software;
    if child::role().is_some() {
        let work = Arc::new(SlowWork);
        exit::watch(Arc::downgrade(&work) as _);
        return std::mem::forget(work);
    }
    let name = "tests::exit::only_a_software_device_is_awaited_past_the_timeout";
    let stdout = child::run(&mut child::command(name, "leave"));
    assert_eq!(stdout.contains(FINISHED), is_software, "{stdout}");
}

#[test]
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn the_hook_runs_before_those_that_a_software_device_registers_later() {
    const TOO_EARLY: i32 = 3;
    /// Stands for the destructor of a static in the driver's compiler.
    extern "C" fn late_hook() {
        if exit::Busy::enter().is_ok() {
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(TOO_EARLY) }
        }
    }

    if crate::context().unwrap().adapter().kind() != AdapterKind::Software {
        return super::skip("the hook is renewed only for a software device");
    }
    if let Some(role) = child::role() {
        // SAFETY: `late_hook` takes no arguments and does not unwind.
        assert_eq!(unsafe { libc::atexit(late_hook) }, 0);
        if role == "exit" {
            std::process::exit(0);
        }
        return;
    }
    let name = "tests::exit::the_hook_runs_before_those_that_a_software_device_registers_later";
    for role in ["return", "exit"] {
        child::run(&mut child::command(name, role));
    }
}
