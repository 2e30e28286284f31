//! Each of Burn's module operations, and its gradient.

use burn::tensor::TensorPrimitive::Float;
use burn::tensor::module::*;
use burn::tensor::ops::GridSamplePaddingMode::{Border, Reflection, Zeros};
use burn::tensor::ops::InterpolateMode::{Bicubic, Bilinear, Lanczos3, Nearest};
use burn::tensor::ops::{
    AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConvOptions,
    GridSampleOptions, InterpolateOptions, UnfoldOptions,
};
use burn::tensor::signal::{irfft, rfft};

use crate::compare::*;

impl<B: Backend> Inputs<B> {
    fn image(&self) -> Tensor<B, 4> {
        self.floats([2, 4, 7, 6])
    }

    fn small<const D: usize>(&self, shape: [usize; D]) -> Tensor<B, D> {
        self.between(shape, -0.5, 0.5)
    }
}

cases! { i;
    linear_layers: (
        linear(i.x(), i.floats([5, 3]), Some(i.floats([3]))),
        linear(i.floats([4, 5]), i.floats([5, 1]), None),
    );
    embeddings: embedding(i.floats([6, 4]), i.ints([2, 9], 0..6));
    layer_norm: {
        let [weight, bias] = [(); 2].map(|()| i.floats([5]).into_primitive().tensor());
        let result = B::layer_norm(i.x().into_primitive().tensor(), weight, Some(bias), 1e-3);
        Tensor::<B, 3>::from_primitive(Float(result))
    };
    batch_norm: {
        let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
        let convolved = conv2d(i.image(), i.small([3, 4, 1, 1]), None, options);
        burn::nn::BatchNormConfig::new(3).init(&i.device).forward(convolved)
    };
    attentions: [None, Some(1.5)].map(|softcap| {
        let options =
            AttentionModuleOptions { scale: Some(0.3), softcap, is_causal: softcap.is_none() };
        let [queries, keys, values] =
            [[2, 2, 3, 4], [2, 2, 5, 4], [2, 2, 5, 6]].map(|shape| i.floats(shape));
        let (mask, bias) = (i.mask([2, 2, 3, 5]), i.floats([2, 2, 3, 5]));
        attention(queries, keys, values, Some(mask), Some(bias), options)
    });
    attention_with_a_mask_alone: {
        let [queries, keys, values] = [(); 3].map(|()| i.floats([1, 2, 4, 4]));
        attention(queries, keys, values, Some(i.mask([1, 2, 4, 4])), None, Default::default())
    };

    convolution_1d: conv1d(
        i.floats([2, 4, 9]), i.small([6, 2, 3]), Some(i.floats([6])),
        ConvOptions::new([2], [1], [2], 2),
    );
    convolution_2d: conv2d(
        i.image(), i.small([5, 4, 3, 2]), Some(i.floats([5])),
        ConvOptions::new([2, 1], [1, 0], [1, 2], 1),
    );
    convolution_3d: conv3d(
        i.floats([1, 2, 4, 5, 3]), i.small([2, 1, 2, 3, 1]), Some(i.floats([2])),
        ConvOptions::new([1, 2, 1], [1, 1, 0], [1; 3], 2),
    );
    transposed_1d: conv_transpose1d(
        i.floats([2, 4, 5]), i.small([4, 3, 3]), Some(i.floats([6])),
        ConvTransposeOptions::new([2], [1], [1], [1], 2),
    );
    transposed_2d: conv_transpose2d(
        i.image(), i.small([4, 2, 3, 2]), Some(i.floats([2])),
        ConvTransposeOptions::new([2, 1], [1, 0], [1, 0], [1, 2], 1),
    );
    transposed_3d: conv_transpose3d(
        i.floats([1, 2, 2, 3, 3]), i.small([2, 2, 2, 3, 1]), Some(i.floats([2])),
        ConvTransposeOptions::new([1, 2, 1], [0, 1, 0], [0; 3], [1; 3], 1),
    );
    deformable: [true, false].map(|full| deform_conv2d(
        i.image(), i.floats([2, 24, 4, 5]), i.small([6, 2, 3, 2]),
        full.then(|| i.floats([2, 12, 4, 5])),
        full.then(|| i.floats([6])), DeformConvOptions::new([2, 1], [1, 0], [1, 1], 2, 2),
    ));
    unfolded: unfold4d(i.image(), [2, 3], UnfoldOptions::new([2, 1], [1, 2], [1, 2]));

    averages: [false, true].map(|on| avg_pool2d(i.image(), [3, 2], [2, 2], [1, 0], on, false));
    averages_past_the_edge: avg_pool2d(i.image(), [2, 3], [2, 2], [0, 0], false, true);
    adaptive_averages: (adaptive_avg_pool2d(i.image(), [3, 4]), adaptive_avg_pool1d(i.x(), 1));
    maxima: [false, true].map(|ceil| max_pool2d(i.image(), [3, 2], [2, 2], [1, 0], [1, 2], ceil));
    windows_that_start_past_the_edge: [
        max_pool2d(i.image(), [2, 2], [2, 2], [1, 1], [1, 1], true),
        avg_pool2d(i.image(), [2, 2], [2, 2], [1, 1], false, true),
    ];
    maxima_with_indices: max_pool2d_with_indices(i.image(), [2, 2], [1, 2], [1, 1], [1, 1], false);
    pooling_1d: [max_pool1d(i.x(), 2, 2, 1, 1, false), avg_pool1d(i.x(), 3, 1, 1, true, false)];

    resized: [(Nearest, true), (Bilinear, true), (Bilinear, false), (Bicubic, true)].map(|(mode, on)| {
        interpolate(i.image(), [4, 11], InterpolateOptions::new(mode).with_align_corners(on))
    });
    sampled: i.image().grid_sample_2d(i.between([2, 3, 5, 2], -1.3, 1.3), GridSampleOptions::default());
}

cases! { @plain i;
    resized_by_lanczos: [true, false].map(|on| {
        interpolate(i.image(), [9, 4], InterpolateOptions::new(Lanczos3).with_align_corners(on))
    });
    sampled_at_the_nearest: [Zeros, Border, Reflection].map(|padding| [true, false].map(|on| {
        let options = GridSampleOptions::new(Nearest).with_padding_mode(padding).with_align_corners(on);
        i.image().grid_sample_2d(i.between([2, 5, 9, 2], -3.0, 3.0), options)
    }));
    spectra: [None, Some(1), Some(2), Some(64)].map(|len| rfft(i.floats([2, 16, 3]), 1, len));
    signals: [None, Some(4), Some(32)]
        .map(|len| irfft(i.floats([2, 9, 3]), i.floats([2, 9, 3]), 1, len));
}
