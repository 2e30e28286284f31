//! Random graphs, with and without the passes, over changing shapes. `VKILN_GRAPHS` sets how many.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::random_nodes;
use crate::engine::array::Array;
use crate::engine::model::{Graph, Model, ValueId};
use crate::engine::passes::infer_types;
use crate::engine::shapes::{Size, Symbol};
use crate::engine::testing::{Sketch, assert_close, noise, run};
use crate::engine::{Dim, Engine};
use crate::{DType, Result};

const GRAPHS: u64 = 12;
const STEPS: usize = 8;
const MAX_ELEMENTS: usize = 3000;
/// The batch and two lengths of each run.
const RUNS: [[usize; 3]; 3] = [[2, 5, 5], [1, 1, 3], [3, 4, 1]];

/// The real values of one run.
type Values = BTreeMap<ValueId, Array>;

/// Runs the `nodes` as they are, with no pass, and adds all their results to each of the `runs`.
fn run_nodes(model: &Model, first: usize, runs: &[Values]) -> Result<Vec<Values>> {
    let nodes = model.graph.nodes[first..].to_vec();
    let outputs =
        Vec::from_iter(nodes.iter().flat_map(|node| node.outputs.iter().flatten().copied()));
    let mut inputs = Vec::new();
    nodes.iter().for_each(|node| {
        node.for_each_read(&mut |id| inputs.extend(runs[0].contains_key(&id).then_some(id)))
    });
    inputs.sort_unstable();
    inputs.dedup();
    let mut model = Model {
        graph: Graph { inputs: inputs.clone(), outputs: outputs.clone(), nodes },
        ..model.clone()
    };
    inputs.iter().for_each(|&id| model[id].dtype = Some(runs[0][&id].dtype()));
    infer_types(&mut model)?;
    let engine = Engine::new(model, crate::context()?, None)?;
    engine.prepare(&[])?;
    let extended = |values: &Values| {
        let results = run(&engine, &Vec::from_iter(inputs.iter().map(|id| values[id].clone())))?;
        Ok(values.clone().into_iter().chain(outputs.iter().copied().zip(results)).collect())
    };
    runs.iter().map(extended).collect()
}

/// A model, and all the values of its main graph in each run.
fn generate(seed: u64) -> (Model, Vec<Values>) {
    let (mut s, mut rng) = (Sketch::new(19), Rng::with_seed(seed));
    let mut pool = vec![s.input(DType::F32, 3), s.input(DType::F32, 3)];
    let inputs = |&[batch, first, second]: &[usize; 3]| {
        Values::from([
            (pool[0], noise(&[batch, first, 8], seed)),
            (pool[1], noise(&[batch, second, 8], !seed)),
        ])
    };
    let mut runs = Vec::from_iter(RUNS.iter().map(inputs));
    pool.iter().for_each(|&id| s.model[id].shape.as_mut().unwrap()[2] = Dim::Fixed(8));
    while pool.len() < STEPS + 2 {
        let (first, x) = (s.model.graph.nodes.len(), pool[pool.len() - rng.usize(1..=2)]);
        let other = pool[rng.usize(..pool.len())];
        let result = random_nodes::add(&mut s, &mut rng, [x, other], runs[0][&x].shape());
        let is_usable = |runs: &Vec<Values>| {
            let is_tame = |array: &Array| {
                array.len() <= MAX_ELEMENTS && array.floats().all(|x| x.abs() < 30.0)
            };
            runs.iter().all(|values| is_tame(&values[&result])) && runs[0][&result].len() > 1
        };
        match run_nodes(&s.model, first, &runs).ok().filter(is_usable) {
            Some(longer) => (runs, pool) = (longer, [pool, vec![result]].concat()),
            None => s.model.graph.nodes.truncate(first),
        }
    }
    (s.finish(&[pool[STEPS + 1], pool[STEPS], pool[rng.usize(2..STEPS)]]), runs)
}

/// Checks each fact about a value that is in `values`. Returns how many sizes were not mere symbols.
fn check_facts(model: &Model, values: &Values, seed: u64) -> usize {
    let given = |symbol: &Symbol| match symbol {
        Symbol::Axis(id, axis) => Some(values.get(id)?.shape()[*axis] as i64),
        Symbol::Element(id, index) => Some(values.get(id)?.int(*index)),
        _ => None,
    };
    let mut inferred = 0;
    for (&id, array) in values {
        let (fact, shape) =
            (model.fact(id), Vec::from_iter(array.shape().iter().map(|&size| size as i64)));
        for (sizes, real) in [(&fact.shape, shape), (&fact.items, array.ints().collect())] {
            let Some(sizes) = sizes else { continue };
            let agrees = |(size, real): (&Size, &i64)| {
                size.evaluate(&given).is_none_or(|size| size == *real)
            };
            assert!(
                sizes.len() == real.len() && sizes.iter().zip(&real).all(agrees),
                "seed {seed}: {id:?} is {real:?}, and not {sizes:?}, in {:#?}",
                model.graph
            );
            let is_own = |size: &&Size| matches!(size.symbol(), Some(Symbol::Axis(of, _) | Symbol::Element(of, _)) if *of == id);
            inferred += sizes
                .iter()
                .filter(|size| !is_own(size) && size.evaluate(&given).is_some())
                .count();
        }
    }
    inferred
}

#[test]
fn passes_keep_the_results_and_each_inferred_shape_is_the_real_one() {
    let graphs = std::env::var("VKILN_GRAPHS").map_or(GRAPHS, |count| count.parse().unwrap());
    let (mut inferred, mut removed) = (0, 0);
    for seed in 0..graphs {
        let (mut model, runs) = generate(seed);
        let engine = Engine::builder().build_model(model.clone()).unwrap();
        infer_types(&mut model).unwrap();
        model.infer_shapes();
        for values in &runs {
            inferred +=
                check_facts(&model, values, seed) + check_facts(&engine.model, values, seed);
            let inputs = Vec::from_iter(model.graph.inputs.iter().map(|id| values[id].clone()));
            let results =
                run(&engine, &inputs).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            println!("seed {seed}");
            results
                .iter()
                .zip(&model.graph.outputs)
                .for_each(|(found, id)| assert_close(found, &values[id], 2e-3));
        }
        removed += model.graph.nodes.len().saturating_sub(engine.model.graph.nodes.len());
    }
    assert!(
        inferred as u64 > 100 * graphs && removed as u64 > graphs,
        "{inferred} sizes, {removed} nodes"
    );
}
