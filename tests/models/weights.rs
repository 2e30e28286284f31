//! Large weights: how they are read, that the host does not keep them, and that plans still get them.

use std::fs;
use std::path::Path;

use vkiln::engine::Engine;

use crate::fixtures::*;
use crate::onnx::*;

const WIDTH: usize = 128;

/// Multiples of 1/64 within ±1, which `f16` has too.
fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut generator = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| generator.i32(-64..=64) as f32 / 64.0).collect()
}

fn bytes_of(items: &[f32]) -> Vec<u8> {
    items.iter().flat_map(|item| item.to_le_bytes()).collect()
}

fn external(tensor: Proto, offset: usize) -> Proto {
    let entry = |key, value: &str| proto().with(1, key).with(2, value);
    tensor.all(13, &[entry("location", "data"), entry("offset", &offset.to_string())]).int(14, 1)
}

/// A chain of matmuls, with a matrix in each place that a file can have one. It puts one in `folder`.
fn chain(folder: &Path) -> Proto {
    let (dims, square) = ([WIDTH as i64; 2], |seed| noise(WIDTH * WIDTH, seed));
    fs::write(folder.join("data"), bytes_of(&square(1))).unwrap();
    let constant = |name, seed| {
        let value = proto().with(5, floats("", &dims, &square(seed)));
        node("Constant", &[], name).attribute("value", value)
    };
    let inner = [constant("nested", 2), node("MatMul", &["e", "nested"], "inner")];
    let inner = proto().with(6, graph(&[], &inner, &["inner"]));
    let nodes = [
        node("MatMul", &["x", "wide"], "a"),
        node("MatMul", &["a", "listed"], "b"),
        node("Gemm", &["b", "pieces"], "c").attribute("transB", proto().int(3, 1)),
        constant("constant", 3),
        node("MatMul", &["c", "constant"], "d"),
        node("MatMul", &["d", "external"], "e"),
        node("If", &["yes"], "y")
            .attribute("then_branch", inner.clone())
            .attribute("else_branch", inner),
    ];
    let halves = bytes_of(&square(4));
    let halves = Vec::from_iter(halves.chunks(halves.len() / 2));
    let graph = unary(&nodes)
        .initializer(floats("wide", &[2, WIDTH as i64], &noise(2 * WIDTH, 5)))
        .initializer(tensor("listed", F32, &dims).with(4, bytes_of(&square(6))))
        .initializer(tensor("pieces", F32, &dims).all(4, &halves))
        .initializer(external(tensor("external", F32, &dims), 0))
        .initializer(tensor("yes", BOOL, &[]).int(5, 1));
    model(graph)
}

/// What the chain makes of `[1, 0]`.
fn chain_on_host() -> Vec<f32> {
    let layer = |x: Vec<f32>, seed| {
        let (matrix, [down, across]) =
            (noise(WIDTH * WIDTH, seed), if seed == 4 { [1, WIDTH] } else { [WIDTH, 1] });
        let sum = |n| (0..WIDTH).map(|k| x[k] * matrix[k * down + n * across]).sum();
        (0..WIDTH).map(sum).collect()
    };
    [6, 4, 3, 1, 2].into_iter().fold(noise(2 * WIDTH, 5)[..WIDTH].into(), layer)
}

#[test]
fn an_engine_needs_its_files_no_longer() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), chain_on_host());
    let [path, data, plan] = ["model.onnx", "data", "plan"].map(|name| folder.path().join(name));
    for (f16, tolerance) in [(false, 1e-5), (true, 3e-3)] {
        let (bytes, builder) = (chain(folder.path()).0, Engine::builder().f16(f16));
        fs::write(&path, &bytes).unwrap();
        let in_memory = builder.clone().external_data(folder.path()).build_bytes(&bytes).unwrap();
        let built = builder.build_file(&path).unwrap();
        [&path, &data].iter().for_each(|file| fs::write(file, "").unwrap());
        built.save(&plan).unwrap();
        let (saved, loaded) = (fs::read(&plan).unwrap(), builder.load_file(&plan).unwrap());
        fs::write(&plan, "").unwrap();
        for engine in [in_memory, built, loaded] {
            assert!(engine.to_bytes().unwrap() == saved);
            let found = run(&engine, &[1.0, 0.0]).unwrap();
            let squares = |items: &mut dyn Iterator<Item = f32>| items.map(|x| x * x).sum::<f32>();
            let error = squares(&mut found.iter().zip(&expected).map(|(a, b)| a - b));
            assert!((error / squares(&mut expected.iter().copied())).sqrt() < tolerance);
        }
    }
}

