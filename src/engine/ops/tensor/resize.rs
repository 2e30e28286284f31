//! Resize, and Upsample, which it replaced.

use super::arguments::{self, check_count, choice, present};
use super::crop::cropped;
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Operator;
use crate::engine::ops::image::place_of_result;
use crate::engine::shapes::rules;
use crate::tensor::Dims;
use crate::{Coordinates, ResizeOptions, Result, Rounding};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("Resize", resize).shapes(rules::resize).limited(
        "`tf_crop_and_resize` with `antialias`; `tf_half_pixel_for_nn` without `floor`; \
         interpolating integers",
        check,
    ),
    Operator::new("Upsample", resize)
        .shapes(rules::resize)
        .limited("Interpolating integers", check),
];

const COORDINATES: &str = "coordinate_transformation_mode";
/// The largest denominator that a scale is taken to have been rounded from.
const MAX_DENOMINATOR: u32 = 4096;
/// How far along an axis ties are looked for.
const SAMPLED_POSITIONS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy)]
enum Aspect {
    Stretch,
    NotLarger,
    NotSmaller,
}

fn mode(node: &Node) -> Result<Mode> {
    use Mode::{Cubic, Linear, Nearest};
    let modes = [("nearest", Nearest), ("linear", Linear), ("bilinear", Linear), ("cubic", Cubic)];
    choice(node, "mode", &modes)
}

fn aspect(node: &Node) -> Result<Aspect> {
    use Aspect::{NotLarger, NotSmaller, Stretch};
    let policies = [("stretch", Stretch), ("not_larger", NotLarger), ("not_smaller", NotSmaller)];
    choice(node, "keep_aspect_ratio_policy", &policies)
}

/// Whether the node is from before there was a choice of coordinates and rounding.
fn is_old(node: &Node) -> bool {
    node.op == "Upsample" || node.opset < 11
}

fn crops(node: &Node) -> Result<bool> {
    Ok(!is_old(node) && node.text(COORDINATES)? == Some("tf_crop_and_resize"))
}

fn placing(node: &Node) -> Result<(Coordinates, Rounding)> {
    if is_old(node) {
        return Ok((Coordinates::Asymmetric, Rounding::Floor));
    }
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let rounding = choice(node, "nearest_mode", &roundings)?;
    let floors = (mode(node)?, rounding) == (Mode::Nearest, Rounding::Floor);
    if floors && node.text(COORDINATES)? == Some("tf_half_pixel_for_nn") {
        // Its places are greater by a half.
        return Ok((Coordinates::HalfPixel, Rounding::HalfUp));
    }
    if crops(node)? && !node.flag("antialias", false)? {
        // The corners are those of its region.
        return Ok((Coordinates::AlignCorners, rounding));
    }
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
    ];
    Ok((choice(node, COORDINATES, &coordinates)?, rounding))
}

fn check(node: &Node, model: &Model) -> Result<()> {
    placing(node).and(aspect(node))?;
    match node.input(0).and_then(|id| model[id].dtype) {
        Some(dtype) if mode(node)? != Mode::Nearest && !dtype.is_float() => {
            Err(node.unsupported(format!("interpolating {dtype}")))
        }
        _ => Ok(()),
    }
}

/// The fraction that a model's author meant by a scale. The `f32` for 1/3 is a little too large,
/// and exact arithmetic on it would pick other elements than `f32` arithmetic does.
fn meant(scale: f32) -> (f64, f64) {
    let fraction = |below: u32| ((f64::from(scale) * f64::from(below)).round(), f64::from(below));
    let mut fractions = (1..=MAX_DENOMINATOR).map(fraction);
    fractions.find(|(above, below)| (above / below) as f32 == scale).unwrap_or((scale.into(), 1.0))
}

