//! Keeps the manual's list of operators equal to the tables.

const PATH: &str = "docs/onnx-operators.md";
const HEAD: &str = "# ONNX operators

The engine runs these, from opset 7 on, and in older opsets those that meant the same then.
A test writes this page from the code: `VKILN_WRITE_DOCS=1 cargo test --lib engine::ops::manual`.
";

fn page() -> String {
    let mut operators: Vec<_> =
        super::all().filter(|operator| !operator.name.contains('.')).collect();
    operators.sort_by_key(|operator| operator.name);
    let (whole, limited): (Vec<&super::Operator>, Vec<_>) =
        operators.iter().partition(|operator| operator.limits.is_empty());
    let lines =
        whole.chunks(6).map(|line| Vec::from_iter(line.iter().map(|op| op.name)).join(", "));
    let rows: String =
        limited.iter().map(|op| format!("| {} | {} |\n", op.name, op.limits)).collect();
    let names = lines.collect::<Vec<_>>().join(",\n");
    format!("{HEAD}\n{names}.\n\n## With limits\n\n| Operator | Not supported |\n|---|---|\n{rows}")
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
