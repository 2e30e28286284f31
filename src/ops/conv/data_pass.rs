//! A convolution's forward pass, or its backward pass for the data, and the choice of its kernel.
//!
//! All tensors here have three spatial axes and one float type, and fit their [`Geometry`].

use super::geometry::{Direction, Geometry};
use super::{depthwise, direct, gemv, implicit_gemm, registers};
use crate::Result;
use crate::ops::epilogue::Epilogue;
use crate::ops::gemm::Plan;
use crate::ops::tuning::{Candidate, Name, run_best};
use crate::ops::window::{ImageShape, from_three_axes, is_channels_last, pixel_pitch};
use crate::tensor::Tensor;

/// The forward pass, or the backward pass for the data, which is the transposed convolution.
pub(super) struct DataPass<'a> {
    pub name: &'static str,
    pub geometry: &'a Geometry,
    pub direction: Direction,
    /// The image if the direction is forward, and else the features.
    pub source: Tensor,
    pub weights: Tensor,
    pub given: Option<Given>,
}

/// The tensor to write instead of a new one.
pub(super) struct Given {
    tensor: Tensor,
    order: ImageShape,
    /// Whether it is some of the channels of a wider channels-last image.
    has_gaps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    Direct(direct::Tile),
    Depthwise(depthwise::Tile),
    ImplicitGemm(Plan),
    Registers(registers::Config),
    Gemv,
}

impl Candidate for Kernel {
    fn name(self) -> Name {
        match self {
            Self::Direct(tile) => {
                Name::new("direct").with_list("tile", [tile.images, tile.filters])
            }
            Self::Depthwise(tile) => tile.name(),
            Self::ImplicitGemm(plan) => plan.name("implicit_gemm"),
            Self::Registers(config) => config.name(),
            Self::Gemv => Name::new("gemv"),
        }
    }
}

impl Kernel {
    fn writes_with_gaps(self) -> bool {
        matches!(self, Self::Registers(_) | Self::ImplicitGemm(_))
    }
}

impl DataPass<'_> {
    /// The result. A new one has the source's order in memory.
    pub fn target(&self) -> ImageShape {
        if let Some(given) = &self.given {
            return given.order;
        }
        let shape = self.geometry.target_shape(self.direction);
        ImageShape { shape, channels_last: is_channels_last(&self.source) }
    }

    /// Makes `target` the result, if it is dense in either order or, going forward, a slice of
    /// channels-last. Returns whether it is.
    pub fn write_to(&mut self, target: &Tensor) -> bool {
        let usual = self.target();
        let orders = [usual, ImageShape { channels_last: !usual.channels_last, ..usual }];
        let dense = |order: ImageShape| {
            Some(Given { tensor: order.adopt(target)?, order, has_gaps: false })
        };
        let is_slice = self.direction == Direction::Forward && pixel_pitch(target).is_some();
        let order = ImageShape { channels_last: true, ..usual };
        let slice = || is_slice.then(|| Given { tensor: target.clone(), order, has_gaps: true });
        self.given = orders.into_iter().find_map(dense).or_else(slice);
        self.given.is_some()
    }

    /// The result after `epilogue`, with the `rank` spatial axes that its residual has too.
    pub fn run(&self, epilogue: Epilogue, rank: usize) -> Result<Tensor> {
        let (source, shape) = (&self.source, self.target());
        let direct = Kernel::Direct(direct::Tile::choose(self));
        // The direct kernel alone copes with a sum of nothing.
        if source.is_empty() || shape.len() == 0 {
            return self.launch(direct, None, epilogue, rank);
        }
        let given = self.given.as_ref().map(|given| &given.tensor);
        let tiles = depthwise::Tiles::new(self.geometry, self.direction, source, given);
        let (gemm, registers) = (implicit_gemm::Gemm::of_data(self), registers::Problem::of(self)?);
        let gemv = gemv::takes(self, &epilogue).then_some(Kernel::Gemv);
        let default = gemv
            .or_else(|| Some(Kernel::Depthwise(tiles.filter(|t| t.are_preferred())?.choose())))
            .or_else(|| {
                registers.as_ref()?.choose(epilogue.residual.is_some()).map(Kernel::Registers)
            })
            .or_else(|| gemm.as_ref()?.choose().map(Kernel::ImplicitGemm))
            .unwrap_or(direct);
        let kernels = || {
            let depthwise = tiles.iter().flat_map(|tiles| tiles.candidates());
            let direct = direct::Tile::candidates(self).map(Kernel::Direct);
            let implicit_gemm = gemm.iter().flat_map(implicit_gemm::Gemm::candidates);
            let registers = registers.iter().flat_map(registers::Problem::candidates);
            direct
                .chain(depthwise.map(Kernel::Depthwise))
                .chain(implicit_gemm.map(Kernel::ImplicitGemm))
                .chain(registers.map(Kernel::Registers))
                .chain(gemv)
                .collect()
        };
        let layouts = [source, &self.weights].map(is_channels_last);
        let problem = || {
            let name = Name::new("conv").with("transposed", self.direction == Direction::Backward);
            self.geometry
                .added_to(name.with("dtype", source.dtype()).with_list("channels_last", layouts))
        };
        let run = |kernel| self.launch(kernel, registers.as_ref(), epilogue, rank);
        run_best(source.context(), problem, default, kernels, run)
    }

    fn launch(
        &self,
        kernel: Kernel,
        registers: Option<&registers::Problem>,
        epilogue: Epilogue,
        rank: usize,
    ) -> Result<Tensor> {
        let dtype = epilogue.output_type(self.source.dtype());
        let (target, copy) = match &self.given {
            Some(given) if !given.has_gaps || kernel.writes_with_gaps() => {
                (given.tensor.clone(), None)
            }
            other => {
                (self.target().allocate(self.name, self.source.context(), dtype)?, other.as_ref())
            }
        };
        let result = from_three_axes(&target, rank);
        let finish = epilogue.prepare(self.name, &result, target.shape()[1])?;
        match kernel {
            _ if target.is_empty() => {}
            Kernel::Direct(tile) => direct::data(self, tile, &target, &finish)?,
            Kernel::Depthwise(tile) => depthwise::data(self, tile, &target, &finish)?,
            Kernel::ImplicitGemm(plan) => implicit_gemm::data(self, plan, &target, &finish)?,
            Kernel::Registers(config) => registers
                .map_or(Ok(()), |problem| problem.launch(self, config, &target, &finish))?,
            Kernel::Gemv => gemv::data(self, epilogue, &target)?,
        }
        copy.map_or(Ok(()), |given| given.tensor.copy_from(&target))?;
        Ok(result)
    }
}
