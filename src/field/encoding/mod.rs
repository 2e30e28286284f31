//! Encodings on the device: a tree of composites, whose leaves are grids and formulas.
//!
//! `shaders/field/common.glsl` says what values, tangents and their adjoints are.

mod build;
mod formula;
mod grid;
mod levels;

use std::ops::Range;

pub(super) use grid::FusedLevels;
use grid::GridEncoder;
use serde_json::Value;

use super::config::json::object;
use super::config::{Formula, Reduction};
use super::feature_major;
use super::random::Pcg32;
use super::sums::Sums;
use crate::{Context, DType, Expr, Result, Tensor};

pub(super) struct Encoder {
    node: Node,
    /// These two count within the composite around it.
    inputs: Range<usize>,
    params: Range<usize>,
    /// With its padding.
    pub width: usize,
}

enum Node {
    Formula(Formula),
    Grid(Box<GridEncoder>),
    /// It has at least one part.
    Composite(Reduction, Vec<Encoder>),
}

/// What an encoder reads: at least one row.
#[derive(Clone)]
pub(super) struct Batch<'a> {
    /// `[row, input]`, contiguous, as is the direction.
    pub points: &'a Tensor,
    pub direction: Option<&'a Tensor>,
    pub first_axis: usize,
    pub params: Tensor,
}

/// The inputs of a fused network.
pub(super) struct Encoded<'a> {
    /// The first features, from [`feature_major::allocate`].
    pub stored: Tensor,
    /// The others, unless all are stored.
    pub fused: Option<FusedLevels<'a>>,
}

impl From<Tensor> for Encoded<'_> {
    fn from(stored: Tensor) -> Self {
        Self { stored, fused: None }
    }
}

/// The derivatives by an encoder's values and tangents, feature-major and of one type. A batch has
/// a direction exactly if there are `tangents`.
#[derive(Clone, Default)]
pub(super) struct Adjoints {
    pub values: Option<Tensor>,
    pub tangents: Option<Tensor>,
}

/// What an encoder adds its gradients to.
#[derive(Clone)]
pub(super) struct Targets<'a> {
    pub input: Option<&'a Tensor>,
    pub params: Option<Sums>,
}

impl Batch<'_> {
    fn context(&self) -> &Context {
        self.points.context()
    }

    fn rows(&self) -> usize {
        self.points.shape()[0]
    }

    fn of_part(&self, part: &Encoder) -> Result<Self> {
        let params = self.params.slice(0, part.params.clone())?;
        Ok(Self { first_axis: self.first_axis + part.inputs.start, params, ..*self })
    }
}

impl Adjoints {
    fn dtype(&self) -> DType {
        self.values.as_ref().or(self.tangents.as_ref()).map_or(DType::F32, Tensor::dtype)
    }

    fn pitches(&self) -> [u32; 2] {
        [&self.values, &self.tangents].map(|adjoint| feature_major::pitch(adjoint.as_ref()))
    }

    fn slice(&self, range: Range<usize>) -> Result<Self> {
        let part =
            |all: &Option<Tensor>| all.as_ref().map(|all| all.slice(0, range.clone())).transpose();
        Ok(Self { values: part(&self.values)?, tangents: part(&self.tangents)? })
    }
}

/// Values in `f32`, with their tangents if the batch has a direction.
#[derive(Clone)]
struct Dual(Tensor, Option<Tensor>);

impl Dual {
    fn joined(&self, reduction: Reduction, other: &Self) -> Result<Self> {
        let join = |a: &Tensor, b: &Tensor| match reduction {
            Reduction::Product => a.expr().mul(b),
            _ => a.expr().add(b),
        };
        let tangents = self.1.as_ref().zip(other.1.as_ref()).map(|(own, others)| match reduction {
            Reduction::Product => join(own, &other.0).add(join(&self.0, others)).eval(),
            _ => join(own, others).eval(),
        });
        Ok(Self(join(&self.0, &other.0).eval()?, tangents.transpose()?))
    }

    /// The adjoints of a factor, from those of its product with this.
    fn pull_back(&self, adjoints: &Adjoints) -> Result<Adjoints> {
        let times = |adjoint: &Option<Tensor>, factor: Option<&Tensor>| {
            adjoint
                .as_ref()
                .zip(factor)
                .map(|(adjoint, factor)| adjoint.expr().cast(DType::F32).mul(factor))
        };
        let evaluate = |terms: Option<Expr>| {
            terms.map(|terms| feature_major::from_view(terms.eval()?)).transpose()
        };
        let terms =
            [times(&adjoints.values, Some(&self.0)), times(&adjoints.tangents, self.1.as_ref())];
        Ok(Adjoints {
            values: evaluate(terms.into_iter().flatten().reduce(|sum, term| sum.add(term)))?,
            tangents: evaluate(times(&adjoints.tangents, Some(&self.0)))?,
        })
    }
}

impl Encoder {
    pub fn n_params(&self) -> usize {
        self.params.len()
    }

    pub fn initialise(&self, generator: &mut Pcg32, params: &mut [f32]) {
        match &self.node {
            Node::Formula(_) => {}
            Node::Grid(grid) => grid.initialise(generator, params),
            Node::Composite(_, parts) => {
                parts
                    .iter()
                    .for_each(|part| part.initialise(generator, &mut params[part.params.clone()]));
            }
        }
    }

