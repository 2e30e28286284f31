//! Matmul and convolution of 8-bit integers, with exact `i32` sums.

#[cfg(feature = "engine")]
mod dynamic;
mod matmul;

use super::epilogue::{Epilogue, Finish};
use super::type_code;
use super::window::Axis;
use crate::runtime::kernels::{self, codes};
use crate::runtime::{Arg, Grid};
use crate::tensor::DType::{self, F32, I8, I32, U8};
use crate::{Error, Result, Tensor};

const THREADS: usize = 128;
/// A workgroup goes through all of K. From 2¹⁵ terms on, a sum can wrap anyway.
const MAX_K: usize = 1 << 18;
/// With fewer filters in each of a convolution's groups, a tile would be nearly empty.
const MIN_TILED_FILTERS: usize = 8;
/// One invocation sums no more terms by itself, which keeps it within lavapipe's 65,535 iterations.
const MAX_K_ALONE: usize = 1 << 14;
const MIN_TEAM: usize = 8;
/// The bytes of the widest load.
pub(super) const RUN: usize = 16;

/// The zero points of an integer matmul or convolution, and what becomes of its sums. By default there
/// are none, and the result is the sums as `i32`.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct IntegerOptions<'a> {
    pub(super) zero_points: [Option<&'a Tensor>; 2],
    bias: Option<&'a Tensor>,
    scale: Option<&'a Tensor>,
    input_scale: Option<&'a Tensor>,
    epilogue: Epilogue<'a>,
    result_zero_point: Option<&'a Tensor>,
}

impl<'a> IntegerOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is subtracted from the input and from the weights, each of its operand's type. It is one
    /// value, or for a convolution's weights one for each filter. In a matmul it may be anything that
    /// broadcasts to its operand and does not vary along K.
    pub fn zero_points(
        self,
        input: impl Into<Option<&'a Tensor>>,
        weights: impl Into<Option<&'a Tensor>>,
    ) -> Self {
        Self { zero_points: [input.into(), weights.into()], ..self }
    }

    /// Adds an `i32` to the sums of each column or filter.
    pub fn bias(self, bias: impl Into<Option<&'a Tensor>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Gives `epilogue(sum · scale)` as `f32`. `scale` is one `f32`, or one for each column or filter.
    pub fn dequantize(self, scale: &'a Tensor, epilogue: Epilogue<'a>) -> Self {
        Self { scale: Some(scale), epilogue, result_zero_point: None, ..self }
    }

    /// Gives `round(sum · scale) + zero_point`, saturated to the type of that one `u8` or `i8`. Ties
    /// round to even, and `scale` is as for [`dequantize`](Self::dequantize).
    pub fn requantize(self, scale: &'a Tensor, zero_point: &'a Tensor) -> Self {
        Self {
            scale: Some(scale),
            epilogue: Epilogue::new(),
            result_zero_point: Some(zero_point),
            ..self
        }
    }

    /// Multiplies the scale of either by one more `f32`, such as that of a dynamically quantised input.
    pub fn input_scale(self, scale: impl Into<Option<&'a Tensor>>) -> Self {
        Self { input_scale: scale.into(), ..self }
    }

    pub(super) fn result_type(&self) -> DType {
        self.result_zero_point.map_or(if self.scale.is_some() { F32 } else { I32 }, Tensor::dtype)
    }

    pub(super) fn check(&self, name: &str, operands: [&Tensor; 2]) -> Result<()> {
        let others =
            [self.bias, self.scale, self.input_scale, self.result_zero_point, Some(operands[1])];
        for other in others.into_iter().chain(self.zero_points).flatten() {
            operands[0].context().check_same(other.context(), name)?;
        }
        let mut bytes = operands.into_iter().chain(self.result_zero_point);
        match bytes.find(|x| ![U8, I8].contains(&x.dtype())) {
            Some(other) => Err(Error::invalid(name, format!("{other:?} has to be u8 or i8"))),
            None if self.input_scale.is_some() && self.scale.is_none() => {
                Err(Error::invalid(name, "an input scale needs dequantize or requantize"))
            }
            None => Ok(()),
        }
    }
}

/// How `integer_gemm.comp` shares out the results.
#[derive(Clone, Copy)]
enum Form {
    /// One to each invocation.
    Alone,
    /// So many `rows` of four to each team, whose `members` split K.
    Teams { members: usize, rows: usize },
    /// A square with this side to each workgroup.
    Tiles(usize),
}

