//! Burn's trait for layers, as a table, and the operators behind it.

mod attention;
mod conv;
mod deform;
mod fourier;
pub(crate) mod linear;
mod pool;
pub(crate) mod sampling;

use burn_backend::ops::*;
use vkiln::NormOptions;

use crate::ops::prelude::*;
use crate::tensor::optional;
use conv::Convolution;
use pool::Window;

type Two = [usize; 2];

impl<F: Element, I: Element> ModuleOps<Self> for Vkiln<F, I> {
    methods! {
        linear(x, weight, bias: Option<Value>) = linear::linear(x, weight, bias);
        linear_x_backward(weight, gradient) = linear::linear(gradient, weight.swap_dims(0, 1), None);
        linear_weight_backward(x, gradient) = linear::weight_gradient(x, gradient);
        linear_bias_backward(gradient) = linear::bias_gradient(&gradient, gradient.rank() - 1);
        layer_norm(x, weight, bias: Option<Value>, epsilon: f64) = x.derive(x.shape(), |rows| {
            let weight = weight.f32_or_like(&x).tensor()?;
            let bias = optional(&bias.map(|bias| bias.f32_or_like(&x)))?;
            rows.layer_norm(-1, NormOptions::new(epsilon as f32).weight(&weight).bias(bias.as_ref()))
        });
        attention(q, k, v, mask: Option<Value>, bias: Option<Value>, options: AttentionModuleOptions) =
            attention::attention::<Self>([q, k, v], mask, bias, options);

        conv1d(x, weight, bias: Option<Value>, options: ConvOptions<1>) =
            Convolution::from(options).forward(x, weight, bias);
        conv1d_x_backward(x, weight, gradient, options: ConvOptions<1>) =
            Convolution::from(options).input_gradient(x.shape(), weight, gradient);
        conv1d_weight_backward(x, weight, gradient, options: ConvOptions<1>) =
            Convolution::from(options).weight_gradient(x, weight.shape(), gradient);
        conv1d_bias_backward(_x, _bias, gradient) = linear::bias_gradient(&gradient, 1);

        conv2d(x, weight, bias: Option<Value>, options: ConvOptions<2>) =
            Convolution::from(options).forward(x, weight, bias);
        conv2d_x_backward(x, weight, gradient, options: ConvOptions<2>) =
            Convolution::from(options).input_gradient(x.shape(), weight, gradient);
        conv2d_weight_backward(x, weight, gradient, options: ConvOptions<2>) =
            Convolution::from(options).weight_gradient(x, weight.shape(), gradient);
        conv2d_bias_backward(_x, _bias, gradient) = linear::bias_gradient(&gradient, 1);

        conv3d(x, weight, bias: Option<Value>, options: ConvOptions<3>) =
            Convolution::from(options).forward(x, weight, bias);
        conv3d_x_backward(x, weight, gradient, options: ConvOptions<3>) =
            Convolution::from(options).input_gradient(x.shape(), weight, gradient);
        conv3d_weight_backward(x, weight, gradient, options: ConvOptions<3>) =
            Convolution::from(options).weight_gradient(x, weight.shape(), gradient);
        conv3d_bias_backward(_x, _bias, gradient) = linear::bias_gradient(&gradient, 1);

        conv_transpose1d(x, weight, bias: Option<Value>, options: ConvTransposeOptions<1>) =
            Convolution::from(options).forward(x, weight, bias);
        conv_transpose1d_x_backward(weight, gradient, options: ConvTransposeOptions<1>) =
            Convolution::from(options).transposed_input_gradient(weight, gradient);
        conv_transpose1d_weight_backward(x, weight, gradient, options: ConvTransposeOptions<1>) =
            Convolution::from(options).weight_gradient(x, weight.shape(), gradient);
        conv_transpose1d_bias_backward(_x, _bias, gradient) = linear::bias_gradient(&gradient, 1);

        conv_transpose2d(x, weight, bias: Option<Value>, options: ConvTransposeOptions<2>) =
            Convolution::from(options).forward(x, weight, bias);
        conv_transpose2d_x_backward(weight, gradient, options: ConvTransposeOptions<2>) =
            Convolution::from(options).transposed_input_gradient(weight, gradient);
        conv_transpose2d_weight_backward(x, weight, gradient, options: ConvTransposeOptions<2>) =
            Convolution::from(options).weight_gradient(x, weight.shape(), gradient);
        conv_transpose2d_bias_backward(_x, _bias, gradient) = linear::bias_gradient(&gradient, 1);

        conv_transpose3d(x, weight, bias: Option<Value>, options: ConvTransposeOptions<3>) =
            Convolution::from(options).forward(x, weight, bias);
        conv_transpose3d_x_backward(weight, gradient, options: ConvTransposeOptions<3>) =
            Convolution::from(options).transposed_input_gradient(weight, gradient);
        conv_transpose3d_weight_backward(x, weight, gradient, options: ConvTransposeOptions<3>) =
            Convolution::from(options).weight_gradient(x, weight.shape(), gradient);
        conv_transpose3d_bias_backward(_x, _bias, gradient) = linear::bias_gradient(&gradient, 1);

        unfold4d(x, kernel: Two, options: UnfoldOptions) = conv::unfold(x, kernel, options);
        deform_conv2d(
            x, offset, weight, mask: Option<Value>, bias: Option<Value>, options: DeformConvOptions<2>
        ) = deform::Layer { x, offset, weight, mask, bias, options }.forward();
        deform_conv2d_backward(
            x, offset, weight, mask: Option<Value>, bias: Option<Value>, gradient,
            options: DeformConvOptions<2>
        ) -> DeformConv2dBackward<Self> =
            deform::Layer { x, offset, weight, mask, bias, options }.backward(gradient);

        avg_pool2d(x, kernel: Two, stride: Two, padding: Two, counts_padding: bool, ceil: bool) =
            Window { kernel, stride, padding, dilation: [1; 2], ceil }.average(x, counts_padding);
        avg_pool2d_backward(
            x, gradient, kernel: Two, stride: Two, padding: Two, counts_padding: bool, ceil: bool
        ) = Window { kernel, stride, padding, dilation: [1; 2], ceil }
            .average_gradient(x.shape(), gradient, counts_padding);
        adaptive_avg_pool2d(x, size: Two) = pool::adaptive(x, size);
        adaptive_avg_pool2d_backward(x, gradient) = pool::adaptive_gradient(x.shape(), gradient);
        max_pool2d(x, kernel: Two, stride: Two, padding: Two, dilation: Two, ceil: bool) =
            Window { kernel, stride, padding, dilation, ceil }.max(x);
        max_pool2d_with_indices(
            x, kernel: Two, stride: Two, padding: Two, dilation: Two, ceil: bool
        ) -> MaxPool2dWithIndices<Self> =
            Window { kernel, stride, padding, dilation, ceil }.max_with_indices(x);
        max_pool2d_with_indices_backward(
            x, kernel: Two, stride: Two, padding: Two, dilation: Two, ceil: bool, gradient, indices
        ) -> MaxPool2dBackward<Self> = MaxPool2dBackward::new(
            Window { kernel, stride, padding, dilation, ceil }
                .max_gradient(x.shape(), gradient, indices)
        );

        interpolate(x, size: Two, options: InterpolateOptions) =
            x.derive(pool::resized(&x, size), |x| x.resize(&sampling::resize(size, options)));
        interpolate_backward(x, gradient, size: Two, options: InterpolateOptions) =
            gradient.derive(x.shape(), |y| {
                y.resize_gradient(x.dims(), &sampling::resize(size, options))
            });
        rfft(x, dim: usize, len: Option<usize>) -> Pair = fourier::forward(x, dim, len);
        irfft(real, imaginary, dim: usize, len: Option<usize>) =
            fourier::inverse([real, imaginary], dim, len);
    }
}
