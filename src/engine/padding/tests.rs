//! Padded replays against the same model without passes.

use crate::DType::F32;
use crate::engine::array::Array;
use crate::engine::model::Attribute::{Int, Ints};
use crate::engine::model::Model;
use crate::engine::testing::{self, Sketch, assert_close, noise};
use crate::engine::{Engine, ExecutionContext, passes};
use crate::{Adapter, Context, ContextConfig, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Unmasked,
    /// With RoPE and a mask for each pair of tokens.
    Masked,
    /// The last layer's result is averaged over the tokens.
    Pooled,
    /// So is each layer's, which leaves too little to replay.
    Mixing,
}

fn encoder(form: Form) -> Model {
    let mut s = Sketch::new(17);
    let mut x = s.named(F32, &["batch", "tokens", "32"]);
    let angles = [(); 2].map(|()| s.named(F32, &["tokens", "8"]));
    let mask = s.named(F32, &["batch", "1", "queries", "keys"]);
    let mean = |s: &mut Sketch, x| {
        s.node("ReduceMean", &[x], &[("axes", Ints(vec![1])), ("keepdims", Int(1))])
    };
    for _ in 0..3 {
        let small = s.with_number("Mul", x, 0.2);
        let [q, k, v] = [(); 3].map(|()| s.heads(small, 32, 4));
        let [q, k] = [q, k].map(|x| if form == Form::Masked { s.rotated(x, angles) } else { x });
        let attended = s.attended([q, k, v], |s, scores| match form {
            Form::Masked => s.node("Add", &[scores, mask], &[]),
            _ => scores,
        });
        x = s.node("Tanh", &[attended], &[]);
        if form == Form::Mixing {
            let mean = mean(&mut s, x);
            x = s.node("Sub", &[x, mean], &[]);
        }
    }
    let pooled = (form == Form::Pooled).then(|| mean(&mut s, x));
    s.finish(&Vec::from_iter([x].into_iter().chain(pooled)))
}

fn inputs(tokens: usize, mask: [usize; 2]) -> Vec<Array> {
    let shapes: [&[usize]; 4] =
        [&[2, tokens, 32], &[tokens, 8], &[tokens, 8], &[2, 1, mask[0], mask[1]]];
    shapes.iter().zip(4 * tokens as u64..).map(|(shape, seed)| noise(shape, seed)).collect()
}

/// On a Context of its own, whose profile no other test disturbs.
fn engine(form: Form) -> Result<Engine> {
    let context = Context::new(&Adapter::preferred()?, ContextConfig::default())?;
    Engine::builder().context(&context).build_model(encoder(form))
}

/// The outputs, and whether a graph was replayed.
fn run(execution: &mut ExecutionContext<&Engine>, inputs: &[Array]) -> Result<(Vec<Array>, bool)> {
    let (context, ports) =
        (execution.engine().context().clone(), execution.engine().inputs().to_vec());
    let tensors = inputs.iter().map(|array| array.upload(&context)).collect::<Result<Vec<_>>>()?;
    let named = Vec::from_iter(ports.iter().map(|port| port.name()).zip(&tensors));
    context.start_profiling()?;
    let outputs = execution.enqueue(&context.current_stream(), &named);
    let replayed = context.stop_profiling()?.entries().iter().any(|entry| entry.name() == "graph");
    Ok((outputs?.iter().map(|output| Array::download(output.1)).collect::<Result<_>>()?, replayed))
}

#[test]
fn one_graph_serves_the_lengths_up_to_its_own() -> Result<()> {
    for form in [Form::Unmasked, Form::Masked, Form::Pooled, Form::Mixing] {
        let (fused, mut model) = (engine(form)?, encoder(form));
        passes::infer_types(&mut model)?;
        let plain = Engine::new(model, crate::context()?, None)?;
        let reason = fused.why_new_lengths_run_eagerly();
        assert_eq!(
            reason.map(|reason| reason.starts_with("ReduceMean")),
            (form == Form::Mixing).then_some(true)
        );
        let mut execution = ExecutionContext::new(&fused);
        for (tokens, replays) in
            [(5, false), (9, true), (32, true), (2, true), (1, false), (33, false), (40, true)]
        {
            let inputs = inputs(tokens, [tokens; 2]);
            let (found, replayed) = run(&mut execution, &inputs)?;
            assert_eq!(replayed, replays && form != Form::Mixing, "{form:?} at {tokens}");
            for (found, expected) in found.iter().zip(testing::run(&plain, &inputs)?) {
                assert_close(found, &expected, 1e-4);
            }
        }
    }
    Ok(())
}

#[test]
fn a_mask_of_another_length_is_refused_and_one_for_all_queries_is_replayed() -> Result<()> {
    let engine = engine(Form::Masked)?;
    let mut execution = ExecutionContext::new(&engine);
    for tokens in [5, 6] {
        run(&mut execution, &inputs(tokens, [tokens; 2]))?;
    }
    assert!(run(&mut execution, &inputs(7, [7, 8])).is_err());
    run(&mut execution, &inputs(7, [1, 7]))?;
    let (found, replayed) = run(&mut execution, &inputs(8, [1, 8]))?;
    assert!(replayed);
    assert_close(&found[0], &testing::run(&engine, &inputs(8, [1, 8]))?[0], 1e-4);
    Ok(())
}

#[test]
fn a_padded_replay_needs_no_pipeline_that_was_not_prepared() -> Result<()> {
    let engine = engine(Form::Unmasked)?;
    engine.prepare(&[(engine.inputs()[0].name(), &[2, 3, 32], &[2, 6, 32])])?;
    let (mut execution, compiled) =
        (ExecutionContext::new(&engine), engine.context().core().caches.pipeline_count());
    for tokens in 3..=6 {
        assert_eq!(run(&mut execution, &inputs(tokens, [1; 2]))?.1, tokens > 3);
    }
    assert_eq!(engine.context().core().caches.pipeline_count(), compiled);
    Ok(())
}

/// As transformers exports it. With a larger batch in the mask, the reshape would join different tokens.
#[test]
fn a_reshape_by_the_inputs_batch_is_replayed_only_while_the_masks_is_the_same() -> Result<()> {
    let mut s = Sketch::new(17);
    let (x, mask) =
        (s.named(F32, &["batch", "tokens", "32"]), s.named(F32, &["batch", "1", "1", "tokens"]));
    let heads = [(); 3].map(|()| s.heads(x, 32, 4));
    let attended = s.attended(heads, |s, scores| s.node("Add", &[scores, mask], &[]));
    let joined = s.reshaped(attended, x, &[Err(0), Err(1), Ok(-1), Ok(32)]);
    let y = (0..2).fold(joined, |y, _| s.with_noise("MatMul", y, &[32, 32]));
    let context = Context::new(&Adapter::preferred()?, ContextConfig::default())?;
    let engine = Engine::builder().context(&context).build_model(s.finish(&[y]))?;
    let mut execution = ExecutionContext::new(&engine);
    for (tokens, masks, replays) in
        [(5, 1, false), (6, 1, true), (7, 2, false), (8, 2, false), (9, 1, true)]
    {
        let inputs = [noise(&[1, tokens, 32], 1), noise(&[masks, 1, 1, tokens], 2)];
        let (found, replayed) = run(&mut execution, &inputs)?;
        assert_eq!(replayed, replays, "at {tokens}");
        assert_close(&found[0], &s.run(&[y], &inputs)?[0], 1e-4);
    }
    Ok(())
}
