use crate::folder::{Folder, assert_has, npy};
use crate::onnx::*;
use crate::run::trace_events;

/// With add.onnx, which adds `x`, an `f32[n, 3]`, to `k`, an `i64[n, 1]`.
fn with_model() -> Folder {
    let folder = Folder::empty();
    let cast = node("Cast", &["k"], "f").attribute("to", proto().int(3, F32));
    let inputs = [port("x", F32, &[-1, 3]), port("k", I64, &[-1, 1])];
    folder.put("add.onnx", model(graph(&inputs, &[cast, node("Add", &["x", "f"], "y")], &["y"])));
    folder
}

#[test]
fn run_reads_arrays_as_numpy_writes_them() {
    let folder = with_model();
    let rows = [1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_le_bytes);
    let columns = [1f64, 4.0, 2.0, 5.0, 3.0, 6.0].map(f64::to_be_bytes);
    let (wide, narrow) = ([10i64, -10].map(i64::to_le_bytes), [10, -10].map(i32::to_be_bytes));
    let cases = [
        (1, ("<f4", "False", rows.as_flattened()), ("<i8", wide.as_flattened())),
        (2, (">f8", "True", columns.as_flattened()), (">i4", narrow.as_flattened())),
        (3, ("<f4", "False", rows.as_flattened()), ("|i1", &[10, 246])),
    ];
    for (version, x, k) in cases {
        folder.put("x=1.npy", npy(version, x.0, x.1, "(2, 3)", x.2));
        folder.put("k.npy", npy(version, k.0, "False", "(2, 1)", k.1));
        let line = "run add.onnx --input x=x=1.npy --input k=k.npy --runs 3 --output";
        let stdout = folder.vkiln(&format!("{line} {version}")).exits(0).stdout;
        assert_has(&stdout, &["output y: f32[2, 3]", "median", "99th percentile", "runs: 3"]);
        let expected = (vec![2, 3], vec![11.0, 12.0, 13.0, -6.0, -5.0, -4.0]);
        assert_eq!(folder.floats(&format!("{version}/y.npy")), expected);
    }
}

#[test]
fn run_makes_up_missing_inputs_and_profiles() {
    let folder = with_model();
    let line = "run add.onnx --shape x=50x3 --runs 1 --output out --profile --trace trace.json";
    assert_has(&folder.vkiln(line).exits(0).stdout, &["input k: i64[50, 1]", "GPU ms"]);
    let sums = folder.floats("out/y.npy").1;
    assert!(sums.iter().all(|sum| (0.0..=2.0).contains(sum)) && sums.iter().any(|&sum| sum > 1.0));
    assert!(!trace_events(&folder.0.path().join("trace.json")).is_empty());
}

#[test]
fn run_names_what_is_wrong_with_an_input() {
    let folder = with_model();
    let files = [
        (npy(1, "<f4", "False", "(1, 1)", &[0; 4]), "i64 is needed"),
        (npy(1, "<u8", "False", "(1, 1)", &[255; 8]), "which i64 cannot"),
        (npy(1, "|O", "False", "(1, 1)", &[]), "i64 is needed"),
        (npy(1, "<i8", "False", "(1, 2)", &[0; 16]), "has to be i64[n, 1]"),
        (npy(1, "<i8", "False", "(1000000000, 1)", &[0; 8]), "it has 8"),
        (npy(1, "<i8", "False", "(4294967296, 4294967296)", &[]), "absurd"),
        (npy(1, "<i8", "False", &"(".repeat(99), &[]), "header"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), "header"),
        (b"1, 2, 3".into(), "not a .npy"),
    ];
    for (bytes, words) in files {
        folder.put("k.npy", bytes);
        folder.vkiln("run add.onnx --input k=k.npy").refuses(1, &[words]);
    }
    folder.vkiln("run add.onnx --input z=k.npy").refuses(1, &["no input \"z\"", "\"x\""]);
    folder.vkiln("run add.onnx --input k=none.npy").refuses(1, &["none.npy"]);
    folder.vkiln("run add.onnx --shape x=99999999999x3").refuses(1, &["input \"x\""]);
    folder.vkiln("run add.onnx --shape x=1x3 --shape x=2x3").refuses(2, &["twice"]);
    folder.vkiln("run add.onnx --shape x=1,3").refuses(2, &["NAME=SIZE"]);
    folder.vkiln("run none.onnx").refuses(1, &["none.onnx"]);
}

#[test]
fn outputs_stay_in_their_folder() {
    let (folder, names) = (with_model(), ["/a/../b:0", "../y", "y", "Y"]);
    let nodes = names.map(|name| node("Identity", &["x"], name));
    folder.put("add.onnx", model(graph(&[port("x", F32, &[])], &nodes, &names)));
    folder.vkiln("run add.onnx --runs 1 --output out").exits(0);
    assert_eq!(folder.list("."), ["add.onnx", "out"]);
    assert_eq!(folder.list("out"), ["Y-2.npy", "___y.npy", "_a____b_0.npy", "y.npy"]);
}

