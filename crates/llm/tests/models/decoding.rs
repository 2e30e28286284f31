//! Prefill and decoding against a plain decoder on the host.

use vkiln::DType::{F16, F32};
use vkiln::{Quantization, Sampling};
use vkiln_llm::{Error, GenerateOptions, LoadOptions, Result, Session, Stop};

use crate::tiny::{HEAD_DIM, LAYERS, Tiny, WIDTH};
use crate::{assert_near, load, open, tokens};

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The logits after each token, where each sees so many as the `window`.
pub fn reference(tiny: &Tiny, tokens: &[u32], window: usize) -> Vec<Vec<f32>> {
    let weights = |name: &str| &tiny.tensors[&format!("{name}.weight")].values;
    let times = |x: &[f32], name: &str| {
        Vec::from_iter(weights(name).chunks(x.len()).map(|row| dot(row, x)))
    };
    let normed = |x: &[f32], name: &str| {
        let scale = (dot(x, x) / WIDTH as f32 + 1e-5).sqrt().recip();
        Vec::from_iter(x.iter().zip(weights(name)).map(|(x, weight)| x * scale * weight))
    };
    let mut caches = vec![Vec::<[Vec<f32>; 2]>::new(); LAYERS];
    let step = |(position, &token): (usize, &u32)| {
        let rotated = |heads: Vec<f32>| {
            let pair = |(index, pair): (usize, &[f32])| {
                let (sin, cos) = (position as f32
                    * 1e4f32.powf(-((2 * index % HEAD_DIM) as f32) / HEAD_DIM as f32))
                .sin_cos();
                [pair[0] * cos - pair[1] * sin, pair[1] * cos + pair[0] * sin]
            };
            Vec::from_iter(heads.chunks(2).enumerate().flat_map(pair))
        };
        let mut x = weights("token_embd")[token as usize * WIDTH..][..WIDTH].to_vec();
        for (layer, cache) in caches.iter_mut().enumerate() {
            let name = |part| format!("blk.{layer}.{part}");
            let [q, k, v] = ["attn_q", "attn_k", "attn_v"]
                .map(|part| times(&normed(&x, &name("attn_norm")), &name(part)));
            cache.push([rotated(k), v]);
            let (seen, mut attended) = (&cache[cache.len().saturating_sub(window)..], Vec::new());
            for (head, query) in rotated(q).chunks(HEAD_DIM).enumerate() {
                let first = head / 2 * HEAD_DIM;
                let shares =
                    Vec::from_iter(seen.iter().map(|[key, _]| {
                        (dot(query, &key[first..]) / (HEAD_DIM as f32).sqrt()).exp()
                    }));
                let mean = |at: usize| {
                    seen.iter()
                        .zip(&shares)
                        .map(|([_, value], share)| value[at] * share)
                        .sum::<f32>()
                };
                attended.extend(
                    (first..first + HEAD_DIM).map(|at| mean(at) / shares.iter().sum::<f32>()),
                );
            }
            x.iter_mut()
                .zip(times(&attended, &name("attn_output")))
                .for_each(|(x, more)| *x += more);
            let [gate, up] = ["ffn_gate", "ffn_up"]
                .map(|part| times(&normed(&x, &name("ffn_norm")), &name(part)));
            let hidden = Vec::from_iter(
                gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up),
            );
            x.iter_mut().zip(times(&hidden, &name("ffn_down"))).for_each(|(x, more)| *x += more);
        }
        times(&normed(&x, "output_norm"), "output")
    };
    tokens.iter().enumerate().map(step).collect()
}

#[test]
fn prefill_in_chunks_and_decoding_agree_with_the_reference_as_the_cache_grows() -> Result<()> {
    let (mut tiny, all) = (Tiny::new(1000), tokens(800, 1));
    for (window, dtype, tolerance) in [(1000, F32, 1e-4), (20, F16, 5e-3)] {
        let model = load(&open(tiny.number("llama.attention.sliding_window", window))?, dtype)?;
        let (expected, mut session) =
            (reference(&tiny, &all, window as usize), Session::new(&model, 1, 0)?);
        assert_near(&session.evaluate(0, &all[..254])?, &expected[..254].concat(), tolerance);
        for at in 254..258 {
            session.decode(&[Some(all[at])], Sampling::new())?;
            assert_near(session.decoded_logits().unwrap(), &expected[at], tolerance);
        }
        assert_near(&session.prefill(0, &all[258..])?, &expected[799], tolerance);
        assert_eq!(session.sequences(), std::slice::from_ref(&all));
    }
    Ok(())
}

