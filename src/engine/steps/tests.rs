//! Replayed steps against the same model without passes or states.

use crate::DType::F32;
use crate::engine::array::Array;
use crate::engine::model::Attribute::Int;
use crate::engine::model::{Model, ValueId};
use crate::engine::testing::{Sketch, assert_close, ints, noise};
use crate::engine::{Engine, ExecutionContext, Inputs, passes};
use crate::{Adapter, Context, ContextConfig, Result};

const LAYERS: usize = 3;
/// The inputs before the caches: x, the cosines, the sines and the mask.
const OTHERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Unmasked,
    Masked,
    /// Each layer cuts the mask to the length of its own cache, as Hugging Face's exports do.
    Measured,
    /// The last layer also sums its cache, which would count the room to spare.
    Summed,
}

fn decoder(form: Form) -> Model {
    let mut s = Sketch::new(17);
    let mut x = s.named(F32, &["batch", "new", "32"]);
    let angles = [(); 2].map(|()| s.named(F32, &["new", "8"]));
    let mask = s.named(F32, &["batch", "1", "new", "total"]);
    let mut outputs = Vec::<ValueId>::new();
    for _ in 0..LAYERS {
        let past = [(); 2].map(|()| s.named(F32, &["batch", "2", "past", "8"]));
        let small = s.with_number("Mul", x, 0.2);
        let [q, k, v] = [4, 2, 2].map(|heads| s.heads(small, 32, heads));
        let [q, k] = [q, k].map(|x| s.rotated(x, angles));
        let present = [[past[0], k], [past[1], v]]
            .map(|parts| s.node("Concat", &parts, &[("axis", Int(-2))]));
        let [k, v] = present.map(|cache| s.repeated(cache));
        let attended = s.attended([q, k, v], |s, scores| match form {
            Form::Unmasked => scores,
            Form::Measured => {
                let end = s.target(present[0], &[Err(2)]);
                let [start, axis] = [0, 3].map(|n| s.constant(ints(&[n])));
                let own = s.node("Slice", &[mask, start, end, axis], &[]);
                let doubled = s.node("Add", &[own, own], &[]);
                s.node("Add", &[scores, doubled], &[])
            }
            _ => s.node("Add", &[scores, mask], &[]),
        });
        x = s.node("Add", &[small, attended], &[]);
        outputs.extend(present);
    }
    if form == Form::Summed {
        let mean = s.node("ReduceMean", &[outputs[2 * LAYERS - 1]], &[("keepdims", Int(0))]);
        x = s.node("Add", &[x, mean], &[]);
    }
    outputs.insert(0, x);
    s.finish(&outputs)
}

struct Engines {
    fused: Engine,
    plain: Engine,
}

impl Engines {
    /// On a Context of their own, whose profile and memory no other test disturbs.
    fn new(form: Form) -> Result<Self> {
        let (context, mut model) =
            (Context::new(&Adapter::preferred()?, ContextConfig::default())?, decoder(form));
        let fused = Engine::builder().context(&context).build_model(model.clone())?;
        passes::infer_types(&mut model)?;
        let plain = Engine { layers: None, ..Engine::new(model, crate::context()?, None)? };
        Ok(Self { fused, plain })
    }
}

/// A conversation, and the caches that it should have.
#[derive(Clone)]
struct Sequence {
    inputs: Inputs,
    expected: Vec<Array>,
}

impl Sequence {
    fn new(Engines { fused, .. }: &Engines, lengths: [usize; LAYERS]) -> Result<Self> {
        let cache = |index: usize| noise(&[2, 2, lengths[index / 2], 8], index as u64);
        let (mut inputs, expected) = (Inputs::new(), Vec::from_iter((0..2 * LAYERS).map(cache)));
        for (index, cache) in expected.iter().enumerate() {
            let (past, present) = (&fused.inputs()[OTHERS + index], &fused.outputs()[1 + index]);
            inputs.state(past.name(), cache.upload(fused.context())?, present.name());
        }
        Ok(Self { inputs, expected })
    }

