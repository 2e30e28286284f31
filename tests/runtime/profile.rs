//! Profiles: their entries, table and trace.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use vkiln::{Buffer, ContextConfig, Error, Profile, ProfileEntry};

use crate::fixtures::{assert_invalid, increase, plain, private, shader, skip, spirv};

const HOSTILE: &str = "a\"b\\c\n\r\t\0\u{1b}[2J\u{202e}\u{2028}{}%s</script>é🦀";

/// Three dispatches of a kernel called `name`, the middle one under two labels, and then a copy.
fn sample(name: &str) -> Profile {
    let context = plain();
    let kernel = shader(name, spirv!("increase")).output_tile([2]).build().unwrap();
    let [items, copy] = [(); 2].map(|()| Buffer::<u32>::zeros(&context, 1000).unwrap());
    let run = || kernel.dispatch([999]).output(&items).push(&1u32).enqueue().unwrap();
    run();
    context.start_profiling().unwrap();
    run();
    let labels = (vkiln::label("outer"), vkiln::label(name));
    run();
    drop(labels);
    run();
    copy.copy_from(&items).unwrap();
    context.stop_profiling().unwrap()
}

#[test]
fn entries_hold_names_sizes_and_labels() {
    let profile = sample("step");
    let describe = |e: &'_ ProfileEntry| {
        (e.name().to_owned(), e.label().map(str::to_owned), e.global_size(), e.local_size())
    };
    let step = |label| ("step".to_owned(), label, Some([500, 1, 1]), Some([16, 1, 1]));
    assert_eq!(
        profile.entries().iter().map(describe).collect::<Vec<_>>(),
        [
            step(None),
            step(Some("outer/step".into())),
            step(None),
            ("copy".into(), None, None, None)
        ]
    );
}

#[test]
fn times_add_up_and_fit_in_the_time_that_passed() {
    let start = Instant::now();
    let profile = sample("step");
    let Some(total) = profile.total_duration() else { return skip("the queue has no timestamps") };
    assert!(Duration::ZERO < total && total < start.elapsed(), "{total:?}");
    assert_eq!(
        profile.entries().iter().map(ProfileEntry::duration).sum::<Option<_>>(),
        Some(total)
    );
    assert_eq!(profile.entries()[0].start(), Some(Duration::ZERO));
    assert!(profile.entries()[3].start().unwrap() < start.elapsed());
    assert!(profile.totals().is_sorted_by(|a, b| a.duration >= b.duration));
}

#[test]
fn the_table_has_one_line_for_each_kernel_whatever_its_name() {
    for name in ["step", HOSTILE, &"long".repeat(20_000)] {
        let table = sample(name).to_string();
        let lines: Vec<Vec<_>> = table.lines().map(|l| l.split_whitespace().collect()).collect();
        assert_eq!(lines.len(), 4, "{table}");
        assert_eq!(lines[0][..2], ["kernel", "count"]);
        assert!(lines.iter().any(|line| line[0].starts_with(&name[..1]) && line[1] == "3"));
        assert!(lines.iter().any(|line| line[..2] == ["copy", "1"]));
        assert_eq!(lines[3][..2], ["total", "4"]);
        assert!(!table.contains(['\r', '\t', '\0', '\u{1b}', '\u{202e}', '\u{2028}']), "{table:?}");
    }
}

#[test]
fn the_trace_is_json_in_which_names_stay_text() {
    let (profile, folder) = (sample(HOSTILE), tempfile::tempdir().unwrap());
    let path = folder.path().join("trace.json");
    profile.save_chrome_trace(&path).unwrap();
    let unwritable = profile.save_chrome_trace(path.join("below a file"));
    assert!(matches!(unwritable, Err(Error::Io { .. })), "{unwritable:?}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);

    let trace: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let Some(duration) = profile.entries()[1].duration() else {
        return skip("the queue has no timestamps");
    };
    let events = trace["traceEvents"].as_array().unwrap();
    let spans: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
    assert_eq!(spans.len(), 4);
    assert_eq!(spans[1]["name"], HOSTILE);
    assert_eq!(
        spans[1]["args"],
        json!({"global": [500, 1, 1], "local": [16, 1, 1], "label": format!("outer/{HOSTILE}")})
    );
    assert_eq!((spans[1]["dur"].as_f64().unwrap() * 1e3).round(), duration.as_nanos() as f64);
}

#[test]
fn the_newest_entries_are_kept_and_all_are_counted() {
    let (context, kernel) = (private(ContextConfig::default().profile_capacity(3)), increase());
    let items = Buffer::<u32>::zeros(&context, 50).unwrap();
    context.start_profiling().unwrap();
    for len in 1..=50 {
        kernel.dispatch([len]).output(&items).push(&1u32).enqueue().unwrap();
    }
    let profile = context.stop_profiling().unwrap();
    let widths: Vec<_> = profile.entries().iter().map(|e| e.global_size().unwrap()[0]).collect();
    assert_eq!((widths, profile.totals()[0].count), (vec![48, 49, 50], 50));
}

#[test]
fn starts_and_stops_must_alternate_and_a_profile_may_be_empty() {
    let context = plain();
    assert_invalid(context.stop_profiling(), "was not called");
    context.start_profiling().unwrap();
    assert_invalid(context.start_profiling(), "already");
    let profile = context.stop_profiling().unwrap();
    assert_eq!(profile.total_duration(), Some(Duration::ZERO));
    assert!(!profile.to_string().contains("NaN"), "{profile}");
    assert!(serde_json::from_str::<Value>(&profile.to_chrome_trace()).is_ok());
}
