//! Which elements of unpacked filters an invocation loads. They are the ones that packing would give it.

use std::sync::{Arc, OnceLock};

use crate::Result;
use crate::ops::matmul::{FragmentLayouts, table};
use crate::runtime::Context;
use crate::tensor::DType;

/// The elements of a fragment that one invocation holds, and those of one load.
const HELD: usize = 8;

/// The layouts of the pixels and the sums, and the shader's constants whose names start with `W_`.
#[derive(Debug)]
pub(super) struct Layouts {
    pub fragments: Arc<FragmentLayouts>,
    pub rows: u32,
    pub element_rows: u32,
    pub element_places: u32,
    pub fours_bits: u32,
    pub ones_bits: u32,
    pub run_bits: u32,
    pub place_bits: u32,
}

/// For `f16` and `bf16`, once they were needed.
#[derive(Default)]
struct Known([OnceLock<Option<Arc<Layouts>>>; 2]);

impl Layouts {
    /// `None` if the kernel cannot run on this device.
    pub fn of(context: &Context, dtype: DType) -> Result<Option<Arc<Self>>> {
        if dtype == DType::F32 {
            return Ok(None);
        }
        let known = context.extension::<Known>();
        let known = &known.0[usize::from(dtype == DType::BF16)];
        if let Some(layouts) = known.get() {
            return Ok(layouts.clone());
        }
        let layouts = FragmentLayouts::of(context, dtype)?.and_then(Self::new).map(Arc::new);
        Ok(known.get_or_init(|| layouts).clone())
    }

    /// `None` unless an invocation's elements of a block lie in one run of each of a few neighbouring
    /// filters.
    fn new(fragments: Arc<FragmentLayouts>) -> Option<Self> {
        let (packing, panel) = (fragments.packing(), fragments.panel_n());
        let filter = |index: usize| packing[index] as usize % panel;
        let k = |index: usize| packing[index] as usize / panel;
        let lane_bits = (fragments.side * fragments.side / HELD).ilog2();
        let by_lane =
            |of: &dyn Fn(usize) -> usize| table((0..lane_bits).map(|bit| of(HELD << bit)));
        let rows = (0..HELD).map(filter).max()? + 1;
        (rows <= HELD && (0..HELD).all(|element| k(element) < HELD)).then(|| Self {
            rows: rows as u32,
            element_rows: table((0..HELD).map(filter)),
            element_places: table((0..HELD).map(k)),
            fours_bits: by_lane(&|index| filter(index) / 4),
            ones_bits: by_lane(&|index| filter(index) % 4),
            run_bits: by_lane(&|index| k(index) / HELD),
            place_bits: by_lane(&|index| k(index) % HELD),
            fragments,
        })
    }
}
