//! What a model does to attention's scores between their matmul and their softmax, as one scale and
//! one mask that is added.

use super::heads::{concat, sizes, with_heads_apart};
use super::rewrite::{Rewriter, either_order, new_node, pair};
use crate::engine::model::{Attribute, Node, ValueId};
use crate::engine::ops::fused::SWAMPING;
use crate::engine::shapes::Size;
use crate::tensor::DType::F32;

/// The most nodes that are looked through.
const MAX_STEPS: usize = 8;
/// The lowest `f16`. A score that is replaced by this or less is meant to be hidden.
const HIDING: f64 = -65504.0;
/// A bias or a factor of up to this size takes no score near a fill.
const MAX_BIAS: f64 = 1e3;
const MAX_FACTOR: f64 = 16.0;

enum Step {
    Scale(f64),
    Add(ValueId),
    /// Replaces the scores by `fill` where the condition is as `when` says.
    Hide {
        condition: ValueId,
        when: bool,
        fill: f64,
    },
    /// Raises the scores to at least this.
    Floor(f64),
    /// Adds a mask for each of Swin's windows, which are the inner part of the batch. It has
    /// `[1, windows, ..]`, and the scores `[batch × windows, ..]`.
    AddByWindow(ValueId, Vec<usize>),
    /// Reshapes `[batch × heads, ..]` to `[batch, heads, ..]`, for so many heads.
    PartHeads(usize),
    /// The reverse.
    JoinHeads,
}

pub(super) struct Scores {
    /// The queries, and the transposed keys.
    pub sides: [ValueId; 2],
    steps: Vec<Step>,
}

impl Scores {
    pub fn of(rewriter: &Rewriter, value: ValueId) -> Option<Self> {
        Self::within(rewriter, value, MAX_STEPS)?.with_swamping_fills(rewriter)
    }

    /// Only a fill that swamps the score can be added in its place. A milder one, such as −1e9, becomes
    /// the lowest number, unless other masks could tell the two apart.
    fn with_swamping_fills(mut self, rewriter: &Rewriter) -> Option<Self> {
        let is_mild = |step: &Step| matches!(*step, Step::Hide { fill, .. } if fill > SWAMPING);
        let Some(at) = self.steps.iter().position(is_mild) else { return Some(self) };
        let Step::Hide { condition, when, fill } = self.steps.remove(at) else { return None };
        let scale = |step: &Step| if let Step::Scale(by) = *step { Some(by) } else { None };
        let is_bias = |step: &Step| match *step {
            Step::Add(bias) => {
                rewriter.constant(bias).is_some_and(|bias| bias.finite_magnitudes().0 <= MAX_BIAS)
            }
            _ => scale(step).is_some_and(|by| by.abs() <= MAX_FACTOR),
        };
        let later = self.steps[at..].iter().map(scale).product::<Option<f64>>()?;
        let still_hides = (f64::from(f32::MIN)..=-MAX_BIAS).contains(&(fill * later));
        (still_hides && self.steps[..at].iter().all(is_bias)).then_some(())?;
        self.steps.push(Step::Hide { condition, when, fill: f32::MIN.into() });
        Some(self)
    }

