//! Users' GLSL, compiled at run time.

use std::path::Path;

use super::{Kernel, KernelBuilder};
use crate::{Error, Result};

/// Files that include each other stop here.
const MAX_INCLUDE_DEPTH: usize = 32;

impl Kernel {
    /// Compiles a GLSL compute shader for Vulkan 1.2. This needs the `shaderc` feature.
    ///
    /// `file` names the source in errors, as `file:line: error: ...`, and its stem names the
    /// kernel. `#include "other"` is looked for beside it.
    ///
    /// # Safety
    ///
    /// The shader must behave as [`Kernel::from_spirv`] requires.
    #[allow(unsafe_code)]
    pub unsafe fn from_glsl(file: &str, source: &str) -> Result<KernelBuilder> {
        let spirv =
            compile(file, source).map_err(|reason| Error::shader(file, reason.trim_end()))?;
        let name = Path::new(file).file_stem().and_then(|stem| stem.to_str()).unwrap_or(file);
        // SAFETY: the compiler's output is valid, and the caller vouches for what it does.
        unsafe { Self::from_spirv(name, &spirv) }
    }
}

/// Source as editors save it, made fit for the compiler, which panics on a NUL.
fn clean<'a>(file: &str, source: &'a str) -> Result<&'a str, String> {
    match source.find('\0') {
        Some(at) => {
            Err(format!("{file}:{}: error: NUL character", source[..at].split('\n').count()))
        }
        None if file.contains('\0') => Err("the file name holds a NUL character".into()),
        None => Ok(source.trim_start_matches('\u{feff}')),
    }
}

fn compile(file: &str, source: &str) -> Result<Vec<u8>, String> {
    // Without one, glslang prints thousands of lines of its own to the terminal.
    let is_version = |line: &str| {
        line.split_once('#').is_some_and(|(_, rest)| rest.trim_start().starts_with("version"))
    };
    if !source.lines().any(is_version) {
        return Err(format!(
            "{file}:1: error: there is no #version line; start with `#version 460`"
        ));
    }
    let describe = |error| match error {
        shaderc::Error::CompilationError(_, messages) => messages,
        other => other.to_string(),
    };
    let mut options = shaderc::CompileOptions::new().map_err(describe)?;
    // Unoptimised, so that the interface stays as written, names and unused bindings included.
    // The driver optimises anyway.
    options.set_target_env(shaderc::TargetEnv::Vulkan, shaderc::EnvVersion::Vulkan1_2 as u32);
    options.set_include_callback(|name, _, from, depth| {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(format!("includes are nested more than {MAX_INCLUDE_DEPTH} deep"));
        }
        let path = Path::new(from).with_file_name("").join(name).to_string_lossy().into_owned();
        let text = std::fs::read_to_string(&path).map_err(|e| format!("{path}: {e}"))?;
        Ok(shaderc::ResolvedInclude { content: clean(&path, &text)?.into(), resolved_name: path })
    });
    let (compiler, kind) =
        (shaderc::Compiler::new().map_err(describe)?, shaderc::ShaderKind::Compute);
    let output =
        compiler.compile_into_spirv(clean(file, source)?, kind, file, "main", Some(&options));
    Ok(output.map_err(describe)?.as_binary_u8().to_vec())
}