    /// Sets the inputs of a step, with a mask that is `extra` too long, and returns them.
    fn feed(&mut self, engine: &Engine, new: usize, extra: usize, seed: u64) -> Result<Vec<Array>> {
        let total = self.expected.iter().map(|cache| cache.shape()[2]).max().unwrap() + new + extra;
        let shapes: [&[usize]; OTHERS] = [&[2, new, 32], &[new, 8], &[new, 8], &[2, 1, new, total]];
        let seeds = seed * 1000 + (OTHERS * total) as u64..;
        let arrays =
            Vec::from_iter(shapes.iter().zip(seeds).map(|(shape, seed)| noise(shape, seed)));
        for (port, array) in engine.inputs().iter().zip(&arrays) {
            self.inputs.tensor(port.name(), &array.upload(engine.context())?);
        }
        Ok(arrays)
    }

    /// Checks a step of `new` tokens, and says whether it replayed a graph.
    fn step(
        &mut self,
        engines: &Engines,
        execution: &mut ExecutionContext<&Engine>,
        new: usize,
        seed: u64,
    ) -> Result<bool> {
        let (Engines { fused, plain }, context) = (engines, engines.fused.context());
        let arrays = [self.feed(fused, new, 0, seed)?, self.expected.clone()].concat();
        let tensors =
            arrays.iter().map(|array| array.upload(plain.context())).collect::<Result<Vec<_>>>()?;
        let named = Vec::from_iter(plain.inputs().iter().map(|port| port.name()).zip(&tensors));
        let expected =
            ExecutionContext::new(plain).enqueue(&plain.context().current_stream(), &named)?;
        let mut expected =
            expected.iter().map(|output| Array::download(output.1)).collect::<Result<Vec<_>>>()?;
        context.start_profiling()?;
        let found = execution.run(&context.current_stream(), &mut self.inputs)?;
        let replayed =
            context.stop_profiling()?.entries().iter().any(|entry| entry.name() == "graph");
        for ((_, found), expected) in found.iter().zip(&expected) {
            assert_close(&Array::download(found)?, expected, 1e-4);
        }
        self.expected = expected.split_off(1);
        Ok(replayed)
    }
}

#[test]
fn one_graph_serves_each_length_until_the_caches_move() -> Result<()> {
    for form in [Form::Unmasked, Form::Masked, Form::Measured] {
        let engines = Engines::new(form)?;
        let mut execution = ExecutionContext::new(&engines.fused);
        let mut sequence = Sequence::new(&engines, [3; LAYERS])?;
        // The tokens of each step, and whether it replays. The first capacity is 256.
        let steps = [(1, false), (1, true), (1, true), (2, false), (1, true), (245, false)];
        for (new, replays) in
            steps.into_iter().chain([(1, true), (1, true), (1, false), (1, true), (1, true)])
        {
            let past = sequence.expected[0].shape()[2];
            assert_eq!(
                sequence.step(&engines, &mut execution, new, 0)?,
                replays,
                "{form:?} after {past}"
            );
        }
        assert_eq!(execution.step_graphs(), 1);
    }
    Ok(())
}

#[test]
fn what_would_show_the_room_to_spare_runs_eagerly() -> Result<()> {
    for (form, lengths) in [(Form::Summed, [3; LAYERS]), (Form::Measured, [5, 2, 4])] {
        let engines = Engines::new(form)?;
        let mut execution = ExecutionContext::new(&engines.fused);
        let mut sequence = Sequence::new(&engines, lengths)?;
        for _ in 0..4 {
            assert!(!sequence.step(&engines, &mut execution, 1, 0)?, "{form:?}");
        }
    }
    Ok(())
}

