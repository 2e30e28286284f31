//! GGUF files that are split, damaged or not supported.

use std::fs;
use std::time::{Duration, Instant};

use vkiln::{Adapter, Context, ContextConfig, DType};
use vkiln_llm::{Checkpoint, Error, LoadOptions, Message, Result, Session};

use crate::decoding::reference;
use crate::tiny::{Tiny, WIDTH};
use crate::{assert_near, load, open};

#[test]
fn what_is_not_supported_is_named() {
    type Change = fn(&mut Tiny);
    let cases: [(Change, &str); 16] = [
        (|t| _ = t.text("general.architecture", "gemma3"), "its architecture is \"gemma3\""),
        (|t| _ = t.text("tokenizer.ggml.pre", "falcon"), "its pre-tokenizer is \"falcon\""),
        (|t| _ = t.metadata.remove("tokenizer.ggml.pre"), "it has no tokenizer.ggml.pre"),
        (|t| _ = t.text("tokenizer.ggml.model", "no_vocab"), "its tokenizer is \"no_vocab\""),
        (|t| _ = t.number("tokenizer.ggml.eos_token_id", 999), "its eos token is 999"),
        (
            |t| t.tensors.get_mut("output.weight").unwrap().kind = 10,
            "\"output.weight\" has the type Q2_K",
        ),
        (|t| t.tensors.get_mut("output.weight").unwrap().kind = 12, "cannot be [258, 32] in"),
        (|t| _ = t.number("llama.expert_count", 8), "a mixture of experts"),
        (
            |t| _ = t.number("llama.logit_scale", 8),
            "\"llama.logit_scale\", which may change its results",
        ),
        (|t| _ = t.text("llama.rope.scaling.type", "longrope"), "its RoPE scaling is \"longrope\""),
        (|t| _ = t.tensor("blk.0.ffn_up.bias", &[64]), "the tensor \"blk.0.ffn_up.bias\""),
        (|t| _ = t.tensors.remove("blk.1.attn_k.weight"), "it has no tensor blk.1.attn_k.weight"),
        (
            |t| _ = t.tensor("output_norm.weight", &[WIDTH + 1]),
            "is [33], and its sizes make it [32]",
        ),
        (|t| _ = t.number("llama.block_count", u32::MAX), "cannot have 4294967295 layers"),
        (|t| _ = t.number("llama.attention.head_count", 0), "cannot have 0 heads"),
        (
            |t| _ = t.text("llama.context_length", "long"),
            "its llama.context_length is not one count",
        ),
    ];
    for (change, message) in cases {
        let mut tiny = Tiny::new(8);
        change(&mut tiny);
        let error =
            open(&tiny).and_then(|checkpoint| checkpoint.tokenizer()).unwrap_err().to_string();
        assert!(error.contains(message) && error.contains("tiny.gguf"), "{error}");
    }
}

#[test]
fn a_file_that_is_cut_or_something_else_says_so() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), Tiny::new(8).bytes().concat());
    let with = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let cases = [
        (Vec::new(), "it is not a GGUF file"),
        (whole[..1000].into(), "it is cut short"),
        (whole[..whole.len() - 40].into(), "it is cut short: the tensor"),
        (with(4, &[0, 0, 0, 3]), "big-endian"),
        (with(4, &[4]), "version 4"),
        (with(8, &[0xff; 8]), "it claims 18446744073709551615 tensors"),
        (with(24, &[0xff; 4]), "it claims 4294967295 bytes of text"),
        (b"version https://git-lfs.github.com/spec/v1".into(), "Git LFS"),
    ];
    for (bytes, message) in cases {
        fs::write(folder.path().join("a.gguf"), bytes).unwrap();
        let error = Checkpoint::open(folder.path().join("a.gguf"), |_| {}).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(
        Checkpoint::open(folder.path().join("b.gguf"), |_| {})
            .unwrap_err()
            .to_string()
            .contains("there is no such file")
    );
}

#[test]
fn no_damage_to_a_header_makes_the_reader_panic_or_take_long() {
    let (folder, [header, data], mut random) =
        (tempfile::tempdir().unwrap(), Tiny::new(8).bytes(), fastrand::Rng::with_seed(20));
    let (path, mut opened) = (folder.path().join("a.gguf"), 0);
    for round in 0..1500 {
        let mut bytes = [&header[..], &data].concat();
        for _ in 0..random.usize(1..4) {
            let (at, len) = (random.usize(..header.len()), [1, 1, 4, 8][random.usize(..4)]);
            bytes[at..at + len].fill([0, 1, 0x7f, 0xff, random.u8(..)][random.usize(..5)]);
        }
        bytes.truncate(if round % 10 == 0 { random.usize(..bytes.len()) } else { usize::MAX });
        fs::write(&path, bytes).unwrap();
        let start = Instant::now();
        if let Ok(tokenizer) =
            Checkpoint::open(&path, |_| {}).and_then(|checkpoint| checkpoint.tokenizer())
        {
            let tokens =
                tokenizer.encode_chat(&[Message::new("user", "né 🦙")]).unwrap_or_default();
            opened += usize::from(tokenizer.decode(&tokens).is_ok());
        }
        assert!(start.elapsed() < Duration::from_secs(10), "round {round}");
    }
    assert!((1..1500).contains(&opened), "{opened}");
}

#[test]
fn a_split_file_opens_by_any_part_and_a_missing_one_is_named() -> Result<()> {
    let (folder, whole) = (tempfile::tempdir().unwrap(), Tiny::new(8));
    let mut first = whole.clone();
    let mut second =
        Tiny { metadata: Default::default(), tensors: first.tensors.split_off("blk.1") };
    let save = |part: &mut Tiny, number| {
        part.number("split.count", 2)
            .number("split.no", number)
            .save(folder.path(), &format!("m-0000{}-of-00002.gguf", number + 1))
    };
    let paths = [save(&mut first, 0), save(&mut second, 1)];
    for path in &paths {
        let model = load(&Checkpoint::open(path, |_| {})?, DType::F32)?;
        assert_near(
            &Session::new(&model, 1, 0)?.prefill(0, &[7])?,
            &reference(&whole, &[7], 8)[0],
            1e-4,
        );
    }
    fs::remove_file(&paths[1]).unwrap();
    assert!(
        Checkpoint::open(&paths[0], |_| {})
            .unwrap_err()
            .to_string()
            .contains("m-00002-of-00002.gguf")
    );
    Ok(())
}

#[test]
fn a_model_that_does_not_fit_is_refused_before_it_is_read() -> Result<()> {
    let context =
        Context::new(&Adapter::preferred()?, ContextConfig::default().memory_limit(1 << 20))?;
    let mut tiny = Tiny::new(8);
    tiny.tensor("token_embd.weight", &[20_000, WIDTH]).tensors.remove("output.weight");
    let outcome =
        open(&tiny)?.load(&context, LoadOptions::new(), |_| panic!("nothing is to be read"));
    assert!(matches!(outcome, Err(Error::TooLarge { .. })), "{outcome:?}");
    Ok(())
}
