//! How `matmul_weights.comp` shares out a product.

use super::STEP;
use super::spread::Fragments;
use crate::ops::allows_local_size;
use crate::ops::product::{MAX_DEPTH, MULTIPROCESSORS};
use crate::runtime::Context;

/// The kernel's constants and arguments of these names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub own: u32,
    pub panels: u32,
    pub down: u32,
    pub across: u32,
    pub parts: u32,
    pub ahead: u32,
    pub turns: u32,
}

/// One subgroup, which every device can run.
const ALONE: Shape = Shape { own: 1, panels: 1, down: 1, across: 1, parts: 1, ahead: 4, turns: 1 };
/// The usual three. Each costs a pipeline, and a model's lengths should meet few. A subgroup's tile
/// stops at two by two, since more leaves no registers for the loads that are on their way.
const SMALL: Shape = Shape { parts: 6, ..ALONE };
const MEDIUM: Shape = Shape { own: 2, panels: 2, parts: 4, ..ALONE };
const LARGE: Shape = Shape { own: 2, panels: 2, down: 2, across: 2, ahead: 2, ..ALONE };
/// The tiles of `MEDIUM` from which it is the fastest, and from which `LARGE` is.
const MEDIUM_FROM: usize = 96;
const LARGE_FROM: usize = 320;
const MAX_TURNS: usize = 6;

impl Shape {
    pub fn subgroups(self) -> u32 {
        self.down * self.across * self.parts
    }

    /// The rows and columns of a workgroup.
    pub fn tile(self, fragments: &Fragments) -> [usize; 2] {
        let panels = self.across * self.turns * self.panels;
        [(self.down * self.own) as usize * fragments.side, panels as usize * fragments.panel()]
    }

    /// The workgroups of a result.
    pub fn count(self, fragments: &Fragments, [m, n]: [usize; 2]) -> usize {
        let [rows, columns] = self.tile(fragments);
        m.div_ceil(rows) * n.div_ceil(columns)
    }

    fn fits(self, context: &Context, fragments: &Fragments) -> bool {
        let [rows, columns] = self.tile(fragments);
        let shared_sums = if self.parts > 1 { self.parts * (rows * columns) as u32 } else { 0 };
        allows_local_size(context, self.subgroups() * context.limits().subgroup_size)
            && 4 * shared_sums <= context.limits().max_shared_memory
    }

    /// With the turns that end soonest. They save a workgroup's start, which costs about a step, but
    /// leave fewer workgroups to share out evenly.
    fn with_best_turns(self, fragments: &Fragments, [m, n, k]: [usize; 3]) -> Self {
        let cost = |shape: &Self| {
            let waves = shape.count(fragments, [m, n]).div_ceil(MULTIPROCESSORS as usize);
            waves * (shape.turns as usize * k / STEP + 1)
        };
        let turns = 1..=MAX_TURNS.min(MAX_DEPTH / k) as u32;
        turns.map(|turns| Self { turns, ..self }).min_by_key(cost).unwrap_or(self)
    }

    pub fn choose(context: &Context, fragments: &Fragments, sizes: [usize; 3]) -> Self {
        let [m, n, _] = sizes;
        let wanted = match MEDIUM.count(fragments, [m, n]) {
            LARGE_FROM.. => LARGE.with_best_turns(fragments, sizes),
            MEDIUM_FROM.. => MEDIUM,
            _ => SMALL,
        };
        if wanted.fits(context, fragments) { wanted } else { ALONE }
    }

    pub fn candidates(context: &Context, fragments: &Fragments, k: usize) -> Vec<Self> {
        let shapes = [
            ALONE,
            SMALL,
            Self { parts: 12, ..SMALL },
            Self { own: 1, ..MEDIUM },
            MEDIUM,
            Self { parts: 2, ..MEDIUM },
            LARGE,
            Self { turns: 3, ..LARGE },
            Self { down: 4, across: 1, turns: 2, ..LARGE },
            Self { own: 3, panels: 1, ahead: 4, ..LARGE },
        ];
        let usable =
            |shape: &Self| shape.turns as usize * k <= MAX_DEPTH && shape.fits(context, fragments);
        shapes.into_iter().filter(usable).collect()
    }
}
