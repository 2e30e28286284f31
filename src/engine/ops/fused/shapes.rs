//! The shape rules of vkiln's own operators.

use super::gemm::SUMS_SCALE;
use super::{BIAS, GATED, GROUP, RESIDUAL, SCALE};
use crate::engine::shapes::rules::{
    Facts, broadcast_shapes, convolved, multiplied, one, operand, widened,
};
use crate::engine::shapes::{Site, Size};

pub(super) fn matmul(site: &Site) -> Facts {
    let sums = multiplied(site.shape(0)?, &operand(site, 1, "transB")?)?;
    let mut shape = widened(site, sums, &[BIAS, RESIDUAL, SCALE, SCALE + 1])?;
    if site.flag(GATED, false)? {
        let columns = shape.last_mut()?;
        *columns = columns.floor_divided(&2usize.into());
    }
    one(shape)
}

pub(super) fn integer_matmul(site: &Site) -> Facts {
    let sums = multiplied(site.shape(0)?, site.shape(1)?)?;
    one(widened(site, sums, &[BIAS, RESIDUAL, SUMS_SCALE, SUMS_SCALE + 1])?)
}

pub(super) fn conv(site: &Site) -> Facts {
    one(widened(site, convolved(site, 1)?, &[RESIDUAL])?)
}

pub(super) fn attention(site: &Site) -> Facts {
    let repeated = |input| {
        let mut shape = site.shape(input)?.to_vec();
        if let (1.., Some(heads)) = (input, shape.iter_mut().nth_back(2)) {
            *heads = heads.clone() * site.int(GROUP, 1)?;
        }
        Some(shape)
    };
    let side = |input| widened(site, repeated(input)?, &[input + 4]);
    let scores = widened(site, multiplied(&side(0)?, &side(1)?)?, &[3])?;
    one(multiplied(&scores, &repeated(2)?)?)
}

pub(super) fn rotate(site: &Site) -> Facts {
    let rows = |input| Some([site.shape(input)?.split_last()?.1, &[Size::from(1usize)]].concat());
    one(broadcast_shapes(&broadcast_shapes(site.shape(0)?, &rows(1)?), &rows(2)?))
}

pub(super) fn add_norm(site: &Site) -> Facts {
    one(widened(site, site.shape(0)?.into(), &[1, 2, RESIDUAL])?)
}
