//! Running sums, products and extremes along one axis.

use super::reduce::total_type;
use super::team::SIDE_BY_SIDE;
use super::tuning::run_best;
use super::{local_size, type_code};
use crate::Result;
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid, WORK_PER_BYTE};
use crate::tensor::{DType, Tensor};

/// A team makes no more rounds than this, which bounds its loops and its rounding error.
const MAX_ROUNDS: usize = 256;
/// A line of this many rounds is done before two more dispatches would be.
const QUICK_ROUNDS: usize = 8;
/// This many invocations keep a large GPU so busy that reading everything twice would not pay.
const BUSY: usize = 1 << 15;
/// Long lines are cut into chunks until there are about this many invocations.
const FULL_DEVICE: usize = 1 << 19;

/// The axis of a scan such as [`cumsum`](Tensor::cumsum), and its options. A number is an axis.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ScanOptions {
    axis: isize,
    exclusive: bool,
    reverse: bool,
}

impl ScanOptions {
    /// From the start of `axis`, with each element counted in its own result.
    pub fn along(axis: isize) -> Self {
        Self { axis, exclusive: false, reverse: false }
    }

    /// Leaves each element out of its own result. The first result is then 0 for a sum, 1 for a
    /// product, and the type's least value for a maximum and its greatest for a minimum.
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// Runs from the end of the axis to its start.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }
}

impl From<isize> for ScanOptions {
    fn from(axis: isize) -> Self {
        Self::along(axis)
    }
}

/// Scans. Floats are combined in `f32`, in an order that is the same from run to run.
impl Tensor {
    /// The running sum. Integers wrap, and `i8`, `u8` and `bool` give `i32`.
    ///
    /// ```
    /// use vkiln::{ScanOptions, Tensor};
    ///
    /// let x = Tensor::from_slice(&vkiln::context()?, &[1, 2, 3, 4], [4])?;
    /// assert_eq!(x.cumsum(0)?.to_vec::<i32>()?, [1, 3, 6, 10]);
    /// let later = ScanOptions::along(0).reverse(true).exclusive(true);
    /// assert_eq!(x.cumsum(later)?.to_vec::<i32>()?, [9, 7, 4, 0]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn cumsum(&self, scan: impl Into<ScanOptions>) -> Result<Tensor> {
        self.scan("cumsum", codes::REDUCE_SUM, false, scan.into())
    }

    /// The running product. The types are those of [`cumsum`](Self::cumsum).
    pub fn cumprod(&self, scan: impl Into<ScanOptions>) -> Result<Tensor> {
        self.scan("cumprod", codes::REDUCE_PRODUCT, false, scan.into())
    }

    /// The greatest element so far, or NaN from the first NaN on.
    pub fn cummax(&self, scan: impl Into<ScanOptions>) -> Result<Tensor> {
        self.scan("cummax", codes::REDUCE_EXTREME, false, scan.into())
    }

    /// The least element so far, or NaN from the first NaN on.
    pub fn cummin(&self, scan: impl Into<ScanOptions>) -> Result<Tensor> {
        self.scan("cummin", codes::REDUCE_EXTREME, true, scan.into())
    }

    fn scan(&self, name: &'static str, code: u32, flip: bool, scan: ScanOptions) -> Result<Tensor> {
        let axis = self.axis(name, scan.axis)?;
        let dtype =
            if code == codes::REDUCE_EXTREME { self.dtype() } else { total_type(self.dtype()) };
        if self.is_empty() {
            return Tensor::allocate(name, self.context(), self.shape(), dtype);
        }
        let (len, inner) = (self.shape()[axis], self.shape()[axis + 1..].iter().product());
        let is_ready = self.is_contiguous() && (self.is_aligned(4) || !has_vectors(self, inner));
        let source = if is_ready { self.clone() } else { self.duplicate()? };
        let source = source.view([self.len() / (len * inner), len, inner])?;
        let identity = identity(code, flip, self.dtype());
        let run = |fours| Scanner { name, code, flip, identity, scan, fours }.run(&source, dtype);
        let (problem, all) = ((name, self.dtype(), source.shape()), || [1, 2, 4].map(Fours).into());
        run_best(self.context(), problem, Fours(2), all, run)?.view(self.shape())
    }
}

fn has_vectors(source: &Tensor, inner: usize) -> bool {
    inner == 1 && source.dtype() != DType::I64
}

