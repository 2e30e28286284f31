//! Runs the cases on the device that `vkiln::context` picks.

use std::io::Write;

use vkiln::{AdapterKind, Features};
use vkiln_selftest::{Selection, Skipped, Suite};

/// Every case either passes or is skipped. Returns how many were skipped.
fn check(mut selection: Selection) -> usize {
    let (context, selected) = (vkiln::context().unwrap(), selection.count());
    let (mut passed, mut skipped, mut failures) = (0, 0, Vec::new());
    for Skipped { variant, count, reason } in selection.drop_skipped(context.adapter(), false) {
        #[allow(clippy::explicit_write, reason = "the test harness would swallow `eprintln!`")]
        writeln!(std::io::stderr(), "skipped {count} cases of {variant}: {reason}").unwrap();
        skipped += count;
    }
    for report in selection.run(context.adapter(), false, &|_| ()) {
        let report = report.unwrap();
        passed += report.passed;
        failures.extend(report.failures.iter().map(|(name, why)| format!("{name}: {why}")));
    }
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
    assert!(passed > 0 && passed + skipped == selected, "{passed} + {skipped} of {selected}");
    skipped
}

#[test]
fn a_sample_of_each_family_passes() {
    check(Suite::new().sample());
}

#[test]
#[ignore = "lavapipe compiles for up to half an hour; `make selftest` runs it"]
fn every_case_passes() {
    let skipped = check(Suite::new().select(|_| true));
    let context = vkiln::context().unwrap();
    let has_matrices = context.adapter().features().contains(Features::COOPERATIVE_MATRIX);
    assert_eq!(skipped == 0, has_matrices && context.adapter().kind() != AdapterKind::Software);
}
