//! Replaying graphs, and the memory that they keep.

use super::rig::{Gate, Rig, held, plain, streams, waits_for};
use crate::tests::fixtures::{Increment, journal, private};
use crate::{
    AddressMode, Buffer, ContextConfig, DType, Filter, Format, Generator, Graph, Image, Kernel,
    Params,
};
use crate::{Sampler, Tensor};

#[allow(unsafe_code)]
fn kernel(name: &str, spirv: &[u8]) -> Kernel {
    // SAFETY: the shaders are valid, and check their indices against their buffers' lengths.
    unsafe { Kernel::from_spirv(name, spirv) }.unwrap().build().unwrap()
}

#[test]
fn a_replay_reads_the_new_inputs_and_is_one_operation() {
    let context = plain();
    let input = Tensor::full(&context, [2, 2], 0.0f32).unwrap();
    let (graph, output) = Graph::capture(&context, || input.matmul(&input)?.add(1.0)).unwrap();
    assert_eq!((graph.operation_count(), graph.context()), (2, &context));
    for x in [1.0f32, 2.0, 3.0] {
        input.write(&[x; 4]).unwrap();
        assert_eq!(journal(&context, || graph.replay().unwrap()).entries.len(), 1);
        assert_eq!(output.to_vec::<f32>().unwrap(), [2.0 * x * x + 1.0; 4]);
    }
}

#[test]
fn two_replays_in_flight_keep_their_temporaries_and_advance_a_counter() {
    let mut rig = Rig::borrow();
    let context = rig.context();
    let [counter, digits, ten] = [0u32, 0, 10].map(|n| Tensor::full(&context, [4], n).unwrap());
    // A random generator's state advances in the same way.
    let (graph, ()) = Graph::capture(&context, || {
        counter.add_assign(1)?;
        digits.copy_from(&digits.mul(&ten)?.add(&counter)?)
    })
    .unwrap();
    drop(ten);
    let mut gate = Gate::before(&counter.as_buffer().unwrap());
    let mut newcomers = Vec::new();
    for _ in 0..2 {
        newcomers.extend([(); 4].map(|()| Tensor::full(&context, [4], 99u32).unwrap()));
        graph.replay().unwrap();
    }
    context.default_stream().submit().unwrap();
    gate.open();
    assert_eq!(digits.to_vec::<u32>().unwrap(), [12; 4]);
    newcomers.iter().for_each(|x| assert_eq!(x.to_vec::<u32>().unwrap(), [99; 4]));
}

#[test]
fn temporaries_share_memory_that_goes_with_the_graph() {
    const BYTES: u64 = 4 << 12;
    let context = plain();
    let input = Tensor::full(&context, [1 << 12], 0u32).unwrap();
    let chain = || (0..50).try_fold(input.clone(), |x, _| x.add(1));
    let (graph, output) = Graph::capture(&context, chain).unwrap();
    assert_eq!(context.memory_stats().in_use, 3 * BYTES);
    graph.replay().unwrap();
    assert_eq!(output.to_vec::<u32>().unwrap(), [50; 1 << 12]);
    drop(graph);
    assert_eq!(context.memory_stats().in_use, 2 * BYTES);
}

#[test]
fn a_replay_is_ordered_against_other_streams() {
    let mut rig = Rig::borrow();
    let (context, step) = (rig.context(), Increment::named("step"));
    let [writer, player, reader] = streams(&context);
    let log = journal(&context, || {
        let (mut gate, items) = held(&writer, 5);
        let (graph, ()) = Graph::capture(&context, || step.run(&items)).unwrap();
        player.scope(|| graph.replay()).unwrap();
        let readback = reader.scope(|| items.to_vec_async()).unwrap();
        gate.open();
        assert_eq!(readback.synchronize().unwrap(), [6]);
    });
    assert!(waits_for(&log, player.id(), &writer, "held"));
    assert!(waits_for(&log, reader.id(), &player, "graph"));
}

#[test]
fn a_replay_has_barriers_on_both_sides() {
    let context = private(ContextConfig::default().submit_every(1000, 1000));
    let (items, step) = (Buffer::zeros(&context, 1).unwrap(), Increment::named("step"));
    let (graph, ()) = Graph::capture(&context, || step.run(&items)).unwrap();
    let log = journal(&context, || {
        step.run(&items).and(graph.replay()).and(graph.replay()).and(step.run(&items)).unwrap();
    });
    assert_eq!(Vec::from_iter(log.entries.iter().map(|e| e.barriers.len())), [0, 1, 1, 1]);
    assert_eq!(items.to_vec().unwrap(), [4]);
}

