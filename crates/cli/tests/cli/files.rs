//! No command destroys a file or loses its work, and no name commands the terminal.

use std::fs;

use crate::folder::{Folder, assert_has, npy};
use crate::onnx::*;
use crate::run::{finish, trace_events};

/// With m.onnx, whose `y` is `x` plus weights in w.bin; y.npy, an `x` for it; and a.pgm.
fn with_inputs() -> Folder {
    let folder = Folder::empty();
    let location = proto().with(1, "location").with(2, "w.bin");
    let weights = tensor("w", F32, &[1]).with(13, location).int(14, 1);
    let sum = graph(&[port("x", F32, &[1])], &[node("Add", &["x", "w"], "y")], &["y"]);
    folder.put("m.onnx", model(sum.initializer(weights)));
    folder.put("w.bin", 2f32.to_le_bytes());
    folder.put("y.npy", npy(1, "<f4", "False", "(1,)", &1f32.to_le_bytes()));
    folder.put("a.pgm", "P2 1 1 255 0\n");
    folder
}

#[test]
fn an_output_that_would_replace_an_input_is_refused_before_any_work() {
    let folder = with_inputs();
    fs::hard_link(folder.path("m.onnx"), folder.path("minilm.onnx")).unwrap();
    folder.put("minilm-1.output.npy", "");
    let contents = || ["m.onnx", "w.bin", "y.npy", "a.pgm"].map(|name| folder.read(name));
    let before = contents();
    for (line, kept) in [
        ("run m.onnx --trace m.onnx", "m.onnx"),
        ("run m.onnx --trace minilm.onnx", "m.onnx"),
        ("run m.onnx --trace ./w.bin", "w.bin"),
        ("run m.onnx --input x=y.npy -o .", "y.npy"),
        ("run m.onnx --input x=y.npy -o new/..", "y.npy"),
        ("run m.onnx --input x=y.npy --trace y.npy", "y.npy"),
        ("run m.onnx -o new --trace new/y.npy", "y.npy"),
        ("bench --models . --trace minilm.onnx", "minilm.onnx"),
        ("bench --models . --trace w.bin", "w.bin"),
        ("jpeg a.pgm -o new --trace a.pgm", "a.pgm"),
    ] {
        // There is no such device, so no work can have begun.
        let run = folder.vkiln(&format!("{line} --device 99"));
        run.refuses(2, &["would overwrite", &format!("{kept}, which is")]);
    }
    folder.vkiln("build m.onnx -o w.bin --device 99").refuses(2, &["not replaced"]);
    assert_eq!(contents(), before);
    assert!(folder.list("new").is_empty());
    assert_has(&folder.vkiln("inspect m.onnx").exits(0).stdout, &["w.bin"]);
}

