//! The `ort` crate on the backend.
#![cfg(feature = "backend")]

use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::builder::SessionBuilder;
use ort::session::{RunOptions, Session};
use ort::value::{Tensor, TensorRef};
use ort::{ErrorCode, Result, inputs};

/// `y = Gather([[1, 2], [3, 4], [5, 6]], i)` for `i` of `i64[n]`, and `n = Shape(i)`. Its metadata has `task: look-up`.
const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/look-up.onnx");

fn builder() -> Result<SessionBuilder> {
    ort::set_api(vkiln_ort::api());
    static ENVIRONMENT: std::sync::OnceLock<ort::environment::Environment> =
        std::sync::OnceLock::new();
    Session::builder(ENVIRONMENT.get_or_init(|| ort::init().build().unwrap()))
}

fn indices(items: &[i64]) -> Result<TensorRef<'_, i64>> {
    TensorRef::from_array_view(([items.len()], items))
}

fn look_up(session: &mut Session, items: &[i64]) -> Result<Vec<f32>> {
    Ok(session.run(inputs!["i" => indices(items)?])?["y"].try_extract_tensor::<f32>()?.1.into())
}

#[test]
fn a_session_describes_its_model_and_runs_any_length() -> Result<()> {
    let bytes = std::fs::read(MODEL).unwrap();
    for mut session in [builder()?.commit_from_file(MODEL)?, builder()?.commit_from_memory(&bytes)?]
    {
        let ports = session.inputs().iter().chain(session.outputs());
        let ports = Vec::from_iter(ports.map(|port| format!("{} {}", port.name(), port.dtype())));
        assert_eq!(ports, ["i Tensor<i64>(n)", "y Tensor<f32>(n, 2)", "n Tensor<i64>(1)"]);
        let metadata = session.metadata()?;
        assert_eq!(
            (metadata.custom_keys()?, metadata.custom("task")),
            (vec!["task".into()], Some("look-up".into()))
        );
        assert_eq!((metadata.name(), metadata.custom("other")), (Some("g".into()), None));
        drop(metadata);
        for _ in 0..3 {
            assert_eq!(look_up(&mut session, &[2, 0])?, [5.0, 6.0, 1.0, 2.0]);
            assert_eq!(look_up(&mut session, &[])?, [0.0; 0]);
        }
    }
    Ok(())
}

#[test]
fn bad_runs_are_errors_and_the_next_one_works() -> Result<()> {
    let mut session = builder()?.commit_from_file(MODEL)?;
    assert!(look_up(&mut session, &[3]).unwrap_err().to_string().contains("index"));
    let floats = Tensor::from_array(([1], vec![0f32]))?;
    assert_eq!(session.run(inputs![floats]).unwrap_err().code(), ErrorCode::InvalidArgument);
    assert!(session.run(inputs!["j" => indices(&[0])?]).unwrap_err().to_string().contains("\"j\""));
    let options = RunOptions::new()?;
    options.terminate()?;
    assert!(
        session
            .run_with_options(inputs![indices(&[0])?], &options)
            .unwrap_err()
            .to_string()
            .contains("terminate")
    );
    assert_eq!(look_up(&mut session, &[1])?, [3.0, 4.0]);
    assert_eq!(
        builder()?.commit_from_memory(b"no model").unwrap_err().code(),
        ErrorCode::InvalidArgument
    );
    Ok(())
}

#[test]
fn what_is_not_implemented_is_named() -> Result<()> {
    let error = builder()?.with_profiling("profile").err().unwrap();
    assert_eq!(
        (error.code(), error.to_string()),
        (ErrorCode::NotImplemented, "vkiln: EnableProfiling is not implemented".into())
    );
    assert!(builder()?.with_extensions().err().unwrap().to_string().contains("EnableOrtCustomOps"));
    assert!(Tensor::from_array(([1], vec![0f64])).unwrap_err().to_string().contains("DOUBLE"));
    let error = builder()?.with_config_entry("ep.vkilnexecutionprovider.fp16", "1").err().unwrap();
    assert!(error.to_string().contains("no option \"fp16\""));
    Ok(())
}

#[test]
fn bindings_fill_given_outputs_and_make_the_others() -> Result<()> {
    let mut session = builder()?
        .with_config_entry("ep.vkilnexecutionprovider.memory_limit", "100000000")?
        .commit_from_file(MODEL)?;
    let mut binding = session.create_binding()?;
    let host =
        MemoryInfo::new(AllocationDevice::CPU, 0, AllocatorType::Device, MemoryType::Default)?;
    binding.bind_output("y", Tensor::<f32>::new(&Allocator::default(), [1usize, 2])?)?;
    binding.bind_output_to_device("n", &host)?;
    binding.bind_input("i", &Tensor::from_array(([1], vec![1i64]))?)?;
    let outputs = session.run_binding(&binding)?;
    assert_eq!(
        (outputs["y"].try_extract_tensor::<f32>()?.1, outputs["n"].try_extract_tensor::<i64>()?.1),
        (&[3.0, 4.0][..], &[1][..])
    );
    drop(outputs);
    binding.bind_input("i", &Tensor::from_array(([2], vec![1i64, 2]))?)?;
    assert!(
        session.run_binding(&binding).unwrap_err().to_string().contains("cannot go into f32[1, 2]")
    );
    Ok(())
}

#[test]
fn a_run_may_be_awaited() -> Result<()> {
    let (mut session, options) = (builder()?.commit_from_file(MODEL)?, RunOptions::new()?);
    let input = Tensor::from_array(([1], vec![2i64]))?;
    let outputs = pollster::block_on(session.run_async(inputs![input], &options)?)?;
    assert_eq!(outputs["y"].try_extract_tensor::<f32>()?.1, [5.0, 6.0]);
    Ok(())
}
