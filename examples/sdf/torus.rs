//! The shape to learn: a ring in the middle of the unit cube.

use std::f32::consts::TAU;

const RING: f32 = 0.27;
const TUBE: f32 = 0.12;

/// A random point of the surface, and the normal there.
pub fn sample(random: &mut fastrand::Rng) -> [[f32; 3]; 2] {
    let [(y, x), (up, out)] = [(); 2].map(|()| (TAU * random.f32()).sin_cos());
    let (centre, normal) = ([RING * x, RING * y, 0.0], [out * x, out * y, up]);
    [std::array::from_fn(|axis| 0.5 + centre[axis] + TUBE * normal[axis]), normal]
}

/// The true signed distance. Training never sees it.
pub fn distance([x, y, z]: [f32; 3]) -> f32 {
    ((x - 0.5).hypot(y - 0.5) - RING).hypot(z - 0.5) - TUBE
}
