use crate::run::{command, finish, is_software, selected_adapter, vkiln};

#[test]
fn help_and_version_go_to_stdout() {
    let help = vkiln(&["--help"]).exits(0).stdout;
    assert!(["info", "selftest", "bench", "--device"].iter().all(|w| help.contains(w)), "{help}");
    let version = vkiln(&["--version"]).exits(0).stdout;
    assert_eq!(version.trim_end(), concat!("vkiln ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn wrong_usage_exits_with_2() {
    vkiln(&[]).refuses(2, &["Usage"]);
    vkiln(&["bake"]).refuses(2, &["bake"]);
    vkiln(&["info", "--profile"]).refuses(2, &["--profile"]);
    vkiln(&["bench", "--trace"]).refuses(2, &["--trace"]);
    vkiln(&["bench", "add", "sum"]).refuses(2, &["sum"]);
}

#[test]
fn a_filter_without_a_match_lists_the_names() {
    vkiln(&["bench", "nope,nil"]).refuses(2, &["no case matches", "dispatch-chain", "matmul-f32"]);
    vkiln(&["selftest", "nope"]).refuses(2, &["no case matches", "minimal", "layer-norm"]);
}

#[test]
fn an_unknown_device_lists_the_known_ones() {
    let adapter = selected_adapter(|command| command);
    let words = ["none matches", adapter["name"].as_str().unwrap()];
    vkiln(&["--device", "99", "info"]).refuses(2, &words);
    vkiln(&["selftest", "--device", "no such card"]).refuses(2, &words);
    finish(command(&["bench"]).env("VKILN_DEVICE", "no such card")).refuses(2, &words);
}

#[test]
fn a_software_device_is_warned_of_once() {
    let expected = usize::from(is_software());
    for arguments in [["selftest", "copy/zeros,gather/2-byte/f16-rows"], ["bench", "round-trip"]] {
        let stderr = vkiln(&arguments).exits(0).stderr;
        assert_eq!(stderr.matches("is a software device").count(), expected, "{stderr}");
    }
}

#[test]
fn a_closed_stdout_ends_the_program_quietly() {
    for arguments in [&["info"][..], &["selftest", "--list"], &["selftest"], &["bench"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let stderr = finish(command(arguments).stdout(writer)).exits(1).stderr;
        assert!(stderr.lines().all(|line| line.starts_with("warning: ")), "{stderr}");
    }
}

#[test]
fn a_trace_that_cannot_be_written_stops_the_work_early() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("missing").join("trace.json");
    for subcommand in ["bench", "selftest"] {
        let run = finish(command(&[subcommand, "--trace"]).arg(&path));
        run.refuses(1, &["cannot write", "trace.json"]);
    }
}