#[test]
fn a_plan_runs_as_its_model_does() {
    let folder = with_model();
    folder.vkiln("build add.onnx -o add.plan").exits(0);
    for kind in ["onnx", "plan"] {
        folder.vkiln(&format!("run add.{kind} --shape x=4x3 --runs 1 --output {kind}")).exits(0);
    }
    assert_eq!(folder.floats("onnx/y.npy"), folder.floats("plan/y.npy"));
    assert_has(
        &folder.vkiln("inspect add.plan").exits(0).stdout,
        &["k: i64[n, 1]", "unsupported: none"],
    );
    folder.vkiln("run add.plan --fp16").refuses(2, &["without --fp16"]);
    for taken in ["add.onnx", "onnx/y.npy"] {
        folder.vkiln(&format!("build add.onnx -o {taken}")).refuses(2, &["not replaced"]);
    }
    folder.vkiln("build add.onnx -o add.plan --fp16").exits(0);
    folder.vkiln("build add.plan -o again.plan").refuses(1, &["is a plan"]);
    assert_eq!(folder.list("."), ["add.onnx", "add.plan", "onnx", "plan"]);
}

#[test]
fn an_overflow_fails_and_the_options_find_and_mend_it() {
    let folder = Folder::empty();
    let nodes = [node("MatMul", &["x", "up"], "large"), node("MatMul", &["large", "down"], "y")];
    let weights = [("up", 256.0), ("down", 1.0 / 256.0)];
    let graph =
        weights.iter().fold(graph(&[port("x", F32, &[1, 1])], &nodes, &["y"]), |graph, w| {
            graph.initializer(floats(w.0, &[1, 1], &[w.1]))
        });
    folder.put("m.onnx", model(graph));
    folder.put("x.npy", npy(1, "<f4", "False", "(1, 1)", &512f32.to_le_bytes()));
    let run = |line: &str| folder.vkiln(&format!("run --input x=x.npy --runs 1 -o out {line}"));
    run("m.onnx --fp16").refuses(1, &["\"large\"", "--keep-f32", "--bf16"]);
    let stdout = run("m.onnx --fp16 --compare").exits(1).stdout;
    assert_has(&stdout, &["error of y against f32: inf", "departs: MatMul (node \"large\")"]);
    assert!(folder.list("out").is_empty());

    folder.vkiln("build m.onnx -o m.plan --fp16 --keep-f32 large").exits(0);
    for line in ["m.onnx --bf16", "m.onnx --fp16 --keep-f32 l*", "m.plan --fp16"] {
        run(line).exits(0);
        assert_eq!(folder.floats("out/y.npy").1, [512.0]);
    }
    assert_has(&run("m.onnx --bf16 --compare").exits(0).stdout, &["no node departs"]);
    run("m.onnx --fp16 --keep-f32 small").refuses(1, &["no node \"small\""]);
    for wrong in ["m.onnx --fp16 --bf16", "m.plan --bf16", "m.plan --fp16 --keep-f32 y"] {
        run(wrong).exits(2);
    }
    run("m.plan --fp16 --compare").refuses(2, &["needs the ONNX model"]);
}

#[test]
fn inspect_needs_no_device_and_no_support() {
    let folder = with_model();
    let nodes = [node("Bake", &["x"], "t").with(3, "oven"), node("Neg", &["d"], "y")];
    folder.put(
        "odd.onnx",
        model(graph(&[port("x", F32, &[-1]), port("d", DOUBLE, &[])], &nodes, &["y"])),
    );
    let stdout = folder.vkiln("inspect odd.onnx --device 99").exits(0).stdout;
    assert_has(&stdout, &["x: f32[n]", "1 Neg (opset 17)", "\"oven\"", "\"d\": the type double"]);
}

#[test]
fn each_operator_that_is_missing_gets_a_line() {
    let folder = with_model();
    let nodes = [node("Bake", &["x"], "a\n"), node("Bake", &["x"], "b"), node("Fry", &["b"], "y")];
    folder.put("odd.onnx", model(graph(&[port("x", F32, &[-1])], &nodes, &["y"])));
    let lines =
        ["2 reasons\n  Bake (node \"a\\n\", opset 17) and 1 more: ", "unknown\n  Fry (node"];
    folder.vkiln("run odd.onnx").refuses(1, &lines);
}

#[test]
fn check_counts_passes_failures_and_skips() {
    let folder = with_model();
    let case = |name: &str, op, expected: Proto| {
        let nodes = [node(op, &["x"], "y")];
        folder.put(
            &format!("{name}/model.onnx"),
            model(graph(&[port("x", F32, &[2])], &nodes, &["y"])),
        );
        folder
            .put(&format!("{name}/test_data_set_0/input_0.pb"), floats("", &[2], &[1.0, f32::NAN]));
        folder.put(&format!("{name}/test_data_set_0/output_0.pb"), expected);
    };
    let near = |value| floats("", &[2], &[value, f32::NAN]);
    case("right", "Neg", near(-1.0005));
    case("loose", "Neg", near(-1.01));
    folder.put("loose/data.json", r#"{"rtol": 0.1}"#);
    case("unknown", "Bake", near(0.0));
    case("off", "Neg", near(-1.01));
    case("infinite", "Neg", near(f32::INFINITY));
    case("shape", "Neg", floats("", &[1, 2], &[-1.0, f32::NAN]));
    case("cut", "Neg", near(-1.0));
    folder.put("cut/model.onnx", [8]);

    let stdout = folder.vkiln("check .").exits(1).stdout;
    let failures = ["off", "infinite", "shape", "cut"].map(|name| format!("FAILED {name}: "));
    assert_has(&stdout, &failures.each_ref().map(String::as_str));
    assert_has(&stdout, &["skipped unknown: Bake"]);
    assert!(stdout.ends_with("\n2 passed, 4 failed, 1 skipped\n"), "{stdout}");
    assert!(
        folder
            .vkiln("check right unknown")
            .exits(0)
            .stdout
            .ends_with("1 passed, 0 failed, 1 skipped\n")
    );
    folder.vkiln("check right/test_data_set_0").refuses(1, &["model.onnx"]);
}
