use crate::run::{command, finish, selected_adapter, trace_events, vkiln};

#[test]
fn json_has_the_chosen_cases_with_right_results() {
    let adapter = selected_adapter(|command| command);
    let report = vkiln(&["bench", "chain,load,matmul-f16", "--json"]).exits(0).json();
    assert_eq!(report["device"], adapter["name"]);
    let limits =
        [("dispatch-chain", 1e-4), ("download", 0.0), ("matmul-f16", 5e-3), ("upload", 0.0)];
    assert_eq!(report["cases"].as_object().unwrap().len(), limits.len(), "{report}");
    for (name, limit) in limits {
        let case = &report["cases"][name];
        assert!(case["seconds"].as_f64().unwrap() > 0.0, "{name}: {case}");
        assert!(case["error"].as_f64().unwrap() <= limit, "{name}: {case}");
        assert_eq!(case["driver_allocations"], 0, "{name}: {case}");
        assert_eq!(case["shrunk"] == true, adapter["kind"] == "software", "{name}: {case}");
    }
    // Rounding the result to f16 has to show, or the error is not being measured.
    assert!(report["cases"]["matmul-f16"]["error"].as_f64().unwrap() > 1e-5);
}

#[test]
fn text_has_a_row_for_each_case_and_then_the_profile() {
    let text = vkiln(&["bench", "sum", "--profile"]).exits(0).stdout;
    let line = |start| text.lines().position(|line| line.starts_with(start)).expect(&text);
    assert!(line("case ") < line("sum-f32 ") && line("sum-f32 ") < line("kernel "), "{text}");
    assert!(line("kernel ") < line("sum ") && text.contains("GB/s"), "{text}");
}

#[test]
fn profile_and_trace_leave_stdout_to_the_json() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let run = finish(command(&["bench", "add-f32", "--json", "--profile", "--trace"]).arg(&path));
    let run = run.exits(0);
    assert!(run.json()["cases"]["add-f32"].is_object());
    assert!(run.stderr.lines().any(|line| line.starts_with("add ")), "{}", run.stderr);

    let events = trace_events(&path);
    let adds: Vec<_> = events.iter().filter(|event| event["name"] == "add").collect();
    assert!(adds.len() >= 10, "{} adds", adds.len());
    assert!(adds.iter().all(|add| add["args"]["label"] == "add-f32"));
    assert!(adds.iter().any(|add| add["dur"].as_f64().unwrap() > 0.0));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "a temporary file is left");
}

#[test]
fn a_field_s_outputs_and_gradients_are_checked() {
    let report = vkiln(&["bench", "field-train-2d", "--json"]).exits(0).json();
    let error = report["cases"]["field-train-2d"]["error"].as_f64().unwrap();
    assert!((1e-5..5e-3).contains(&error), "{report}");
}

#[test]
fn a_photo_s_file_is_decoded_and_compared() {
    let report = vkiln(&["bench", "jpeg-224", "--json"]).exits(0).json();
    let case = &report["cases"]["jpeg-224"];
    assert!((1e-3..5e-2).contains(&case["error"].as_f64().unwrap()), "{report}");
    assert_eq!(case["driver_allocations"], 0, "{report}");
}
