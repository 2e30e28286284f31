//! The tables of cases: one file and one line in [`FAMILIES`] for each operator family.
//!
//! Each new combination of operator, type and kind of layout compiles a pipeline, which costs far
//! more than a case's values do. So vary sizes and values freely, and the rest with care.

mod adamw;
mod attention;
mod binary;
mod cast;
mod concat;
mod conv;
mod copy;
mod decoder;
mod deform_conv;
mod epilogue;
mod expr;
mod field;
mod fill;
mod fourier;
mod gather;
mod gradients;
mod grid_sample;
mod in_place;
mod integer;
mod jpeg;
mod layout;
mod matmul;
mod matmul_into;
mod moments;
mod nms;
mod nonzero;
mod norm;
mod pad;
mod picks;
mod pool;
mod quantized;
mod random;
mod reduce;
mod resize;
mod roi_align;
mod scan;
mod scatter;
mod slice;
mod slice_assign;
mod softmax;
mod sort;
mod unary;
mod weights;
mod wide;
mod window;

pub use field::field_outputs;

use super::case::{Case, Table};

type Family = (&'static str, fn(&mut Table));

/// The slowest come first, so that no thread is left with a long case at the end.
const FAMILIES: &[Family] = &[
    ("matmul", matmul::cases),
    ("attention", attention::cases),
    ("attention-gradients", attention::gradients::cases),
    ("field", field::cases),
    ("jpeg", jpeg::cases),
    ("epilogue", epilogue::cases),
    ("weights", weights::cases),
    ("quantized", quantized::cases),
    ("integer", integer::cases),
    ("decoder", decoder::cases),
    ("matmul-into", matmul_into::cases),
    ("conv", conv::cases),
    ("conv-into", conv::into::cases),
    ("pool", pool::cases),
    ("softmax", softmax::cases),
    ("layer-norm", norm::layer_norm_cases),
    ("channel-norm", norm::channel_cases),
    ("gradients", gradients::cases),
    ("adamw", adamw::cases),
    ("reduce", reduce::cases),
    ("moments", moments::cases),
    ("scan", scan::cases),
    ("sort", sort::cases),
    ("layout", layout::cases),
    ("in-place", in_place::cases),
    ("copy", copy::cases),
    ("resize", resize::cases),
    ("grid-sample", grid_sample::cases),
    ("deform-conv", deform_conv::cases),
    ("roi-align", roi_align::cases),
    ("nms", nms::cases),
    ("fourier", fourier::cases),
    ("scatter", scatter::cases),
    ("gather", gather::cases),
    ("pad", pad::cases),
    ("concat", concat::cases),
    ("slice", slice::cases),
    ("nonzero", nonzero::cases),
    ("binary", binary::cases),
    ("unary", unary::cases),
    ("cast", cast::cases),
    ("expr", expr::cases),
    ("wide", wide::cases),
    ("fill", fill::cases),
    ("random", random::cases),
];

pub fn families() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().map(|family| family.0)
}

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for &(family, fill) in FAMILIES {
        fill(&mut Table { family, cases: &mut cases });
    }
    cases
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_unique_and_can_be_given_as_filters() {
        let mut seen = std::collections::HashSet::new();
        for case in super::all() {
            assert!(!case.name.contains([',', ' ']), "{}", case.name);
            assert!(seen.insert(case.name.clone()), "{} is there twice", case.name);
        }
    }
}
