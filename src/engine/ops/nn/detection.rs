//! The operators of object detectors.

use super::windows::Windows;
use super::{Operator, count, floats_only};
use crate::engine::call::{Call, Outputs, one};
use crate::engine::model::{Model, Node};
use crate::engine::ops::Type;
use crate::engine::shapes::{Fact, Site, Size, rules};
use crate::tensor::DType;
use crate::{Deformation, NmsOptions, Result, RoiAlignOptions};

pub(super) const TABLE: &[Operator] = &[
    Operator::new("DeformConv", deform_conv)
        .shapes(rules::conv)
        .limited("Other than 2 spatial axes", two_axes),
    Operator::new("NonMaxSuppression", non_max_suppression)
        .types(&[Type::Is(DType::I64)])
        .shapes(|_| rules::one([Size::UNKNOWN, 3usize.into()])),
    Operator::new("RoiAlign", roi_align)
        .shapes(roi_shape)
        .limited("A `sampling_ratio` above 128", |node, model| {
            roi_options(node).and(floats_only(node, model))
        }),
];

fn two_axes(node: &Node, model: &Model) -> Result<()> {
    let weights = node.input(1).and_then(|id| model[id].constant.as_ref());
    let stated = node.ints("kernel_shape")?.map(<[_]>::len).filter(|&rank| rank > 0);
    match stated.or(weights.map(|weights| weights.shape().len().saturating_sub(2))) {
        None | Some(2) => floats_only(node, model),
        Some(rank) => Err(node.unsupported(format!("{rank} spatial axes"))),
    }
}

fn deform_conv(call: &Call) -> Result<Outputs> {
    let (node, input, weights) = (call.node, call.tensor(0)?, call.tensor(1)?);
    let (offsets, bias, mask) = (call.tensor(2)?, call.optional(3)?, call.optional(4)?);
    let windows = Windows::sliding(node, input.shape(), Some(weights.shape()))?;
    let options = windows.conv(count(node, "group", Some(1))?);
    let groups = count(node, "offset_group", Some(1))?;
    let deformation = Deformation::new(&offsets).mask(mask.as_ref()).groups(groups);
    one(input.deform_conv(&weights, deformation, &options, call.epilogue()?.bias(bias.as_ref()))?)
}

/// An optional input that is one number.
fn number(call: &Call, input: usize) -> Result<Option<f64>> {
    if !call.has(input) {
        return Ok(None);
    }
    match call.shape(input)? {
        shape if shape.iter().all(|&size| size == 1) => Ok(call.array(input)?.single()),
        shape => Err(call.node.invalid(format!("input {input} is {shape:?}, not one number"))),
    }
}

/// It waits for the number of boxes that are kept, which is the result's length.
fn non_max_suppression(call: &Call) -> Result<Outputs> {
    let options = NmsOptions::new(number(call, 3)?.unwrap_or(0.0) as f32)
        .max_boxes(number(call, 2)?.unwrap_or(0.0) as usize)
        .score_threshold(number(call, 4)?.map(|score| score as f32))
        .centered(call.node.flag("center_point_box", false)?);
    let kept = call.tensor(0)?.non_max_suppression(&call.tensor(1)?, options)?;
    // Each row is an image, a class and a rank, and the box takes the rank's place.
    let rows = kept.ge(0)?.nonzero()?;
    let boxes = kept.gather_nd(0, &rows)?.unsqueeze(1)?;
    boxes.expr().cast(DType::I64).eval_into(&rows.slice(1, 2..)?)?;
    one(rows)
}