#[test]
fn images_are_taken_in_any_layout() {
    let context = plain();
    let weave = kernel("weave", include_bytes!("../../../tests/shaders/spirv/weave.spv"));
    let [even, odd] = [(); 2].map(|()| Image::new(&context, [2, 1], Format::R32Float).unwrap());
    let sampler = Sampler::new(Filter::Nearest, AddressMode::Edge);
    let (graph, texels) = Graph::capture(&context, || {
        let (woven, texels) =
            (Image::new(&context, [2, 1], Format::R32Float)?, Buffer::<f32>::empty(&context, 2)?);
        weave.dispatch([2, 1]).input(&even).sampled(&odd, sampler).output(&woven).enqueue()?;
        woven.copy_to_buffer(&texels)?;
        odd.copy_from_buffer(&texels).map(|()| texels)
    })
    .unwrap();
    for x in [1.0f32, 5.0] {
        even.write(&[x, x + 1.0]).and(odd.write(&[x + 2.0, x + 3.0])).unwrap();
        graph.replay().and(graph.replay()).unwrap();
        assert_eq!(texels.to_vec().unwrap(), [x, x + 3.0]);
        assert_eq!(odd.to_vec::<f32>().unwrap(), [x, x + 3.0]);
    }
}

#[test]
fn params_uploads_and_descriptors_keep_what_they_had_at_capture() {
    let context = private(ContextConfig::default().descriptor_sets(4, 2));
    let store = kernel("uniform", include_bytes!("../../../tests/shaders/spirv/uniform.spv"));
    let run = |params: &Params<[u32; 2]>, slots: &Buffer<u32>| {
        store.dispatch([1]).params(params).output(slots).enqueue()
    };
    let [slots, scratch, large] = [10, 10, 1 << 14].map(|n| Buffer::zeros(&context, n).unwrap());
    let mut params = Params::new([0, 0]);
    let (graph, ()) = Graph::capture(&context, || {
        slots.slice(9..)?.write(&[19])?;
        large.write(&vec![3; 1 << 14])?;
        (0..9).try_for_each(|slot| {
            params.set([slot, slot + 10]);
            run(&params, &slots)
        })
    })
    .unwrap();
    for _ in 0..2 {
        // Other work would take over any set, page or staging block that the graph had let go.
        (0..20).for_each(|_| run(&Params::new([0, 99]), &scratch).unwrap());
        slots.write(&[0; 10]).and(large.write(&vec![0; 1 << 14])).and(context.flush()).unwrap();
        graph.replay().unwrap();
        assert_eq!(slots.to_vec().unwrap(), Vec::from_iter(10..20));
        assert!(large.to_vec().unwrap().iter().all(|&item| item == 3));
    }
}

#[test]
fn a_long_graph_is_split_over_submissions() {
    const LIMIT: u64 = 1 << 20;
    let (context, step) =
        (private(ContextConfig::default().work_limit(LIMIT)), Increment::named("step"));
    let items = Buffer::<u32>::zeros(&context, 16).unwrap();
    let heavy = || step.0.dispatch([16]).output(&items).push(&1u32).work_per_output(LIMIT / 64);
    let (graph, ()) =
        Graph::capture(&context, || (0..40).try_for_each(|_| heavy().enqueue())).unwrap();
    let log = journal(&context, || graph.replay().and(graph.replay()).unwrap());
    assert!(log.submissions.len() >= 10, "{log:?}");
    assert!(log.submissions.iter().all(|batch| batch.work <= 2 * LIMIT), "{log:?}");
    assert_eq!(items.to_vec().unwrap(), [80; 16]);
}

#[test]
fn a_graph_may_be_dropped_in_flight() {
    let mut rig = Rig::borrow();
    let (context, step) = (rig.context(), Increment::named("step"));
    let [stream] = streams(&context);
    for submitted in [false, true] {
        let (mut gate, items) = held(&stream, 1);
        let (graph, ()) = Graph::capture(&context, || {
            let spare = Buffer::empty(&context, 1)?;
            spare.copy_from(&items).and(step.run(&spare)).and(items.copy_from(&spare))
        })
        .unwrap();
        stream.scope(|| graph.replay()).unwrap();
        if submitted {
            stream.submit().unwrap();
        }
        drop(graph);
        context.core().collect_garbage().unwrap();
        assert!(!context.core().cleanup.stamps().is_empty());
        let newcomer = Buffer::from_slice(&context, &[9u32]).unwrap();
        gate.open();
        assert_eq!([items, newcomer].map(|items| items.to_vec().unwrap()), [[2], [9]]);
        context.flush().unwrap();
        assert!(context.core().cleanup.stamps().is_empty());
    }
}

#[test]
fn each_replay_draws_fresh_random_numbers() {
    let context = plain();
    let [captured, eager] = [(); 2].map(|()| Generator::new(&context, 7).unwrap());
    let noise = |generator: &Generator| generator.uniform([64], DType::F32)?.mul(2.0);
    let (graph, output) = Graph::capture(&context, || noise(&captured)).unwrap();
    let replay = |_| graph.replay().and_then(|()| output.duplicate()).unwrap();
    let replays = [0, 1].map(replay).map(|copy| copy.to_vec::<f32>().unwrap());
    assert_ne!(replays[0], replays[1]);
    assert_eq!(replays, [0, 1].map(|_| noise(&eager).unwrap().to_vec::<f32>().unwrap()));
    assert!(Graph::capture(&context, || Generator::new(&context, 7)).is_err());
}
