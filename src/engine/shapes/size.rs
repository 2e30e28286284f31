//! Symbolic sizes: polynomials over the sizes that only a run knows.

use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use crate::engine::model::ValueId;

/// A size with more symbols than this is unknown, which bounds the cost of each operation.
const MAX_WEIGHT: usize = 48;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Symbol {
    /// The size of an axis of an input, or of a value whose shape does not follow from its node.
    Axis(ValueId, usize),
    /// An element of a list of integers that the device computes. It may be negative.
    Element(ValueId, usize),
    /// Rounded down, with a positive divisor.
    Quotient(Size, Size),
    Min(Size, Size),
    /// Sizes that are each the result, or 1. Sorted, and without repeats.
    Broadcast(Arc<[Size]>),
}

/// Sorted factors, and a coefficient that is not 0.
type Term = (Vec<Symbol>, i64);

/// An integer in normal form, so that two are equal in every run if they are `==` and
/// [known](Self::is_known). Unequal ones may still have the same value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Size(Form);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Fixed(i64),
    /// Sorted terms, and the number of symbols in them at any depth.
    Sum(Arc<[Term]>, usize),
    Unknown,
}

impl Symbol {
    fn parts(&self) -> impl Iterator<Item = &Size> {
        let (pair, list) = match self {
            Self::Axis(..) | Self::Element(..) => (None, &[][..]),
            Self::Quotient(a, b) | Self::Min(a, b) => (Some([a, b]), &[][..]),
            Self::Broadcast(sizes) => (None, &sizes[..]),
        };
        pair.into_iter().flatten().chain(list)
    }

    /// A lower bound, if there is one that is not negative.
    fn least(&self) -> Option<i64> {
        match self {
            Self::Axis(..) => Some(0),
            Self::Element(..) => None,
            Self::Quotient(a, b) => {
                let least = a.least().filter(|&least| least >= 0)?;
                Some(b.fixed_int().map_or(0, |by| least / by))
            }
            Self::Min(a, b) => Some(a.least()?.min(b.least()?)).filter(|&least| least >= 0),
            Self::Broadcast(sizes) => Some(sizes.iter().all(Size::is_positive).into()),
        }
    }

    fn evaluate(&self, given: &dyn Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        match self {
            Self::Axis(..) | Self::Element(..) => given(self),
            Self::Quotient(a, b) => a.evaluate(given)?.checked_div_euclid(b.evaluate(given)?),
            Self::Min(a, b) => Some(a.evaluate(given)?.min(b.evaluate(given)?)),
            Self::Broadcast(sizes) => sizes.iter().try_fold(1, |size, other| {
                other.evaluate(given).map(|other| if size == 1 { other } else { size })
            }),
        }
    }
}

impl Size {
    pub const UNKNOWN: Self = Self(Form::Unknown);

    fn of_terms(mut terms: Vec<Term>) -> Option<Self> {
        terms.sort_unstable();
        let mut merged = Vec::<Term>::new();
        for (factors, coefficient) in terms {
            match merged.last_mut() {
                Some(last) if last.0 == factors => last.1 = last.1.checked_add(coefficient)?,
                _ => merged.push((factors, coefficient)),
            }
        }
        merged.retain(|term| term.1 != 0);
        let symbols = merged.iter().flat_map(|term| &term.0);
        let weight = symbols.map(|symbol| 1 + symbol.parts().map(Self::weight).sum::<usize>());
        match weight.sum() {
            0 => Some(merged.first().map_or(0, |term| term.1).into()),
            weight @ ..=MAX_WEIGHT => Some(Self(Form::Sum(merged.into(), weight))),
            _ => None,
        }
    }

    fn terms(&self) -> Option<Vec<Term>> {
        match &self.0 {
            Form::Fixed(number) => Some(vec![(Vec::new(), *number)]),
            Form::Sum(terms, _) => Some(terms.to_vec()),
            Form::Unknown => None,
        }
    }

    fn weight(&self) -> usize {
        match self.0 {
            Form::Fixed(_) => 0,
            Form::Sum(_, weight) => weight,
            Form::Unknown => MAX_WEIGHT + 1,
        }
    }

    pub fn is_known(&self) -> bool {
        self.0 != Form::Unknown
    }

    pub fn fixed_int(&self) -> Option<i64> {
        if let Form::Fixed(number) = self.0 { Some(number) } else { None }
    }

    /// The size, if it is the same in every run.
    pub fn fixed(&self) -> Option<usize> {
        self.fixed_int()?.try_into().ok()
    }

    pub fn is(&self, number: usize) -> bool {
        self.fixed() == Some(number)
    }

