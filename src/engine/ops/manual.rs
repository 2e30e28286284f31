//! Keeps the manual's list of operators equal to the tables.

use super::{Operator, microsoft};

const PATH: &str = "docs/onnx-operators.md";
const HEAD: &str = "# ONNX operators

The engine runs these, from opset 7 on, and in older opsets those that meant the same then.
Those on [sequences](engine.md#f64-and-sequences) are rewritten to them.
A test writes this page from the code: `VKILN_WRITE_DOCS=1 cargo test --lib engine::ops::manual`.
";
const MICROSOFT: &str = "## ONNX Runtime's operators

Its optimiser and GenAI's model builder write these. They are in the domain `com.microsoft`, except for
SimplifiedLayerNormalization, which is in ONNX's. Building [lowers](engine.md#onnx-runtimes-operators) them.
";

/// Those without limits as a list, and the others as a table under `heading`.
fn listing<'a>(operators: impl Iterator<Item = &'a Operator>, heading: &str) -> String {
    let row = |op: &Operator| (op.name.trim_start_matches("com.microsoft."), op.limits);
    let mut operators = Vec::from_iter(operators.map(row));
    operators.sort_unstable();
    let (whole, limited): (Vec<_>, Vec<_>) = operators.into_iter().partition(|op| op.1.is_empty());
    let lines = whole.chunks(6).map(|line| Vec::from_iter(line.iter().map(|op| op.0)).join(", "));
    let rows = String::from_iter(limited.iter().map(|op| format!("| {} | {} |\n", op.0, op.1)));
    let names = lines.collect::<Vec<_>>().join(",\n");
    format!("{names}.\n\n{heading}| Operator | Not supported |\n|---|---|\n{rows}")
}

fn page() -> String {
    let is_standard = |operator: &&Operator| {
        !operator.name.contains('.') && microsoft::operators().all(|op| op.name != operator.name)
    };
    let standard = listing(super::all().filter(is_standard), "## With limits\n\n");
    format!("{HEAD}\n{standard}\n{MICROSOFT}\n{}", listing(microsoft::operators(), ""))
}

#[test]
fn the_manual_lists_the_operators_that_there_are() {
    if std::env::var_os("VKILN_WRITE_DOCS").is_some() {
        std::fs::write(PATH, page()).unwrap();
    }
    let written = std::fs::read_to_string(PATH).unwrap().replace("\r\n", "\n");
    assert!(written == page(), "{PATH} is not current; its head says how to write it");
}

#[test]
fn no_operator_is_listed_twice() {
    let mut seen = std::collections::HashSet::new();
    super::all().for_each(|operator| assert!(seen.insert(operator.name), "{}", operator.name));
}
