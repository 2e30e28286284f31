use vkiln::Error;
use vkiln::engine::Engine;

use crate::fixtures::*;

fn load(plan: &[u8]) -> vkiln::Result<Engine> {
    Engine::builder().load_bytes(plan)
}

#[test]
fn a_plan_keeps_all_of_an_engine() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample.plan");
    for f16 in [false, true] {
        let built = Engine::builder().f16(f16).build_bytes(&sample().0).unwrap();
        built.save(&path).unwrap();
        for loaded in [Engine::builder().load_file(&path), Engine::builder().open(&path)] {
            let loaded = loaded.unwrap();
            assert_eq!((loaded.inputs(), loaded.outputs()), (built.inputs(), built.outputs()));
            assert_eq!(loaded.is_f16(), f16);
            assert_eq!(loaded.to_bytes().unwrap(), std::fs::read(&path).unwrap());
            assert_runs_sample(&loaded);
        }
    }
    let limited = Engine::builder().memory_limit(4).load_file(&path);
    assert!(matches!(limited, Err(Error::OutOfMemory { .. })));
}

/// These files were written by earlier code, and must never be written anew.
#[test]
fn plans_of_version_1_still_run() {
    assert_runs_sample(&load(include_bytes!("plans/v1-sample.plan")).unwrap());
    assert_runs_sample(&load(include_bytes!("plans/v1-sample-f16.plan")).unwrap());
}

/// A convolution with ReLU, masked attention, and a product with GELU. The results are ONNX Runtime's.
#[test]
fn fused_operators_of_version_1_keep_their_meaning() {
    let x = Vec::from_iter((0..12).map(|index| (index * 5 % 12) as f32 / 4.0 - 1.0));
    let found = run(&load(include_bytes!("plans/v1-fused.plan")).unwrap(), &x).unwrap();
    let expected = [0.911473, 0.318345, 0.440885, -0.109463, -0.116865, -0.105687];
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?}");
}

const EPILOGUES: &[u8] = include_bytes!("plans/v1-epilogues.plan");

/// A row for each of six more activations, and two for products with a norm. The results are ONNX
/// Runtime's.
#[test]
fn epilogues_of_version_1_keep_their_meaning() {
    let found = run(&load(EPILOGUES).unwrap(), &[1.5, -2.0]).unwrap();
    let expected = [
        [0.02315, 0.04707, 0.91671, 0.98028],
        [-0.99937, 0.96962, 0.33776, 0.78958],
        [-0.25635, 4.97656, 4.14062, -0.29260],
        [3.66375, -0.04540, -0.07108, 0.88367],
        [0.76562, -0.91211, 2.78906, 4.19531],
        [0.25000, 0.25000, -0.50000, 0.25000],
        [0.47669, -0.34063, -0.56680, -0.52301],
        [-0.22506, 0.69011, 0.71371, -0.06854],
    ];
    assert_eq!(found.len(), 32);
    assert!(
        found.iter().zip(expected.as_flattened()).all(|(a, b)| (a - b).abs() < 1e-5),
        "{found:?}"
    );
}

/// Between them they have each operator that version 2 adds. The results are ONNX Runtime's.
#[test]
fn fused_operators_of_version_2_keep_their_meaning() {
    let x =
        Vec::from_iter((0..24).map(|i| (i * 5 % 12) as f32 / 4.0 - 1.0 + (i / 12) as f32 / 2.0));
    let plans: [(&[u8], [f32; 8]); 4] = [
        (
            include_bytes!("plans/v2-quantised.plan"),
            [-1.0, 1.16, 1.12, -0.8, 0.0, -0.4, -2.44, -1.28],
        ),
        (
            include_bytes!("plans/v2-transformer.plan"),
            [0.53434, -1.71175, -0.29162, 1.52269, -0.31901, 0.91443, -1.10942, 0.46034],
        ),
        (
            include_bytes!("plans/v2-image.plan"),
            [0.53737, -0.08449, 0.096, 0.41419, -0.09747, 0.14989, 0.35261, 0.59632],
        ),
        (
            include_bytes!("plans/v2-cache.plan"),
            [-0.01879, -1.01221, 0.35232, -0.40003, 0.2946, -0.29526, -1.67569, -0.22869],
        ),
    ];
    for (plan, expected) in plans {
        let found = run(&load(plan).unwrap(), &x).unwrap();
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-5), "{found:?}");
    }
}

#[test]
fn what_a_later_release_adds_to_a_fused_operator_is_refused() {
    for (old, new, words) in [
        ("epsilon", "upsilon", "the attribute \"upsilon\""),
        ("sigmoid", "softmax", "no activation"),
        ("MatMulNorm\x01", "MatMulNorm\x02", "opset 2"),
    ] {
        let mut plan = EPILOGUES.to_vec();
        let at = plan.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap();
        plan[at..][..new.len()].copy_from_slice(new.as_bytes());
        repair_checksum(&mut plan);
        assert_refused(load(&plan), &[words]);
    }
}

#[test]
fn each_cut_and_each_changed_byte_is_refused() {
    let plan = build(sample()).unwrap().to_bytes().unwrap();
    for place in 0..plan.len() {
        let mut changed = plan.clone();
        changed[place] ^= 0x10;
        let word = if place < 6 { "magic number" } else { "cut short or damaged" };
        assert_refused(load(&plan[..place]), &[word]);
        assert_refused(load(&changed), &[word]);
    }
}

#[test]
fn other_files_are_told_apart() {
    let mut plan = build(sample()).unwrap().to_bytes().unwrap();
    assert_refused(build(&plan), &["is a plan"]);
    assert_refused(load(&sample().0), &["magic number"]);
    assert_refused(load(b"version https://git-lfs.github.com/spec/v1"), &["Git LFS pointer"]);
    plan[8] = 3;
    repair_checksum(&mut plan);
    assert_refused(load(&plan), &["version 3"]);
}

/// Plans written by hand from docs/plans.md, with two `f32` values, of which the first is the input.
#[test]
fn a_plan_has_to_be_sound() {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let text = |text: &str| [words(&[text.len() as u32]), text.into()].concat();
    let neg = |input, output, attributes| {
        [text(""), text("Neg"), words(&[13, 1, input, 1, output, attributes])].concat()
    };
    let plan = |node: Vec<u8>| {
        let values = ["x", "y"].map(|name| [text(name), vec![1, 1, 0, 0, 0]].concat()).concat();
        let start = [b"\x89VKILN\r\n".into(), words(&[1]), vec![0], words(&[2]), values].concat();
        let mut plan = [start, words(&[1, 0, 1, 1, 1]), node, words(&[0])].concat();
        repair_checksum(&mut plan);
        load(&plan)
    };
    assert_eq!(run(&plan(neg(0, 1, 0)).unwrap(), &[1.0, -2.0]).unwrap(), [-1.0, 2.0]);
    assert_refused(plan(neg(1, 1, 0)), &["value 1 is read where it is not defined"]);
    assert_refused(plan(neg(0, 0, 0)), &["value 0 is defined twice"]);
    assert_refused(plan(neg(0, 2, 0)), &["no value 2"]);
    assert_refused(plan(neg(0, 1, u32::MAX)), &["past its end"]);
    let level = [neg(0, 1, 1), text("body"), vec![5], words(&[0, 0, 1])].concat();
    assert_refused(plan(level.repeat(100_000)), &["nested more than 16 deep"]);
}