fn roi_options(node: &Node) -> Result<RoiAlignOptions> {
    const MODE: &str = "coordinate_transformation_mode";
    let aligned = match node.text(MODE)? {
        None => node.opset >= 16,
        Some("half_pixel") => true,
        Some("output_half_pixel") => false,
        Some(other) => return Err(node.invalid(format!("the {MODE} cannot be {other:?}"))),
    };
    let bins = [count(node, "output_height", Some(1))?, count(node, "output_width", Some(1))?];
    let samples = node.int("sampling_ratio")?.unwrap_or(0).max(0) as usize;
    if samples > RoiAlignOptions::MAX_SAMPLING_RATIO {
        return Err(node.unsupported(format!("a sampling_ratio of {samples}")));
    }
    let options = RoiAlignOptions::new(bins)
        .spatial_scale(node.float("spatial_scale")?.unwrap_or(1.0))
        .sampling_ratio(samples)
        .aligned(aligned);
    match node.text("mode")?.unwrap_or("avg") {
        "avg" => Ok(options),
        "max" => Ok(options.max()),
        other => Err(node.invalid(format!("the mode cannot be {other:?}"))),
    }
}

fn roi_shape(site: &Site) -> Option<Vec<Fact>> {
    let size = |input, axis: usize| site.shape(input).and_then(|shape| shape.get(axis).cloned());
    let [regions, channels] = [size(1, 0), size(0, 1)].map(|size| size.unwrap_or(Size::UNKNOWN));
    let (rows, columns) = (site.int("output_height", 1)?, site.int("output_width", 1)?);
    rules::one([regions, channels, rows.into(), columns.into()])
}

fn roi_align(call: &Call) -> Result<Outputs> {
    one(call.tensor(0)?.roi_align(&call.tensor(1)?, &call.tensor(2)?, &roi_options(call.node)?)?)
}

#[cfg(test)]
mod tests {
    use crate::engine::Engine;
    use crate::engine::testing::{Sketch, floats, ints, run};
    use crate::tensor::DType::{F32, I64};
    use crate::{Adapter, Context, ContextConfig, Error};

    #[test]
    fn suppression_lists_the_image_the_class_and_the_box() {
        let mut sketch = Sketch::new(11);
        let [boxes, scores] = [3, 3].map(|rank| sketch.input(F32, rank));
        let limits = [ints(&[i64::MAX]), floats(&[], &[0.5]), floats(&[1], &[0.2])];
        let [most, iou, score] = limits.map(|array| sketch.constant(array));
        let y = sketch.node("NonMaxSuppression", &[boxes, scores, most, iou, score], &[]);
        let boxes = floats(&[1, 3, 4], &[0., 0., 4., 4., 0., 1., 4., 4., 5., 5., 6., 6.]);
        let engine = sketch.build(&[y], false).unwrap();
        let kept = |scores: &[f64]| {
            let rows =
                run(&engine, &[boxes.clone(), floats(&[1, 2, 3], scores)]).unwrap().remove(0);
            (rows.shape().to_vec(), Vec::from_iter(rows.ints()))
        };
        let expected = vec![0, 0, 1, 0, 1, 2, 0, 1, 0];
        assert_eq!(kept(&[0.7, 0.9, 0.1, 0.5, 0.4, 0.6]), (vec![3, 3], expected));
        assert_eq!(kept(&[0.0; 6]), (vec![0, 3], vec![]));
    }

    #[test]
    fn a_region_in_no_image_fails_its_own_run_alone() {
        let mut sketch = Sketch::new(16);
        let inputs = [(F32, 4), (F32, 2), (I64, 1)].map(|(dtype, rank)| sketch.input(dtype, rank));
        let y = sketch.node("RoiAlign", &inputs, &[]);
        // A fault that nothing reads would reach other tests on the global Context.
        let context =
            Context::new(&Adapter::preferred().unwrap(), ContextConfig::default()).unwrap();
        let engine = Engine::builder().context(&context).build_model(sketch.finish(&[y])).unwrap();
        let (image, region) =
            (floats(&[1, 1, 1, 2], &[1.0, 3.0]), floats(&[1, 4], &[0., 0., 2., 1.]));
        let pooled = |index| run(&engine, &[image.clone(), region.clone(), ints(&[index])]);
        assert!(matches!(pooled(1), Err(Error::Kernel { .. })));
        assert_eq!(pooled(0).unwrap()[0].single(), Some(2.0));
    }
}