#[test]
fn weights_that_are_quantised_while_loading_give_nearly_the_same_logits() -> Result<()> {
    let (tiny, all) = (Tiny::new(16), tokens(3, 2));
    let model = open(&tiny)?.load(
        &vkiln::context()?,
        LoadOptions::new().quantize(Quantization::new(8, 32)),
        |_| {},
    )?;
    assert_near(
        &Session::new(&model, 1, 0)?.prefill(0, &all)?,
        &reference(&tiny, &all, 16)[2],
        0.03,
    );
    Ok(())
}

#[test]
fn a_batch_gives_what_each_prompt_does_alone_and_each_ends_for_its_own_reason() -> Result<()> {
    let model = load(&open(&Tiny::new(24))?, F32)?;
    let (prompts, options) = (
        [tokens(3, 1), tokens(22, 2), tokens(4, 3), tokens(2, 4)],
        GenerateOptions::new().max_tokens(6),
    );
    let alone = |prompt: &Vec<u32>| {
        Ok(Session::new(&model, 1, 0)?
            .generate(&[prompt], &[], options, |_, _| true)?
            .remove(0)
            .tokens)
    };
    let alone = prompts.iter().map(alone).collect::<Result<Vec<_>>>()?;
    let (stop, mut session) = (alone[2][2], Session::new(&model, 4, 0)?);
    assert_eq!(alone.concat().iter().filter(|&&token| token == stop).count(), 1);
    let all = session.generate(
        &prompts.each_ref().map(|prompt| &prompt[..]),
        &[stop],
        options,
        |sequence, _| sequence != 3,
    )?;
    let expected = [(6, Stop::Limit), (3, Stop::Context), (2, Stop::Token), (1, Stop::Caller)];
    for ((found, alone), (count, stop)) in all.iter().zip(&alone).zip(expected) {
        assert_eq!((&found.tokens[..], found.stop), (&alone[..count], stop));
    }
    // The full sequence sat out the later steps, and lost nothing by them.
    let last = session.sequences()[1][23];
    session.truncate(1, 23)?;
    assert_eq!(
        session.decode(&[None, Some(last), None, None], Sampling::new())?,
        [None, Some(alone[1][2]), None, None]
    );
    Ok(())
}

#[test]
fn the_seed_decides_what_is_sampled() -> Result<()> {
    let model = load(&open(&Tiny::new(24))?, F32)?;
    let options = GenerateOptions::new()
        .max_tokens(12)
        .sampling(Sampling::new().temperature(2.0).top_k(100).top_p(0.95));
    let sampled = |seed| {
        Ok::<_, Error>(
            Session::new(&model, 1, seed)?
                .generate(&[&[1]], &[], options, |_, _| true)?
                .remove(0)
                .tokens,
        )
    };
    assert_eq!(sampled(1)?, sampled(1)?);
    assert_ne!(sampled(1)?, sampled(2)?);
    Ok(())
}

#[test]
fn a_call_that_is_refused_leaves_the_sequence_as_it_was() -> Result<()> {
    let mut tiny = Tiny::new(8);
    tiny.tensors.get_mut("token_embd.weight").unwrap().values[9 * WIDTH] = f32::NAN;
    let model = load(&open(&tiny)?, F32)?;
    let (mut session, greedy) = (Session::new(&model, 1, 0)?, Sampling::new());
    session.prefill(0, &[1, 2, 3])?;
    let error = session.prefill(0, &[0; 6]).unwrap_err();
    assert_eq!(error.to_string(), "9 tokens do not fit the model's context of 8");
    assert!(session.generate(&[&[0; 9]], &[], GenerateOptions::new(), |_, _| true).is_err());
    assert!(session.prefill(0, &[258]).unwrap_err().to_string().contains("no token 258"));
    assert!(
        session.prefill(1, &[0]).is_err()
            && session.prefill(0, &[]).is_err()
            && session.decode(&[], greedy).is_err()
    );
    assert!(matches!(session.decode(&[Some(9)], greedy), Err(Error::NotFinite)));
    session.decode(&[Some(4)], greedy)?;
    assert_near(session.decoded_logits().unwrap(), &reference(&tiny, &[1, 2, 3, 4], 8)[3], 1e-4);
    Ok(())
}