/// Whether `f32` arithmetic on `scale` lands on most of the ties between two nearest elements that
/// the fraction `above / below` has. It does for 1/3, and for 2.64 it falls just short of them.
fn meets_ties(node: &Node, size: usize, scale: f32, (above, below): (f64, f64)) -> Result<bool> {
    let (coordinates, rounding) = placing(node)?;
    let shift = match coordinates {
        _ if mode(node)? != Mode::Nearest || above / below == f64::from(scale) => return Ok(true),
        Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => 0.5,
        Coordinates::Asymmetric => 0.0,
        _ => return Ok(true),
    };
    let tie = if matches!(rounding, Rounding::Floor | Rounding::Ceil) { 0.0 } else { 0.5 };
    let vote = |x: f64| match x * below / above {
        place if (place - shift).rem_euclid(1.0) != tie => 0,
        place if f64::from(x as f32 / scale) == place => 1,
        _ => -1,
    };
    Ok((0..size.min(SAMPLED_POSITIONS)).map(|x| vote(x as f64 + shift)).sum::<i32>() >= 0)
}

/// The length that `scale` makes of `len`, and the scale for the coordinates.
///
/// As in ONNX Runtime, the product is an `f32`: 10 × 0.7 is 7, and 100 × 0.53 is 52.
fn scaled(node: &Node, len: usize, scale: f32) -> Result<(usize, f64)> {
    let (exact, (above, below)) = (len as f64 * f64::from(scale), meant(scale));
    // Past this an `f32` skips whole numbers, and even a scale of 1 would change a length.
    let is_short = exact < f64::from(1 << f32::MANTISSA_DIGITS);
    let size = if is_short { exact as f32 as usize } else { exact as usize };
    let agrees = (len as f64 * above / below) as usize == size
        && meets_ties(node, size, scale, (above, below))?;
    Ok((size, if agrees { above / below } else { scale.into() }))
}

fn given_scales(call: &Call, count: usize) -> Result<Option<Vec<f32>>> {
    let input = if is_old(call.node) { 1 } else { 2 };
    if let Some(scales) = call.node.floats("scales")? {
        return check_count(call, "scales", scales.len(), count).map(|()| Some(scales.into()));
    }
    if !call.has(input) || call.shape(input)?.contains(&0) {
        return Ok(None);
    }
    check_count(call, "scales", call.shape(input)?.iter().product(), count)?;
    Ok(Some(call.array(input)?.floats().map(|scale| scale as f32).collect()))
}

/// The result's shape, and the scales unless they are the ratios of the sizes.
fn extents(call: &Call) -> Result<(Dims, Option<Vec<f64>>)> {
    let old = call.shape(0)?;
    let axes = arguments::axes(call, call.node.ints("axes")?, old.len())?;
    let (mut shape, mut scales) = (Dims::from(old), vec![1.0; old.len()]);
    if let Some(given) = given_scales(call, axes.len())? {
        for (&axis, scale) in axes.iter().zip(given) {
            (shape[axis], scales[axis]) = scaled(call.node, old[axis], scale)?;
        }
        return Ok((shape, Some(scales)));
    }
    let sizes = arguments::sizes(call, &present(call, "scales", arguments::ints(call, 3)?)?)?;
    check_count(call, "sizes", sizes.len(), axes.len())?;
    axes.iter().zip(sizes).for_each(|(&axis, size)| shape[axis] = size);
    let ratios = axes.iter().map(|&axis| shape[axis] as f64 / old[axis] as f64);
    let common = match aspect(call.node)? {
        Aspect::Stretch => return Ok((shape, None)),
        Aspect::NotLarger => ratios.fold(f64::INFINITY, f64::min),
        Aspect::NotSmaller => ratios.fold(0.0, f64::max),
    };
    for &axis in &axes {
        (shape[axis], scales[axis]) = ((old[axis] as f64 * common).round() as usize, common);
    }
    Ok((shape, Some(scales)))
}

