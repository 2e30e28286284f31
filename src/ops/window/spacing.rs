//! The options that place windows.

use smallvec::SmallVec;

use super::Axis;
use crate::{Error, Result};

/// A size for each spatial axis: one number for all of them, or a list such as `[2, 1]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PerAxis(Sizes);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Sizes {
    All(usize),
    Each(SmallVec<[usize; 3]>),
}

impl From<usize> for PerAxis {
    fn from(size: usize) -> Self {
        Self(Sizes::All(size))
    }
}

impl From<&[usize]> for PerAxis {
    fn from(sizes: &[usize]) -> Self {
        Self(Sizes::Each(sizes.into()))
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis {
    fn from(sizes: [usize; N]) -> Self {
        sizes[..].into()
    }
}

impl PerAxis {
    /// The sizes of three axes, of which the last `rank` are the caller's. The others get `least`.
    pub(crate) fn resolve(
        &self,
        name: &str,
        what: &str,
        rank: usize,
        least: usize,
    ) -> Result<[usize; 3]> {
        let mut sizes = [least; 3];
        let own = &mut sizes[3 - rank..];
        match &self.0 {
            Sizes::All(size) => own.fill(*size),
            Sizes::Each(each) if each.len() == rank => own.copy_from_slice(each),
            Sizes::Each(each) => {
                let reason = format!("the {what} is {:?}, for {rank} spatial axes", &each[..]);
                return Err(Error::invalid(name, reason));
            }
        }
        if own.iter().any(|size| !(least..=Axis::MAX_LEN).contains(size)) {
            let reason = format!("the {what} {own:?} must be from {least} to {}", Axis::MAX_LEN);
            return Err(Error::invalid(name, reason));
        }
        Ok(sizes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spacing {
    pub stride: PerAxis,
    pub before: PerAxis,
    pub after: PerAxis,
    pub dilation: PerAxis,
}

impl Spacing {
    pub fn new(stride: PerAxis) -> Self {
        Self { stride, before: 0.into(), after: 0.into(), dilation: 1.into() }
    }

    /// Axes with these `taps`, whose `image` and `windows` are still to be set.
    pub fn axes(&self, name: &str, rank: usize, taps: &PerAxis) -> Result<[Axis; 3]> {
        let taps = taps.resolve(name, "kernel size", rank, 1)?;
        let stride = self.stride.resolve(name, "stride", rank, 1)?;
        let dilation = self.dilation.resolve(name, "dilation", rank, 1)?;
        let before = self.before.resolve(name, "padding", rank, 0)?;
        let after = self.after.resolve(name, "padding", rank, 0)?;
        Ok(std::array::from_fn(|i| Axis {
            image: 0,
            windows: 0,
            taps: taps[i],
            stride: stride[i],
            dilation: if taps[i] == 1 { 1 } else { dilation[i] },
            padding: before[i],
            padding_after: after[i],
        }))
    }
}

/// The builder methods of options that have a field `spacing`.
macro_rules! spacing_methods {
    () => {
        /// Sets the distance between neighbouring windows.
        pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
            self.spacing.stride = stride.into();
            self
        }

        /// Sets the padding at both ends of each axis.
        pub fn padding(self, padding: impl Into<PerAxis>) -> Self {
            let padding = padding.into();
            self.uneven_padding(padding.clone(), padding)
        }

        /// Sets the padding before each axis, and that after it.
        pub fn uneven_padding(
            mut self,
            before: impl Into<PerAxis>,
            after: impl Into<PerAxis>,
        ) -> Self {
            (self.spacing.before, self.spacing.after) = (before.into(), after.into());
            self
        }

        /// Sets the distance between neighbouring elements of a window.
        pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
            self.spacing.dilation = dilation.into();
            self
        }
    };
}
pub(crate) use spacing_methods;
