//! Blurs a picture through a linear sampler into a storage image, steered by `Params`.
//!
//! The shader is shaders/motion_blur.comp. The second pass samples what the first one stored, and
//! vkiln places the barrier and the layout change between them.

use std::array;

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use vkiln::{AddressMode, Filter, Format, Image, Kernel, Params, Sampler};

const SPIRV: &[u8] = include_bytes!("shaders/spirv/motion_blur.spv");
const SAMPLER: Sampler = Sampler::new(Filter::Linear, AddressMode::Edge);
const WIDTH: usize = 150;
const HEIGHT: usize = 100;
/// In levels of 255: each of the two passes may round the other way, in the sampler or the store.
const TOLERANCE: u8 = 3;

type Texel = [u8; 4];

/// The shader's uniform block.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Blur {
    spacing: [f32; 2],
    taps: u32,
    /// `std140` rounds a block up to 16 bytes.
    padding: u32,
}

// Vulkan promises samplers only sixteenths of a texel, so the samples keep to those.
const ACROSS: Blur = Blur { spacing: [0.75, 0.25], taps: 9, padding: 0 };
const DOWN: Blur = Blur { spacing: [-0.375, 1.25], taps: 4, padding: 0 };

fn main() -> Result<()> {
    let context = vkiln::context()?;
    println!("device: {}", context.adapter().name());
    // SAFETY: the shader is valid, and stores only inside the target's size.
    let blur = unsafe { Kernel::from_spirv("motion_blur", SPIRV) }?.build()?;

    let picture = each_texel(chequers);
    let image = || Image::new(&context, [WIDTH, HEIGHT], Format::Rgba8Unorm);
    let (source, between, target) = (image()?, image()?, image()?);
    source.write(&picture)?;

    let pass = |from: &Image, to: &Image, params: &Params<Blur>| {
        blur.dispatch(to.size()).sampled(from, SAMPLER).output(to).params(params).enqueue()
    };
    let mut params = Params::new(ACROSS);
    pass(&source, &between, &params)?;
    // The first pass may not have run yet, but it keeps the value that it was given.
    params.set(DOWN);
    pass(&between, &target, &params)?;
    let blurred = target.to_vec::<Texel>()?;

    let error = difference(&blurred, &on_host(&on_host(&picture, ACROSS), DOWN));
    println!("blurred {target:?}: levels moved by up to {}", difference(&blurred, &picture));
    println!("greatest difference from the host: {error} of 255");
    ensure!(error <= TOLERANCE, "the picture differs from the host's");
    Ok(())
}

fn each_texel(texel: impl Fn(usize, usize) -> Texel) -> Vec<Texel> {
    (0..WIDTH * HEIGHT).map(|i| texel(i % WIDTH, i / WIDTH)).collect()
}

/// Hard edges in red, and ramps in green and blue.
fn chequers(x: usize, y: usize) -> Texel {
    [(x / 12 + y / 12) % 2 * 255, x * 255 / WIDTH, y * 255 / HEIGHT, 255].map(|level| level as u8)
}

fn difference(a: &[Texel], b: &[Texel]) -> u8 {
    a.as_flattened().iter().zip(b.as_flattened()).map(|(a, b)| a.abs_diff(*b)).fold(0, u8::max)
}

fn on_host(picture: &[Texel], Blur { spacing: [dx, dy], taps, .. }: Blur) -> Vec<Texel> {
    each_texel(|x, y| {
        array::from_fn(|channel| {
            let steps = (0..taps).map(|i| i as f32 - 0.5 * (taps - 1) as f32);
            let samples =
                steps.map(|s| sample(picture, x as f32 + s * dx, y as f32 + s * dy, channel));
            (samples.sum::<f32>() / taps as f32).round() as u8
        })
    })
}

/// What `SAMPLER` does, with texels centred on whole coordinates.
fn sample(picture: &[Texel], x: f32, y: f32, channel: usize) -> f32 {
    let clamp = |at: f32, size: usize| at.clamp(0.0, (size - 1) as f32) as usize;
    let texel = |x, y| f32::from(picture[clamp(y, HEIGHT) * WIDTH + clamp(x, WIDTH)][channel]);
    let mix = |a: f32, b: f32, share: f32| a + (b - a) * share;
    let (left, top) = (x.floor(), y.floor());
    let row = |y| mix(texel(left, y), texel(left + 1.0, y), x - left);
    mix(row(top), row(top + 1.0), y - top)
}
