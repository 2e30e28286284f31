//! Where the device's time went, from timestamp queries.

mod clock;
mod label;
mod profiler;
mod report;
mod trace;

pub(crate) use label::current_label;
pub use label::{LabelGuard, label};
pub(crate) use profiler::{Mark, Profiler};
pub use report::{KernelTotal, Profile, ProfileEntry};
