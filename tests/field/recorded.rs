//! The results that were recorded from tiny-cuda-nn.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use vkiln::field::{Module, Wanted};
use vkiln::{Context, ContextConfig, DType, Features, Result, Tensor};

use crate::fixtures::*;

const CASES: usize = 27;
/// Rounding flips some ReLUs, which changes their rows' gradients. So many rows are excused.
const FLIPPED_ROWS: usize = 48;

struct Recording<'a> {
    name: String,
    file: SafeTensors<'a>,
    hyperparams: Value,
    module: Module,
}

/// The same with every number rounded to `f32`.
fn rounded(value: &Value) -> Value {
    match value {
        Value::Number(number) => (number.as_f64().unwrap() as f32).into(),
        Value::Array(items) => items.iter().map(rounded).collect(),
        Value::Object(members) => members.iter().map(|(key, item)| (key, rounded(item))).collect(),
        other => other.clone(),
    }
}

impl Recording<'_> {
    /// A module without parameters has no such tensors, and gets an empty one.
    fn tensor(&self, name: &str) -> Tensor {
        let context = self.module.context();
        let Ok(view) = self.file.tensor(name) else {
            return Tensor::zeros(context, [0], DType::F32).unwrap();
        };
        let dtype = if view.dtype() == Dtype::F16 { DType::F16 } else { DType::F32 };
        Tensor::from_bytes(context, view.data(), view.shape(), dtype).unwrap()
    }

    fn assert_near(&self, what: &str, [found, expected]: [&[f32]; 2], tolerance: f64) {
        let error = error(found, expected);
        assert!(
            error <= tolerance,
            "{}: {what} is off by {error:.1e}, past {tolerance:e}",
            self.name
        );
    }

    fn compare(&self, name: &str, found: Option<&Tensor>, tolerance: f64) -> [Vec<f32>; 2] {
        let (found, expected) = (found.unwrap(), self.tensor(name));
        assert_eq!(found.shape(), expected.shape(), "{}: {name}", self.name);
        assert!(found.is_empty() || found.dtype() == expected.dtype(), "{}: {name}", self.name);
        let both = [floats(found), floats(&expected)];
        self.assert_near(name, [&both[0], &both[1]], tolerance);
        both
    }

    fn has_flips(&self) -> bool {
        self.hyperparams["network"]["activation"]
            .as_str()
            .is_some_and(|name| name.ends_with("ReLU"))
    }

    /// For the outputs, and for the gradients.
    fn tolerances(&self) -> [f64; 2] {
        let has = |otype| self.hyperparams.to_string().contains(&format!("\"{otype}\""));
        match self.module.param_precision() {
            DType::F16 if self.has_flips() => [3e-3, 1e-1],
            DType::F16 => [3e-3, 5e-3],
            _ if has("Grid") => [2e-4; 2],
            _ if has("Frequency") => [1e-3; 2],
            _ => [3e-6; 2],
        }
    }

    /// What the loose bound for ReLUs would hide.
    fn compare_what_no_flip_reaches(&self, by_input: [Vec<f32>; 2], by_params: [Vec<f32>; 2]) {
        let inputs = self.module.n_input_dims();
        let mut rows = Vec::from_iter(by_input[0].chunks(inputs).zip(by_input[1].chunks(inputs)));
        let distance =
            |(a, b): &(&[f32], &[f32])| a.iter().zip(*b).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        rows.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let (found, expected): (Vec<_>, Vec<_>) =
            rows[..rows.len() - FLIPPED_ROWS].iter().copied().unzip();
        self.assert_near("most of dL_dinput", [&found.concat(), &expected.concat()], 5e-3);

        let width = self.hyperparams["network"]["n_neurons"].as_u64().unwrap() as usize;
        let end = self.module.n_network_params();
        let last = end - width * self.module.n_output_dims()..end;
        self.assert_near(
            "the last matrix",
            by_params.each_ref().map(|all| &all[last.clone()]),
            5e-3,
        );
    }

    fn check(&self) -> Result<()> {
        let (module, [for_outputs, for_gradients]) = (&self.module, self.tolerances());
        let reported: Value = serde_json::from_str(&module.hyperparams()).unwrap();
        assert_eq!(rounded(&reported), rounded(&self.hyperparams), "{}", self.name);
        assert_eq!(module.name(), self.hyperparams["otype"]);
        self.compare("initial_params", Some(&module.initial_params(1337)?), 2e-7);

        let [input, params, d_output] =
            ["input", "params", "dL_doutput"].map(|name| self.tensor(name));
        let (output, pass) = module.forward(&input, &params)?;
        self.compare("output", Some(&output), for_outputs);
        self.compare("output", Some(&module.inference(&input, &params)?), for_outputs);
        let first = module.backward(&pass, &d_output, Wanted::INPUT | Wanted::PARAMS)?;
        let by_input = self.compare("dL_dinput", first.input.as_ref(), for_gradients);
        let by_params = self.compare("dL_dparams", first.params.as_ref(), for_gradients);
        if self.has_flips() {
            self.compare_what_no_flip_reaches(by_input, by_params);
        }
        if module.name() == "Grid" {
            let direction = self.tensor("second.dL_ddLdinput");
            let second =
                module.backward_backward_input(&pass, &d_output, &direction, Wanted::all())?;
            self.compare("second.dL_ddLdoutput", second.dl_doutput.as_ref(), for_gradients);
            self.compare("second.dL_dparams", second.params.as_ref(), for_gradients);
            self.compare("second.dL_dinput", second.input.as_ref(), for_gradients);
        }
        Ok(())
    }
}

/// Checks every recording, and returns how many of their modules were fused.
fn check_all(config: ContextConfig) -> usize {
    let context: Context = private(config.guard_allocations(true));
    let paths =
        Path::new("tests/field/vectors").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(
        paths.filter(|path| path.extension().is_some_and(|end| end == "safetensors")),
    );
    assert_eq!(paths.len(), CASES);
    let is_fused = |path: &&std::path::PathBuf| {
        let bytes = std::fs::read(path).unwrap();
        let metadata = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
        // The networks are f16, whatever this Context prefers.
        let mut config: Value = serde_json::from_str(&metadata["config"]).unwrap();
        config.as_object_mut().unwrap().entry("precision").or_insert("f16".into());
        let recording = Recording {
            name: path.display().to_string(),
            file: SafeTensors::deserialize(&bytes).unwrap(),
            hyperparams: serde_json::from_str(&metadata["hyperparams"]).unwrap(),
            module: module(&context, &config.to_string()).unwrap(),
        };
        assert_eq!(recording.module.n_params().to_string(), metadata["n_params"], "{path:?}");
        recording.check().unwrap();
        context.check_guards().unwrap();
        recording.module.is_fused()
    };
    paths.iter().filter(is_fused).count()
}

#[test]
fn on_the_device_as_it_is() {
    let fused = check_all(ContextConfig::default());
    match global().features().contains(Features::COOPERATIVE_MATRIX) {
        // All networks but the one that is 48 wide.
        true => assert_eq!(fused, 11),
        false => skip("the fused path, since this device has no cooperative matrices"),
    }
}

#[test]
fn on_a_device_without_any_optional_feature() {
    assert_eq!(
        check_all(ContextConfig::default().disable(Features::all()).minimum_limits(true)),
        0
    );
}
