//! Padding and cropping.

use super::remap::Remap;
use crate::runtime::kernels::codes;
use crate::tensor::Tensor;
use crate::{Error, Result, Scalar};

const NAME: &str = "pad";

/// What [`Tensor::pad`] puts around `a b c`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum PadMode {
    /// This number.
    Constant(Scalar),
    /// `c b | a b c | b a`, and back again as often as needed.
    Reflect,
    /// `a a | a b c | c c`.
    Edge,
    /// `b c | a b c | a b`.
    Wrap,
}

impl Tensor {
    /// A copy with `(before, after)` more elements along each of the last `widths.len()` axes.
    ///
    /// A negative width removes elements, before any are added. A channels-last view of
    /// `[N, C, ...]` gives a channels-last result.
    ///
    /// ```
    /// use vkiln::{PadMode, Tensor};
    ///
    /// let x = Tensor::from_slice(&vkiln::context()?, &[1, 2, 3], [3])?;
    /// assert_eq!(x.pad([(2, 1)], PadMode::Reflect)?.to_vec::<i32>()?, [3, 2, 1, 2, 3, 2]);
    /// assert_eq!(x.pad([(-1, 1)], PadMode::Constant(9.into()))?.to_vec::<i32>()?, [2, 3, 9]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn pad(&self, widths: impl AsRef<[(isize, isize)]>, mode: PadMode) -> Result<Tensor> {
        let widths = widths.as_ref();
        let misfit = |why: &str| {
            Error::invalid(NAME, format!("{widths:?} does not fit {:?}: {why}", self.shape()))
        };
        let first = self.rank().checked_sub(widths.len()).ok_or_else(|| misfit("too few axes"))?;
        let (code, fill) = match mode {
            PadMode::Constant(value) => (codes::REMAP_CONSTANT, value.element(NAME, self.dtype())?),
            PadMode::Reflect => (codes::REMAP_REFLECT, 0),
            PadMode::Edge => (codes::REMAP_EDGE, 0),
            PadMode::Wrap => (codes::REMAP_WRAP, 0),
        };
        let (mut kept, mut remap) = (self.clone(), Remap::new(NAME, code, self));
        remap.fill = fill;
        for (axis, &(before, after)) in (first..).zip(widths) {
            let [front, back] = [before, after].map(|width| width.min(0).unsigned_abs());
            let len = self.shape()[axis].checked_sub(front.saturating_add(back));
            let len = len.ok_or_else(|| misfit("it removes more than there is"))?;
            kept = kept.stepped(axis, front..front + len, 1);
            let [before, after] = [before, after].map(|width| width.max(0) as usize);
            remap.shape[axis] = len.saturating_add(before + after);
            remap.before[axis] = (before + after > 0).then_some(before);
        }
        if kept.is_empty() && !remap.shape.contains(&0) && code != codes::REMAP_CONSTANT {
            return Err(misfit("only a constant can pad an empty axis"));
        }
        remap.run(&kept)
    }

    /// Copies this, which is not empty, to the start of each axis of `target`, and repeats its edges
    /// to the ends. `target` has its type and rank, and memory of its own.
    #[cfg(feature = "engine")]
    pub(crate) fn pad_edges_into(&self, target: &Tensor) -> Result<()> {
        let mut remap = Remap::new(NAME, codes::REMAP_EDGE, self);
        for (axis, &len) in target.shape().iter().enumerate() {
            remap.before[axis] = (len > self.shape()[axis]).then_some(0);
        }
        (remap.shape, remap.target) = (target.shape().into(), Some(target.clone()));
        remap.run(self).map(drop)
    }
}