/// A checked matmul or convolution, as `integer_gemm.comp` takes it.
#[derive(Clone, Copy)]
pub(super) struct IntegerGemm<'a> {
    pub name: &'static str,
    pub a: &'a Tensor,
    /// The shader's `strides`.
    pub strides: [usize; 5],
    /// `[groups, N, K]` in memory.
    pub b: &'a Tensor,
    pub groups: usize,
    /// K is the taps times the last.
    pub m_n_channels: [usize; 3],
    /// A convolution's.
    pub axes: Option<[Axis; 3]>,
}

/// `given` in one run of memory, if it is of `dtype` and has one of the `counts`.
fn parameter(
    name: &str,
    what: &str,
    given: Option<&Tensor>,
    dtype: DType,
    counts: [usize; 2],
) -> Result<Option<Tensor>> {
    match given {
        Some(given) if given.dtype() != dtype || !counts.contains(&given.len()) => {
            let count = if counts[0] == counts[1] {
                counts[0].to_string()
            } else {
                format!("{} or {}", counts[0], counts[1])
            };
            Err(Error::invalid(
                name,
                format!("{what} is {given:?}, and has to be {count} of {dtype}"),
            ))
        }
        _ => given.map(Tensor::contiguous).transpose(),
    }
}

fn count_code(parameter: &Option<Tensor>) -> u32 {
    parameter.as_ref().map_or(codes::COUNT_NONE, |all| {
        if all.len() == 1 { codes::COUNT_ONE } else { codes::COUNT_EACH }
    })
}

fn input(parameter: &Option<Tensor>) -> Arg<'_> {
    parameter.as_ref().map_or(Arg::Unused, Tensor::input)
}