    /// The symbol, if this is just one.
    pub fn symbol(&self) -> Option<&Symbol> {
        let Form::Sum(terms, _) = &self.0 else { return None };
        match &terms[..] {
            [(factors, 1)] if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    /// A lower bound, if one can be shown.
    pub fn least(&self) -> Option<i64> {
        let Form::Sum(terms, _) = &self.0 else { return self.fixed_int() };
        terms.iter().try_fold(0i64, |sum, (factors, coefficient)| {
            let grows = *coefficient > 0 || factors.is_empty();
            let term = factors.iter().try_fold(*coefficient, |a, b| a.checked_mul(b.least()?));
            sum.checked_add(term.filter(|_| grows)?)
        })
    }

    pub fn is_positive(&self) -> bool {
        self.least() > Some(0)
    }

    /// Whether this can be shown to be `other` or more.
    pub fn is_at_least(&self, other: &Self) -> bool {
        (self.clone() - other.clone()).least() >= Some(0)
    }

    /// Whether this can be shown to be 0 whenever `other` is.
    pub fn vanishes_with(&self, other: &Self) -> bool {
        let members = self.members();
        (members.len() > 1 && other.members().iter().all(|size| members.contains(size)))
            || self.exactly_divided(other).is_some()
    }

    /// Those that this is the broadcast of, or else itself.
    pub fn members(&self) -> &[Self] {
        match self.symbol() {
            Some(Symbol::Broadcast(sizes)) => sizes,
            _ => std::slice::from_ref(self),
        }
    }

    /// The size of an axis along which these two broadcast.
    pub fn broadcast(&self, other: &Self) -> Self {
        match (self.fixed_int(), other.fixed_int()) {
            (Some(1), _) => other.clone(),
            (Some(_), _) | (_, Some(1)) => self.clone(),
            (_, Some(_)) => other.clone(),
            _ if self == other => self.clone(),
            _ => {
                let mut members = [self.members(), other.members()].concat();
                members.sort_unstable();
                members.dedup();
                Symbol::Broadcast(members.into()).into()
            }
        }
    }

    pub fn minimum(&self, other: &Self) -> Self {
        match (self.is_at_least(other), other.is_at_least(self)) {
            (true, _) => other.clone(),
            (_, true) => self.clone(),
            _ => Symbol::Min(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    pub fn maximum(&self, other: &Self) -> Self {
        self.clone() + other.clone() - self.minimum(other)
    }

    /// The quotient, if it is a polynomial again.
    pub fn exactly_divided(&self, by: &Self) -> Option<Self> {
        let (terms, divisors) = (self.terms()?, by.terms()?);
        let (divisor, coefficient) = divisors.iter().max_by_key(|term| term.0.len())?;
        let divided = |(mut factors, own): Term| {
            for factor in divisor {
                factors.remove(factors.iter().position(|other| other == factor)?);
            }
            (own.checked_rem(*coefficient)? == 0).then(|| (factors, own / coefficient))
        };
        // What one term of the divisor leaves is a guess, which multiplying checks.
        let quotient = Self::of_terms(terms.into_iter().filter_map(divided).collect())?;
        (quotient.clone() * by.clone() == *self).then_some(quotient)
    }

    /// The quotient by a positive number, rounded down.
    pub fn floor_divided(&self, by: &Self) -> Self {
        match (self.fixed_int(), by.fixed_int()) {
            (_, Some(..=0)) => Self::UNKNOWN,
            (Some(a), Some(b)) => a.div_euclid(b).into(),
            _ => self
                .exactly_divided(by)
                .unwrap_or_else(|| Symbol::Quotient(self.clone(), by.clone()).into()),
        }
    }

    pub fn ceil_divided(&self, by: i64) -> Self {
        (self.clone() + by.saturating_sub(1)).floor_divided(&by.into())
    }

    /// The value, where `given` has those of the axes and the elements.
    pub fn evaluate(&self, given: &dyn Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        let Form::Sum(terms, _) = &self.0 else { return self.fixed_int() };
        terms.iter().try_fold(0i64, |sum, (factors, coefficient)| {
            let mut values = factors.iter().map(|factor| factor.evaluate(given));
            sum.checked_add(values.try_fold(*coefficient, |a, b| a.checked_mul(b?))?)
        })
    }
}

impl From<i64> for Size {
    fn from(number: i64) -> Self {
        Self(Form::Fixed(number))
    }
}

impl From<usize> for Size {
    fn from(size: usize) -> Self {
        i64::try_from(size).map_or(Self::UNKNOWN, Self::from)
    }
}

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Self {
        Self::of_terms(vec![(vec![symbol], 1)]).unwrap_or(Self::UNKNOWN)
    }
}

impl<T: Into<Size>> Add<T> for Size {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let terms = self.terms().zip(other.into().terms());
        terms.and_then(|(a, b)| Self::of_terms([a, b].concat())).unwrap_or(Self::UNKNOWN)
    }
}

impl<T: Into<Size>> Mul<T> for Size {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let multiply = |(a, b): (Vec<Term>, Vec<Term>)| {
            let term = |(a, b): (&Term, &Term)| {
                let mut factors = [&a.0[..], &b.0].concat();
                factors.sort_unstable();
                Some((factors, a.1.checked_mul(b.1)?))
            };
            let pairs = a.iter().flat_map(|a| b.iter().map(move |b| (a, b)));
            Self::of_terms(pairs.map(term).collect::<Option<_>>()?)
        };
        self.terms().zip(other.into().terms()).and_then(multiply).unwrap_or(Self::UNKNOWN)
    }
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1i64
    }
}

impl<T: Into<Size>> Sub<T> for Size {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self.add(other.into().neg())
    }
}

/// The number of elements of a shape.
pub(crate) fn product(sizes: &[Size]) -> Size {
    sizes.iter().fold(1usize.into(), |product: Size, size| product * size.clone())
}
