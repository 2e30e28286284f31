//! Kernels compiled from GLSL at run time.

use std::fs;

use vkiln::{Buffer, Error, Kernel, Result};

use crate::fixtures::global;

const INCLUDING: &str = "#version 460
#include \"parts/outer.glsl\"
layout(local_size_x = 1) in;
layout(binding = 0) buffer Item { uint item; };
void main() { item += AMOUNT; }
";

fn compile(file: &str, source: &str) -> Result<Kernel> {
    // SAFETY: those of the shaders that are dispatched stay inside their buffers.
    unsafe { Kernel::from_glsl(file, source) }?.build()
}

#[track_caller]
fn assert_fails(result: Result<Kernel>, words: &str) {
    let error = result.expect_err(words);
    assert!(matches!(error, Error::Shader { .. }), "{error:?}");
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}

#[test]
fn source_runs_as_any_editor_saves_it() {
    let source = include_str!("../shaders/increase.comp");
    for source in [source, &format!("\u{feff}{}", source.replace('\n', "\r\n"))] {
        let kernel = compile("mine/increase.comp", source).unwrap();
        let items = Buffer::from_slice(&global(), &[1u32, 2]).unwrap();
        kernel.dispatch([2]).output(&items).push(&5u32).enqueue().unwrap();
        assert_eq!((kernel.name(), items.to_vec().unwrap()), ("increase", vec![6, 7]));
    }
}

#[test]
fn errors_name_the_file_and_the_line() {
    assert_fails(compile("a.comp", "#version 460\n\nvoid main() { oops; }"), "a.comp:3: error");
    assert_fails(compile("a.comp", "#version 460\n\0"), "a.comp:2: error");
    assert_fails(compile("a\0.comp", "#version 460\n"), "NUL");
    assert_fails(compile("a.comp", ""), "a.comp");
}

#[test]
fn includes_are_found_beside_the_file_that_names_them() {
    let folder = tempfile::tempdir().unwrap();
    let (main, parts) = (folder.path().join("main.comp"), folder.path().join("parts"));
    let compile = || compile(main.to_str().unwrap(), INCLUDING);
    let with_inner = |text: &str| {
        fs::write(parts.join("inner.glsl"), text).unwrap();
        compile()
    };
    assert_fails(compile(), "main.comp:2: error");
    fs::create_dir(&parts).unwrap();
    fs::write(parts.join("outer.glsl"), "#include \"inner.glsl\"\n").unwrap();
    assert_fails(with_inner("\nconst uint AMOUNT = oops;\n"), "inner.glsl:2: error");
    assert_fails(with_inner("#include \"outer.glsl\"\n"), "nested");

    let kernel = with_inner("const uint AMOUNT = 41;\n").unwrap();
    let item = Buffer::from_slice(&global(), &[1u32]).unwrap();
    kernel.dispatch([1]).output(&item).enqueue().unwrap();
    assert_eq!(item.to_vec().unwrap(), [42]);
}

#[test]
fn interfaces_that_cannot_be_bound_are_refused() {
    for (declaration, words) in [
        ("layout(set = 1, binding = 0) buffer B { uint b; };", "only set 0"),
        ("layout(binding = 3) buffer B { uint b; } many[2];", "binding 3"),
        ("layout(binding = 3) uniform samplerCube cube;", "binding 3"),
    ] {
        let source = format!("#version 460\n{declaration}\nvoid main() {{}}");
        assert_fails(compile("a.comp", &source), words);
    }
}