    pub fn hyperparams(&self) -> Value {
        match &self.node {
            Node::Formula(formula) => formula.json(),
            Node::Grid(grid) => grid.settings.json(true),
            Node::Composite(_, parts) => object([
                ("otype", "Composite".into()),
                ("nested", parts.iter().map(Self::hyperparams).collect()),
            ]),
        }
    }

    /// A new feature-major matrix of the values, or of the tangents if the batch has a direction.
    pub fn encode(&self, batch: &Batch, dtype: DType) -> Result<Tensor> {
        let target = feature_major::allocate(batch.context(), [self.width, batch.rows()], dtype)?;
        self.encode_into(batch, &target).map(|()| target)
    }

    /// The values in `f16`. If the network `takes_levels`, a grid leaves its fine ones to it.
    pub fn encode_for_network<'a>(
        &'a self,
        batch: &Batch<'a>,
        takes_levels: bool,
    ) -> Result<Encoded<'a>> {
        let partly = match &self.node {
            Node::Grid(grid) if takes_levels => grid.encode_coarse(batch)?,
            _ => None,
        };
        partly.map_or_else(|| self.encode(batch, DType::F16).map(Encoded::from), Ok)
    }

    /// The features that are not padding.
    fn unpadded_features(&self) -> Range<usize> {
        match &self.node {
            Node::Formula(formula @ Formula::Harmonics { pad_after: false, .. }) => {
                self.width - formula.width(self.inputs.len())..self.width
            }
            Node::Formula(formula) => 0..formula.width(self.inputs.len()),
            Node::Grid(grid) => 0..grid.features() * grid.settings.n_levels as usize,
            Node::Composite(..) => 0..self.width,
        }
    }

    fn encode_into(&self, batch: &Batch, target: &Tensor) -> Result<()> {
        let own = self.unpadded_features();
        let pad = matches!(self.node, Node::Formula(_)) && batch.direction.is_none();
        for padding in
            [0..own.start, own.end..self.width].into_iter().filter(|features| !features.is_empty())
        {
            target.slice(0, padding)?.fill(i32::from(pad))?;
        }
        let target = target.slice(0, own)?;
        match &self.node {
            Node::Formula(formula) => {
                formula.launch(batch, self.inputs.len(), &Adjoints::default(), &target)
            }
            Node::Grid(grid) => grid.encode(batch, &target),
            Node::Composite(Reduction::Concatenation, parts) => {
                side_by_side(parts).try_for_each(|(part, features)| {
                    part.encode_into(&batch.of_part(part)?, &target.slice(0, features)?)
                })
            }
            Node::Composite(reduction, parts) => {
                let mut joined = parts[0].dual(batch)?;
                for part in &parts[1..] {
                    joined = joined.joined(*reduction, &part.dual(batch)?)?;
                }
                joined.1.unwrap_or(joined.0).expr().cast(target.dtype()).eval_into(&target)
            }
        }
    }

    /// Of a part, from its composite's batch.
    fn dual(&self, batch: &Batch) -> Result<Dual> {
        let batch = batch.of_part(self)?;
        let tangents = batch.direction.map(|_| self.encode(&batch, DType::F32)).transpose()?;
        Ok(Dual(self.encode(&Batch { direction: None, ..batch }, DType::F32)?, tangents))
    }

    pub fn backward(&self, batch: &Batch, adjoints: &Adjoints, targets: &Targets) -> Result<()> {
        let adjoints = adjoints.slice(self.unpadded_features())?;
        let of_part = |part: &Self, adjoints: &Adjoints| {
            let params =
                targets.params.as_ref().map(|sums| sums.part(part.params.clone())).transpose()?;
            part.backward(&batch.of_part(part)?, adjoints, &Targets { params, ..*targets })
        };
        match &self.node {
            _ if targets.input.is_none() && self.params.is_empty() => Ok(()),
            Node::Formula(formula) => targets
                .input
                .map_or(Ok(()), |to| formula.launch(batch, self.inputs.len(), &adjoints, to)),
            Node::Grid(grid) => {
                targets.input.map_or(Ok(()), |to| grid.add_input_gradient(batch, &adjoints, to))?;
                targets
                    .params
                    .iter()
                    .try_for_each(|to| grid.add_table_gradient(batch, &adjoints, to))
            }
            Node::Composite(Reduction::Concatenation, parts) => side_by_side(parts)
                .try_for_each(|(part, features)| of_part(part, &adjoints.slice(features)?)),
            Node::Composite(Reduction::Sum, parts) => {
                parts.iter().try_for_each(|part| of_part(part, &adjoints))
            }
            Node::Composite(reduction, parts) => {
                let duals =
                    parts.iter().map(|part| part.dual(batch)).collect::<Result<Vec<_>>>()?;
                parts.iter().enumerate().try_for_each(|(index, part)| {
                    let mut others = duals[..index].iter().chain(&duals[index + 1..]);
                    let Some(first) = others.next() else { return of_part(part, &adjoints) };
                    let others = others.try_fold(first.clone(), |product, other| {
                        product.joined(*reduction, other)
                    })?;
                    of_part(part, &others.pull_back(&adjoints)?)
                })
            }
        }
    }
}

/// Each part of a concatenation, with the range of its features.
fn side_by_side(parts: &[Encoder]) -> impl Iterator<Item = (&Encoder, Range<usize>)> {
    parts.iter().scan(0, |end, part| {
        *end += part.width;
        Some((part, *end - part.width..*end))
    })
}
