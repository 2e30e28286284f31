//! Drops the local variables that are only ever stored to.
//!
//! The optimiser leaves them in a module with an extension that it does not know, such as bfloat16's. They are a
//! third of such a module.

use std::collections::HashSet;

use spirv::{Op, StorageClass};

use crate::strip::instructions;

pub fn unread_variables(module: &[u32]) -> Vec<u32> {
    let (header, mut all) = instructions(module);
    // The variable that an instruction declares or stores to, and its other words.
    fn split<'a>(&(op, words): &(Option<Op>, &'a [u32])) -> (Option<u32>, &'a [u32]) {
        match (op, words) {
            (Some(Op::Variable), [_, _, id, class, rest @ ..])
                if *class == StorageClass::Function as u32 =>
            {
                (Some(*id), rest)
            }
            (Some(Op::Store), [_, pointer, rest @ ..]) => (Some(*pointer), rest),
            _ => (None, &words[1..]),
        }
    }
    // A literal may look like an ID, and then only keeps a variable that could have gone.
    let mentioned = HashSet::<&u32>::from_iter(all.iter().flat_map(|one| split(one).1));
    let locals =
        all.iter().filter(|one| one.0 == Some(Op::Variable)).filter_map(|one| split(one).0);
    let unread = HashSet::<u32>::from_iter(locals.filter(|id| !mentioned.contains(id)));
    all.retain(|one| split(one).0.is_none_or(|id| !unread.contains(&id)));
    header.iter().chain(all.iter().flat_map(|(_, words)| *words)).copied().collect()
}
