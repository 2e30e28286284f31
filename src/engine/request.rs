//! A run's inputs, checked and in the model's order.

use super::array::Array;
use super::inputs::{Given, Inputs};
use super::value::Value;
use super::{Engine, Port, waits};
use crate::tensor::{DType, Dims};
use crate::{Error, Result, Tensor};

const NAME: &str = "enqueue";

pub(super) struct Request {
    /// Those that steer may be on the host.
    pub inputs: Vec<Value>,
    /// The inputs that are states and are appended to, and whether nothing else has their memory.
    pub caches: Vec<(usize, bool)>,
}

/// All that the commands of a run depend on.
pub(super) type Signature = Vec<(DType, Dims, Option<Array>)>;

impl Request {
    pub fn is_cache(&self, input: usize) -> bool {
        self.caches.binary_search_by_key(&input, |cache| cache.0).is_ok()
    }

    pub fn signature(&self) -> Signature {
        self.inputs
            .iter()
            .map(|input| (input.dtype(), input.shape().into(), input.known().cloned()))
            .collect()
    }
}

impl Engine {
    /// All inputs in order, with their types and shapes checked.
    pub(super) fn bind<'a, T: Copy>(
        &self,
        given: &[(&str, T)],
        describe: impl Fn(&Port, T) -> (DType, &'a [usize]),
    ) -> Result<Vec<T>> {
        let check = |(port, item): (&Port, Option<T>)| {
            let name = &port.name;
            let item = item.ok_or_else(|| {
                Error::invalid(NAME, format!("the input {name:?}, {port}, is missing"))
            })?;
            let (dtype, shape) = describe(port, item);
            if dtype == port.dtype && port.admits(shape) {
                return Ok(item);
            }
            Err(Error::invalid(
                NAME,
                format!("the input {name:?} is {dtype}{shape:?}, and has to be {port}"),
            ))
        };
        self.inputs().iter().zip(self.inputs.arrange("input", given)?).map(check).collect()
    }

    pub(super) fn bind_tensors(&self, given: &[(&str, &Tensor)]) -> Result<Request> {
        given.iter().try_for_each(|input| self.context.check_same(input.1.context(), NAME))?;
        let bound = self.bind(given, |_, tensor| (tensor.dtype(), tensor.shape()))?;
        Ok(Request {
            inputs: bound.into_iter().map(|tensor| tensor.clone().into()).collect(),
            caches: Vec::new(),
        })
    }

    /// Uploads the host values that do not steer.
    pub(super) fn bind_inputs(
        &self,
        inputs: &Inputs,
        is_owned: impl Fn(&Tensor) -> bool,
    ) -> Result<Request> {
        let given =
            Vec::from_iter(inputs.entries.iter().map(|(name, given)| (name.as_str(), given)));
        let bound = self.bind(&given, |_, given| match given {
            Given::Tensor(tensor) | Given::State(tensor, _) | Given::Past(tensor) => {
                (tensor.dtype(), tensor.shape())
            }
            Given::Host(array) => (array.dtype(), array.shape()),
        })?;
        // Before any is cloned.
        let mut caches = Vec::new();
        for (input, (port, given)) in self.inputs().iter().zip(&bound).enumerate() {
            if let (Given::Past(tensor), true) = (given, port.grows) {
                caches.push((input, is_owned(tensor)));
            }
            let Given::State(tensor, output) = given else { continue };
            let place = self
                .outputs
                .place(output)
                .filter(|&place| self.outputs()[place].dtype == port.dtype);
            let misfit = || {
                format!(
                    "there is no output {output:?} of {} to replace the state {:?}",
                    port.dtype, port.name
                )
            };
            if self.appended[place.ok_or_else(|| Error::invalid(NAME, misfit()))?] == Some(input) {
                caches.push((input, is_owned(tensor)));
            }
        }
        let value = |(port, given): (&Port, &Given)| match given {
            Given::Tensor(tensor) | Given::State(tensor, _) | Given::Past(tensor) => {
                self.context.check_same(tensor.context(), NAME).map(|()| tensor.clone().into())
            }
            Given::Host(array) if port.steers && waits::is_steering_size(array.len()) => {
                Ok(array.clone().into())
            }
            Given::Host(array) => array.upload(&self.context).map(Value::from),
        };
        Ok(Request {
            inputs: self.inputs().iter().zip(bound).map(value).collect::<Result<_>>()?,
            caches,
        })
    }
}
