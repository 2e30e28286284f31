//! Rotary position embedding (RoPE), of several tensors in one dispatch.

use smallvec::SmallVec;

use super::{check_float, checks_overflow, overflow_word, type_code};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE, kernels};
use crate::tensor::{DType, Tensor, broadcast_shapes};
use crate::{Error, Result};

const NAME: &str = "rope";
const THREADS: u32 = 64;
const MAX_JOBS: usize = 3;

/// The cosines and sines by which to rotate.
#[derive(Clone)]
pub(crate) struct Angles {
    tables: [Tensor; 2],
    rotary_dim: usize,
    interleaved: bool,
}

impl Angles {
    /// The first `rotary_dim` elements of a head rotate in pairs: neighbours if `interleaved`, and else
    /// one from each half. The tables have an entry for each pair or, without `interleaved`, for each element.
    pub fn new(cos: Tensor, sin: Tensor, rotary_dim: usize, interleaved: bool) -> Result<Self> {
        check_float(NAME, &cos).and(check_float(NAME, &sin))?;
        let fits = |&len: &usize| 2 * len == rotary_dim || (len == rotary_dim && !interleaved);
        let shape = broadcast_shapes(cos.shape(), sin.shape());
        let shape = shape.filter(|shape| shape.len() <= 4 && shape.last().is_some_and(fits));
        let Some(shape) = shape.filter(|_| rotary_dim > 0 && rotary_dim.is_multiple_of(2)) else {
            let reason =
                format!("{cos:?} and {sin:?} are no tables for {rotary_dim} elements in pairs");
            return Err(Error::invalid(NAME, reason));
        };
        let mut tables = [cos.broadcast_to(&shape)?, sin.broadcast_to(&shape)?];
        let are_alike = cos.dtype() == sin.dtype() && tables[0].strides() == tables[1].strides();
        if !are_alike || tables[0].strides().last() != Some(&1) {
            for table in &mut tables {
                *table = table.cast(DType::F32)?.contiguous()?;
            }
        }
        Ok(Self { tables, rotary_dim, interleaved })
    }

    /// The shape of `[batch, heads, tokens, head_dim]` once it is broadcast with the tables.
    fn result_shape(&self, input: &[usize]) -> Result<[usize; 4]> {
        let table = self.tables[0].shape();
        let shape = <&[usize; 4]>::try_from(input).ok().and_then(|&[ref outer @ .., head_dim]| {
            let outer = broadcast_shapes(outer, &table[..table.len() - 1])?;
            (head_dim >= self.rotary_dim).then(|| [outer[0], outer[1], outer[2], head_dim])
        });
        let reason = || {
            format!("tables of {table:?} cannot rotate {} elements of {input:?}", self.rotary_dim)
        };
        shape.ok_or_else(|| Error::invalid(NAME, reason()))
    }

