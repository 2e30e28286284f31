//! Runs a model of one `f32` input on ONNX Runtime, with vkiln's provider and with the CPU's.
//!
//! `cargo run -- ONNXRUNTIME_LIBRARY VKILN_LIBRARY MODEL`

use std::error::Error;

use ort::session::Session;
use ort::value::Tensor;

const PROVIDER: &str = "VkilnExecutionProvider";

fn first_output(mut session: Session) -> Result<Vec<f32>, Box<dyn Error>> {
    let declared = session.inputs()[0].dtype().tensor_shape().ok_or("the input is no tensor")?;
    let shape = Vec::from_iter(declared.iter().map(|&size| size.max(1)));
    let items = Vec::from_iter((0..shape.iter().product()).map(|index: i64| (index as f32).sin()));
    let outputs = session.run(ort::inputs![Tensor::from_array((shape, items))?])?;
    Ok(outputs[0].try_extract_tensor::<f32>()?.1.to_vec())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [runtime, plugin, model] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: plugin ONNXRUNTIME_LIBRARY VKILN_LIBRARY MODEL".into());
    };
    let environment = ort::init_from(runtime)?.build()?;
    environment.register_ep_library("vkiln", plugin)?;

    let devices = environment.devices().filter(|device| device.ep().is_ok_and(|ep| ep == PROVIDER));
    let options = [(format!("{PROVIDER}.precision"), "model".to_owned())];
    let session = Session::builder(&environment)?
        .with_devices(devices, Some(&options))?
        .with_config_entry("session.disable_cpu_ep_fallback", "1")?
        .commit_from_file(model)?;
    let found = first_output(session)?;

    let expected = first_output(Session::builder(&environment)?.commit_from_file(model)?)?;
    let error = found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp);
    println!("{} outputs, which differ from the CPU's by at most {error:?}", found.len());
    if error.is_some_and(|error| error < 1e-4) { Ok(()) } else { Err("they differ".into()) }
}