/// The element that changes no result, as a shader holds it: low word first.
fn identity(code: u32, flip: bool, dtype: DType) -> [u32; 2] {
    let float = |value: f32| i64::from(value.to_bits());
    let (least, greatest) = match dtype {
        DType::F32 | DType::F16 | DType::BF16 => (float(f32::NEG_INFINITY), float(f32::INFINITY)),
        DType::I64 => (i64::MIN, i64::MAX),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DType::U32 => (0, u32::MAX.into()),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::U8 => (0, u8::MAX.into()),
        DType::Bool => (0, 1),
    };
    let bits = match code {
        codes::REDUCE_SUM => 0,
        codes::REDUCE_PRODUCT if dtype.is_float() => float(1.0),
        codes::REDUCE_PRODUCT => 1,
        _ if flip => greatest,
        _ => least,
    };
    [bits as u32, (bits >> 32) as u32]
}

/// The consecutive fours that a lane takes in each round.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Fours(usize);

#[derive(Clone, Copy)]
struct Scanner {
    name: &'static str,
    code: u32,
    flip: bool,
    identity: [u32; 2],
    scan: ScanOptions,
    fours: Fours,
}

impl Scanner {
    /// Scans the middle axis of a contiguous `[outer, len, inner]`.
    fn run(self, source: &Tensor, dtype: DType) -> Result<Tensor> {
        let (context, shape, Fours(per_lane)) = (source.context(), source.shape(), self.fours);
        let (len, inner, lines) = (shape[1], shape[2], shape[0] * shape[2]);
        let (threads, vectors) = (local_size(context), has_vectors(source, inner));
        // A row that starts inside a four may touch one more.
        let ragged = vectors && lines > 1 && len % 4 != 0;
        let fours = (len + if ragged { 3 } else { 0 }).div_ceil(4);
        let spacing = inner.next_power_of_two().min(SIDE_BY_SIDE);
        // Where there are columns enough, fewer lanes have less to tell each other.
        let useful = if spacing == SIDE_BY_SIDE { FULL_DEVICE.div_ceil(lines) } else { fours };
        let lanes = fours.div_ceil(per_lane).min(useful).next_power_of_two();
        let lanes = lanes.min(threads as usize / spacing);

        let round = lanes * per_lane;
        let whole = fours <= round * QUICK_ROUNDS || lines * lanes >= BUSY;
        let wanted = if whole { 1 } else { FULL_DEVICE / (lines * lanes) };
        let chunk = fours.div_ceil(wanted).min(round * MAX_ROUNDS).next_multiple_of(round);
        let chunks = fours.div_ceil(chunk);

        let groups = [lines.div_ceil(threads as usize / lanes), chunks, 1];
        let work = 2 * source.len() as u64 * dtype.size() as u64 * WORK_PER_BYTE;
        let launch =
            |carries: Option<&Tensor>, target: Option<&Tensor>, totals: Option<&Tensor>| {
                kernels::Scan {
                    operation: self.code,
                    input_type: type_code(source.dtype()),
                    output_type: type_code(dtype),
                    vectors,
                    lane_fours: per_lane as u32,
                    source: source.input(),
                    carries: carries.map_or(Arg::Unused, Tensor::input),
                    target: target.map_or(Arg::Unused, Tensor::output),
                    totals: totals.map_or(Arg::Unused, Tensor::output),
                    lines: lines as u32,
                    len: len as u32,
                    inner: inner as u32,
                    fours: fours as u32,
                    chunk: chunk as u32,
                    lanes: lanes as u32,
                    spacing: spacing as u32,
                    writes_totals: totals.is_some().into(),
                    exclusive: self.scan.exclusive.into(),
                    reverse: self.scan.reverse.into(),
                    flip: if self.flip { u32::MAX } else { 0 },
                    identity: self.identity,
                }
                .launch(context, Grid::of_workgroups(self.name, groups, threads).with_work(work))
            };
        let carries = || {
            let wide = if dtype.is_float() { DType::F32 } else { total_type(dtype) };
            let totals = Tensor::allocate(self.name, context, &[shape[0], chunks, inner], wide)?;
            launch(None, None, Some(&totals))?;
            Self { scan: ScanOptions::along(1).exclusive(true), ..self }.run(&totals, wide)
        };
        let target = Tensor::allocate(self.name, context, shape, dtype)?;
        launch((chunks > 1).then(carries).transpose()?.as_ref(), Some(&target), None)?;
        Ok(target)
    }
}
