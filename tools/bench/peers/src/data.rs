//! Random inputs, and the check of outputs against the host.

/// About how many elements of an output are checked.
const SAMPLES: usize = 1 << 16;

/// Returns `len` values drawn uniformly from [-1, 1).
pub fn random(len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::new();
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// The relative L2 error of a sample of `found`, whose element `i` should be `expected(i)`.
pub fn relative_error(found: &[f32], expected: impl Fn(usize) -> f32) -> f64 {
    // An odd stride reaches every lane of a vector and of a workgroup. Walking backwards includes
    // the last element, which a short grid would miss.
    let stride = (found.len() / SAMPLES) | 1;
    let (mut residual, mut norm) = (0.0, 0.0);
    for (i, &value) in found.iter().enumerate().rev().step_by(stride) {
        let reference = f64::from(expected(i));
        residual += (f64::from(value) - reference).powi(2);
        norm += reference.powi(2);
    }
    (residual / norm).sqrt()
}

/// The error of `found` as the result of doing x = x + y `steps` times.
pub fn chain_error(found: &[f32], x: &[f32], y: &[f32], steps: usize) -> f64 {
    // Rounding each step as the device does leaves no noise in which a lost dispatch could hide.
    relative_error(found, |i| (0..steps).fold(x[i], |sum, _| sum + y[i]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_step_shows() {
        assert_eq!(chain_error(&[2001.0], &[1.0], &[1.0], 2000), 0.0);
        assert!(chain_error(&[2000.0], &[1.0], &[1.0], 2000) > 4e-4);
    }

    #[test]
    fn an_unwritten_tail_shows() {
        let mut found = vec![1.0; 4 * SAMPLES];
        found[4 * SAMPLES - 1] = 0.0;
        assert!(relative_error(&found, |_| 1.0) > 1e-3);
    }
}
