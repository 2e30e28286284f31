//! Small passes over a model. Each takes time in proportion to the nodes.

mod schedule;
mod types;

pub(super) use schedule::schedule;
pub(super) use types::{infer_types, refusals};

use super::model::Model;
use crate::{Context, Result};

/// Rewrites a typed model into one that runs faster and gives the same results.
pub(super) fn optimise(_model: &mut Model, _context: &Context) -> Result<()> {
    Ok(())
}
