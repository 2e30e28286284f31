//! Neural fields against the same network in Burn's own operations.

use burn::record::{BinBytesRecorder, FullPrecisionSettings, Recorder};
use burn::tensor::activation::relu;
use burn_vkiln::field::Field;
use vkiln::field::Config;

use crate::compare::*;

type B = Autodiff<Vkiln>;

fn field(precision: &str, seed: u64) -> Field<B> {
    let json = format!(
        r#"{{"n_input_dims": 16, "n_output_dims": 3, "precision": "{precision}",
            "network": {{"n_neurons": 16, "n_hidden_layers": 1}}}}"#
    );
    let module = Config::from_json(&json).unwrap().module(&vkiln::context().unwrap()).unwrap();
    Field::new(module, seed).unwrap()
}

fn relative_error<const D: usize>(found: Tensor<Vkiln, D>, expected: Tensor<Vkiln, D>) -> f32 {
    let size = expected.clone().max_abs().into_scalar();
    (found - expected).max_abs().into_scalar() / size
}

#[test]
fn gradients_are_right_however_small_or_large_the_loss() {
    for (precision, tolerance) in [("f32", 1e-5), ("f16", 5e-3)] {
        let (mut field, inputs) = (field(precision, 1), Inputs::<B>::new());
        // Exact in f16, so that rounding them flips no ReLU.
        let exact = |x: Tensor<B, 1>| ((x * 64.0).round() / 64.0).detach().require_grad();
        field.params = field.params.map(exact);
        let (x, params) = (exact(inputs.floats([33 * 16])), field.params.val());
        let weights = inputs.floats([33, 3]).detach();
        let layer =
            |index: usize| params.clone().narrow(0, 256 * index, 256).reshape([16, 16]).transpose();
        for size in [1e-12, 1.0, 1e9] {
            let rows = || x.clone().reshape([33, 16]);
            let by_hand = relu(rows().matmul(layer(0))).matmul(layer(1)).narrow(1, 0, 3);
            let [found, expected] = [field.forward(rows()), by_hand].map(|y| {
                let all = (y.clone() * weights.clone() * size).sum().backward();
                [y.inner().flatten(0, 1), x.grad(&all).unwrap(), params.grad(&all).unwrap()]
            });
            for (index, (found, expected)) in found.into_iter().zip(expected).enumerate() {
                let error = relative_error(found, expected);
                assert!(error < tolerance, "{precision}, loss of {size}, result {index}: {error}");
            }
        }
    }
}

#[test]
fn a_field_is_saved_loaded_and_run_without_gradients() {
    use burn::module::AutodiffModule;
    let (first, recorder) = (field("f16", 1), BinBytesRecorder::<FullPrecisionSettings>::new());
    let bytes = recorder.record(first.clone().into_record(), ()).unwrap();
    let second = field("f16", 2).load_record(recorder.load(bytes, &Default::default()).unwrap());
    let x = Inputs::<B>::new().floats([5, 16]);
    assert_eq!(items(second.valid().forward(x.clone().inner())), items(first.forward(x.clone())));
    let error = first.forward(x.narrow(1, 0, 7)).try_into_data().unwrap_err().to_string();
    assert!(error.contains("16"), "{error}");
}