    fn within(rewriter: &Rewriter, value: ValueId, steps: usize) -> Option<Self> {
        let node = rewriter.single_use_producer(value).filter(|_| rewriter.is_float(value))?;
        let after = |inner, step| {
            let mut scores = Self::within(rewriter, inner, steps.checked_sub(1)?)?;
            scores.steps.push(step);
            Some(scores)
        };
        match &*node.op {
            "MatMul" => Some(Self { sides: pair(node, "MatMul")?, steps: Vec::new() }),
            "Cast" => after(node.input(0)?, Step::Scale(1.0)),
            "Div" => {
                let [inner, by] = pair(node, "Div")?;
                after(inner, Step::Scale(rewriter.scalar_beside(by, inner)?.recip()))
            }
            "Mul" => either_order(node, "Mul", |inner, by| {
                after(inner, Step::Scale(rewriter.scalar_beside(by, inner)?))
            }),
            "Add" => either_order(node, "Add", |inner, mask| after(inner, Step::Add(mask))),
            "Max" => either_order(node, "Max", |inner, floor| {
                let floor =
                    rewriter.scalar_beside(floor, inner).filter(|&floor| floor <= SWAMPING)?;
                after(inner, Step::Floor(floor))
            }),
            "Where" => [(1, 2, false), (2, 1, true)].into_iter().find_map(|(inner, fill, when)| {
                let (condition, inner) = (node.input(0)?, node.input(inner)?);
                let fill = rewriter
                    .scalar_beside(node.input(fill)?, inner)
                    .filter(|&fill| fill <= HIDING)?;
                after(inner, Step::Hide { condition, when, fill })
            }),
            "Reshape" if rewriter.shape(node.input(0)?)?.len() < 5 => {
                after(node.input(0)?, regrouping(rewriter, node)?)
            }
            "Reshape" => {
                let sum = node.input(0)?;
                either_order(rewriter.single_use_producer(sum)?, "Add", |apart, mask| {
                    let inner = rewriter
                        .single_use_producer(apart)
                        .filter(|node| node.op == "Reshape")?
                        .input(0)?;
                    let (whole, by_window) = (rewriter.shape(inner)?, rewriter.shape(apart)?);
                    let sizes = rewriter
                        .shape(mask)?
                        .iter()
                        .map(Size::fixed)
                        .collect::<Option<Vec<_>>>()?;
                    let fits = rewriter.shape(value)?.get(1..) == whole.get(1..)
                        && rewriter.shape(sum)? == by_window
                        && by_window.get(2..) == whole.get(1..)
                        && (sizes.len(), whole.len()) == (5, 4)
                        && sizes[0] == 1
                        && by_window[1].is(sizes[1]);
                    after(inner, fits.then_some(Step::AddByWindow(mask, sizes))?)
                })
            }
            _ => None,
        }
    }

    /// Appends a reshape of the weights, which may only join their heads.
    pub fn reshape(&mut self, rewriter: &Rewriter, node: &Node) -> Option<()> {
        regrouping(rewriter, node).map(|step| self.steps.push(step))
    }

    /// The heads, if the matmuls have them in their batch and the masks do not. The outer `None` is for any
    /// other use of reshapes.
    pub fn joined_heads(&self) -> Option<Option<usize>> {
        let regroups = |step: &Step| matches!(step, Step::PartHeads(_) | Step::JoinHeads);
        let Some(first) = self.steps.iter().position(regroups) else { return Some(None) };
        let mut rest = self.steps[first + 1..].iter().skip_while(|step| !regroups(step));
        let is_joined = matches!(rest.next(), Some(Step::JoinHeads))
            && rest.all(|step| matches!(step, Step::Scale(_)));
        if let (Step::PartHeads(heads), true) = (&self.steps[first], is_joined) {
            Some(Some(*heads))
        } else {
            None
        }
    }

    pub fn scale(&self) -> f64 {
        self.steps.iter().map(|step| if let Step::Scale(by) = step { *by } else { 1.0 }).product()
    }