    /// A tensor for `input` rotated. It has the input's order of heads and tokens, which attention keeps
    /// too, so that its heads are then joined without a copy.
    pub fn allocate_result(&self, input: &Tensor, dtype: DType) -> Result<Tensor> {
        let shape = self.result_shape(input.shape())?;
        let order =
            if input.strides()[1] < input.strides()[2] { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
        Ok(Tensor::allocate(NAME, input.context(), &order.map(|axis| shape[axis]), dtype)?
            .with_axes(&order))
    }

    fn is(&self, other: &Self) -> bool {
        (self.rotary_dim, self.interleaved) == (other.rotary_dim, other.interleaved)
            && self.tables.iter().zip(&other.tables).all(|(a, b)| a.is_same_view(b))
    }
}

/// Rotates `source` into `target`, or without `angles` copies it. Both are floats of one shape with four
/// axes, and the target's last axis is contiguous.
pub(crate) struct RopeJob {
    pub source: Tensor,
    pub angles: Option<Angles>,
    pub target: Tensor,
    /// A `u32` on the device: the token of a longer target at which to write. The caller vouches for it, and
    /// head_dim is even. All jobs have the same, or none.
    pub start: Option<Tensor>,
}

/// The strides that all `tensors` have along their first three axes, where those are longer than 1.
fn common_strides<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Option<[u32; 3]> {
    let mut common = [None; 3];
    for tensor in tensors {
        for (common, (size, stride)) in common.iter_mut().zip(tensor.layout().axes()) {
            if size > 1 && *common.get_or_insert(stride) != stride {
                return None;
            }
        }
    }
    Some(common.map(|stride| stride.unwrap_or(0) as u32))
}

/// Does the `jobs`, whose targets nothing among them reads, in as few dispatches as it can.
pub(crate) fn rope(jobs: &mut [RopeJob]) -> Result<()> {
    for RopeJob { source, target, .. } in jobs.iter_mut().filter(|job| !job.target.is_empty()) {
        let head_dim = source.shape()[3];
        if head_dim % 2 == 1 {
            let last = source.slice(3, head_dim - 1..)?.expr().cast(target.dtype());
            last.eval_into(&target.slice(3, head_dim - 1..)?)?;
            (*source, *target) =
                (source.slice(3, ..head_dim - 1)?, target.slice(3, ..head_dim - 1)?);
        }
        if source.strides()[3] != 1 {
            *source = source.contiguous()?;
        }
    }
    // Only the first may have a target of another layout than a KV cache's, whose heads lie far apart.
    jobs.sort_by_key(|job| job.target.strides()[1]);
    let mut rest = &*jobs;
    while !rest.is_empty() {
        let mut counts = (1..=rest.len().min(MAX_JOBS)).rev();
        let count = counts.find(|&count| can_share(&rest[..count])).unwrap_or(1);
        launch(&rest[..count])?;
        rest = &rest[count..];
    }
    Ok(())
}

fn can_share(jobs: &[RopeJob]) -> bool {
    let kind = |job: &RopeJob| (job.source.dtype(), [0, 2, 3].map(|axis| job.source.shape()[axis]));
    let mut angles = jobs.iter().filter_map(|job| job.angles.as_ref());
    let first = angles.next();
    jobs.iter().all(|job| kind(job) == kind(&jobs[0]) && !job.target.is_empty())
        && jobs.iter().map(|job| job.source.shape()[1]).sum::<usize>() <= u16::MAX.into()
        && angles.all(|other| first.is_some_and(|first| first.is(other)))
        && jobs[1..].windows(2).all(|pair| pair[0].target.dtype() == pair[1].target.dtype())
        && common_strides(jobs.iter().map(|job| &job.source)).is_some()
        && common_strides(jobs[1..].iter().map(|job| &job.target)).is_some()
}

fn launch(jobs: &[RopeJob]) -> Result<()> {
    let (first, last) = (&jobs[0], &jobs[jobs.len() - 1]);
    let [batch, _, tokens, head_dim] = std::array::from_fn(|axis| first.source.shape()[axis]);
    if first.target.is_empty() {
        return Ok(());
    }
    let angles = jobs.iter().find_map(|job| job.angles.as_ref());
    let (tables, rotary_dim) =
        (angles.map(|angles| &angles.tables), angles.map_or(0, |a| a.rotary_dim));
    let strides = [
        common_strides(jobs.iter().map(|job| &job.source)),
        tables.map(|tables| [3, 2, 1].map(|back| tables[0].layout().broadcast_stride(back) as u32)),
        common_strides([&first.target].into_iter()),
        common_strides(jobs[1..].iter().map(|job| &job.target)),
    ]
    .map(Option::unwrap_or_default);
    let mut tensors =
        jobs.iter().flat_map(|job| [&job.source, &job.target]).chain(tables.into_iter().flatten());
    let takes_vectors = head_dim % 8 == 0
        && rotary_dim % 8 == 0
        && strides.as_flattened().iter().all(|stride| stride % 4 == 0)
        && tensors.all(|tensor| tensor.is_aligned(4));
    let vector = if takes_vectors { 4 } else { 1 };

    let heads = SmallVec::<[_; MAX_JOBS]>::from_iter(jobs.iter().map(|job| job.source.shape()[1]));
    let end = |count| heads.iter().take(count).sum::<usize>();
    let workgroups =
        [(tokens * head_dim / 2 / vector).div_ceil(THREADS as usize), end(MAX_JOBS), batch];
    let bytes =
        (2 * batch * end(MAX_JOBS) * tokens * head_dim * first.source.dtype().size()) as u64;
    let source = |index: usize| jobs.get(index).map_or(Arg::Unused, |job| job.source.input());
    let target = |index: usize| jobs.get(index).map_or(Arg::Unused, |job| job.target.output());
    let table = |index: usize| tables.map_or(Arg::Unused, |tables| tables[index].input());
    let detects_overflow = jobs.iter().any(|job| checks_overflow(job.target.dtype()));
    let bits = |has: fn(&RopeJob) -> bool| {
        jobs.iter().rev().fold(0, |bits, job| bits << 1 | u32::from(has(job)))
    };
    kernels::Rope {
        head_dim: head_dim as u32,
        rotary_dim: rotary_dim as u32,
        interleaved: angles.is_some_and(|angles| angles.interleaved),
        full_tables: tables.is_some_and(|tables| tables[0].shape().last() == Some(&rotary_dim)),
        vector: vector as u32,
        tensors: jobs.len() as u32,
        rotated: bits(|job| job.angles.is_some()),
        shifted: bits(|job| job.start.is_some()),
        first_heads: end(1) as u32,
        two_heads: end(2) as u32,
        table_pitch: strides[1][2],
        source_type: type_code(first.source.dtype()),
        table_type: type_code(tables.map_or(DType::F32, |tables| tables[0].dtype())),
        first_type: type_code(first.target.dtype()),
        later_type: type_code(last.target.dtype()),
        detects_overflow,
        source0: source(0),
        source1: source(1),
        source2: source(2),
        cosines: table(0),
        sines: table(1),
        target0: target(0),
        target1: target(1),
        target2: target(2),
        fault: overflow_word(detects_overflow),
        start: jobs.iter().find_map(|job| job.start.as_ref()).map_or(Arg::Unused, Tensor::input),
        tokens: tokens as u32,
        source_strides: strides[0],
        table_strides: [strides[1][0], strides[1][1]],
        first_strides: strides[2],
        later_strides: strides[3],
    }
    .launch(
        first.source.context(),
        Grid::of_workgroups(NAME, workgroups, THREADS).with_work(bytes * WORK_PER_BYTE),
    )
}
