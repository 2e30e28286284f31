//! The shape rules of vkiln's own operators.

use super::{BIAS, RESIDUAL, SCALE};
use crate::engine::shapes::Site;
use crate::engine::shapes::rules::{Facts, convolved, multiplied, one, operand, widened};

pub(super) fn matmul(site: &Site) -> Facts {
    let sums = multiplied(site.shape(0)?, &operand(site, 1, "transB")?)?;
    one(widened(site, sums, &[BIAS, RESIDUAL, SCALE, SCALE + 1])?)
}

pub(super) fn conv(site: &Site) -> Facts {
    one(widened(site, convolved(site, 1)?, &[RESIDUAL])?)
}

pub(super) fn attention(site: &Site) -> Facts {
    let side = |input| widened(site, site.shape(input)?.into(), &[input + 4]);
    let scores = widened(site, multiplied(&side(0)?, &side(1)?)?, &[3])?;
    one(multiplied(&scores, site.shape(2)?)?)
}
