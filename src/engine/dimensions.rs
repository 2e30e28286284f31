//! The dynamic dimensions of a model's inputs, and how they follow from one another.
//!
//! These are guesses, for making up inputs. No run relies on them.

use std::collections::HashMap;

use super::model::{Model, ValueId};
use super::ops::fused::{ATTENTION, CACHE_WRITE};
use super::shapes::{Size, Symbol};
use super::{Dim, Engine, Port};
use crate::tensor::Dims;
use crate::{Error, Result};

#[derive(Clone, Copy)]
enum Axis {
    Fixed(usize),
    Variable(usize),
}

/// Axes of one name are one variable, and so are those without a name at one position.
#[derive(Default)]
pub(super) struct Dimensions {
    /// By input, unless its rank is open.
    inputs: Vec<Option<Vec<Axis>>>,
    variables: HashMap<(ValueId, usize), usize>,
    /// By variable: what it has to be, in terms of those that are free.
    formulas: Vec<Option<Size>>,
    /// By variable: whether it is the length of a KV cache.
    is_past: Vec<bool>,
}

impl Dimensions {
    pub fn of(model: &Model) -> Self {
        let (mut this, mut known, mut named) = (Self::default(), HashMap::new(), Vec::new());
        for &id in &model.graph.inputs {
            let axis = |(axis, dim)| match dim {
                &Dim::Fixed(size) => Axis::Fixed(size),
                Dim::Dynamic(name) => {
                    let key = (name.as_str(), if name.is_empty() { axis } else { 0 });
                    let variable = *known.entry(key).or_insert_with(|| {
                        named.push((key.0, Size::from(Symbol::Axis(id, axis))));
                        named.len() - 1
                    });
                    this.variables.insert((id, axis), variable);
                    Axis::Variable(variable)
                }
            };
            let axes =
                model[id].shape.as_ref().map(|dims| dims.iter().enumerate().map(axis).collect());
            this.inputs.push(axes);
        }
        this.is_past = named.iter().map(|(name, _)| name.starts_with("past")).collect();
        let symbols = HashMap::from_iter(named.iter().cloned());
        this.formulas = named.iter().map(|(name, _)| spelt_out(name, &symbols)).collect();
        // A mask that is broadcast with `past + sequence` is that long, whatever its name.
        let mut sizes = Vec::from_iter(
            model.facts.iter().flat_map(|fact| fact.shape.as_deref()).flatten().cloned(),
        );
        let masks = model.graph.inputs.iter().filter(|&&id| model[id].name.contains("mask"));
        let mut masks = Vec::from_iter(
            masks.filter_map(|&id| model.shape(id).filter(|shape| shape.len() == 2)?.last()),
        );
        let has_cache = model.graph.inputs.iter().any(|&id| model[id].name.starts_with("past"));
        masks.retain(|_| has_cache);
        model.graph.for_each_node(&mut |node| {
            let keys =
                |input| model.shape(node.input(input).filter(|_| node.op == ATTENTION)?)?.last();
            sizes.extend(keys(1).zip(keys(3)).map(|(keys, masked)| keys.broadcast(masked)));
            // So is one that the model gathers from.
            if let Some(total) =
                keys(1).filter(|keys| keys.symbol().is_none() && keys.fixed().is_none())
            {
                sizes.extend(masks.drain(..).map(|mask| total.broadcast(mask)));
            }
            // GenAI's builder leaves a cache's head_dim open, which the new keys then tell.
            let head_dim =
                |input| model.shape(node.input(input).filter(|_| node.op == CACHE_WRITE)?)?.last();
            if let Some(variable) = head_dim(0).and_then(|past| this.variable(past.symbol()?))
                && let Some(new) = head_dim(1).filter(|new| new.fixed().is_some())
            {
                this.formulas[variable] = Some(new.clone());
            }
        });
        for size in sizes {
            let sums = size.members().iter().filter(|member| member.symbol().is_none());
            for (member, sum) in
                size.members().iter().flat_map(|a| sums.clone().map(move |b| (a, b)))
            {
                let Some(variable) = member.symbol().and_then(|symbol| this.variable(symbol))
                else {
                    continue;
                };
                if this.evaluate(sum, &|other| (other != variable).then_some(1)).is_some() {
                    this.formulas[variable] = Some(sum.clone());
                }
            }
        }
        let is_free = Vec::from_iter(this.formulas.iter().map(Option::is_none));
        let is_direct = |formula: &&Size| {
            this.evaluate(formula, &|other| is_free[other].then_some(1)).is_some()
        };
        this.formulas = this
            .formulas
            .iter()
            .map(|formula| formula.as_ref().filter(is_direct).cloned())
            .collect();
        this
    }

