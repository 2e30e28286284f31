//! The first call of a process.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use vkiln::{AdapterKind, Error, Tensor};

use crate::child;
use crate::fixtures::assert_invalid;

/// Counts the warnings that a device is a software one.
struct SoftwareWarnings(AtomicUsize);

impl log::Log for SoftwareWarnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.fetch_add(record.args().to_string().contains("software device").into(), Relaxed);
    }

    fn flush(&self) {}
}

#[test]
fn sixteen_threads_start_one_context() {
    if child::role().is_none() {
        child::run(&mut child::command("startup::sixteen_threads_start_one_context", "go"));
        return;
    }
    static WARNINGS: SoftwareWarnings = SoftwareWarnings(AtomicUsize::new(0));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let start = Barrier::new(16);
    let work = |thread: u32| {
        start.wait();
        let context = vkiln::context().unwrap();
        let mut x = Tensor::from_slice(&context, &[thread; 100], [100]).unwrap();
        for round in 1..=5 {
            for _ in 0..10 {
                x = x.add(1).unwrap();
            }
            assert_eq!(x.to_vec::<u32>().unwrap(), [thread + 10 * round; 100]);
        }
        context
    };
    let contexts: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(contexts.iter().all(|context| *context == contexts[0]));
    let software = contexts[0].adapter().kind() == AdapterKind::Software;
    assert_eq!(WARNINGS.0.load(Relaxed), usize::from(software));
}

#[test]
fn no_driver_says_what_to_install() {
    if child::role().is_none() {
        let folder = tempfile::tempdir().unwrap();
        let missing = folder.path().join("missing.json");
        child::run(
            child::command("startup::no_driver_says_what_to_install", "go")
                .envs([("VK_DRIVER_FILES", &missing), ("VK_ICD_FILENAMES", &missing)])
                .env_remove("VK_ADD_DRIVER_FILES"),
        );
        return;
    }
    // A failed start keeps its cause for later calls.
    for _ in 0..2 {
        assert!(!vkiln::available());
        let error = vkiln::context().unwrap_err();
        assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
        assert!(error.to_string().contains("mesa-vulkan-drivers"), "{error}");
    }
}

#[test]
fn a_wrong_device_variable_is_an_error() {
    if child::role().is_none() {
        let mut command = child::command("startup::a_wrong_device_variable_is_an_error", "go");
        child::run(command.env("VKILN_DEVICE", "no such card"));
        return;
    }
    assert_invalid(vkiln::context(), "no such card");
}
