//! Checkpoints: resumed, damaged, and those of earlier releases.

use vkiln::field::Trainer;
use vkiln::{ContextConfig, Features};

use crate::fixtures::*;

const WRAPPED: &str = r#"{"otype": "EMA", "decay": 0.8, "nested": {"otype": "ExponentialDecay",
    "decay_start": 2, "decay_interval": 3, "decay_base": 0.5, "nested": {"learning_rate": 0.02}}}"#;

fn train(trainer: &mut Trainer, steps: std::ops::Range<u64>) {
    for seed in steps {
        let [points, targets] = batch(trainer.module().context(), seed);
        trainer.step(&points, &targets).unwrap();
    }
}

fn all_params(trainer: &Trainer) -> [Vec<f32>; 3] {
    [trainer.master_params(), trainer.params(), trainer.inference_params()].map(|x| floats(&x))
}

#[test]
fn training_goes_on_exactly() {
    let (context, folder) = (global(), tempfile::tempdir().unwrap());
    let path = folder.path().join("field.safetensors");
    for (precision, optimizer) in [("f16", WRAPPED), ("f32", "{}"), ("f32", r#"{"otype": "SGD"}"#)]
    {
        let mut original = trainer(&context, &small(precision, optimizer));
        train(&mut original, 0..4);
        original.save(&path).unwrap();
        let mut resumed = Trainer::from_file(&context, &path).unwrap();
        assert_eq!(resumed.module().hyperparams(), original.module().hyperparams());
        [&mut original, &mut resumed].into_iter().for_each(|trainer| train(trainer, 4..9));
        assert_eq!(resumed.status().unwrap(), original.status().unwrap());
        assert_eq!(all_params(&resumed), all_params(&original));
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1, "a temporary file is left");
}

#[test]
fn equal_runs_give_equal_files() {
    let files = [(); 4].map(|()| {
        let mut trainer = trainer(&global(), &small("f16", WRAPPED));
        train(&mut trainer, 0..2);
        trainer.to_bytes().unwrap()
    });
    assert!(files.iter().all(|file| *file == files[0]));
}

#[test]
fn a_composite_keeps_its_reduction_and_its_inputs() {
    let context = global();
    let json = r#"{"n_input_dims": 3, "encoding": {"otype": "Composite", "reduction": "Product", "nested": [
        {"otype": "Frequency", "n_frequencies": 2, "dims_to_encode_begin": 2, "n_dims_to_encode": 1},
        {"otype": "TiledGrid", "n_levels": 2, "dims_to_encode_begin": 0, "n_dims_to_encode": 2}]}}"#;
    let (mut original, points) = (trainer(&context, json), random(&context, 1, &[9, 3]));
    original.set_params(&random(&context, 2, &[original.module().n_params()])).unwrap();
    let resumed = Trainer::from_bytes(&context, &original.to_bytes().unwrap()).unwrap();
    let [found, expected] = [resumed, original].map(|one| floats(&one.inference(&points).unwrap()));
    assert_eq!(found, expected);
}

#[test]
fn no_damage_goes_unnoticed() {
    let context = global();
    let original = trainer(&context, &small("f16", WRAPPED));
    let bytes = original.to_bytes().unwrap();
    let header = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    for at in (0..header).chain((header..bytes.len()).step_by(97)) {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(Trainer::from_bytes(&context, &flipped).is_err(), "byte {at} is not checked");
        assert_refused(Trainer::from_bytes(&context, &bytes[..at]), &["cut short"]);
    }
}

#[test]
fn other_files_and_later_versions_say_what_they_are() {
    let context = global();
    let mut bytes = trainer(&context, &small("f32", "{}")).to_bytes().unwrap();
    let key = br#""version":""#;
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at + key.len()] = b'2';
    assert_refused(Trainer::from_bytes(&context, &bytes), &["version", "update vkiln"]);
    let recording = "tests/field/vectors/identity.safetensors";
    assert_refused(Trainer::from_file(&context, recording), &[recording, "no field's checkpoint"]);
    assert_refused(Trainer::from_file(&context, "tests/field/none"), &["tests/field/none"]);
}

/// The file was saved after `train(0..20)` of `small("f16", WRAPPED)`. Never write it anew.
#[test]
fn version_1_opens_on_any_device_and_resumes() {
    for context in [global(), private(ContextConfig::default().disable(Features::all()))] {
        let mut stored =
            Trainer::from_file(&context, "tests/field/checkpoints/v1.safetensors").unwrap();
        let mut fresh = trainer(&context, &small("f16", WRAPPED));
        train(&mut fresh, 0..20);
        for _ in 0..2 {
            assert_eq!(stored.status().unwrap(), fresh.status().unwrap());
            for (found, expected) in all_params(&stored).iter().zip(all_params(&fresh)) {
                // Devices round differently, which twenty steps magnify.
                assert!(error(found, &expected) < 2e-2, "{}", error(found, &expected));
            }
            fresh.set_learning_rate(0.02).and(stored.set_learning_rate(0.02)).unwrap();
            [&mut stored, &mut fresh].into_iter().for_each(|trainer| train(trainer, 20..23));
        }
    }
}