#[test]
fn a_fork_and_a_failed_step_change_no_other_sequence() -> Result<()> {
    let engines = Engines::new(Form::Masked)?;
    let (engine, mut first) = (&engines.fused, Sequence::new(&engines, [3; LAYERS])?);
    let mut execution = ExecutionContext::new(engine);
    for _ in 0..3 {
        first.step(&engines, &mut execution, 2, 0)?;
    }
    first.feed(engine, 2, 1, 0)?;
    assert!(execution.run(&engine.context().current_stream(), &mut first.inputs).is_err());
    let mut second = first.clone();
    for round in 0..3 {
        // Whichever goes first has to copy, and leaves the memory and its graph to the other.
        assert_eq!(first.step(&engines, &mut execution, 2, 1)?, round > 0);
        assert!(second.step(&engines, &mut execution, 2, 2)?);
    }
    assert_eq!(execution.step_graphs(), 2);
    drop(second);
    first.step(&engines, &mut execution, 2, 1)?;
    assert_eq!(execution.step_graphs(), 1);
    Ok(())
}

#[test]
fn a_replayed_step_needs_no_pipeline_that_was_not_prepared() -> Result<()> {
    let engines = Engines::new(Form::Masked)?;
    let (engine, mut sequence) = (&engines.fused, Sequence::new(&engines, [0; LAYERS])?);
    let [x, past] = [0, OTHERS].map(|input| engine.inputs()[input].name());
    engine.prepare(&[(x, &[2, 1, 32], &[2, 1, 32]), (past, &[2, 2, 0, 8], &[2, 2, 8, 8])])?;
    let (mut execution, stream) =
        (ExecutionContext::new(engine), engine.context().current_stream());
    let compiled = engine.context().core().caches.pipeline_count();
    for step in 0..5 {
        sequence.expected[0] = noise(&[2, 2, step, 8], 0);
        sequence.feed(engine, 1, 0, 0)?;
        execution.run(&stream, &mut sequence.inputs)?;
    }
    assert_eq!(
        (execution.step_graphs(), engine.context().core().caches.pipeline_count()),
        (1, compiled)
    );
    Ok(())
}

#[test]
fn a_past_keeps_its_values_and_is_appended_to_unless_its_output_is_alive() -> Result<()> {
    let engines = Engines::new(Form::Masked)?;
    let (engine, mut sequence) = (&engines.fused, Sequence::new(&engines, [3; LAYERS])?);
    let (mut execution, stream) =
        (ExecutionContext::new(engine), engine.context().current_stream());
    let names = Vec::from_iter(engine.inputs()[OTHERS..].iter().map(|port| port.name()));
    assert!(engine.inputs().iter().all(|port| port.grows() == names.contains(&port.name())));
    let mut pasts = sequence
        .expected
        .iter()
        .map(|cache| cache.upload(engine.context()))
        .collect::<Result<Vec<_>>>()?;
    let mut replays = Vec::new();
    for seed in 0..4 {
        names.iter().zip(pasts).for_each(|(name, past)| _ = sequence.inputs.past(name, past));
        // A branch that is kept is not overwritten by the other, and one that is dropped is.
        sequence.feed(engine, 1, 0, 50 + seed)?;
        let branch = execution.run(&stream, &mut sequence.inputs)?;
        let last =
            |outputs: &crate::engine::Outputs| Array::download(outputs.iter().last().unwrap().1);
        let (contents, branch) = (last(&branch)?, (seed == 3).then_some(branch));
        let before = sequence.expected.clone();
        replays.push(sequence.step(&engines, &mut execution, 1, seed)?);
        for (name, before) in names.iter().zip(&before) {
            assert_close(&Array::download(sequence.inputs.get(name).unwrap())?, before, 1e-4);
        }
        branch
            .iter()
            .try_for_each(|branch| last(branch).map(|now| assert_close(&now, &contents, 0.0)))?;
        let outputs = execution.run(&stream, &mut sequence.inputs)?;
        pasts = outputs.iter().skip(1).map(|output| output.1.clone()).collect();
    }
    assert_eq!(replays, [false, true, true, false]);
    Ok(())
}
