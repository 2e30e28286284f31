//! `generate` and `bench` on a small random model.

use std::io::Write;
use std::process::Stdio;

use crate::folder::{Folder, assert_has};
use crate::tiny::Tiny;

fn with_model(context_len: u32) -> Folder {
    let folder = Folder::empty();
    Tiny::new(context_len).save(&folder.path(""), "tiny.gguf");
    folder
}

#[test]
fn a_seed_fixes_the_text_and_a_chat_line_is_a_prompt() {
    let (folder, line) = (with_model(64), "generate tiny.gguf --tokens 6 --seed 3");
    let answer = folder.vkiln(&format!("{line} --prompt hé")).exits(0);
    assert_has(&answer.stderr, &["prompt: ", "tokens/s"]);
    let mut chat = folder
        .command(line)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    chat.stdin.take().unwrap().write_all("\u{feff}hé\r\n\n".as_bytes()).unwrap();
    assert_eq!(String::from_utf8(chat.wait_with_output().unwrap().stdout).unwrap(), answer.stdout);
    assert!(answer.stdout.len() > 1 && !answer.stdout.contains('\u{1b}'), "{:?}", answer.stdout);
}

#[test]
fn bad_models_and_arguments_are_refused() {
    let folder = with_model(8);
    folder.vkiln("generate tiny.gguf --raw --prompt 0123456789").refuses(1, &["10", "context"]);
    folder.vkiln("generate tiny.gguf --prompt a --top-p 2").refuses(2, &["top"]);
    folder.put("cut.gguf", &folder.read("tiny.gguf")[..9000]);
    folder.vkiln("generate cut.gguf --prompt a").refuses(1, &["cut.gguf"]);
    folder.vkiln("bench cut.gguf").refuses(1, &["cut.gguf"]);
}

#[test]
fn the_benchmark_needs_no_tokenizer_and_says_what_does_not_fit() {
    let (folder, mut model) = (Folder::empty(), Tiny::new(128));
    model.metadata.retain(|key, _| !key.starts_with("tokenizer"));
    model.save(&folder.path(""), "tiny.gguf");
    let report = folder.vkiln("bench tiny.gguf --json").exits(0).json();
    for case in ["tg128", "tg128-x8"] {
        assert!(report["cases"][case]["tokens_per_second"].as_f64() > Some(0.0), "{report}");
    }
    assert!(report["skipped"]["tg-deep"].is_string(), "{report}");
}
