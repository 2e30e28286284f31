//! The library's imports run one way, and only `vk` calls ash.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each may use those before it. The last ones may not use each other.
const LAYERS: [&[&str]; 7] = [
    &["error"],
    &["file"],
    &["vk"],
    &["runtime"],
    &["tensor"],
    &["ops"],
    &["engine", "field", "jpeg"],
];

fn level(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Without comments, and without the tests at its end.
fn code(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The names that follow each `root` in `code`: one, or the first of each path in braces.
fn names_after<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let word = |text: &'a str| text.trim_start().split(|c| !is_letter(c)).next().unwrap();
    let mut names = Vec::new();
    for (at, _) in code.match_indices(root).filter(|(at, _)| !code[..*at].ends_with(is_letter)) {
        let (rest, mut depth) = (&code[at + root.len()..], 0);
        names.push(word(rest));
        for (index, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&rest[index + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn paths_are_found_in_braces_too() {
    let code = "use crate::{a::{x, y}, B};\nfn f(_: crate::c::D, _: my_crate::E) {}";
    assert_eq!(names_after(code, "crate::"), ["a", "B", "c"]);
}

#[test]
fn each_module_uses_only_those_below_it() {
    // The root's re-exports count as their modules'.
    let (root, mut homes) = (code("src/lib.rs".as_ref()), BTreeMap::new());
    for module in LAYERS.concat() {
        let names = names_after(&root, &format!("pub use {module}::"));
        homes.extend(names.into_iter().chain([module]).map(|name| (name, module)));
    }
    assert_eq!(homes["Tensor"], "tensor");

    let mut faults = Vec::new();
    for path in sources("src".as_ref()) {
        let module = Path::new(path.iter().nth(1).unwrap()).file_stem().unwrap().to_str().unwrap();
        if module == "lib" || module == "tests" || path.ends_with("tests.rs") {
            continue;
        }
        let (code, own) = (code(&path), level(module).expect("a new module needs a layer"));
        let depth = path.iter().count() - 1 - usize::from(path.ends_with("mod.rs"));
        let names =
            ["crate::".into(), "super::".repeat(depth)].map(|root| names_after(&code, &root));
        let used = names.concat().into_iter().filter_map(|name| homes.get(name).copied());
        let above = used.filter(|other| *other != module && level(other) >= Some(own));
        let ash = (module != "vk" && !names_after(&code, "ash::").is_empty()).then_some("ash");
        faults.extend(above.chain(ash).map(|other| format!("{} uses {other}", path.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
