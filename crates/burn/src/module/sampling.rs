//! Reading images between their pixels.

use burn_backend::ops::{
    GridSampleOptions, GridSamplePaddingMode, InterpolateMode, InterpolateOptions,
};
use vkiln::{Coordinates, Error, ResizeOptions, Rounding};

use crate::VkilnTensor;

pub fn resize(size: [usize; 2], options: InterpolateOptions) -> ResizeOptions {
    let coordinates = match options.align_corners {
        true => Coordinates::AlignCorners,
        false => Coordinates::HalfPixel,
    };
    let resize = ResizeOptions::to(size).coordinates(coordinates);
    match options.mode {
        InterpolateMode::Nearest => {
            resize.nearest(Rounding::Floor).coordinates(Coordinates::Asymmetric)
        }
        InterpolateMode::Bilinear => resize.linear(),
        InterpolateMode::Bicubic => resize.cubic(-0.75),
        InterpolateMode::Lanczos3 => resize.lanczos3().exclude_outside(true),
    }
}

pub fn grid_sample(x: VkilnTensor, grid: VkilnTensor, options: GridSampleOptions) -> VkilnTensor {
    x.derive([x.size(0), x.size(1), grid.size(1), grid.size(2)], |image| {
        let plain = vkiln::GridSampleOptions::new().align_corners(options.align_corners);
        let padded = match options.padding_mode {
            GridSamplePaddingMode::Zeros => plain,
            GridSamplePaddingMode::Border => plain.edge(),
            GridSamplePaddingMode::Reflection => plain.reflect(),
        };
        let options = match options.mode {
            InterpolateMode::Nearest => padded.nearest(),
            InterpolateMode::Bilinear => padded,
            InterpolateMode::Bicubic => padded.cubic(),
            InterpolateMode::Lanczos3 => {
                return Err(Error::other("grid_sample_2d has no Lanczos3"));
            }
        };
        image.grid_sample(&grid.tensor()?, options)
    })
}