/// Any bits, so that NaNs and subnormals are among them.
#[test]
fn a_plan_has_the_very_bits_of_weights_that_the_device_has_rearranged() {
    const F16: i64 = 10;
    let cases: [(&str, i64, &[i64], i64); 4] = [
        ("MatMul", F16, &[128, 100], 0),
        ("Gemm", F16, &[100, 128], 1),
        ("Conv", F16, &[40, 24, 3, 3], 0),
        ("Conv", F32, &[40, 24, 3, 3], 0),
    ];
    for (op, dtype, dims, transposed) in cases {
        let size = if dtype == F16 { 2 } else { 4 };
        let mut bits = vec![0; size * dims.iter().product::<i64>() as usize];
        fastrand::Rng::with_seed(1).fill(&mut bits);
        let layer = node(op, &["x", "w"], "y");
        let layer =
            if transposed == 1 { layer.attribute("transB", proto().int(3, 1)) } else { layer };
        let graph = graph(&[port("x", dtype, &vec![-1; dims.len()])], &[layer], &["y"]);
        let engine = build(model(graph.initializer(tensor("w", dtype, dims).with(9, &bits))));
        let plan = engine.unwrap().to_bytes().unwrap();
        assert!(plan.windows(bits.len()).any(|window| window == bits), "{op} {dtype}");
    }
}

#[test]
fn a_file_with_large_weights_that_is_cut_or_garbled_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (whole, path) = (chain(folder.path()).0, folder.path().join("model.onnx"));
    let open = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Engine::builder().open(&path)
    };
    for len in (1..200).chain((200..whole.len()).step_by(4999)) {
        assert_refused(open(&whole[..len]), &["model.onnx", "cut short"]);
    }
    let huge = proto().int(1, 8).varint(7 << 3 | 2).varint(u64::MAX);
    assert_refused(open(&huge.0), &["past the end"]);
    let marked =
        unary(&[node("Add", &["x", "w"], "y")]).initializer(tensor("w", F32, &[]).int(9, -1));
    assert_refused(open(&model(marked).0), &["\"w\"", "wrong type"]);
    let nest =
        |inner, _| proto().with(1, node("If", &["x"], "y").attribute("g", proto().with(6, inner)));
    let deep = (0..2000).fold(proto().with(10, [b' '; 5000]), nest);
    assert_refused(open(&model(deep.with(11, port("x", BOOL, &[]))).0), &["nested"]);
}

/// Each measurement is a child process, since other tests share this one's memory.
#[cfg(target_os = "linux")]
#[test]
fn the_host_holds_weights_once_and_then_lets_them_go() {
    const NAME: &str = "weights::the_host_holds_weights_once_and_then_lets_them_go";
    const FILE: &str = "VKILN_TEST_WEIGHTS";
    const LAYERS: usize = 48;
    const LAYER_BYTES: usize = 4 << 20;
    let resident = |field: &str| {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0
    };
    if let Some(path) = std::env::var_os(FILE) {
        let context = crate::common::global();
        context.synchronize().unwrap();
        let before = resident("VmRSS:");
        let _engine = Engine::builder().open(path).unwrap();
        context.synchronize().unwrap();
        let [peak, kept] = ["VmHWM:", "VmRSS:"]
            .map(|field| (resident(field) - before) / (LAYERS * LAYER_BYTES) as f64);
        // Such a device's memory may count as the process's.
        let on_device = f64::from(context.adapter().kind() != vkiln::AdapterKind::Discrete);
        return assert!(peak < 1.5 && kept < on_device + 0.5, "{peak} and {kept} of the weights");
    }

    let folder = tempfile::tempdir().unwrap();
    let names = Vec::from_iter((0..LAYERS).map(|layer| format!("w{layer}")));
    let (zeros, dims) = (vec![0; LAYER_BYTES], [LAYER_BYTES as i64 / 8, 2]);
    let write = |name: &str, place: &dyn Fn(Proto, usize) -> Proto| {
        let inputs = Vec::from_iter(["x"].into_iter().chain(names.iter().map(String::as_str)));
        let weights = names.iter().zip(0..).map(|(name, i)| place(tensor(name, F32, &dims), i));
        let graph = weights.fold(unary(&[node("Sum", &inputs, "y")]), Proto::initializer);
        fs::write(folder.path().join(name), model(graph)).unwrap();
    };
    write("inline.onnx", &|tensor, _| tensor.with(9, &zeros));
    write("external.onnx", &|tensor, layer| external(tensor, layer * LAYER_BYTES));
    fs::File::create(folder.path().join("data"))
        .unwrap()
        .set_len((LAYERS * LAYER_BYTES) as u64)
        .unwrap();
    let engine = Engine::builder().build_file(folder.path().join("external.onnx")).unwrap();
    engine.save(folder.path().join("plan")).unwrap();
    for name in ["inline.onnx", "external.onnx", "plan"] {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            child.args(["--exact", NAME]).env(FILE, folder.path().join(name)).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains(" 1 passed"), "{name}: {text}");
    }
}
