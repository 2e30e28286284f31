//! The word stream of a module, cut into instructions.

use spirv::Op;

pub(super) const HEADER_WORDS: usize = 5;

/// One instruction. `op` is `None` for those newer than the `spirv` crate.
#[derive(Clone, Copy)]
pub(super) struct Instruction<'a> {
    pub op: Option<Op>,
    pub operands: &'a [u32],
    /// The whole instruction, with its leading word.
    pub words: &'a [u32],
}

/// The words of a `.spv` file of either byte order.
pub(crate) fn words(bytes: &[u8]) -> Result<Vec<u32>, String> {
    let (chunks, rest) = bytes.as_chunks::<4>();
    let mut words: Vec<u32> = chunks.iter().map(|chunk| u32::from_le_bytes(*chunk)).collect();
    if words.first() == Some(&spirv::MAGIC_NUMBER.swap_bytes()) {
        words.iter_mut().for_each(|word| *word = word.swap_bytes());
    }
    if words.first() != Some(&spirv::MAGIC_NUMBER) {
        return Err("this is not SPIR-V (no magic number); compile GLSL with glslc first".into());
    }
    if !rest.is_empty() {
        return Err(format!("the SPIR-V is cut short: {} bytes are not whole words", bytes.len()));
    }
    Ok(words)
}

pub(super) fn instructions(module: &[u32]) -> Result<Vec<Instruction<'_>>, String> {
    let cut_short = || "the SPIR-V is cut short or damaged".to_string();
    let mut rest = module.get(HEADER_WORDS..).ok_or_else(cut_short)?;
    let mut all = Vec::new();
    while let Some(&first) = rest.first() {
        let (words, tail) = rest.split_at_checked(first as usize >> 16).ok_or_else(cut_short)?;
        let operands = words.get(1..).ok_or_else(cut_short)?;
        all.push(Instruction { op: Op::from_u32(first & 0xffff), operands, words });
        rest = tail;
    }
    // A file cut at an instruction's edge shows as an open function, or as a call to a lost one.
    let defined: Vec<_> =
        all.iter().filter(|i| i.op == Some(Op::Function)).map(|i| i.operands.get(1)).collect();
    let mut calls = all.iter().filter(|i| i.op == Some(Op::FunctionCall));
    if all.last().is_none_or(|last| last.op != Some(Op::FunctionEnd))
        || calls.any(|call| !defined.contains(&call.operands.get(2)))
    {
        return Err(cut_short());
    }
    Ok(all)
}

/// The string at the start of `operands`.
pub(super) fn string(operands: &[u32]) -> String {
    let bytes = operands.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}
