//! The operators of object detectors.

mod nms;
mod roi_align;

pub use nms::NmsOptions;
pub use roi_align::RoiAlignOptions;
