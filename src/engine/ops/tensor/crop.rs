//! Resize's mode `tf_crop_and_resize`, composed of gathers along one axis after another.

use super::arguments::{self, check_count};
use super::making::{along, positions};
use super::resize::Mode;
use crate::engine::call::Call;
use crate::tensor::DType::{F32, I32};
use crate::{Expr, Result, Rounding, Tensor};

/// The region that the second input gives, as shares of each axis from its first element to its last.
fn region(call: &Call, rank: usize) -> Result<Vec<[f32; 2]>> {
    let axes = arguments::axes(call, call.node.ints("axes")?, rank)?;
    check_count(call, "roi", call.shape(1)?.iter().product(), 2 * axes.len())?;
    let (given, mut region) = (call.array(1)?, vec![[0.0, 1.0]; rank]);
    for (index, &axis) in axes.iter().enumerate() {
        region[axis] = [index, axes.len() + index].map(|at| given.float(at) as f32);
    }
    if region.as_flattened().iter().all(|share| share.is_finite()) {
        return Ok(region);
    }
    Err(call.node.invalid(format!("the roi is {region:?}")))
}

/// The elements that each of `places` draws on, and their weights.
fn taps(call: &Call, places: &Expr, mode: Mode, rounding: Rounding) -> Result<Vec<(Expr, Expr)>> {
    let around = |steps: &[f32], weight: &dyn Fn(Expr) -> Expr| {
        let elements = steps.iter().map(|&step| places.floor() + step);
        elements.map(|element| (element.clone(), weight((element - places).abs()))).collect()
    };
    let a = call.node.float("cubic_coeff_a")?.unwrap_or(-0.75);
    let cubic = |d: Expr| {
        let near = (&d * (a + 2.0) - (a + 3.0)) * &d * &d + 1.0;
        d.le(1.0).select(near, (((&d - 5.0) * &d + 8.0) * &d - 4.0) * a)
    };
    let nearest = match (mode, rounding) {
        (Mode::Linear, _) => return Ok(around(&[0.0, 1.0], &|d| 1.0 - d)),
        (Mode::Cubic, _) => return Ok(around(&[-1.0, 0.0, 1.0, 2.0], &cubic)),
        (_, Rounding::Floor) => places.floor(),
        (_, Rounding::Ceil) => places.ceil(),
        (_, Rounding::HalfUp) => (places + 0.5).floor(),
        (_, Rounding::HalfDown) => (places - 0.5).ceil(),
    };
    Ok(vec![(nearest, 1.0.into())])
}

/// `data` at the `taps` along `axis`.
fn interpolated(call: &Call, data: &Tensor, axis: usize, taps: &[(Expr, Expr)]) -> Result<Tensor> {
    let last = (data.shape()[axis] - 1) as f64;
    let pick = |element: &Expr| {
        data.gather(
            axis as isize,
            &element.clamp(0.0, last).cast(I32).clamp(0, last as i64).eval()?,
        )
    };
    if let [(nearest, _)] = taps {
        return pick(nearest);
    }
    let excludes = call.node.flag("exclude_outside", false)?;
    let (mut sum, mut total) = (Expr::from(0.0), Expr::from(0.0));
    for (element, weight) in taps {
        let counts = element.ge(0.0).and(element.le(last));
        let weight = if excludes { weight.where_else(counts, 0.0) } else { weight.clone() };
        let weight = along(&weight.eval()?, axis, data.rank())?;
        (sum, total) = (pick(element)?.expr().cast(F32) * &weight + sum, weight.expr() + total);
    }
    (sum / total).eval()
}

/// The first input's region, resized to `shape`.
pub(super) fn cropped(
    call: &Call,
    shape: &[usize],
    mode: Mode,
    rounding: Rounding,
) -> Result<Tensor> {
    let mut data = call.tensor(0)?;
    let (dtype, region) = (data.dtype(), region(call, data.rank())?);
    let filling = f64::from(call.node.float("extrapolation_value")?.unwrap_or(0.0));
    let filling = Tensor::full_as(call.run.context, [], filling, F32)?.cast(dtype)?;
    let filling = filling.broadcast_to(shape)?;
    if data.is_empty() || shape.contains(&0) {
        return filling.duplicate();
    }
    // The axes that shrink go first, so that no step is larger than both the input and the result.
    let mut axes = Vec::from_iter(0..shape.len());
    axes.retain(|&axis| region[axis] != [0.0, 1.0] || shape[axis] != data.shape()[axis]);
    axes.sort_by_key(|&axis| shape[axis] > data.shape()[axis]);
    let mut inside: Option<Expr> = None;
    for axis in axes {
        let ([start, end], last) = (region[axis], (data.shape()[axis] - 1) as f32);
        let steps = positions(call, shape[axis], 0, 1)?.expr().cast(F32);
        // In ONNX Runtime's order, which decides whether the last place is still inside.
        let places = match shape[axis] - 1 {
            0 => steps + 0.5 * (start + end) * last,
            gaps => steps * (end - start) * last / gaps as f64 + start * last,
        };
        let places = places.eval()?;
        data = interpolated(call, &data, axis, &taps(call, &places.expr(), mode, rounding)?)?;
        let places = along(&places, axis, shape.len())?.expr();
        let within = places.ge(0.0).and(places.le(last));
        inside = Some(inside.map_or(within.clone(), |so_far| so_far.and(within)));
    }
    match inside {
        Some(inside) => inside.select(data.expr().cast(dtype), &filling).eval(),
        None => Ok(data),
    }
}

#[cfg(test)]
mod tests {
    use crate::Result;
    use crate::engine::array::Array;
    use crate::engine::model::Attribute::{Float, Text};
    use crate::engine::testing::{Sketch, assert_close, floats, ints};

    /// Five places in a region of 0, 10, 20, 30 and 40, with -1 around them.
    fn cropped(mode: &str, region: &[f64]) -> Result<Array> {
        let (mut sketch, ramp) = (Sketch::new(19), floats(&[5], &[0.0, 10.0, 20.0, 30.0, 40.0]));
        let x = sketch.input(ramp.dtype(), 1);
        let [roi, scales, sizes] = [floats(&[region.len()], region), floats(&[0], &[]), ints(&[5])]
            .map(|array| sketch.constant(array));
        let attributes = [
            ("mode", Text(mode.into())),
            ("coordinate_transformation_mode", Text("tf_crop_and_resize".into())),
            ("extrapolation_value", Float(-1.0)),
        ];
        let y = sketch.node("Resize", &[x, roi, scales, sizes], &attributes);
        Ok(sketch.run(&[y], &[ramp])?.remove(0))
    }

    #[test]
    fn a_region_may_run_backwards_and_leave_the_input() {
        for (mode, expected) in
            [("linear", [-1.0, 35.0, 20.0, 5.0, -1.0]), ("nearest", [-1.0, 30.0, 20.0, 0.0, -1.0])]
        {
            assert_close(&cropped(mode, &[1.25, -0.25]).unwrap(), &floats(&[5], &expected), 1e-5);
        }
        for (region, words) in [(&[0.0][..], "needs 2"), (&[0.0, f64::NAN], "the roi is")] {
            let error = cropped("linear", region).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
