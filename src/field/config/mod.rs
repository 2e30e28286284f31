//! Configurations, typed and as tiny-cuda-nn's JSON.

mod declare;
mod encoding;
mod grid;
pub(super) mod json;
mod network;
mod training;

use std::path::Path;

pub use encoding::{Encoding, Reduction};
pub(super) use encoding::{Formula, Kind};
pub use grid::{Grid, GridType, HashFunction, Interpolation};
use json::{Object, error};
pub use network::{Activation, Network};
pub use training::{Adam, Ema, ExponentialDecay, Loss, Optimizer, Sgd};
pub(super) use training::{Rule, is_size};

use super::{Module, preferred_precision};
use crate::{Context, DType, Error, Result};

/// A whole model's JSON: `encoding`, `network`, `loss` and `optimizer`, each with its default.
///
/// Beside those it may have `n_input_dims`, `n_output_dims` and `precision`, which are enough to
/// make its [`module`](Self::module). Comments are allowed, and an unknown key gets a warning in
/// the log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    encoding: Encoding,
    network: Network,
    loss: Loss,
    optimizer: Optimizer,
    has_encoding: bool,
    has_network: bool,
    n_input_dims: Option<u32>,
    n_output_dims: Option<u32>,
    precision: Option<DType>,
}

impl Config {
    /// Reads JSON text.
    pub fn from_json(text: &str) -> Result<Self> {
        Object::read("", &json::parse(text)?, |from| {
            let encoding = from.nested("encoding", Encoding::read_checked)?;
            let network = from.nested("network", Network::read)?;
            let (has_encoding, has_network) = (encoding.is_some(), network.is_some());
            let (mut network, precision) = (network.unwrap_or_default(), from.get("precision")?);
            network.precision = network.precision.or(precision);
            Ok(Self {
                encoding: encoding.unwrap_or_default(),
                network,
                loss: from.nested("loss", Loss::read_object)?.unwrap_or_default(),
                optimizer: from.nested("optimizer", Optimizer::read)?.unwrap_or_default(),
                has_encoding,
                has_network,
                n_input_dims: from.get("n_input_dims")?,
                n_output_dims: from.get("n_output_dims")?,
                precision,
            })
        })
    }

    /// Reads a JSON file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let bytes = crate::file::read(path.as_ref())?;
        let wide = |unit: fn([u8; 2]) -> u16| {
            let units = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
            String::from_utf16_lossy(&Vec::from_iter(units))
        };
        // No key or name has a letter beyond ASCII, so a comment may be in any code page.
        let text = match bytes[..] {
            [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
            [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
            _ => String::from_utf8_lossy(&bytes).into_owned(),
        };
        Self::from_json(&text).map_err(|error| match error {
            Error::InvalidArgument { reason, .. } => {
                Error::invalid(path.as_ref().display().to_string(), reason)
            }
            other => other,
        })
    }

    /// The member `encoding`.
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// The member `network`.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The member `loss`.
    pub fn loss(&self) -> Loss {
        self.loss
    }

    /// The member `optimizer`.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// The member `n_input_dims`.
    pub fn n_input_dims(&self) -> Option<usize> {
        self.n_input_dims.map(|dims| dims as usize)
    }

    /// The member `n_output_dims`.
    pub fn n_output_dims(&self) -> Option<usize> {
        self.n_output_dims.map(|dims| dims as usize)
    }

    /// The module of a configuration that gives its own sizes: an encoding if it has no `network`,
    /// a network if it has no `encoding`, and otherwise both.
    pub fn module(&self, context: &Context) -> Result<Module> {
        let size = |key, size: Option<usize>| {
            let reason = format!("it is missing; add `\"{key}\": N` at the top level");
            size.ok_or_else(|| error(key, reason))
        };
        let inputs = size("n_input_dims", self.n_input_dims())?;
        let outputs = || size("n_output_dims", self.n_output_dims());
        match (self.has_encoding, self.has_network) {
            (true, true) => Module::network_with_encoding(
                context,
                inputs,
                outputs()?,
                &self.encoding,
                &self.network,
            ),
            (false, true) => Module::network(context, inputs, outputs()?, &self.network),
            (true, false) => {
                let precision = self.precision.unwrap_or(preferred_precision(context));
                Module::encoding(context, inputs, &self.encoding, precision)
            }
            (false, false) => Err(error("encoding, network", "both are missing")),
        }
    }
}