    fn variable(&self, symbol: &Symbol) -> Option<usize> {
        let Symbol::Axis(id, axis) = *symbol else { return None };
        self.variables.get(&(id, axis)).copied()
    }

    fn evaluate(&self, formula: &Size, value: &dyn Fn(usize) -> Option<usize>) -> Option<i64> {
        formula.evaluate(&|symbol| value(self.variable(symbol)?)?.try_into().ok())
    }

    /// The variables that follow from no others.
    pub fn free(&self) -> impl Iterator<Item = usize> {
        (0..self.formulas.len()).filter(|&variable| self.formulas[variable].is_none())
    }

    /// By variable: its size, if any input has a shape.
    pub fn sizes(&self, shapes: &[Option<&[usize]>]) -> Vec<Option<usize>> {
        let mut sizes = vec![None; self.formulas.len()];
        for (axes, shape) in self.inputs.iter().zip(shapes) {
            for (axis, &size) in axes.iter().flatten().zip(shape.unwrap_or_default()) {
                if let Axis::Variable(variable) = *axis {
                    sizes[variable].get_or_insert(size);
                }
            }
        }
        // A cache is as long as a given total leaves it.
        for (variable, formula) in self.formulas.iter().enumerate() {
            let open = self.free().filter(|&free| sizes[free].is_none() && self.is_past[free]);
            let solve = |free| {
                let at = |size| {
                    self.evaluate(formula.as_ref()?, &|other| {
                        if other == free { Some(size) } else { sizes[other].or(Some(1)) }
                    })
                };
                let size = (sizes[variable]? as i64)
                    .checked_sub(at(0)?)?
                    .checked_div(at(1)?.checked_sub(at(0)?)?)?;
                Some((free, usize::try_from(size).ok()?))
            };
            if let Some((free, size)) = formula.as_ref().and_then(|_| open.filter_map(solve).next())
            {
                sizes[free] = Some(size);
            }
        }
        sizes
    }

    /// Each input's shape, unless its rank is open. A free variable without a size is 1.
    pub fn shapes(&self, sizes: &[Option<usize>]) -> Vec<Option<Dims>> {
        let size = |axis: &Axis| match *axis {
            Axis::Fixed(size) => size,
            Axis::Variable(variable) => {
                let formula = self.formulas[variable].as_ref();
                let derived =
                    || self.evaluate(formula?, &|free| sizes[free].or(Some(1)))?.try_into().ok();
                sizes[variable].or_else(derived).unwrap_or(1)
            }
        };
        self.inputs.iter().map(|axes| Some(axes.as_ref()?.iter().map(size).collect())).collect()
    }
}

/// What a name such as `past + sequence` says, in terms of other `names`.
fn spelt_out(name: &str, names: &HashMap<&str, Size>) -> Option<Size> {
    // GenAI's builder writes the first, and Optimum the second, for any length of the sequence.
    let total =
        name.strip_prefix("total_").or_else(|| name.strip_prefix("past_")?.strip_suffix(" + 1"));
    let sum =
        |new: &str| Some(names.get(&*format!("past_{new}"))?.clone() + names.get(new)?.clone());
    let factor =
        |text: &str| text.parse::<i64>().ok().map(Size::from).or_else(|| names.get(text).cloned());
    let term = |text: &str| {
        text.split('*').try_fold(Size::from(1i64), |all, text| Some(all * factor(text.trim())?))
    };
    let terms = name.replace('-', "+-1*");
    let parsed =
        || terms.split('+').try_fold(Size::from(0i64), |all, text| Some(all + term(text)?));
    total.and_then(sum).or_else(|| terms.contains(['+', '*']).then(parsed)?)
}

impl Engine {
    /// Shapes for all inputs, in the model's order, that go with those that are `given`.
    ///
    /// An axis has the size that its name has among those. One that the model makes a sum of others,
    /// such as `past + sequence`, is that sum, and any other is 1. It is an error if the model leaves open
    /// the rank of an input that is not given.
    pub fn input_shapes(&self, given: &[(&str, &[usize])]) -> Result<Vec<Vec<usize>>> {
        let given = self.inputs.arrange("input", given)?;
        let solved = self.dimensions.shapes(&self.dimensions.sizes(&given));
        let shape = |((port, given), solved): ((&Port, Option<&[usize]>), Option<Dims>)| {
            let open = || {
                Error::invalid(
                    "input_shapes",
                    format!("the input {:?} has no stated rank", port.name),
                )
            };
            given.or(solved.as_deref()).map(Vec::from).ok_or_else(open)
        };
        self.inputs().iter().zip(given).zip(solved).map(shape).collect()
    }
}
