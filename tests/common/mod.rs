//! Contexts and assertions that several test programs share.
#![allow(dead_code, reason = "each program uses some")]

use std::fmt::Debug;
use std::io::Write;

use vkiln::{Adapter, AdapterKind, Context, ContextConfig, Result};

pub fn global() -> Context {
    vkiln::context().unwrap()
}

pub fn private(config: ContextConfig) -> Context {
    // The global Context keeps the device open.
    global();
    Context::new(&Adapter::preferred().unwrap(), config).unwrap()
}

pub fn is_software(context: &Context) -> bool {
    context.adapter().kind() == AdapterKind::Software
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.expect_err("it should be refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not in: {message}");
}

/// Says why a test checks less than it should, past the harness's capture.
pub fn skip(why: &str) {
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "skipped {}: {why}", test.name().unwrap_or("a test"));
}
