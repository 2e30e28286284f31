//! Damaged SPIR-V gives an error or a builder, and never a panic.

use vkiln::{Error, Kernel, Result};

use crate::fixtures::spirv;

const MODULES: [&[u8]; 5] =
    [spirv!("constants"), spirv!("demanding"), spirv!("shift"), spirv!("uniform"), spirv!("weave")];

fn read(bytes: &[u8]) -> Result<Kernel> {
    // SAFETY: the kernel is never dispatched, so no driver sees the bytes.
    unsafe { Kernel::from_spirv("damaged", bytes) }?.build()
}

#[test]
fn what_is_not_spirv_is_a_shader_error() {
    for bytes in [&b""[..], b"abc", b"#version 460\nvoid main() {}\n", &[0; 64]] {
        assert!(matches!(read(bytes), Err(Error::Shader { name, .. }) if name == "damaged"));
    }
}

#[test]
fn the_bytes_need_no_alignment() {
    let padded = [&[0], spirv!("shift")].concat();
    assert_eq!(read(&padded[1..]).unwrap().local_size(), [16, 1, 1]);
}

#[test]
fn a_module_cut_anywhere_is_refused() {
    for module in MODULES {
        for len in 0..module.len() {
            let result = read(&module[..len]);
            assert!(matches!(result, Err(Error::Shader { .. })), "{len} bytes: {result:?}");
        }
    }
}

#[test]
fn a_mutated_module_never_panics() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for module in MODULES {
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(module);
        for _ in 0..1500 {
            let mut mutant = words.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..words.len());
                // Small numbers are ids, which make cycles and confuse one type with another.
                mutant[at] = match random.u32(..4) {
                    0 => words[at] ^ (1 << random.u32(..32)),
                    1 => random.choice([0, 1 << 31, u32::MAX]).unwrap(),
                    2 => words[random.usize(..words.len())],
                    _ => random.u32(..64),
                };
            }
            refused += usize::from(read(bytemuck::cast_slice(&mutant)).is_err());
        }
    }
    assert!(refused > 0, "the mutations reached no check");
}