    /// Inserts the nodes that compute the mask, if there is one.
    pub fn mask(&self, rewriter: &mut Rewriter) -> Option<Option<ValueId>> {
        let mut mask = None;
        for step in &self.steps {
            mask = Some(match (step, mask) {
                (Step::Scale(1.0) | Step::JoinHeads, _)
                | (Step::Scale(_) | Step::PartHeads(_), None) => continue,
                (&Step::PartHeads(heads), Some(mask)) => match rewriter.shape(mask)? {
                    [] | [_] | [_, _] => continue,
                    [batch, _, _] if batch.is(1) => continue,
                    _ => {
                        // It may broadcast along the batch, or not.
                        let (batch, ones) =
                            (sizes(rewriter, self.sides[0], 0..1)?, rewriter.list(&[1, 1])?);
                        let target = concat(rewriter, &[batch, ones])?;
                        let whole = rewriter.apply("Expand", &[mask, target])?;
                        with_heads_apart(rewriter, whole, heads)?
                    }
                },
                (&Step::Scale(by), Some(mask)) => with_number(rewriter, "Mul", mask, by)?,
                (&Step::Floor(floor), mask) => with_number(rewriter, "Max", mask?, floor)?,
                (&Step::Add(more), mask) => sum(rewriter, mask, more)?,
                (Step::AddByWindow(more, sizes), mask) => {
                    let more = self.for_each_image(rewriter, *more, sizes)?;
                    sum(rewriter, mask, more)?
                }
                (&Step::Hide { condition, when, fill }, mask) => {
                    let fill = rewriter.number(F32, fill)?;
                    let kept = match mask {
                        Some(mask) => widened(rewriter, mask)?,
                        None => rewriter.number(F32, 0.0)?,
                    };
                    let [on_true, on_false] = if when { [fill, kept] } else { [kept, fill] };
                    rewriter.apply("Where", &[condition, on_true, on_false])?
                }
            });
        }
        Some(mask)
    }

    /// A mask of `sizes`, which are `[1, windows, ..]`, as `[batch × windows, ..]`.
    fn for_each_image(
        &self,
        rewriter: &mut Rewriter,
        mask: ValueId,
        sizes: &[usize],
    ) -> Option<ValueId> {
        let [queries, keys] =
            self.sides.map(|side| rewriter.shape(side).filter(|shape| shape.len() == 4));
        (queries?[0] == keys?[0]).then_some(())?;
        let first = rewriter.list(&[0])?;
        let mask = rewriter.apply("Squeeze", &[mask, first])?;
        let shape = rewriter.apply("Shape", &[self.sides[0]])?;
        let (windows, ones) = (rewriter.list(&[sizes[1] as i64])?, rewriter.list(&[1; 3])?);
        let all = rewriter.apply("Gather", &[shape, first])?;
        let batch = rewriter.apply("Div", &[all, windows])?;
        let repeats = concat(rewriter, &[batch, ones])?;
        rewriter.apply("Tile", &[mask, repeats])
    }
}

/// What a `Reshape` is, if it only parts the heads from the batch or joins them to it.
fn regrouping(rewriter: &Rewriter, node: &Node) -> Option<Step> {
    match (rewriter.shape(node.input(0)?)?, rewriter.shape(node.output(0)?)?) {
        ([_, old @ ..], [_, heads, new @ ..]) if old.len() == 2 && old == new => {
            heads.fixed().filter(|&heads| heads > 1).map(Step::PartHeads)
        }
        ([_, _, old @ ..], [_, new @ ..]) if old.len() == 2 && old == new => Some(Step::JoinHeads),
        _ => None,
    }
}

fn widened(rewriter: &mut Rewriter, value: ValueId) -> Option<ValueId> {
    const FLOAT: i64 = 1;
    match rewriter.model[value].dtype? {
        F32 => Some(value),
        _ => rewriter.insert(new_node("Cast", 13, &[Some(value)], [("to", Attribute::Int(FLOAT))])),
    }
}

fn sum(rewriter: &mut Rewriter, mask: Option<ValueId>, more: ValueId) -> Option<ValueId> {
    let Some(mask) = mask else { return Some(more) };
    let both = [widened(rewriter, mask)?, widened(rewriter, more)?];
    rewriter.apply("Add", &both)
}

fn with_number(rewriter: &mut Rewriter, op: &str, mask: ValueId, number: f64) -> Option<ValueId> {
    let both = [widened(rewriter, mask)?, rewriter.number(F32, number)?];
    rewriter.apply(op, &both)
}
