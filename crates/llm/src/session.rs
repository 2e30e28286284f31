//! Sequences with their KV caches: prefill in chunks, and decoding from one graph.

use std::fmt;

use vkiln::{DType, Generator, Graph, KvCache, Sampling, Tensor};

use crate::{Error, Model, Result};

/// A prompt goes through the layers so many tokens at a time, which bounds its activations.
const CHUNK: usize = 512;
/// The caches start with room for so many tokens, and then double.
const FIRST_CAPACITY: usize = 256;
const MAX_SEQUENCES: usize = 1024;

/// A decoding step for the caches as they are.
struct Step {
    sampling: Sampling,
    graph: Graph,
    /// Each sequence's token, and then each one's length before it.
    input: Tensor,
    logits: Tensor,
    picked: Tensor,
}

/// Sequences of tokens that a [`Model`] has read, and decodes as one batch. Their KV caches grow with the
/// longest. A call that fails adds no token.
pub struct Session<'a> {
    model: &'a Model,
    sequences: Vec<Vec<u32>>,
    /// By layer; none before the first token.
    caches: Vec<KvCache>,
    generator: Generator,
    step: Option<Step>,
}

impl<'a> Session<'a> {
    /// So many empty `sequences`. The `seed` decides what sampling picks.
    pub fn new(model: &'a Model, sequences: usize, seed: u64) -> Result<Self> {
        if !(1..=MAX_SEQUENCES).contains(&sequences) {
            return Err(Error::InvalidArgument(format!(
                "a session has 1 to {MAX_SEQUENCES} sequences, and not {sequences}"
            )));
        }
        let generator = Generator::new(model.context(), seed)?;
        Ok(Self {
            model,
            sequences: vec![Vec::new(); sequences],
            caches: Vec::new(),
            generator,
            step: None,
        })
    }

