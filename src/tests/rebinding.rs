//! Replays with other tensors: their values, what they touch, and what they copy.

use super::fixtures::{Increment, journal, private};
use crate::{Context, ContextConfig, DType, Error, Graph, Kernel, Result, Tensor};

fn floats(context: &Context, items: &[f32]) -> Tensor {
    Tensor::from_slice(context, items, [items.len()]).unwrap()
}

fn read(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

/// `y = (x + 1)² · 2`, where `y` gets the memory of a temporary.
fn chain(context: &Context, shape: &[usize]) -> (Graph, Tensor, Tensor) {
    let x = Tensor::zeros(context, shape, DType::F32).unwrap();
    let (graph, y) = Graph::capture(context, || {
        let square = x.add(1.0).and_then(|sum| sum.mul(&sum))?;
        square.mul(2.0)
    })
    .unwrap();
    (graph, x, y)
}

#[test]
fn a_replay_declares_the_other_tensors_and_copies_and_touches_nothing_else() {
    let context = private(ContextConfig::default());
    let (graph, x, y) = chain(&context, &[2]);
    graph.replay().unwrap();
    let (input, output) = (floats(&context, &[1.0, 2.0]), floats(&context, &[0.0; 2]));
    let log = journal(&context, || graph.replay_with(&[(&x, &input), (&y, &output)]).unwrap());
    let [replay] = &log.entries[..] else { panic!("{:?}", log.entries) };
    let writes = |tensor: &Tensor| {
        let address = tensor.span().address();
        replay.memory.iter().find(|block| block.0.contains(&address)).map(|block| block.1)
    };
    assert_eq!([&input, &output, &x, &y].map(writes), [Some(false), Some(true), None, None]);
    assert_eq!([&output, &x, &y].map(read), [[8.0, 18.0], [0.0; 2], [2.0; 2]]);
}

#[test]
fn many_replays_may_be_in_flight_with_any_of_the_tensors_rebound() -> Result<()> {
    // The lower limit cuts the graph into a segment for each node.
    for work_limit in [1 << 30, 1] {
        let context = private(ContextConfig::default().work_limit(work_limit));
        let (graph, x, y) = chain(&context, &[1]);
        let mut outputs = Vec::new();
        for round in 0..60u8 {
            let (input, output) = (floats(&context, &[round.into()]), floats(&context, &[0.0]));
            match round % 3 {
                0 => graph.replay_with(&[(&y, &output), (&x, &input)]),
                1 => graph.replay_with(&[(&x, &input)]).and(output.copy_from(&y)),
                _ => x.copy_from(&input).and(graph.replay_with(&[(&y, &output)])),
            }?;
            outputs.push(output);
        }
        drop(graph);
        for (round, output) in (1..).zip(&outputs) {
            assert_eq!(read(output), [(2 * round * round) as f32]);
        }
    }
    Ok(())
}

#[test]
fn two_tensors_may_swap_places_without_a_copy() {
    let context = private(ContextConfig::default());
    let (graph, x, y) = chain(&context, &[1]);
    let log = journal(&context, || {
        graph.replay_with(&[(&x, &x), (&y, &y)]).unwrap();
        graph.replay_with(&[(&x, &y), (&y, &x)]).unwrap();
    });
    assert_eq!((log.entries.len(), read(&y), read(&x)), (2, vec![2.0], vec![18.0]));
}

#[test]
fn strided_misaligned_broadcast_and_overlapping_tensors_give_the_same_values() -> Result<()> {
    let context = crate::context()?;
    let (graph, x, y) = chain(&context, &[4, 8]);
    let all = floats(&context, &Vec::from_iter((0..80u8).map(f32::from)));
    let view = |start: usize| all.slice(0, start..start + 32).and_then(|part| part.view([4, 8]));
    let transposed = all.slice(0, ..32)?.view([8, 4])?.t()?;
    let broadcast = all.slice(0, ..8)?.broadcast_to([4, 8])?;
    let cases = [
        (view(1)?, view(35)?),
        (transposed.clone(), view(48)?),
        (view(48)?, transposed),
        (broadcast, view(32)?),
        (view(0)?, view(0)?),
        (view(0)?, view(16)?),
    ];
    for (input, output) in cases {
        let before = Vec::from_iter((0..80u8).map(f32::from));
        all.write(&before)?;
        output.copy_from(&input.add(1.0).and_then(|sum| sum.mul(&sum))?.mul(2.0)?)?;
        let expected = read(&all);
        all.write(&before)?;
        graph.replay_with(&[(&x, &input), (&y, &output)])?;
        assert_eq!(read(&all), expected);
    }
    Ok(())
}

#[test]
fn descriptors_copies_fills_and_slices_follow_their_tensor() -> Result<()> {
    let context = crate::context()?;
    let state = Tensor::zeros(&context, [6], DType::U32)?;
    let (graph, ()) = Graph::capture(&context, || {
        Increment::named("increment").run(&state.as_buffer()?)?;
        state.slice(0, 1..2)?.write(&[70u32])?;
        state.slice(0, 2..3)?.fill(80u32)?;
        state.slice(0, 3..4)?.as_buffer::<u32>()?.copy_from(&state.slice(0, 5..)?.as_buffer()?)
    })?;
    let other = Tensor::from_slice(&context, &[0u32, 1, 2, 3, 4, 5], [6])?;
    graph.replay_with(&[(&state, &other)])?;
    assert_eq!(other.to_vec::<u32>()?, [1, 70, 80, 6, 5, 6]);
    assert_eq!(state.to_vec::<u32>()?, [0; 6]);
    Ok(())
}

#[test]
fn a_tensor_made_within_the_capture_may_be_read_or_partly_written() -> Result<()> {
    let context = private(ContextConfig::default());
    let (one, row) = (Tensor::full(&context, [1], 1)?, floats(&context, &[7.0]));
    let (graph, [x, doubled, cache]) = Graph::capture(&context, || {
        // `x` gets this temporary's memory.
        Tensor::full(&context, [4], 9.0f32)?;
        let [x, cache] = [(); 2].map(|()| Tensor::empty(&context, [4], DType::F32).unwrap());
        cache.slice_assign(0, &one, &row)?;
        Ok([x.clone(), x.mul(2.0)?, cache])
    })?;
    for start in [0, 1] {
        let view = || floats(&context, &[0.0, 1.0, 2.0, 3.0, 4.0][1 - start..]).slice(0, start..);
        let (input, target) = (view()?, view()?);
        graph.replay_with(&[(&x, &input), (&cache, &target)])?;
        assert_eq!([&doubled, &target].map(read), [[2.0, 4.0, 6.0, 8.0], [1.0, 7.0, 3.0, 4.0]]);
        input.copy_from(&row.gather(0, &one)?)?;
        graph.replay_with(&[(&x, &input)])?;
        assert!(matches!(doubled.to_vec::<f32>(), Err(Error::Kernel { .. })));
    }
    Ok(())
}

#[test]
fn faults_follow_the_other_tensors() -> Result<()> {
    let context = private(ContextConfig::default());
    let index = |at: i32| Tensor::from_slice(&context, &[at], [1]).unwrap();
    let (table, at) = (floats(&context, &[5.0, 6.0]), index(0));
    let (graph, found) = Graph::capture(&context, || table.gather(0, &at))?;
    graph.replay()?;
    let (bad, good) = (floats(&context, &[0.0]), floats(&context, &[0.0]));
    graph.replay_with(&[(&at, &index(2)), (&found, &bad)])?;
    graph.replay_with(&[(&at, &index(1)), (&found, &good)])?;
    assert_eq!([&found, &good].map(read), [[5.0], [6.0]]);
    assert!(matches!(bad.to_vec::<f32>(), Err(Error::Kernel { .. })));

    let spoilt = Tensor::concat(&[&bad, &good], 0)?;
    graph.replay_with(&[(&table, &spoilt), (&found, &good)])?;
    assert!(matches!(good.to_vec::<f32>(), Err(Error::Kernel { .. })));
    graph.replay_with(&[(&found, &bad)])?;
    assert_eq!(read(&bad), [5.0]);
    Ok(())
}

#[test]
fn wrong_pairs_are_refused_and_change_nothing() -> Result<()> {
    let context = crate::context()?;
    let (graph, x, y) = chain(&context, &[4]);
    let (four, two) = (floats(&context, &[7.0; 4]), floats(&context, &[7.0; 2]));
    let elsewhere = floats(&private(ContextConfig::default()), &[7.0; 4]);
    let every_other = x.view([2, 2])?.slice(1, ..1)?.view([2])?;
    let cases: [(&[(&Tensor, &Tensor)], &str); 8] = [
        (&[(&x, &two)], "cannot take the place"),
        (&[(&x, &four.cast(DType::I32)?)], "cannot take the place"),
        (&[(&x, &elsewhere)], "different Contexts"),
        (&[(&four, &x)], "none that the graph uses"),
        (&[(&y, &four), (&y, &four)], "shares memory with that of pair 0"),
        (&[(&x.slice(0, 2..)?, &two)], "only a part of what"),
        (&[(&every_other, &two)], "gaps"),
        (&[(&y, &two.slice(0, ..1)?.broadcast_to([4])?)], "broadcast"),
    ];
    for (pairs, reason) in cases {
        let message = graph.replay_with(pairs).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!((read(&four), read(&two)), (vec![7.0; 4], vec![7.0; 2]));
    assert_eq!([&x, &y, &four, &elsewhere].map(|t| graph.uses(t)), [true, true, false, false]);
    Ok(())
}

#[test]
#[cfg(feature = "engine")]
fn an_engine_s_replay_is_one_operation_whatever_its_outputs_are() -> Result<()> {
    use crate::engine::testing::{Sketch, floats as array};
    use crate::engine::{Engine, ExecutionContext};

    let (context, mut sketch) = (private(ContextConfig::default()), Sketch::new(17));
    let [x, _unused] = [(); 2].map(|()| sketch.input(DType::F32, 2));
    let constant = sketch.constant(array(&[2], &[10.0, 20.0]));
    let square = sketch.node("MatMul", &[x, x], &[]);
    let [alias, transposed, input, fixed] =
        [("Identity", square), ("Transpose", square), ("Identity", x), ("Identity", constant)]
            .map(|(op, of)| sketch.node(op, &[of], &[]));
    let model = sketch.finish(&[square, alias, transposed, input, fixed]);
    let engine = Engine::builder().context(&context).build_model(model)?;
    let (mut execution, stream) = (ExecutionContext::new(&engine), context.current_stream());
    for round in 1..=4u8 {
        let n = f32::from(round);
        let x = floats(&context, &[n, 1.0, 0.0, 1.0]).view([2, 2])?;
        let inputs = Vec::from_iter(engine.inputs().iter().map(|port| (port.name(), &x)));
        let mut outputs = None;
        let log = journal(&context, || outputs = execution.enqueue(&stream, &inputs).ok());
        assert!(round == 1 || log.entries.len() == 1, "{:?}", log.entries);
        let found = Vec::from_iter(outputs.unwrap().iter().map(|output| read(output.1)));
        let square = vec![n * n, n + 1.0, 0.0, 1.0];
        let others = [vec![n * n, 0.0, n + 1.0, 1.0], read(&x), vec![10.0, 20.0]];
        assert_eq!(found, [&[square.clone(), square][..], &others].concat());
    }
    Ok(())
}

/// A slow node, two that need no barrier, one that reads the first, and one that reads that.
#[test]
#[allow(unsafe_code)]
fn barriers_hold_whichever_nodes_are_rebound() -> Result<()> {
    let context = private(ContextConfig::default());
    let spirv = include_bytes!("../../tests/shaders/spirv/linger.spv");
    // SAFETY: the shader is valid, and touches the first item of each tensor.
    let linger = unsafe { Kernel::from_spirv("linger", spirv) }?.build()?;
    let number = |value: u32| Tensor::full(&context, [1], value);
    let add = |[left, right, sum]: [&Tensor; 3], rounds: u32| {
        linger.dispatch([1]).input(left).input(right).output(sum).push(&[rounds, 0]).enqueue()
    };
    let numbers = |value| (0..5).map(|_| number(value)).collect::<Result<Vec<_>>>();
    let (seed, addends, sums, others) = (number(0)?, numbers(1)?, numbers(0)?, numbers(1)?);
    let (graph, ()) = Graph::capture(&context, || {
        let lefts = [&seed, &seed, &seed, &sums[0], &sums[3]];
        let rounds = [20_000, 0, 0, 5_000, 0];
        (0..5).try_for_each(|i| add([lefts[i], &addends[i], &sums[i]], rounds[i]))
    })?;
    let mut wrong = Vec::new();
    for rebound in 0..32u32 {
        let nodes = (0..5).filter(|node| rebound >> node & 1 == 1);
        seed.fill(rebound * 10)?;
        graph.replay_with(&Vec::from_iter(nodes.map(|node| (&addends[node], &others[node]))))?;
        if sums[4].to_vec::<u32>()? != [rebound * 10 + 3] {
            wrong.push(format!("{rebound:05b}"));
        }
    }
    assert!(wrong.is_empty(), "with these nodes rebound, the first on the right: {wrong:?}");
    Ok(())
}
