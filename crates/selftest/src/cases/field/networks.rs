//! Networks, layer by layer and fused.

use serde_json::{Value, json};
use vkiln::DType::{self, F16, F32};
use vkiln::field::Wanted;

use super::grids::grid;
use super::problem::{Problem, with};
use crate::case::Table;

pub const FUSED: &str = "network_fused";

/// Each activation once in the hidden layers, and once after the last.
const PAIRS: [(&str, &str); 10] = [
    ("ReLU", "LeakyReLU"),
    ("None", "ReLU"),
    ("LeakyReLU", "Exponential"),
    ("Exponential", "Sigmoid"),
    ("Sigmoid", "Sine"),
    ("Tanh", "SiLU"),
    ("Softplus", "Squareplus"),
    ("Squareplus", "None"),
    ("Sine", "Softplus"),
    ("SiLU", "Tanh"),
];

pub fn network(width: usize, hidden: usize, activation: &str, output: &str) -> Value {
    json!({
        "n_neurons": width, "n_hidden_layers": hidden,
        "activation": activation, "output_activation": output,
    })
}

pub fn alone(precision: DType, inputs: usize, network: Value, outputs: usize) -> Problem {
    Problem::new(precision, inputs, json!({"network": network, "n_output_dims": outputs}))
}

pub fn behind_grid(precision: DType, network: Value, outputs: usize) -> Problem {
    let config = json!({"encoding": grid(json!({})), "network": network, "n_output_dims": outputs});
    Problem::new(precision, 3, config)
}

pub fn cases(table: &mut Table) {
    fused(table);
    fused_levels(table);
    activations(table);
    layered(table);
}

fn fused(table: &mut Table) {
    let small = behind_grid(F16, network(16, 2, "Tanh", "None"), 3);
    small.clone().rows(0).twice().add(table, "fused/0-rows");
    small.clone().rows(1).add(table, "fused/1-row").on_matrix_units(FUSED);
    small.clone().rows(301).add(table, "fused/301-rows").on_matrix_units(FUSED).also_split(true);
    small.clone().twice().add(table, "fused/twice").on_matrix_units(FUSED);
    for (name, problem) in small.each_flag_alone() {
        problem
            .add(table, format!("fused/only-{name}"))
            .on_matrix_units(FUSED)
            .slow_in_software(true);
    }
    // More than 528 tiles: of 32 rows in software, and of up to 128 on a GPU.
    for (rows, slow) in [(25_001, false), (100_003, true)] {
        let problem = alone(F16, 3, network(16, 2, "Tanh", "None"), 3).many_rows(rows);
        problem
            .add(table, format!("fused/{rows}-rows"))
            .on_matrix_units(FUSED)
            .slow_in_software(slow);
    }
    for (name, inputs, width, hidden, outputs, slow) in [
        ("32-wide-35-outputs", 20, 32, 1, 35, true),
        ("64-wide", 32, 64, 2, 3, true),
        ("64-wide-stashed", 7, 64, 4, 3, false),
        ("128-wide", 40, 128, 2, 17, true),
        ("more-inputs-than-neurons", 70, 16, 1, 1, true),
    ] {
        let problem = alone(F16, inputs, network(width, hidden, "Tanh", "None"), outputs);
        let case = problem.many_rows(139).add(table, format!("fused-shapes/{name}"));
        // Where a subgroup has 16 invocations, each holds a whole layer's sums.
        case.matrix_registers = width as u32 + 64;
        case.on_matrix_units(FUSED).also_split(name == "128-wide").slow_in_software(slow);
    }
}

/// Grids whose finest levels are so large that inference encodes them in the network's kernel.
fn fused_levels(table: &mut Table) {
    for (name, axes, [features, levels, base, log2_size], keys, outputs) in [
        ("2-features", 3, [2, 5, 9, 18], json!({}), 3),
        ("1-feature", 2, [1, 17, 8, 19], json!({"per_level_scale": 1.31, "hash": "Prime"}), 3),
        ("4-features", 4, [4, 3, 7, 17], json!({"interpolation": "Smoothstep"}), 19),
        ("no-coarse-level", 2, [8, 2, 183, 16], json!({"per_level_scale": 1.01}), 1),
    ] {
        let sizes = json!({
            "n_features_per_level": features, "n_levels": levels,
            "base_resolution": base, "log2_hashmap_size": log2_size,
        });
        let (encoding, network) = (grid(with(sizes, keys)), network(16, 1, "Tanh", "None"));
        let config = json!({"encoding": encoding, "network": network, "n_output_dims": outputs});
        let problem = Problem::new(F16, axes, config).wanting(Wanted::empty(), Wanted::empty());
        let case = problem.rows(139).add(table, format!("fused-levels/{name}"));
        case.on_matrix_units(FUSED).slow_in_software(name != "2-features");
    }
}

fn activations(table: &mut Table) {
    for (hidden, output) in PAIRS {
        // An exponential of exponentials overflows.
        let layers = if hidden == "Exponential" { 1 } else { 2 };
        let problem = alone(F32, 5, network(16, layers, hidden, output), 3).between(-1.0, 1.0);
        problem.twice().add(table, format!("activations-f32/{hidden}-{output}"));
    }
    for (hidden, output) in PAIRS {
        let mut problem = alone(F16, 5, network(16, 1, hidden, output), 3).between(-1.0, 1.0);
        if [hidden, output].iter().any(|name| name.ends_with("ReLU")) {
            // Sums of these are exact in f16, so no sign flips. Some are 0, where the slope jumps.
            let quarters =
                |most: i8| move |random: &mut fastrand::Rng| random.i8(-most..=most) as f64 / 4.0;
            problem = problem.points(quarters(4)).params(quarters(2));
        }
        let case = problem.add(table, format!("activations-f16/{hidden}-{output}"));
        case.slow_in_software(hidden != "ReLU");
        if !["Sine", "SiLU"].contains(&hidden) {
            case.on_matrix_units(FUSED);
        }
    }
}

fn layered(table: &mut Table) {
    let smooth = |width, hidden| network(width, hidden, "Tanh", "Sigmoid");
    let odd = behind_grid(F32, smooth(13, 2), 3);
    for rows in [0, 1, 301] {
        odd.clone()
            .rows(rows)
            .twice()
            .add(table, format!("layers/{rows}-rows"))
            .also_split(rows > 1);
    }
    for (name, problem) in odd.each_flag_alone() {
        problem.add(table, format!("layers/only-{name}"));
    }
    odd.many_rows(9001).twice().add(table, "layers/9001-rows").slow_in_software(true);
    for (name, problem, slow) in [
        ("no-hidden-layer", alone(F32, 5, smooth(16, 0), 3), false),
        ("1-neuron", alone(F32, 16, smooth(1, 1), 16), false),
        ("35-wide-17-outputs", alone(F32, 17, smooth(35, 3), 17), false),
        ("linear", behind_grid(F32, network(13, 1, "None", "None"), 3), false),
        ("no-hidden-layer-f16", alone(F16, 5, smooth(16, 0), 3), true),
        ("13-wide-f16", behind_grid(F16, smooth(13, 2), 3), true),
    ] {
        problem.twice().add(table, format!("layers/{name}")).slow_in_software(slow);
    }
}
