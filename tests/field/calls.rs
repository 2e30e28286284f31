//! A module's calls with wrong, wild and awkward arguments.

use vkiln::field::{Wanted, batch_size_granularity, free_temporary_memory};
use vkiln::{ContextConfig, DType, Graph, StreamKind, Tensor};

use crate::fixtures::*;

#[test]
fn a_wrong_type_size_or_device_is_named() {
    let (context, other) = (global(), private(ContextConfig::default()));
    let module = module(&context, &small("f32", "{}")).unwrap();
    let (points, params) = (random(&context, 1, &[5, 2]), module.initial_params(1).unwrap());
    let halved = |x: &Tensor| x.cast(DType::F16).unwrap();
    assert_refused(module.inference(&halved(&points), &params), &["`input`", "f16", "f32"]);
    assert_refused(module.inference(&points, &halved(&params)), &["`params`", "f16", "f32"]);
    for shape in [&[5, 3][..], &[10], &[], &[5, 2, 1]] {
        assert_refused(module.forward(&random(&context, 1, shape), &params), &["`input`", ", 2]"]);
    }
    let count = module.n_params().to_string();
    assert_refused(
        module.inference(&points, &params.slice(0, 1..).unwrap()),
        &["`params`", &count],
    );
    assert_refused(module.inference(&random(&other, 1, &[5, 2]), &params), &["`input`", "Context"]);

    let (outputs, pass) = module.forward(&points, &params).unwrap();
    assert_refused(
        module.backward(&pass, &halved(&outputs), Wanted::all()),
        &["`dl_doutput`", "f16"],
    );
    let twice = module.backward_backward_input(&pass, &outputs, &outputs, Wanted::all());
    assert_refused(twice, &["`dl_ddl_dinput`", "[5, 2]"]);
}

#[test]
fn a_context_of_another_module_or_batch_is_refused() {
    let context = global();
    let [first, second] = [(); 2].map(|()| module(&context, &small("f32", "{}")).unwrap());
    let (points, params) = (random(&context, 1, &[5, 2]), first.initial_params(1).unwrap());
    let (outputs, pass) = first.forward(&points, &params).unwrap();
    assert_refused(second.backward(&pass, &outputs, Wanted::INPUT), &["another module"]);
    let twice = second.backward_backward_input(&pass, &outputs, &points, Wanted::INPUT);
    assert_refused(twice, &["another module"]);
    let fewer = outputs.slice(0, 1..).unwrap();
    assert_refused(first.backward(&pass, &fewer, Wanted::INPUT), &["another batch"]);
    let gradients = first.clone().backward(&pass, &outputs, Wanted::INPUT).unwrap();
    assert!(gradients.input.is_some() && gradients.params.is_none());
}

#[test]
fn wild_coordinates_reach_only_the_table_and_their_own_rows() {
    let context = private(ContextConfig::default().guard_allocations(true));
    let wild = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -1e30, 3e9, -3e9, -7.5];
    let rows = [[0.3, 0.6]].into_iter().chain(wild.into_iter().flat_map(|x| [[x, 0.5], [x, x]]));
    let rows = Vec::from_iter(rows);
    let points = Tensor::from_slice(&context, rows.as_flattened(), [rows.len(), 2]).unwrap();
    for keys in
        [r#""type": "Hash""#, r#""type": "Dense", "reproducible": true"#, r#""type": "Tiled""#]
    {
        let grid = r#""otype": "Grid", "n_levels": 3, "base_resolution": 3, "per_level_scale": 2,
            "log2_hashmap_size": 4"#;
        let json =
            format!(r#"{{"n_input_dims": 2, "precision": "f32", "encoding": {{{grid}, {keys}}}}}"#);
        let module = module(&context, &json).unwrap();
        let ones = Tensor::full(&context, [module.n_params()], 1f32).unwrap();
        let (outputs, pass) = module.forward(&points, &ones).unwrap();
        module.backward(&pass, &outputs, Wanted::all()).unwrap();
        module.backward_backward_input(&pass, &outputs, &points, Wanted::all()).unwrap();
        context.check_guards().unwrap();
        // What lies around the table is not 1.
        for (row, features) in rows.iter().zip(floats(&outputs).chunks(6)) {
            let is_one = features.iter().all(|feature| (feature - 1.0).abs() < 1e-6);
            assert!(is_one || !row[0].is_finite(), "{keys}: {row:?} gives {features:?}");
        }
    }
}

#[test]
fn reproducible_gradients_have_the_same_bits_in_any_order_of_rows() {
    let context = global();
    let json = r#"{"n_input_dims": 2, "precision": "f32", "encoding": {"otype": "HashGrid",
        "n_levels": 2, "base_resolution": 4, "log2_hashmap_size": 5, "reproducible": true}}"#;
    let module = module(&context, json).unwrap();
    let (params, rows) = (module.initial_params(1).unwrap(), 5000);
    let forth = [random(&context, 1, &[rows, 2]), random(&context, 2, &[rows, 4])];
    let back = forth.clone().map(|x| x.flip([0]).unwrap());
    let [first, second] = [forth, back].map(|[points, d_outputs]| {
        let pass = module.forward(&points, &params).unwrap().1;
        floats(&module.backward(&pass, &d_outputs, Wanted::PARAMS).unwrap().params.unwrap())
    });
    assert!(first.iter().any(|&sum| sum > 10.0));
    assert_eq!(first, second);
}

#[test]
fn work_goes_to_the_current_stream_of_any_thread() {
    let context = global();
    let module = module(&context, &small("f16", "{}")).unwrap();
    let params = random(&context, 1, &[module.n_params()]).cast(DType::F16).unwrap();
    let run = || floats(&module.inference(&random(&context, 2, &[33, 2]), &params).unwrap());
    let expected = run();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let _current = context.stream(StreamKind::Compute).unwrap().enter();
                assert_eq!(run(), expected);
            });
        }
    });
}

#[test]
fn a_module_that_is_made_in_a_capture_works_without_a_replay() {
    // Its table of levels says where its kernels read and write, and has to be uploaded all the same.
    let context = private(ContextConfig::default().guard_allocations(true));
    let (json, [points, _]) = (small("f32", "{}"), batch(&context, 1));
    let (_graph, captured) = Graph::capture(&context, || module(&context, &json)).unwrap();
    let [found, expected] = [captured, module(&context, &json).unwrap()].map(|module| {
        floats(&module.inference(&points, &module.initial_params(1).unwrap()).unwrap())
    });
    assert_eq!(found, expected);
}

#[test]
fn the_smallest_batch_gives_the_rows_of_a_larger_one() {
    let (context, rows) = (global(), batch_size_granularity());
    let (module, [points, _]) =
        (module(&context, &small("f32", "{}")).unwrap(), batch(&context, 1));
    let params = module.initial_params(1).unwrap();
    let all = module.inference(&points, &params).unwrap();
    let few = module.inference(&points.slice(0, ..rows).unwrap(), &params).unwrap();
    assert!(error(&floats(&few), &floats(&all.slice(0, ..rows).unwrap())) < 1e-6);
}

#[test]
fn temporary_memory_is_freed_and_the_parameters_stay() {
    let context = private(ContextConfig::new());
    let (mut trainer, [points, targets]) =
        (trainer(&context, &small("f32", "{}")), batch(&context, 1));
    trainer.step(&points, &targets).unwrap();
    let params = floats(&trainer.params());
    assert!(context.memory_stats().cached > 0);
    free_temporary_memory(&context).unwrap();
    assert_eq!(context.memory_stats().cached, 0);
    assert_eq!(floats(&trainer.params()), params);
}
