//! Convolutions of square images, and their gradients.

use vkiln::{ConvOptions, Result};

use super::{Spec, Work, flops, unravel};

/// `function` of each index of `shape`, summed.
fn sum_over(shape: [usize; 3], function: impl Fn([usize; 3]) -> Option<f64>) -> f64 {
    (0..shape.iter().product()).filter_map(|index| function(unravel(index, shape))).sum()
}

pub fn conv(spec: &Spec) -> Result<Work> {
    let [batch, channels, side, filters, taps, stride] = spec.sizes();
    let (depthwise, padding) = (spec.operator == "depthwise", taps / 2);
    let (groups, read) = if depthwise { (channels, 1) } else { (1, channels) };
    let windows = (side + 2 * padding - taps) / stride + 1;
    let (image_shape, weight_shape) = ([batch, channels, side, side], [filters, read, taps, taps]);
    let feature_shape = [batch, filters, windows, windows];
    let order = if spec.form == "nhwc" { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
    let ((image, x), (weights, w)) =
        (spec.input(1, image_shape, order)?, spec.input(2, weight_shape, order)?);
    let (features, y) = spec.input(3, feature_shape, order)?;

    let options = ConvOptions::new().stride(stride).padding(padding).groups(groups);
    let pixel = move |window, tap| {
        usize::checked_sub(window * stride + tap, padding).filter(|&at| at < side)
    };
    let window = move |pixel, tap| {
        let distance = usize::checked_sub(pixel + padding, tap).filter(|at| at % stride == 0)?;
        Some(distance / stride).filter(|&window| window < windows)
    };
    let rate = flops(&[batch, filters, windows, windows, read, taps, taps]);
    Ok(match spec.operator {
        "conv-data" => Work {
            run: Box::new(move || y.conv_input_gradient(&w, image_shape, &options)),
            expected: Box::new(move |index| {
                let [n, c, row, column] = unravel(index, image_shape);
                sum_over([filters, taps, taps], |[f, i, j]| {
                    Some(
                        features.at([n, f, window(row, i)?, window(column, j)?])
                            * weights.at([f, c, i, j]),
                    )
                })
            }),
            rate,
        },
        "conv-weights" => Work {
            run: Box::new(move || y.conv_weight_gradient(&x, weight_shape, &options)),
            expected: Box::new(move |index| {
                let [f, c, i, j] = unravel(index, weight_shape);
                sum_over([batch, windows, windows], |[n, row, column]| {
                    Some(
                        features.at([n, f, row, column])
                            * image.at([n, c, pixel(row, i)?, pixel(column, j)?]),
                    )
                })
            }),
            rate,
        },
        _ => Work {
            run: Box::new(move || x.conv(&w, &options)),
            expected: Box::new(move |index| {
                let [n, f, row, column] = unravel(index, feature_shape);
                sum_over([read, taps, taps], |[c, i, j]| {
                    let channel = if depthwise { f } else { c };
                    Some(
                        image.at([n, channel, pixel(row, i)?, pixel(column, j)?])
                            * weights.at([f, c, i, j]),
                    )
                })
            }),
            rate,
        },
    })
}
