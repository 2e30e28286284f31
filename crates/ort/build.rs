//! Keeps the plugin loaded after ONNX Runtime lets go of it, since vkiln's threads and exit hook run its code.
//!
//! Apple's loader never unloads a library with thread-locals, and on Windows the library pins itself.

fn main() {
    let target = |what| std::env::var(format!("CARGO_CFG_TARGET_{what}")).unwrap_or_default();
    if target("FAMILY") == "unix" && target("VENDOR") != "apple" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
