//! Results that pass through too many roundings for a bound on each element, and are judged by
//! their relative L2 error.

use vkiln::{DType, Tensor, bf16, f16};

use super::array::Array;
use super::element::{decode, download};
use crate::failure::{Failure, Result};

pub struct Near {
    /// What a failure calls it.
    pub name: String,
    pub values: Array,
    /// The most that the error's norm may be of the values' norm. So all zeros have to be exact.
    pub tolerance: f64,
}

impl Near {
    /// For values that are computed in `f32`, and rounded to their type so many times on the way.
    pub fn rounded(name: &str, values: Array, times: u32) -> Self {
        // Sums that cancel lose a few of `f32`'s digits.
        const COMPUTED: f64 = 1e-5;
        let rounding = match values.dtype {
            DType::F16 => f16::EPSILON.to_f64() / 2.0,
            DType::BF16 => bf16::EPSILON.to_f64() / 2.0,
            _ => 0.0,
        };
        Self { name: name.into(), values, tolerance: COMPUTED + f64::from(times) * rounding }
    }

    fn check(&self, found: &Array) -> Result<()> {
        let (Self { name, values, tolerance }, shape) = (self, &found.shape);
        let errors = Vec::from_iter(found.items.iter().zip(&values.items).map(|(a, b)| a - b));
        let norm = |items: &[f64]| items.iter().map(|item| item * item).sum::<f64>().sqrt();
        let share = norm(&errors) / norm(&values.items).max(f64::MIN_POSITIVE);
        log::debug!("{name} is off by {share:.1e} of {tolerance:e}");
        if share <= *tolerance {
            return Ok(());
        }
        let worst = (0..errors.len()).max_by(|&a, &b| errors[a].abs().total_cmp(&errors[b].abs()));
        let worst = worst.unwrap_or_default();
        Err(Failure(format!(
            "{name} is off by {share:.1e}, past {tolerance:e}; element {worst} of {shape:?} is \
             {:?}, expected {:?}",
            found.items[worst], values.items[worst]
        )))
    }
}

/// An error that names the first of `results` that is too far from its part of `expected`.
pub fn check_all(expected: &[Near], results: &[Tensor]) -> Result<()> {
    if results.len() != expected.len() {
        let (count, names) = (results.len(), Vec::from_iter(expected.iter().map(|one| &one.name)));
        return Err(Failure(format!("there are {count} results, expected {names:?}")));
    }
    expected.iter().zip(results).try_for_each(|(expected, result)| {
        expected.values.check_form(&expected.name, result)?;
        let items = download(result)?.into_iter().map(|bits| decode(result.dtype(), bits));
        expected.check(&Array::new(result.dtype(), result.shape(), items))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(expected: [f64; 2], found: [f64; 2]) -> bool {
        let [values, found] = [expected, found].map(|x| Array::new(vkiln::DType::F32, &[2], x));
        Near { name: "result".into(), values, tolerance: 0.1 }.check(&found).is_ok()
    }

    #[test]
    fn the_tolerance_is_a_share_of_the_norm() {
        assert!(admits([3.0, 4.0], [3.4, 4.0]));
        assert!(!admits([3.0, 4.0], [3.4, 4.4]));
        assert!(!admits([3.0, 4.0], [3.0, f64::NAN]));
        assert!(admits([0.0, 0.0], [0.0, -0.0]));
        assert!(!admits([0.0, 0.0], [0.0, 1e-45]));
    }
}