#[test]
fn a_closed_stdout_costs_no_file() {
    let folder = with_inputs();
    folder.put("f.json", r#"{"network": {"n_neurons": 16, "n_hidden_layers": 1}}"#);
    folder.put("x.npy", npy(1, "<f4", "False", "(1, 2)", &[0; 8]));
    let fit = "field fit a.pgm --config f.json --steps 2 --batch 64 -o a.png --save kept";
    for (line, files) in [
        ("run m.onnx --runs 1 -o out", &["out/y.npy"][..]),
        ("jpeg a.pgm -o out", &["out/a.jpg"]),
        (fit, &["a.png", "kept"]),
        ("field eval --checkpoint kept --input x.npy -o out/z.npy", &["out/z.npy"]),
        ("bench round-trip", &[]),
        ("selftest gather/2-byte/f16-rows", &[]),
    ] {
        for flags in ["--profile", "--profile --trace trace.json"] {
            files.iter().for_each(|name| folder.put(name, ""));
            folder.put("trace.json", "");
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            finish(folder.command(&format!("{line} {flags}")).stdout(writer)).exits(1);
            assert!(files.iter().all(|name| !folder.read(name).is_empty()), "{line} {flags}");
        }
        assert!(!trace_events(&folder.path("trace.json")).is_empty(), "{line}");
    }
}

#[test]
fn outputs_keep_their_names_in_any_script() {
    let (folder, names) = (Folder::empty(), ["出力", "確率", "résumé"]);
    let nodes = names.map(|name| node("Identity", &["x"], name));
    folder.put("m.onnx", model(graph(&[port("x", F32, &[])], &nodes, &names)));
    assert_has(&folder.vkiln("run m.onnx --runs 1 -o out").exits(0).stdout, &["output 出力: f32"]);
    assert_eq!(folder.list("out"), ["résumé.npy", "出力.npy", "確率.npy"]);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;
    use crate::run::send_signal;

    fn make_pipe(folder: &Folder, name: &str) {
        assert!(Command::new("mkfifo").arg(folder.path(name)).status().unwrap().success());
    }

    #[test]
    fn links_stay_links_and_private_files_stay_private() {
        let folder = with_inputs();
        folder.put("store/y.npy", "old");
        fs::set_permissions(folder.path("store/y.npy"), PermissionsExt::from_mode(0o600)).unwrap();
        fs::create_dir(folder.path("out")).unwrap();
        symlink("../store/y.npy", folder.path("out/y.npy")).unwrap();
        symlink("../store/new.plan", folder.path("out/m.plan")).unwrap();
        folder.vkiln("build m.onnx -o out/m.plan").exits(0);
        folder.vkiln("run out/m.plan --input x=y.npy --runs 1 -o out").exits(0);
        assert!(folder.path("out/y.npy").is_symlink() && folder.path("out/m.plan").is_symlink());
        assert_eq!(folder.list("store"), ["new.plan", "y.npy"]);
        assert_eq!(folder.floats("store/y.npy").1, [3.0]);
        let mode = folder.path("store/y.npy").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }

    #[test]
    fn a_link_hides_no_other_file() {
        let folder = with_inputs();
        symlink("m.onnx", folder.path("to-model")).unwrap();
        symlink("out/y.npy", folder.path("to-output")).unwrap();
        symlink("loop", folder.path("loop")).unwrap();
        folder.vkiln("run m.onnx --trace to-model").refuses(2, &["is an input"]);
        folder.vkiln("run to-model --trace m.onnx").refuses(2, &["is an input"]);
        folder.vkiln("run m.onnx -o out --trace to-output").refuses(2, &["another output"]);
        folder.vkiln("run m.onnx --trace loop").refuses(1, &["cannot write loop"]);
    }

    #[test]
    fn pipes_and_devices_are_written_to() {
        let folder = with_inputs();
        make_pipe(&folder, "pipe");
        let pipe = folder.path("pipe");
        let reader = std::thread::spawn(move || trace_events(&pipe));
        folder.vkiln("run m.onnx --runs 1 --trace pipe").exits(0);
        assert!(folder.path("pipe").metadata().unwrap().file_type().is_fifo());
        assert!(!reader.join().unwrap().is_empty());
        // The program's own stdout, through a link of the test's.
        symlink("/dev/stdout", folder.path("screen")).unwrap();
        let stdout = folder.vkiln("run m.onnx --runs 1 --trace screen").exits(0).stdout;
        assert!(stdout.starts_with("{\"traceEvents\""), "{stdout}");
    }

    #[test]
    fn a_file_behind_a_descriptor_loses_nothing() {
        let folder = with_inputs();
        let shell = |script: &str| {
            let program = folder.command("").get_program().to_owned();
            let mut command = Command::new("sh");
            finish(command.args(["-c", script]).arg(program).current_dir(folder.path(".")))
        };
        for (path, number, redirection) in
            [("/dev/stdout", 1, ">>"), ("/dev/stderr", 2, ">"), ("/dev/fd/7", 7, ">")]
        {
            folder.put("log", "");
            let run = shell(&format!(
                "exec {number}{redirection}log; echo before >&{number}; \
                 \"$0\" run m.onnx --runs 1 --trace {path} && echo after >&{number}"
            ))
            .exits(0);
            let log = String::from_utf8(folder.read("log")).unwrap();
            let trace = log.strip_prefix("before\n").and_then(|rest| rest.strip_suffix("after\n"));
            let trace = trace.and_then(|text| Some(&text[text.find('{')?..])).expect(&log);
            assert!(
                serde_json::from_str::<serde_json::Value>(trace).unwrap()["traceEvents"].is_array()
            );
            assert_has(if number == 1 { &run.stderr } else { &run.stdout }, &["y: "]);
        }
        let kept = folder.read("log");
        let refused = |rest| shell(&format!("\"$0\" run m.onnx --device 99 --trace {rest}"));
        refused("/dev/fd/7 7<log").refuses(1, &["cannot write /dev/fd/7"]);
        refused("/dev/fd/7 7>&-").refuses(1, &["cannot write /dev/fd/7"]);
        refused("/dev/stdout >>m.onnx").refuses(2, &["is an input"]);
        assert_eq!(folder.read("log"), kept);
    }

    #[test]
    fn results_stay_out_of_a_file_that_goes_to_stdout() {
        let folder = Folder::empty();
        folder.put("c.json", r#"{"n_input_dims": 1, "encoding": {"otype": "Identity"}}"#);
        folder.put("x.npy", npy(1, "<f4", "False", "(1, 1)", &1f32.to_le_bytes()));
        let line = "field eval --config c.json --input x.npy -o";
        folder.vkiln(&format!("{line} y.npy")).exits(0);
        let piped = folder.command(&format!("{line} /dev/stdout")).output().unwrap();
        assert_eq!(piped.stdout, folder.read("y.npy"));
        assert_has(&String::from_utf8_lossy(&piped.stderr), &["wrote /dev/stdout"]);
    }

    #[test]
    fn a_signal_ends_the_wait_for_a_reader() {
        let folder = with_inputs();
        make_pipe(&folder, "pipe");
        let mut child = folder.command("run m.onnx --runs 1 -o out --trace pipe").spawn().unwrap();
        while !folder.path("out/y.npy").exists() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        send_signal(&child, "TERM");
        assert_eq!(child.wait().unwrap().signal(), Some(15));
    }

    #[test]
    fn an_interrupted_command_leaves_whole_files_only() {
        let folder = Folder::empty();
        let names = Vec::from_iter((0..600).map(|i| format!("{i}.pgm")));
        names.iter().for_each(|name| folder.put(name, "P2 1 1 255 0\n"));
        let mut child =
            folder.command(&format!("jpeg {} -o out", names.join(" "))).spawn().unwrap();
        while !folder.path("out/0.jpg").exists() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        send_signal(&child, "INT");
        assert_eq!(child.wait().unwrap().signal(), Some(2));
        for name in folder.list("out") {
            assert!(name.ends_with(".jpg"), "{name} was left behind");
            assert!(folder.read(&format!("out/{name}")).ends_with(b"\xff\xd9"), "{name} is cut");
        }
    }

    #[test]
    fn no_name_reaches_the_terminal_as_an_escape_code() {
        let (folder, odd) = (with_inputs(), "e\x1b]0;t\x07\u{9b}2J\u{202e}\r\nforged");
        let port = named(odd).with(2, {
            let shape = proto().with(1, proto().with(2, odd));
            proto().with(1, proto().int(1, F32).with(2, shape))
        });
        let unknown = model(graph(&[port], &[node(odd, &[odd], "y").with(3, odd)], &["y"]));
        folder.put(&format!("{odd}/model.onnx"), unknown);
        folder.put(&format!("{odd}.json"), r#"{"n_input_dims": 1, "encoding": {}, "colour": 1}"#);
        for line in [
            format!("jpeg {odd}.png -o out"),
            format!("jpeg a.pgm -o {odd}"),
            format!("run m.onnx --runs 1 -o {odd}"),
            format!("run {odd}/model.onnx"),
            format!("build m.onnx -o {odd}.plan"),
            format!("inspect {odd}/model.onnx"),
            format!("inspect {odd}.none"),
            format!("check {odd}"),
            format!("field eval --config {odd}.json --input {odd}.npy -o z.npy"),
            format!("info --device {odd}"),
            format!("info {odd}"),
        ] {
            let run = folder.vkiln(&line);
            let text = run.stdout + &run.stderr;
            assert!(text.contains("forged"), "{line:?} names nothing: {text:?}");
            assert!(!text.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}', '\r']), "{text:?}");
            // A usage message has lines of its own, from which an argument's cannot be told.
            assert!(!text.contains("\nforged") || text.contains("Usage:"), "{text:?}");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_plan_is_appended_to_whatever_stdout_holds() {
    let folder = with_inputs();
    folder.put("log", "earlier\n");
    let log = fs::File::options().append(true).open(folder.path("log")).unwrap();
    finish(folder.command("build m.onnx -o /dev/stdout").stdout(log)).exits(0);
    assert!(folder.read("log").starts_with(b"earlier\n\x89VKILN"));
}
