//! Writes the listings in api/, or with `--check` compares them with the code. Run it from the root.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PACKAGES: [&str; 4] = ["vkiln", "vkiln-llm", "vkiln-ort", "burn-vkiln"];
/// Those that follow from private fields, and are not promised.
const UNLISTED: [&str; 5] = ["Freeze", "Unpin", "UnsafeUnpin", "UnwindSafe", "StructuralPartialEq"];

/// Has rustdoc describe the whole workspace, so that each dependency is checked with one set of features.
fn document() -> Result<()> {
    let status = Command::new("cargo")
        .args(["doc", "--quiet", "--workspace", "--all-features", "--lib", "--no-deps"])
        .env("RUSTDOC", concat!(env!("CARGO_MANIFEST_DIR"), "/rustdoc"))
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .status()?;
    if status.success() { Ok(()) } else { Err("rustdoc failed".into()) }
}

fn listing(package: &str) -> Result<String> {
    let target = PathBuf::from(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let path = target.join(format!("doc/{}.json", package.replace('-', "_")));
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let (mut lines, mut of_traits) = (BTreeSet::new(), BTreeSet::new());
    for item in api.items() {
        let line = item.to_string();
        let is_unlisted = UNLISTED.iter().any(|name| line.contains(&format!("{name} for ")));
        if line.starts_with("impl") && line.contains(" for ") {
            of_traits.insert(item.id());
        }
        // A trait says what its methods are.
        let is_implied = line.starts_with("pub fn ")
            && item.parent_id().is_some_and(|parent| of_traits.contains(&parent));
        if !is_unlisted && !is_implied {
            lines.insert(line + "\n");
        }
    }
    Ok(lines.into_iter().collect())
}

fn run(check: bool) -> Result<()> {
    document()?;
    for package in PACKAGES {
        let (path, new) = (format!("api/{package}.txt"), listing(package)?);
        if !check {
            std::fs::write(path, new)?;
            continue;
        }
        let old = std::fs::read_to_string(&path)?;
        let [old, new] = [&old, &new].map(|text| BTreeSet::from_iter(text.lines()));
        old.difference(&new).for_each(|line| eprintln!("- {line}"));
        new.difference(&old).for_each(|line| eprintln!("+ {line}"));
        if old != new {
            return Err(
                format!("{path} differs. Mend what was taken away, and run `make api`").into()
            );
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [] => run(false),
        [flag] if flag == "--check" => run(true),
        _ => Err("usage: vkiln-api [--check]".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