fn resize(call: &Call) -> Result<Outputs> {
    let (node, mut data, (shape, mut scales)) = (call.node, call.tensor(0)?, extents(call)?);
    let (mode, (coordinates, rounding)) = (mode(node)?, placing(node)?);
    if crops(node)? {
        return one(cropped(call, &shape, mode, rounding)?);
    }
    if let Some(scales) = &mut scales
        && is_old(node)
        && mode == Mode::Nearest
        && scales.iter().any(|&scale| scale < 1.0)
    {
        // Along the axes that shrink, the old form rounds up.
        let smaller = Dims::from_iter(shape.iter().zip(data.shape()).map(|(&a, &b)| a.min(b)));
        let shrink =
            ResizeOptions::to(smaller).scales(Vec::from_iter(scales.iter().map(|s| s.min(1.0))));
        data = data.resize(&shrink.coordinates(coordinates).nearest(Rounding::Ceil))?;
        scales.iter_mut().for_each(|scale| *scale = scale.clamp(1.0, f64::MAX));
    }
    let options = scales.into_iter().fold(ResizeOptions::to(&shape), ResizeOptions::scales);
    let options = match mode {
        Mode::Nearest => options.nearest(rounding),
        Mode::Linear => options.linear(),
        Mode::Cubic => options.cubic(node.float("cubic_coeff_a")?.unwrap_or(-0.75)),
    };
    let options = options
        .coordinates(coordinates)
        .exclude_outside(node.flag("exclude_outside", false)?)
        .antialias(node.flag("antialias", false)?);
    if data.resize_repeats_pixels(&options)?
        && let Some(target) = place_of_result(call, &shape, data.dtype())?
    {
        return data.repeat_into(&target).and(one(target));
    }
    one(data.resize(&options)?)
}

#[cfg(test)]
mod tests {
    use crate::engine::ExecutionContext;
    use crate::engine::model::Attribute::Text;
    use crate::engine::model::ValueId;
    use crate::engine::testing::{Sketch, floats};
    use crate::tensor::DType;

    fn sketch(scale: f64, [mode, coordinates, rounding]: [&str; 3]) -> (Sketch, ValueId) {
        let mut sketch = Sketch::new(19);
        let x = sketch.input(DType::F32, 1);
        let [roi, scales] = [floats(&[0], &[]), floats(&[1], &[scale])].map(|a| sketch.constant(a));
        let attributes = [
            ("mode", Text(mode.into())),
            ("coordinate_transformation_mode", Text(coordinates.into())),
            ("nearest_mode", Text(rounding.into())),
        ];
        let y = sketch.node("Resize", &[x, roi, scales], &attributes);
        (sketch, y)
    }

    /// 0, 1, 2 and so on, resized.
    fn ramp(len: u32, scale: f64, attributes: [&str; 3]) -> Vec<f64> {
        let (sketch, y) = sketch(scale, attributes);
        let ramp = floats(&[len as usize], &Vec::from_iter((0..len).map(f64::from)));
        sketch.run(&[y], &[ramp]).unwrap()[0].floats().collect()
    }

    #[test]
    fn aligned_corners_meet_whatever_the_scale() {
        let attributes = ["linear", "align_corners", "floor"];
        assert_eq!(ramp(7, 0.5, attributes), [0.0, 3.0, 6.0]);
        assert_eq!(ramp(3, 1.9, attributes), [0.0, 0.5, 1.0, 1.5, 2.0]);
    }

    #[test]
    fn lengths_are_onnx_runtimes() {
        for (len, scale, size) in [(100, 0.53, 52), (10, 0.7, 7), (10, 0.9, 9), (9, 1.0 / 3.0, 3)] {
            let resized = ramp(len, scale, ["linear", "half_pixel", "floor"]);
            assert_eq!(resized.len(), size, "{len} × {scale}");
        }
    }

    #[test]
    fn ties_fall_as_in_onnx_runtime() {
        assert_eq!(ramp(51, 2.64, ["nearest", "asymmetric", "floor"])[66], 24.0);
        assert_eq!(ramp(32, 0.54, ["nearest", "half_pixel", "round_prefer_ceil"])[13], 24.0);
        assert_eq!(ramp(9, 1.0 / 3.0, ["nearest", "asymmetric", "floor"]), [0.0, 3.0, 6.0]);
    }

    #[test]
    fn a_long_axis_loses_no_element() {
        let ((sketch, y), len) = (sketch(1.0, ["linear", "half_pixel", "floor"]), (1 << 24) + 1);
        let engine = sketch.build(&[y], false).unwrap();
        let inputs = [(engine.inputs()[0].name(), &[len][..])];
        assert_eq!(ExecutionContext::new(&engine).output_shapes(&inputs).unwrap(), [[len]]);
    }
}
