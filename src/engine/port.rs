//! A model's inputs and outputs.

use std::collections::HashMap;
use std::fmt;

use crate::tensor::DType;
use crate::{Error, Result};

/// What a name stands for in an [`Engine`](super::Engine).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoMode {
    /// An input.
    Input,
    /// An output.
    Output,
    /// Neither.
    None,
}

/// One axis of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// A size that may change from run to run, with the model's name for it, which may be empty.
    Dynamic(String),
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Dynamic(name) if name.is_empty() => write!(f, "?"),
            Self::Dynamic(name) => write!(f, "{}", name.escape_debug()),
        }
    }
}

/// An input or an output of an [`Engine`](super::Engine).
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) shape: Option<Vec<Dim>>,
    pub(super) steers: bool,
    pub(super) grows: bool,
}

impl Port {
    /// The name, which may be any text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type, which is the model's own also in an engine that computes in 16 bits.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The axes, unless the model leaves even their number open.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// Whether this is a small input whose elements decide a shape or a branch, such as a merged
    /// decoder's `use_cache_branch`. Given as a tensor it makes each run wait for the device, and as a
    /// [host value](super::Inputs::host) it does not.
    pub fn steers(&self) -> bool {
        self.steers
    }

    /// Whether an output is this input with something appended, as a KV cache's is. Given as a
    /// [past](super::Inputs::past), it is then not copied.
    pub fn grows(&self) -> bool {
        self.grows
    }

    pub(super) fn admits(&self, shape: &[usize]) -> bool {
        let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        self.shape()
            .is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(fits))
    }
}

/// The type and the shape, as in `i64[batch, 128]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = self.shape().map(|dims| dims.iter().map(Dim::to_string).collect::<Vec<_>>());
        write!(f, "{}[{}]", self.dtype, dims.map_or("...".into(), |dims| dims.join(", ")))
    }
}

/// An engine's inputs or its outputs: in order, and by name.
#[derive(Debug)]
pub(super) struct Ports {
    pub all: Vec<Port>,
    places: HashMap<String, usize>,
}

impl Ports {
    pub fn new(all: Vec<Port>) -> Self {
        // Of outputs that have one name, the first has it.
        let places = all.iter().enumerate().rev().map(|(at, port)| (port.name.clone(), at));
        Self { places: places.collect(), all }
    }

    pub fn place(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }

    pub fn get(&self, name: &str) -> Option<&Port> {
        self.place(name).map(|place| &self.all[place])
    }

    /// `given` in the ports' order. It may leave some out, but has no others and none twice.
    pub fn arrange<T: Copy>(&self, kind: &str, given: &[(&str, T)]) -> Result<Vec<Option<T>>> {
        let mut found = vec![None; self.all.len()];
        for &(name, item) in given {
            let reason = match self.place(name).map(|place| found[place].replace(item)) {
                Some(None) => continue,
                Some(Some(_)) => format!("the {kind} {name:?} is given twice"),
                None => {
                    let names: Vec<_> = self.all.iter().map(Port::name).collect();
                    format!("there is no {kind} {name:?}, only {names:?}")
                }
            };
            return Err(Error::invalid("enqueue", reason));
        }
        Ok(found)
    }
}
