//! One decode step with a KV cache, captured once and replayed as the cache grows.
//!
//! The cache's length is a tensor, so nothing in the graph depends on it. This checks each replay
//! against an eager call, and then shows that a replay's time does not depend on the capacity.
//!
//! ```sh
//! cargo run --release --example kv_cache
//! ```

use anyhow::{Result, ensure};
use vkiln::{AdapterKind, AttentionOptions, Context, DType, Error, Generator, Graph, Tensor, f16};

const STEPS: usize = 1000;
const TIMED_LEN: usize = 128;
const CAPACITIES: [usize; 5] = [256, 1024, 8192, 32_768, 131_072];

#[derive(Clone, Copy, Debug)]
struct Heads {
    query: usize,
    kv: usize,
    head_dim: usize,
}

/// One attention layer of a decoder.
struct Layer {
    heads: Heads,
    /// The step's input: the new token's queries, keys and values, as `[head, 1, head_dim]`.
    token: Tensor,
    /// Both are `[KV head, capacity, head_dim]`.
    keys: Tensor,
    values: Tensor,
    /// How many tokens the cache holds.
    len: Tensor,
}

impl Layer {
    fn new(context: &Context, heads: Heads, capacity: usize) -> vkiln::Result<Self> {
        // Attention never reads the unfilled part, or these would show in its result.
        let cache = || Tensor::full(context, [heads.kv, capacity, heads.head_dim], f16::NAN);
        let token =
            Tensor::zeros(context, [heads.query + 2 * heads.kv, 1, heads.head_dim], DType::F16)?;
        let len = Tensor::zeros(context, [], DType::I32)?;
        Ok(Self { heads, token, keys: cache()?, values: cache()?, len })
    }

    /// The queries, keys and values among the heads of `tokens`.
    fn split(&self, tokens: &Tensor) -> vkiln::Result<[Tensor; 3]> {
        let (keys, values) = (self.heads.query, self.heads.query + self.heads.kv);
        Ok([tokens.slice(0, ..keys)?, tokens.slice(0, keys..values)?, tokens.slice(0, values..)?])
    }

    /// Appends the token to the cache, attends to all tokens so far, and advances the length.
    fn step(&self) -> vkiln::Result<Tensor> {
        let [q, k, v] = self.split(&self.token)?;
        self.keys.slice_assign(1, &self.len, &k)?;
        self.values.slice_assign(1, &self.len, &v)?;
        let new_len = self.len.add(1)?;
        let options = AttentionOptions::new().causal(true).device_kv_len(&new_len);
        let output = q.attention(&self.keys, &self.values, options)?;
        self.len.copy_from(&new_len)?;
        Ok(output)
    }

    /// The same attention without a graph, on the first `len` tokens of the cache.
    fn eager(&self, len: usize) -> vkiln::Result<Tensor> {
        let [q, ..] = self.split(&self.token)?;
        let (keys, values) = (self.keys.slice(1, ..len)?, self.values.slice(1, ..len)?);
        q.attention(&keys, &values, AttentionOptions::new().causal(true))
    }
}

fn main() -> Result<()> {
    let context = vkiln::context()?;
    // Those of Llama 3 8B, with GQA. A software device would take minutes over them.
    let (heads, replays) = match context.adapter().kind() {
        AdapterKind::Software => (Heads { query: 4, kv: 1, head_dim: 16 }, 3),
        _ => (Heads { query: 32, kv: 8, head_dim: 128 }, 301),
    };
    println!("device: {}\nf16, {heads:?}\n", context.adapter().name());
    check_replays(&context, heads)?;

    time_replays(&context, heads, replays)
}

fn check_replays(context: &Context, heads: Heads) -> Result<()> {
    let layer = Layer::new(context, heads, STEPS)?;
    let shape = [layer.token.shape()[0], STEPS, heads.head_dim];
    let tokens = Generator::new(context, 1)?.uniform_in(shape, -1.0..1.0, DType::F16)?;
    let [queries, keys, values] = layer.split(&tokens)?;
    // Large scores put the weight on a few keys, so that a key left out would be noticed.
    queries.mul_assign(8.0)?;

    let (graph, output) = Graph::capture(context, || layer.step())?;
    // The results gather on the device, so that no step waits for the one before.
    let results = || Tensor::zeros(context, [STEPS, heads.query, 1, heads.head_dim], DType::F16);
    let (replayed, eager) = (results()?, results()?);
    for step in 0..STEPS {
        layer.token.copy_from(&tokens.slice(1, step..=step)?)?;
        graph.replay()?;
        replayed.slice(0, step..=step)?.copy_from(&output)?;
        eager.slice(0, step..=step)?.copy_from(&layer.eager(step + 1)?)?;
    }

    // Each side may round its weights and its result, each by half an epsilon for values up to 1.
    let (tolerance, mut worst) = (2.0 * f16::EPSILON.to_f32(), 0f32);
    let pairs = replayed.to_vec::<f16>()?.into_iter().zip(eager.to_vec::<f16>()?);
    for (i, (found, expected)) in pairs.enumerate() {
        let (len, difference) = (i / output.len() + 1, (found.to_f32() - expected.to_f32()).abs());
        ensure!(difference <= tolerance, "length {len} gives {found}, and not {expected}");
        worst = worst.max(difference);
    }
    for (cache, expected) in [(&layer.keys, keys), (&layer.values, values)] {
        ensure!(cache.to_vec::<f16>()? == expected.to_vec::<f16>()?, "the cache lost a token");
    }
    println!("{STEPS} replays of one graph match the eager calls, to within {worst:.1e}");

    // The cache is full, so one more step is a fault.
    graph.replay()?;
    match output.to_vec::<f16>() {
        Err(error @ Error::Kernel { .. }) => println!("one more fails, as it should: {error}"),
        other => anyhow::bail!("a step past the capacity gave {:?}", other.map(|_| "a result")),
    }
    Ok(())
}

/// The capacities take turns, so that all meet the same clocks and the same pace of the host.
fn time_replays(context: &Context, heads: Heads, rounds: usize) -> Result<()> {
    let mut steps = Vec::new();
    for capacity in CAPACITIES {
        let layer = match Layer::new(context, heads, capacity) {
            Err(Error::OutOfMemory { .. }) => break,
            layer => layer?,
        };
        let (graph, _output) = Graph::capture(context, || layer.step())?;
        (1..TIMED_LEN).try_for_each(|_| graph.replay())?;
        steps.push((capacity.to_string(), layer, graph));
    }
    context.start_profiling()?;
    for _ in 0..rounds {
        for (capacity, layer, graph) in &steps {
            layer.len.fill(TIMED_LEN as i32 - 1)?;
            let _label = vkiln::label(capacity);
            graph.replay()?;
        }
    }
    let profile = context.stop_profiling()?;

    println!("\nthe median device time of a replay at length {TIMED_LEN}, by capacity");
    for (capacity, ..) in &steps {
        let entries = profile.entries().iter();
        let replays = entries.filter(|e| e.name() == "graph" && e.label() == Some(capacity));
        let mut times = Vec::from_iter(replays.filter_map(|entry| entry.duration()));
        times.sort();
        match times.get(times.len() / 2) {
            Some(time) => println!("{capacity:>8}  {time:.1?}"),
            None => println!("{capacity:>8}  unavailable: the queue has no timestamps"),
        }
    }
    for capacity in &CAPACITIES[steps.len()..] {
        println!("{capacity:>8}  does not fit in memory");
    }
    Ok(())
}
