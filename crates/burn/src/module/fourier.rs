//! Fourier transforms of real signals. Burn keeps a spectrum's parts in two tensors.

use vkiln::{FourierOptions, Tensor};

use crate::VkilnTensor;

pub fn forward(x: VkilnTensor, dim: usize, len: Option<usize>) -> (VkilnTensor, VkilnTensor) {
    let (len, axis) = (len.unwrap_or(x.size(dim)), dim as isize);
    let options = FourierOptions::new(len).one_sided(true);
    let spectrum = x.tensor().and_then(|x| x.transpose(axis, -1)?.unsqueeze(-1)?.fourier(options));
    let part = |index: usize| {
        x.derive(x.shape_with(dim, len / 2 + 1), |_| {
            spectrum.clone()?.slice(-1, index..=index)?.squeeze(-1)?.transpose(axis, -1)
        })
    };
    (part(0), part(1))
}

pub fn inverse([real, imaginary]: [VkilnTensor; 2], dim: usize, len: Option<usize>) -> VkilnTensor {
    let (len, axis) = (len.unwrap_or(2 * real.size(dim).saturating_sub(1)), dim as isize);
    let imaginary = imaginary.cast_like(&real);
    real.derive(real.shape_with(dim, len), |real| {
        let spectrum = Tensor::stack(&[real, &imaginary.tensor()?], -1)?.transpose(axis, -2)?;
        let signal = spectrum.fourier(FourierOptions::new(len).inverse(true).one_sided(true))?;
        signal.squeeze(-1)?.transpose(axis, -1)
    })
}
