//! The inputs of a run, kept from one to the next.

use std::collections::HashMap;
use std::fmt;

use super::array::Array;
use crate::tensor::check_len;
use crate::{DType, Element, Result, Tensor};

/// Inputs by name, for [`ExecutionContext::run`](super::ExecutionContext::run): tensors, values on the
/// host, and states that each run replaces. Setting a name again replaces what it had.
///
/// ```no_run
/// use vkiln::engine::{Engine, ExecutionContext, Inputs};
/// use vkiln::{DType, Tensor};
///
/// let engine = Engine::builder().build_file("decoder.onnx")?;
/// let (device, mut execution) = (engine.context(), ExecutionContext::new(&engine));
/// let (mut inputs, mut token) = (Inputs::new(), 1i64);
/// inputs.state("past", Tensor::empty(device, [1, 8, 0, 64], DType::F32)?, "present");
/// for _ in 0..32 {
///     inputs.host("token", &[token], [1, 1])?;
///     let outputs = execution.run(&device.current_stream(), &mut inputs)?;
///     token = outputs["logits"].argmax(-1)?.item::<i32>()?.into();
/// }
/// # Ok::<(), vkiln::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Inputs {
    pub(super) entries: Vec<(String, Given)>,
    places: HashMap<String, usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Given {
    Tensor(Tensor),
    Host(Array),
    /// With the name of the output that replaces it.
    State(Tensor, String),
    Past(Tensor),
}

impl Inputs {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn set(&mut self, name: &str, given: Given) -> &mut Self {
        if let Some(&place) = self.places.get(name) {
            self.entries[place].1 = given;
        } else {
            self.places.insert(name.into(), self.entries.len());
            self.entries.push((name.into(), given));
        }
        self
    }

    /// A tensor on the device.
    pub fn tensor(&mut self, name: &str, tensor: &Tensor) -> &mut Self {
        self.set(name, Given::Tensor(tensor.clone()))
    }

    /// Elements on the host, in row-major order. A flag, a length or a shape that is given so
    /// [steers](super::Port::steers) the run without a wait for the device. Any other is uploaded.
    pub fn host<T: Element>(
        &mut self,
        name: &str,
        items: &[T],
        shape: impl AsRef<[usize]>,
    ) -> Result<&mut Self> {
        check_len("Inputs::host", shape.as_ref(), items.len())?;
        self.host_bytes(name, bytemuck::cast_slice(items), shape, T::DTYPE)
    }

    /// The same for elements of any type, as [`Tensor::from_bytes`] takes them.
    pub fn host_bytes(
        &mut self,
        name: &str,
        bytes: &[u8],
        shape: impl AsRef<[usize]>,
        dtype: DType,
    ) -> Result<&mut Self> {
        let most = if dtype == DType::Bool { 1 } else { u8::MAX };
        let bytes = bytes.iter().map(|&byte| byte.min(most)).collect();
        Ok(self.set(name, Given::Host(Array::new(dtype, shape.as_ref(), bytes)?)))
    }

    /// A tensor that each successful run replaces by its output `output`, such as a KV cache.
    ///
    /// If the model appends to it, that output has room to spare and so is not contiguous. The next
    /// run then writes only what is new, unless a clone or a view of the tensor is alive, as in the
    /// [`Outputs`](super::Outputs) of the run before. In that case it is copied, and they stay as they are.
    pub fn state(&mut self, name: &str, tensor: Tensor, output: &str) -> &mut Self {
        self.set(name, Given::State(tensor, output.into()))
    }

    /// A KV cache that a run neither changes nor replaces, for callers who route outputs themselves.
    ///
    /// If the input [grows](super::Port::grows), its output has room to spare, as a [state](Self::state)'s
    /// has. Where that output is the next run's past and nothing else has its memory, the run writes only
    /// what is new. The two then share memory: the past is the start of the output.
    pub fn past(&mut self, name: &str, tensor: Tensor) -> &mut Self {
        self.set(name, Given::Past(tensor))
    }

    /// The tensor, the state or the past of this name, as it is now.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        match &self.entries[*self.places.get(name)?].1 {
            Given::Tensor(tensor) | Given::State(tensor, _) | Given::Past(tensor) => Some(tensor),
            Given::Host(_) => None,
        }
    }
}

impl fmt::Debug for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.entries.iter().map(|(name, given)| (name, given))).finish()
    }
}
