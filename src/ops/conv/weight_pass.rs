//! The gradient of a convolution's weights, and the choice of its kernel.
//!
//! All tensors here have three spatial axes and one float type, and fit their [`Geometry`].

use super::geometry::{Direction, Geometry};
use super::split_k::Parallelism;
use super::{depthwise, direct, implicit_gemm};
use crate::Result;
use crate::ops::gemm::Plan;
use crate::ops::tuning::{Candidate, Name, run_best};
use crate::ops::window::{ImageShape, is_channels_last};
use crate::tensor::Tensor;

/// The backward pass for the weights.
pub(super) struct WeightPass<'a> {
    pub name: &'static str,
    pub geometry: &'a Geometry,
    pub image: Tensor,
    pub features: Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum WeightKernel {
    Direct(Parallelism),
    Depthwise(depthwise::Tile, Parallelism),
    ImplicitGemm(Plan),
}

impl Candidate for WeightKernel {
    fn name(self) -> Name {
        match self {
            Self::Direct(split) => Name::new("direct").with("invocations", split.invocations),
            Self::Depthwise(tile, split) => tile.name().with("invocations", split.invocations),
            Self::ImplicitGemm(plan) => plan.name("implicit_gemm"),
        }
    }
}

impl WeightPass<'_> {
    /// The result, which has the image's order in memory.
    pub fn target(&self) -> ImageShape {
        let shape = self.geometry.weight_shape();
        ImageShape { shape, channels_last: is_channels_last(&self.image) }
    }

    fn depthwise_tiles(&self) -> Option<depthwise::Tiles<'_>> {
        depthwise::Tiles::new(self.geometry, Direction::Forward, &self.image, Some(&self.features))
    }

    /// Copies the features into the image's order, if the kernel has to walk both alike to be fast.
    pub fn in_one_order(mut self) -> Result<Self> {
        let channels_last = is_channels_last(&self.image);
        if channels_last != is_channels_last(&self.features)
            && self.depthwise_tiles().is_some_and(|tiles| tiles.are_preferred())
        {
            let shape = self.geometry.target_shape(Direction::Forward);
            let (context, dtype) = (self.image.context(), self.image.dtype());
            let copy = ImageShape { shape, channels_last }.allocate(self.name, context, dtype)?;
            copy.copy_from(&self.features)?;
            self.features = copy;
        }
        Ok(self)
    }

    pub fn run(&self) -> Result<Tensor> {
        let (image, shape) = (&self.image, self.target());
        if image.is_empty() || self.features.is_empty() {
            return Tensor::zeros(image.context(), shape.shape, image.dtype());
        }
        let run = |kernel| {
            let target = shape.allocate(self.name, image.context(), image.dtype())?;
            match kernel {
                WeightKernel::Direct(parallelism) => direct::weights(self, parallelism, &target)?,
                WeightKernel::ImplicitGemm(plan) => implicit_gemm::weights(self, plan, &target)?,
                WeightKernel::Depthwise(tile, parallelism) => {
                    depthwise::weights(self, tile, parallelism, &target)?
                }
            }
            Ok(target)
        };
        let (tiles, gemm) = (self.depthwise_tiles(), implicit_gemm::Gemm::of_weights(self));
        let default = match tiles {
            Some(tiles) if tiles.are_preferred() => {
                WeightKernel::Depthwise(tiles.choose(), Parallelism::MEDIUM)
            }
            _ => gemm
                .as_ref()
                .and_then(implicit_gemm::Gemm::choose)
                .map_or(WeightKernel::Direct(Parallelism::FINE), WeightKernel::ImplicitGemm),
        };
        let kernels = || {
            let mut kernels = Vec::from(Parallelism::ALL.map(WeightKernel::Direct));
            if let Some(tiles) = tiles {
                let sized = tiles.candidates().into_iter().map(|tile| (tile, Parallelism::MEDIUM));
                let split =
                    [Parallelism::COARSE, Parallelism::FINE].map(|other| (tiles.choose(), other));
                kernels.extend(sized.chain(split).map(|(t, s)| WeightKernel::Depthwise(t, s)));
            }
            kernels.extend(
                gemm.iter()
                    .flat_map(implicit_gemm::Gemm::candidates)
                    .map(WeightKernel::ImplicitGemm),
            );
            kernels
        };
        let layouts = [shape.channels_last, is_channels_last(&self.features)];
        let problem = || {
            let name = Name::new("conv_weight_gradient").with("dtype", image.dtype());
            self.geometry.added_to(name.with_list("channels_last", layouts))
        };
        run_best(image.context(), problem, default, kernels, run)
    }
}
