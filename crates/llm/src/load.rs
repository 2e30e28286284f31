//! Finds a decoder's tensors, and puts them on the device.

use vkiln::{Context, DType, GatedWeights, PackedWeights, QkvWeights, Quantization, Rope, Tensor};

use crate::model::{Layer, Linear};
use crate::tensors::{Entry, Kind, Tensors};
use crate::{Config, Error, Model, Progress, Result};

/// The options of [`Checkpoint::load`](crate::Checkpoint::load).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LoadOptions {
    dtype: DType,
    quantization: Option<Quantization>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { dtype: DType::F16, quantization: None }
    }
}

impl LoadOptions {
    /// `f16`, with the weights as they are.
    pub fn new() -> Self {
        Self::default()
    }

    /// The type of the KV caches and of matmuls' operands. Sums and the residual stream are always `f32`.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Quantises the matrices that are not yet. The embedding and the output get 8 bits.
    pub fn quantize(self, quantization: impl Into<Option<Quantization>>) -> Self {
        Self { quantization: quantization.into(), ..self }
    }
}

/// What a format calls the tensors, without `.weight` and `.bias`.
pub(crate) struct Names {
    pub embedding: &'static str,
    pub norm: &'static str,
    pub output: &'static str,
    /// What stands before a layer's number. The rest follow that number.
    pub layer: &'static str,
    pub norms: [&'static str; 2],
    pub head_norms: [&'static str; 2],
    pub attention: [&'static str; 4],
    pub feed_forward: [&'static str; 3],
}

/// A matrix, and its bias.
type LinearEntries = (Entry, Option<Entry>);

struct LayerEntries {
    norms: [Entry; 2],
    head_norms: Option<[Entry; 2]>,
    attention: [LinearEntries; 4],
    gated: [Entry; 2],
    down: LinearEntries,
}

/// Every tensor of a model, in its place and with its shape checked.
pub(crate) struct Plan {
    embedding: Entry,
    layers: Vec<LayerEntries>,
    norm: Entry,
    output: Option<Entry>,
    pub all: Vec<Entry>,
}

fn take(tensors: &mut Tensors, name: String, shape: &[usize]) -> Result<Entry, String> {
    let entry = tensors.0.remove(&name).ok_or_else(|| format!("it has no tensor {name}"))?;
    match (entry.shape == shape, shape.len(), entry.kind.dtype()) {
        (false, ..) => {
            Err(format!("the tensor {name} is {:?}, and its sizes make it {shape:?}", entry.shape))
        }
        (_, 1, None) => Err(format!("the vector {name} is quantised, which is not supported")),
        _ => Ok(entry),
    }
}

fn take_linear(
    tensors: &mut Tensors,
    name: &str,
    shape: [usize; 2],
) -> Result<LinearEntries, String> {
    let bias = format!("{name}.bias");
    let bias =
        tensors.0.contains_key(&bias).then(|| take(tensors, bias, &shape[..1])).transpose()?;
    Ok((take(tensors, format!("{name}.weight"), &shape)?, bias))
}

impl LayerEntries {
    fn take(
        tensors: &mut Tensors,
        config: &Config,
        names: &Names,
        index: usize,
    ) -> Result<Self, String> {
        let Config { width, hidden, head_dim, .. } = *config;
        let (queries, keys) = (config.heads * head_dim, config.kv_heads * head_dim);
        let stem = |part: &str| format!("{}.{index}.{part}", names.layer);
        let mut pair = |parts: [&str; 2], shape: &[usize]| {
            let [first, second] = parts.map(|part| take(tensors, stem(part) + ".weight", shape));
            Ok::<_, String>([first?, second?])
        };
        let ([q, k, v, o], [gate, up, down]) = (names.attention, names.feed_forward);
        let head_norms =
            config.has_head_norms().then(|| pair(names.head_norms, &[head_dim])).transpose()?;
        let (norms, gated) = (pair(names.norms, &[width])?, pair([gate, up], &[hidden, width])?);
        let mut linear = |part, shape| take_linear(tensors, &stem(part), shape);
        let attention = [
            linear(q, [queries, width])?,
            linear(k, [keys, width])?,
            linear(v, [keys, width])?,
            linear(o, [width, queries])?,
        ];
        Ok(Self { norms, head_norms, attention, gated, down: linear(down, [width, hidden])? })
    }
}

impl Plan {
    pub fn new(config: &Config, mut tensors: Tensors, names: &Names) -> Result<Self, String> {
        let (all, table) =
            (tensors.0.values().cloned().collect(), [config.vocabulary, config.width]);
        let mut weight =
            |name: &str, shape: &[usize]| take(&mut tensors, format!("{name}.weight"), shape);
        let (embedding, norm) =
            (weight(names.embedding, &table)?, weight(names.norm, &table[1..])?);
        let output = (!config.is_tied).then(|| weight(names.output, &table)).transpose()?;
        let layers =
            (0..config.layers).map(|index| LayerEntries::take(&mut tensors, config, names, index));
        let layers = layers.collect::<Result<_, _>>()?;
        match tensors.0.keys().next() {
            Some(name) => Err(format!(
                "it has the tensor {name:?}, which no {} model that is supported has",
                config.architecture
            )),
            None => Ok(Self { embedding, layers, norm, output, all }),
        }
    }

    pub fn load(
        &self,
        config: &Config,
        context: &Context,
        options: LoadOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Model> {
        let LoadOptions { dtype, quantization } = options;
        if !dtype.is_float() {
            return Err(Error::InvalidArgument(format!(
                "a model computes in floats, and not in {dtype}"
            )));
        }
        let on_device = |entry: &Entry| match quantization.zip(entry.kind.dtype()) {
            Some((how, stored)) => entry.bytes / stored.size() as u64 * how.bits() as u64 / 8,
            None => entry.bytes,
        };
        let (before, needed) =
            (context.memory_stats(), self.all.iter().map(on_device).fold(0, u64::saturating_add));
        let free = before.limit.saturating_sub(before.in_use);
        if needed > free {
            return Err(Error::TooLarge { needed, free });
        }
        let rope = Rope::new(context, config.rotary_dim, config.rope_base, &config.rope_scaling)?
            .interleaved(config.interleaved);

        let total = self.all.iter().map(|entry| entry.bytes).sum();
        let mut loader = Loader { context, progress, done: 0, total, buffer: Vec::new() };
        let finer = quantization.map(|how| Quantization::new(8, how.block_len()));
        let embedding = loader.matrix(&self.embedding, finer)?;
        let output = self
            .output
            .as_ref()
            .map_or(Ok(embedding.clone()), |entry| loader.matrix(entry, finer))?;
        let layers = self
            .layers
            .iter()
            .map(|entries| loader.layer(entries, quantization, config.epsilon))
            .collect::<Result<_>>()?;
        let norm = loader.vector(&self.norm)?;
        // The uploads and the matrices that were joined have sizes that no step asks for.
        context.release_cache()?;
        Ok(Model {
            config: config.clone(),
            context: context.clone(),
            dtype,
            rope,
            embedding,
            layers,
            norm,
            output,
        })
    }
}

struct Loader<'a> {
    context: &'a Context,
    progress: &'a mut dyn FnMut(Progress),
    done: u64,
    total: u64,
    buffer: Vec<u8>,
}

impl Loader<'_> {
    fn read(&mut self, entry: &Entry) -> Result<()> {
        entry.read(&mut self.buffer)?;
        self.done += entry.bytes;
        (self.progress)(Progress { name: &entry.name, done: self.done, total: self.total });
        Ok(())
    }

    fn floats(&self, entry: &Entry) -> vkiln::Result<Tensor> {
        Tensor::from_bytes(
            self.context,
            &self.buffer,
            &entry.shape,
            entry.kind.dtype().unwrap_or(DType::F32),
        )
    }

    fn vector(&mut self, entry: &Entry) -> Result<Tensor> {
        self.read(entry)?;
        Ok(self.floats(entry)?)
    }

    fn matrix(
        &mut self,
        entry: &Entry,
        quantization: Option<Quantization>,
    ) -> Result<PackedWeights> {
        self.read(entry)?;
        Ok(match (quantization.filter(|_| entry.kind.dtype().is_some()), entry.kind) {
            // From f16, the scales are too.
            (Some(how), _) => {
                PackedWeights::quantize(&self.floats(entry)?.cast(DType::F16)?.t()?, how)
            }
            (None, Kind::Gguf(kind)) => PackedWeights::from_gguf(
                self.context,
                kind,
                &self.buffer,
                [entry.shape[1], entry.shape[0]],
            ),
            (None, Kind::F32) => PackedWeights::new(&self.floats(entry)?.t()?),
        }?)
    }

    fn linear(
        &mut self,
        (weights, bias): &LinearEntries,
        quantization: Option<Quantization>,
    ) -> Result<Linear> {
        Ok(Linear {
            weights: self.matrix(weights, quantization)?,
            bias: bias.as_ref().map(|bias| self.vector(bias)).transpose()?,
        })
    }

    fn layer(
        &mut self,
        entries: &LayerEntries,
        how: Option<Quantization>,
        epsilon: f32,
    ) -> Result<Layer> {
        let LayerEntries { norms, head_norms, attention: [q, k, v, o], gated: [gate, up], down } =
            entries;
        let projections = [self.linear(q, how)?, self.linear(k, how)?, self.linear(v, how)?];
        let mut qkv = QkvWeights::new(
            projections.each_ref().map(|linear| (&linear.weights, linear.bias.as_ref())),
        )?;
        if let Some([queries, keys]) = head_norms {
            qkv = qkv.head_norms(&self.vector(queries)?, &self.vector(keys)?, epsilon);
        }
        Ok(Layer {
            norms: [self.vector(&norms[0])?, self.vector(&norms[1])?],
            qkv,
            output: self.linear(o, how)?,
            gated: GatedWeights::new(&self.matrix(gate, how)?, &self.matrix(up, how)?)?,
            down: self.linear(down, how)?,
        })
    }
}
