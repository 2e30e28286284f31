//! The alignment of a buffer reference, which SPIR-V states only on the accesses through it.

use std::collections::HashSet;

use spirv::{MemoryAccess, Op};

use super::stream::Instruction;

/// The largest alignment of a load or store through a reference of type `pointer`.
pub(super) fn assumed_alignment(all: &[Instruction<'_>], pointer: u32) -> u32 {
    use Op::*;
    let (mut derived, mut largest) = (HashSet::new(), 1);
    for instruction in all {
        let Some(op) = instruction.op else { continue };
        // The alignment is the first operand after the mask, whichever other bits are set.
        if let (Load, &[_, _, place, mask, alignment, ..])
        | (Store, &[place, _, mask, alignment, ..]) = (op, instruction.operands)
            && mask & MemoryAccess::ALIGNED.bits() != 0
            && derived.contains(&place)
        {
            largest = largest.max(alignment);
        }
        match (op, instruction.operands) {
            (AccessChain | InBoundsAccessChain, &[_, id, base, ..]) if derived.contains(&base) => {
                derived.insert(id);
            }
            (
                Load | CompositeExtract | CopyObject | FunctionParameter | FunctionCall | Phi
                | Select | Bitcast | ConvertUToPtr,
                &[of_type, id, ..],
            ) if of_type == pointer => drop(derived.insert(id)),
            _ => {}
        }
    }
    largest
}
