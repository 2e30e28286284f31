//! Embeds the committed SPIR-V and generates one Rust struct for each built-in kernel.

#[path = "build/manifest.rs"]
mod manifest;
#[path = "build/registry.rs"]
mod registry;
#[allow(dead_code, unused_imports, reason = "the build needs only the reflection")]
#[path = "src/runtime/spirv/mod.rs"]
mod spirv;

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=shaders");
    if let Err(message) = generate() {
        println!("cargo::error={message}");
    }
}

/// Whether a shader is outside the folder of a cargo feature that is off.
fn is_enabled(path: &str) -> bool {
    let is_off = |feature: &str| {
        env::var_os(format!("CARGO_FEATURE_{}", feature.to_uppercase())).is_none()
            && path.starts_with(&format!("{feature}/"))
    };
    !["engine", "field", "jpeg"].into_iter().any(is_off)
}

fn generate() -> Result<(), String> {
    let folder = |name| env::var_os(name).map(PathBuf::from).ok_or(format!("{name} is not set"));
    let root = folder("CARGO_MANIFEST_DIR")?.join("shaders");
    let listed = fs::read_to_string(root.join(manifest::PATH)).unwrap_or_default();
    let sources = manifest::sources(&root).map_err(|e| format!("reading shaders/: {e}"))?;
    if let Some(stale) = sources.iter().find(|s| !listed.lines().any(|line| line == s.line())) {
        return Err(format!(
            "shaders/{} has changed since it was compiled; run `make shaders`",
            stale.path
        ));
    }

    // `vk` lies below the launcher, and embeds its own shader.
    let launched = sources.iter().filter(|source| !source.path.starts_with("vk/"));
    let wanted = Vec::from_iter(launched.filter(|source| is_enabled(&source.path)));
    let lists = wanted.iter().filter(|source| source.path.ends_with("/codes.glsl"));
    let mut code = registry::codes(&String::from_iter(lists.map(|source| &*source.text)));
    for source in wanted {
        let modules: Vec<_> = source.modules().into_iter().map(|m| root.join(m.path)).collect();
        if let Some(stem) = Path::new(&source.path).file_stem().filter(|_| !modules.is_empty()) {
            code += &registry::kernel(&stem.to_string_lossy(), source.option(), &modules)
                .map_err(|e| format!("shaders/{}: {e}", source.path))?;
        }
    }
    fs::write(folder("OUT_DIR")?.join("kernels.rs"), code).map_err(|e| e.to_string())
}
