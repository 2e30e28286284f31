//! Drops debug information, but for the names of a shader's interface.

use std::collections::HashSet;

use spirv::{Decoration, Op};

const HEADER_WORDS: usize = 5;

/// An operation, if the `spirv` crate knows it, and all the instruction's words.
type Instruction<'a> = (Option<Op>, &'a [u32]);

/// The header of `module`, and what follows it.
pub fn instructions(module: &[u32]) -> (&[u32], Vec<Instruction<'_>>) {
    let (header, mut rest) = module.split_at(HEADER_WORDS);
    let mut instructions = Vec::new();
    while let Some(&first) = rest.first() {
        let (words, tail) = rest.split_at(first as usize >> 16);
        instructions.push((Op::from_u32(first & 0xffff), words));
        rest = tail;
    }
    (header, instructions)
}

/// `module`, fresh from the compiler, without its source text, line numbers and local names.
pub fn debug_info(module: &[u32]) -> Vec<u32> {
    let (header, mut instructions) = instructions(module);
    let of_interface =
        [Decoration::SpecId, Decoration::Binding, Decoration::Block].map(|d| d as u32);
    let interface: HashSet<u32> = (instructions.iter())
        .filter(|(op, words)| *op == Some(Op::Decorate) && of_interface.contains(&words[2]))
        .map(|(_, words)| words[1])
        .collect();
    instructions.retain(|(op, words)| match op {
        Some(Op::Source | Op::SourceContinued | Op::SourceExtension | Op::String) => false,
        Some(Op::Line | Op::NoLine | Op::ModuleProcessed) => false,
        Some(Op::Name | Op::MemberName) => interface.contains(&words[1]),
        _ => true,
    });
    header.iter().chain(instructions.iter().flat_map(|(_, words)| *words)).copied().collect()
}