impl IntegerGemm<'_> {
    fn k(&self) -> usize {
        self.axes.iter().flatten().fold(self.m_n_channels[2], |k, axis| k * axis.taps)
    }

    fn form(&self) -> Form {
        let ([m, n, _], groups, description) =
            (self.m_n_channels, self.groups, self.a.context().description());
        if self.axes.is_some() && groups > 1 && n < MIN_TILED_FILTERS && self.k() <= MAX_K_ALONE {
            return Form::Alone;
        }
        let tiles = |side: usize| m.div_ceil(side) * n.div_ceil(side) * groups;
        let (rows, runs) = (if m < 4 { 1 } else { 4 }, self.k() / RUN);
        if tiles(32) < description.filling(1)
            && runs >= MIN_TEAM
            && self.widths() == [RUN as u32; 2]
        {
            let teams = m.div_ceil(rows) * n.div_ceil(4) * groups;
            let members = (description.filling(256) / teams).min(runs).clamp(MIN_TEAM, THREADS);
            return Form::Teams { members: members.next_power_of_two(), rows };
        }
        let is_large = m.min(n) > 32
            && tiles(64) >= description.filling(2)
            && !description.is_short_of_registers();
        Form::Tiles(if is_large { 64 } else { 32 })
    }

    fn grid(&self, form: Form) -> Grid {
        let ([m, n, _], groups) = (self.m_n_channels, self.groups);
        let (workgroups, results) = match form {
            Form::Alone => ([(m * groups * n).div_ceil(THREADS), 1, 1], 4 * m * n),
            Form::Teams { members, rows } => {
                let teams = m.div_ceil(rows) * n.div_ceil(4);
                ([(teams * members).div_ceil(THREADS), groups, 1], teams * 4 * rows)
            }
            Form::Tiles(side) => {
                let tiles = m.div_ceil(side) * n.div_ceil(side);
                ([tiles, groups, 1], tiles * side * side)
            }
        };
        Grid::of_workgroups("integer_gemm", workgroups, THREADS as u32)
            .with_work((results * groups) as u64 * (self.k() as u64).max(1))
    }

    /// The bytes of one load from A, and from B.
    fn widths(&self) -> [u32; 2] {
        let [image, channel, rest @ ..] = self.strides;
        let a_sizes = [image, self.m_n_channels[2], rest[0], rest[1], rest[2]];
        let widest = |x: &Tensor, sizes: &[usize]| {
            let fits =
                |&width: &usize| x.is_aligned(width) && sizes.iter().all(|size| size % width == 0);
            [RUN, 4].into_iter().find(fits).unwrap_or(1) as u32
        };
        [if channel == 1 { widest(self.a, &a_sizes) } else { 1 }, widest(self.b, &[self.k()])]
    }

    /// `target` is `[groups, M, N]` in memory, or for a convolution `[M, groups, N]`.
    pub fn run(&self, options: &IntegerOptions, target: &Tensor) -> Result<()> {
        let (Self { name, a, b, groups, axes, .. }, [m, n, channels]) = (*self, self.m_n_channels);
        if self.k() > MAX_K {
            return Err(Error::unsupported(
                name,
                format!("a sum of {} terms, past the limit of {MAX_K}", self.k()),
            ));
        }
        let (rows, columns) = if axes.is_some() { (1, groups * n) } else { (groups * m, n) };
        let a_zeros = parameter(
            name,
            "the input's zero point",
            options.zero_points[0],
            a.dtype(),
            [1, rows],
        )?;
        let b_zeros = parameter(
            name,
            "the weights' zero point",
            options.zero_points[1],
            b.dtype(),
            [1, groups * n],
        )?;
        let bias = parameter(name, "the bias", options.bias, I32, [columns; 2])?;
        let scales = parameter(name, "the scale", options.scale, F32, [1, columns])?;
        let input_scale = parameter(name, "the input's scale", options.input_scale, F32, [1; 2])?;
        let result_zero = parameter(
            name,
            "the result's zero point",
            options.result_zero_point,
            target.dtype(),
            [1; 2],
        )?;
        let finish = if target.dtype() == F32 {
            options.epilogue.prepare(name, target, columns)?
        } else {
            Finish::default()
        };
        if bias.is_some() && finish.bias.is_some() {
            return Err(Error::invalid(
                name,
                "there are two biases: the options' and the epilogue's",
            ));
        } else if target.is_empty() {
            return Ok(());
        }
        let by_axis = |size: fn(&Axis) -> usize| {
            axes.map_or([1; 3], |axes| axes.each_ref().map(|axis| size(axis) as u32))
        };
        let window = [
            by_axis(|x| x.taps),
            by_axis(|x| x.stride),
            by_axis(|x| x.dilation),
            by_axis(|x| x.padding),
        ];
        // Padding loads an operand's first element, so an empty one needs a stand-in.
        let blank = (a.is_empty() || b.is_empty())
            .then(|| Tensor::zeros(a.context(), [RUN], U8))
            .transpose()?;
        let [a_memory, b_memory] =
            [a, b].map(|x| blank.as_ref().filter(|_| x.is_empty()).unwrap_or(x).input());
        let form = self.form();
        let [tile, team, team_rows] = match form {
            Form::Alone => [0, 0, 1],
            Form::Teams { members, rows } => [0, members, rows],
            Form::Tiles(side) => [side, 0, 1],
        };
        kernels::IntegerGemm {
            tile: tile as u32,
            team: team as u32,
            team_rows: team_rows as u32,
            width: self.widths(),
            groups: if axes.is_some() { groups as u32 } else { 1 },
            a_type: type_code(a.dtype()),
            b_type: type_code(b.dtype()),
            output_type: type_code(target.dtype()),
            a_zero_points: count_code(&a_zeros),
            b_zero_points: count_code(&b_zeros),
            scale_count: count_code(&scales),
            has_input_scale: input_scale.is_some(),
            has_integer_bias: bias.is_some(),
            is_conv: axes.is_some(),
            conv_channels: if axes.is_some() { channels as u32 } else { 1 },
            window: std::array::from_fn(|index| window[index / 3][index % 3]),
            epilogue: finish.constants,
            a: a_memory,
            b: b_memory,
            c: target.overwritten(),
            a_zeros: input(&a_zeros),
            b_zeros: input(&b_zeros),
            scales: input(&scales),
            input_scale: input(&input_scale),
            bias: bias.as_ref().map_or(finish.bias(), Tensor::input),
            residual: result_zero.as_ref().map_or(finish.residual(), Tensor::input),
            m: m as u32,
            n: n as u32,
            channels: channels as u32,
            image: by_axis(|axis| axis.image),
            windows: by_axis(|axis| axis.windows),
            strides: self.strides.map(|stride| stride as u32),
        }
        .launch(a.context(), self.grid(form))
    }
}
