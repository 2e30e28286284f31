//! A field as a function of its inputs and parameters.

mod passes;

use std::fmt;
use std::sync::Arc;

pub use passes::{ForwardContext, Gradients, Wanted};
use serde_json::Value;

use super::config::json::{error, object, require};
use super::config::{Encoding, Network};
use super::encoding::Encoder;
use super::footprint::check_param_count;
use super::network::{Fused, Mlp};
use super::preferred_precision;
use super::random::Pcg32;
use crate::runtime::transfer::host_vec;
use crate::{Context, DType, Error, Result, Tensor};

/// The most inputs, and the most outputs.
const MAX_DIMS: usize = 16_384;

/// An encoding, a network, or a network behind an encoding.
///
/// The caller owns the parameters: one flat vector, laid out as tiny-cuda-nn's. Inputs are `f32`,
/// `[rows, n_input_dims]`, with any number of rows. Calls record their work on the current stream
/// and do not wait. A `Module` is a cheap handle that any thread may use.
///
/// ```
/// use vkiln::field::{Encoding, Grid, Module, Wanted};
/// use vkiln::{DType, Tensor};
///
/// let context = vkiln::context()?;
/// let grid = Encoding::grid(Grid::default().n_levels(4).log2_hashmap_size(10));
/// let module = Module::encoding(&context, 3, &grid, DType::F32)?;
/// let (points, params) = (Tensor::full(&context, [5, 3], 0.3f32)?, module.initial_params(1337)?);
/// let (features, pass) = module.forward(&points, &params)?;
/// let gradients = module.backward(&pass, &features, Wanted::INPUT | Wanted::PARAMS)?;
/// assert_eq!(gradients.input.unwrap().shape(), [5, 3]);
/// # Ok::<(), vkiln::Error>(())
/// ```
#[derive(Clone)]
pub struct Module(pub(super) Arc<Parts>);

pub(super) struct Parts {
    context: Context,
    precision: DType,
    inputs: usize,
    /// Without padding.
    outputs: usize,
    encoding: Encoding,
    encoder: Encoder,
    network: Option<(Network, Mlp)>,
    fused: Option<Fused>,
}

impl Module {
    /// An encoding alone, whose parameters and outputs are `F32` or `F16`.
    pub fn encoding(
        context: &Context,
        n_input_dims: usize,
        encoding: &Encoding,
        precision: DType,
    ) -> Result<Self> {
        Self::new(context, n_input_dims, encoding, precision, None)
    }

    /// A network alone. Its inputs are padded with ones to a multiple of 16.
    pub fn network(
        context: &Context,
        n_input_dims: usize,
        n_output_dims: usize,
        network: &Network,
    ) -> Result<Self> {
        let identity = Encoding::identity(1.0, 0.0);
        Self::network_with_encoding(context, n_input_dims, n_output_dims, &identity, network)
    }

    /// A network behind an encoding. The network's parameters come first.
    pub fn network_with_encoding(
        context: &Context,
        n_input_dims: usize,
        n_output_dims: usize,
        encoding: &Encoding,
        network: &Network,
    ) -> Result<Self> {
        let precision = network.precision.unwrap_or(preferred_precision(context));
        Self::new(context, n_input_dims, encoding, precision, Some((network, n_output_dims)))
    }

    fn new(
        context: &Context,
        inputs: usize,
        encoding: &Encoding,
        precision: DType,
        network: Option<(&Network, usize)>,
    ) -> Result<Self> {
        // A grid's table says where its kernels read and write, so its upload has to run.
        if context.is_capturing() {
            return context.aside(|| Self::new(context, inputs, encoding, precision, network));
        }
        let check_dims = |key, dims: usize| {
            require(
                ("module", key),
                &dims,
                (1..=MAX_DIMS).contains(&dims),
                &format!("from 1 to {MAX_DIMS}"),
            )
        };
        check_dims("n_input_dims", inputs)?;
        let is_allowed = [DType::F16, DType::F32].contains(&precision);
        require(("module", "precision"), &precision, is_allowed, "F16 or F32")?;
        let mut encoder = Encoder::new(context, encoding, inputs)?;
        let outputs = network.map_or(encoder.width, |network| network.1);
        let build = |(network, _): (&Network, usize)| {
            check_dims("n_output_dims", outputs).and(network.check_keys("network"))?;
            if encoder.width == 0 {
                return Err(error("encoding", "it has no features for the network"));
            }
            let mlp = Mlp::new(network, encoder.width, outputs);
            encoder.add_padding(mlp.inputs - encoder.width);
            check_param_count(context, "network", (mlp.n_params() + encoder.n_params()) as u64)?;
            Ok((network.clone(), mlp))
        };
        let network = network.map(build).transpose()?;
        let fused = network.as_ref().map(|network| Fused::new(context, network.1, precision));
        let fused = fused.transpose()?.flatten();
        log::debug!("a field of {} features; fused as {fused:?}", encoder.width);
        let (context, encoding) = (context.clone(), encoding.clone());
        Ok(Self(Arc::new(Parts {
            context,
            precision,
            inputs,
            outputs,
            encoding,
            encoder,
            network,
            fused,
        })))
    }

