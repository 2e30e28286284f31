//! Listing and choosing adapters.

use vkiln::{Adapter, Context};

use crate::fixtures::{assert_invalid, global, plain};

#[test]
fn adapters_are_numbered_best_first() {
    let all = Adapter::all().unwrap();
    assert!(!all.is_empty());
    assert!(all.is_sorted_by_key(Adapter::kind), "{all:?}");
    for (index, adapter) in all.iter().enumerate() {
        assert_eq!(adapter.index(), index);
        assert_eq!(&Adapter::find(&index.to_string()).unwrap(), adapter);
        assert!(adapter.vulkan_version() >= [1, 2, 0]);
    }
}

#[test]
fn a_name_matches_in_part_and_in_any_case() {
    let best = &Adapter::all().unwrap()[0];
    let part: String = best.name().chars().skip(1).collect();
    for text in [best.name(), &part.to_uppercase(), &format!(" {} ", part.to_lowercase())] {
        assert_eq!(&Adapter::find(text).unwrap(), best, "{text:?}");
    }
}

#[test]
fn a_choice_that_matches_nothing_lists_what_there_is() {
    let all = Adapter::all().unwrap();
    for choice in ["no such card", &all.len().to_string(), "99999999999999999999999"] {
        assert_invalid(Adapter::find(choice), &format!("[0] {}", all[0].name()));
    }
}

#[test]
fn an_adapter_has_one_global_context_and_any_number_of_private_ones() {
    let adapter = Adapter::preferred().unwrap();
    assert!(vkiln::available());
    assert_eq!(global().adapter(), &adapter);
    assert_eq!(Context::global(&adapter).unwrap(), global());
    assert_ne!(plain(), global());
}