    /// The model.
    pub fn model(&self) -> &'a Model {
        self.model
    }

    /// The tokens that each sequence has read.
    pub fn sequences(&self) -> &[Vec<u32>] {
        &self.sequences
    }

    /// Forgets all but the first `len` tokens of a sequence.
    pub fn truncate(&mut self, sequence: usize, len: usize) -> Result<()> {
        self.check(sequence, 0, &[])?;
        self.sequences[sequence].truncate(len);
        Ok(())
    }

    /// An error unless `sequence` can take `tokens` after `len` others.
    pub(crate) fn check(&self, sequence: usize, len: usize, tokens: &[u32]) -> Result<()> {
        let (config, count) = (self.model.config(), self.sequences.len());
        if sequence >= count {
            return Err(Error::InvalidArgument(format!(
                "there is no sequence {sequence} among {count}"
            )));
        }
        config.check_len(len + tokens.len())?;
        match tokens.iter().find(|&&token| token as usize >= config.vocabulary) {
            Some(token) => Err(Error::InvalidArgument(format!(
                "there is no token {token} among the model's {}",
                config.vocabulary
            ))),
            None => Ok(()),
        }
    }

    /// Makes room for `len` tokens in each sequence.
    fn reserve(&mut self, len: usize) -> Result<()> {
        let Model { config, context, dtype, .. } = self.model;
        if self.caches.last().is_some_and(|cache| cache.capacity() >= len) {
            return Ok(());
        }
        // A sequence that sits a step out still writes a row, even if it is full.
        let capacity = len.next_power_of_two().max(FIRST_CAPACITY).min(config.context_len + 1);
        let shape = [self.sequences.len(), config.kv_heads, capacity, config.head_dim];
        let filled = self.sequences.iter().map(Vec::len).max().unwrap_or(0);
        let grown = |layer: usize| {
            let cache = KvCache::new(context, shape, *dtype)?;
            if let Some(old) = self.caches.get(layer) {
                for (new, old) in [(cache.keys(), old.keys()), (cache.values(), old.values())] {
                    new.slice(2, ..filled)?.copy_from(&old.slice(2, ..filled)?)?;
                }
            }
            Ok(cache)
        };
        (self.caches, self.step) = ((0..config.layers).map(grown).collect::<Result<_>>()?, None);
        Ok(())
    }

    /// Appends `tokens` to a sequence, and hands `visit` the residual stream of each chunk of them.
    fn read(
        &mut self,
        sequence: usize,
        tokens: &[u32],
        mut visit: impl FnMut(Tensor) -> vkiln::Result<()>,
    ) -> Result<()> {
        let len = self.sequences.get(sequence).map_or(0, Vec::len);
        self.check(sequence, len, tokens)?;
        if tokens.is_empty() {
            return Err(Error::InvalidArgument("there is no token to go on from".into()));
        }
        self.reserve(len + tokens.len())?;
        for (start, chunk) in (len..).step_by(CHUNK).zip(tokens.chunks(CHUNK)) {
            let own = |cache: &KvCache| cache.view(sequence..=sequence, start + chunk.len());
            let (caches, context) = (
                self.caches.iter().map(own).collect::<vkiln::Result<Vec<_>>>()?,
                self.model.context(),
            );
            let (ids, starts) = (
                Tensor::from_slice(context, chunk, [1, chunk.len()])?,
                Tensor::from_slice(context, &[start as u32], [1])?,
            );
            visit(self.model.forward(&ids, &starts, &caches)?.squeeze(0)?)?;
        }
        self.sequences[sequence].extend(tokens);
        Ok(())
    }

    /// Appends `tokens` to a sequence. It returns the logits of the token after them, and does not wait.
    pub fn prefill(&mut self, sequence: usize, tokens: &[u32]) -> Result<Tensor> {
        let (model, mut left, mut logits) = (self.model, tokens.len(), Vec::new());
        self.read(sequence, tokens, |stream| {
            left -= stream.shape()[0];
            if left == 0 {
                logits.push(model.logits(&stream.slice(0, stream.shape()[0] - 1..)?.squeeze(0)?)?);
            }
            Ok(())
        })?;
        Ok(logits.remove(0))
    }

    /// As [`prefill`](Self::prefill), with the logits after each of the tokens, as `[tokens, vocabulary]`.
    pub fn evaluate(&mut self, sequence: usize, tokens: &[u32]) -> Result<Tensor> {
        let (model, mut parts) = (self.model, Vec::new());
        self.read(sequence, tokens, |stream| {
            model.logits(&stream).map(|logits| parts.push(logits))
        })?;
        Ok(Tensor::concat(&parts, 0)?)
    }

    /// Picks a token by one row of `logits`, and waits for it.
    pub fn sample(&self, logits: &Tensor, sampling: Sampling) -> Result<u32> {
        self.generator
            .sample(logits, sampling)?
            .item::<i32>()?
            .try_into()
            .map_err(|_| Error::NotFinite)
    }

    /// Appends one token to each sequence that is given one, and picks the next for those. It replays one graph
    /// for all sequences, and waits.
    pub fn decode(
        &mut self,
        tokens: &[Option<u32>],
        sampling: Sampling,
    ) -> Result<Vec<Option<u32>>> {
        if tokens.len() != self.sequences.len() {
            return Err(Error::InvalidArgument(format!(
                "{} tokens are not one for each of {} sequences",
                tokens.len(),
                self.sequences.len()
            )));
        }
        let lengths = Vec::from_iter(self.sequences.iter().map(Vec::len));
        (0..tokens.len()).try_for_each(|sequence| {
            self.check(sequence, lengths[sequence], tokens[sequence].as_slice())
        })?;
        self.reserve(lengths.iter().max().map_or(1, |longest| longest + 1))?;
        let step = match self.step.take().filter(|step| step.sampling == sampling) {
            Some(step) => step,
            None => self.capture(sampling)?,
        };
        let step = self.step.insert(step);
        let input = tokens
            .iter()
            .map(|token| token.unwrap_or(0))
            .chain(lengths.iter().map(|&len| len as u32));
        step.input.write(&Vec::from_iter(input))?;
        step.graph.replay()?;
        let next = |(token, picked): (&Option<u32>, i32)| {
            token.map(|_| u32::try_from(picked).map_err(|_| Error::NotFinite)).transpose()
        };
        let picked = tokens.iter().zip(step.picked.to_vec()?).map(next).collect::<Result<_>>()?;
        self.sequences.iter_mut().zip(tokens).for_each(|(sequence, token)| sequence.extend(token));
        Ok(picked)
    }

    /// Those of the last [`decode`](Self::decode), as `[sequences, vocabulary]`. The next one overwrites them.
    pub fn decoded_logits(&self) -> Option<&Tensor> {
        self.step.as_ref().map(|step| &step.logits)
    }

    fn capture(&self, sampling: Sampling) -> vkiln::Result<Step> {
        let (context, count) = (self.model.context(), self.sequences.len());
        let input = Tensor::zeros(context, [2 * count], DType::U32)?;
        let (graph, (logits, picked)) = Graph::capture(context, || {
            let stream = self.model.forward(
                &input.slice(0, ..count)?.unsqueeze(1)?,
                &input.slice(0, count..)?,
                &self.caches,
            )?;
            let logits = self.model.logits(&stream.squeeze(1)?)?;
            self.generator.sample(&logits, sampling).map(|picked| (logits, picked))
        })?;
        Ok(Step { sampling, graph, input, logits, picked })
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({:?} tokens)", Vec::from_iter(self.sequences.iter().map(Vec::len)))
    }
}