    /// The Context that it runs on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The columns of an input.
    pub fn n_input_dims(&self) -> usize {
        self.0.inputs
    }

    /// The columns of an output. A network's are padded to a multiple of 16.
    pub fn n_output_dims(&self) -> usize {
        self.mlp().map_or(self.0.outputs, |mlp| mlp.outputs)
    }

    /// The first columns of an output, which were asked for.
    pub fn n_unpadded_output_dims(&self) -> usize {
        self.0.outputs
    }

    /// The length of the parameter vector.
    pub fn n_params(&self) -> usize {
        self.n_network_params() + self.0.encoder.n_params()
    }

    /// How many of the parameters, from the first on, are the network's weights.
    pub fn n_network_params(&self) -> usize {
        self.mlp().map_or(0, Mlp::n_params)
    }

    /// The type of the parameters and of their gradient.
    pub fn param_precision(&self) -> DType {
        self.0.precision
    }

    /// The type of the outputs and of their gradient.
    pub fn output_precision(&self) -> DType {
        self.0.precision
    }

    /// Whether it has a network that runs as one kernel on cooperative matrices.
    pub fn is_fused(&self) -> bool {
        self.0.fused.is_some()
    }

    /// The parameters that tiny-cuda-nn starts from with this seed, in `f32`.
    pub fn initial_params(&self, seed: u64) -> Result<Tensor> {
        let (mut params, mut generator) = (host_vec::<f32>(self.n_params())?, Pcg32::new(seed));
        let (weights, tables) = params.split_at_mut(self.n_network_params());
        self.mlp().inspect(|mlp| mlp.initialise(&mut generator, weights));
        self.0.encoder.initialise(&mut generator, tables);
        Tensor::from_slice(self.context(), &params, [params.len()])
    }

    /// The resolved settings as JSON, as tiny-cuda-nn reports them.
    pub fn hyperparams(&self) -> String {
        self.resolved().to_string()
    }

    /// The `otype` of the [`hyperparams`](Self::hyperparams).
    pub fn name(&self) -> String {
        self.resolved()["otype"].as_str().unwrap_or_default().into()
    }

    fn resolved(&self) -> Value {
        let encoding = self.0.encoder.hyperparams();
        let Some((network, _)) = &self.0.network else { return encoding };
        let otype = "NetworkWithInputEncoding".into();
        object([("otype", otype), ("encoding", encoding), ("network", network.json())])
    }

    /// The members of a [`Config`](super::Config) that makes this module again.
    pub(super) fn config(&self) -> [(&'static str, Value); 5] {
        let network = self.0.network.as_ref();
        [
            ("n_input_dims", self.0.inputs.into()),
            ("n_output_dims", network.map(|_| self.0.outputs).into()),
            ("precision", self.0.precision.to_string().into()),
            ("encoding", self.0.encoding.json()),
            ("network", network.map(|network| network.0.json()).into()),
        ]
    }

    fn mlp(&self) -> Option<&Mlp> {
        self.0.network.as_ref().map(|network| &network.1)
    }

    /// An error that names `what`, unless it is on this Context with one of `types` and this `shape`.
    pub(super) fn check(
        &self,
        [call, what]: [&str; 2],
        tensor: &Tensor,
        types: &[DType],
        shape: &[usize],
    ) -> Result<()> {
        self.context().check_same(tensor.context(), &format!("{call}: `{what}` and the module"))?;
        if tensor.shape() == shape && (types.contains(&tensor.dtype()) || shape == [0]) {
            return Ok(());
        }
        let types = Vec::from_iter(types.iter().map(DType::to_string)).join(" or ");
        Err(Error::invalid(
            call,
            format!("`{what}` is {tensor:?}, and has to be {shape:?} of {types}"),
        ))
    }

    /// The input in row-major order.
    pub(super) fn points(&self, call: &str, input: &Tensor) -> Result<Tensor> {
        let rows = input.shape().first().copied().unwrap_or(1);
        self.check([call, "input"], input, &[DType::F32], &[rows, self.0.inputs])?;
        input.contiguous()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({})", self.hyperparams())
    }
}
