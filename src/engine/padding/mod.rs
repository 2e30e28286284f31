//! Replays a transformer's layers at lengths that they have not seen.
//!
//! The host takes longer to record a short sequence than the device to run it. So the layers are captured
//! at a few lengths, and each run is padded to the next. The padding repeats the last token, so it meets no
//! value that the run would not, and attention reads the true length on the device. Whatever else mixes
//! tokens or knows their number, such as positions and pooling, runs eagerly before or after.

mod layers;
#[cfg(test)]
mod tests;

pub(super) use layers::Layers;
use layers::TokenAxes;

use super::Engine;
use super::captured::Captured;
use super::executor::{Generators, Run};
use super::request::{Request, Signature};
use crate::tensor::{DType, Dims};
use crate::{Result, Tensor};

/// Padded lengths are multiples of this, and from `COARSE_FROM` on of twice this.
const STEP: usize = 32;
const COARSE_FROM: usize = 256;
/// With more tokens in a batch, the device stays busy while the host records.
const MAX_TOKENS: usize = 512;

/// The layers at one padded length.
pub(super) struct PaddedGraph {
    buffers: Buffers,
    captured: Captured,
}

/// The tensors that stay from run to run.
struct Buffers {
    reads: Vec<Tensor>,
    /// The true length.
    length: Tensor,
}

/// A run that has come as far as the layers.
pub(super) struct Halted<'a> {
    engine: &'a Engine,
    layers: &'a Layers,
    generators: &'a Generators,
    run: Run<'a>,
    reads: Vec<Tensor>,
    length: usize,
    /// The reads' shapes with padding, if that pays and they agree in their length.
    shapes: Option<Vec<Dims>>,
}

/// `None` if an axis of tokens neither has this `length` nor broadcasts.
fn padded_shape(read: &Tensor, axes: TokenAxes, length: usize) -> Option<Dims> {
    let step = if length > COARSE_FROM { 2 * STEP } else { STEP };
    let mut shape = Dims::from(read.shape());
    for (back, size) in shape.iter_mut().rev().enumerate() {
        if axes >> back & 1 == 1 && *size != 1 {
            *size = (*size == length).then(|| length.next_multiple_of(step))?;
        }
    }
    Some(shape).filter(|_| !read.is_empty())
}

impl<'a> Halted<'a> {
    pub fn start(
        engine: &'a Engine,
        layers: &'a Layers,
        request: &Request,
        generators: &'a Generators,
    ) -> Result<Self> {
        let run = Run::of(engine, generators, None);
        run.start(&layers.graph, request)?;
        run.nodes(&layers.graph.nodes[..layers.first])?;
        let reads =
            layers.reads.iter().map(|read| run.result(read.0)).collect::<Result<Vec<_>>>()?;
        let (lead, back) = (reads[0].shape(), layers.reads[0].1.trailing_zeros() as usize);
        let axis = lead.len() - 1 - back;
        let (length, tokens) = (lead[axis], lead[..=axis].iter().product::<usize>());
        let shapes = reads
            .iter()
            .zip(&layers.reads)
            .map(|(read, &(_, axes))| padded_shape(read, axes, length));
        let shapes = shapes.collect::<Option<_>>().filter(|_| length > 1 && tokens <= MAX_TOKENS);
        Ok(Self { engine, layers, generators, run, reads, length, shapes })
    }

    /// All that the padded layers' commands depend on, if they can be padded.
    pub fn signature(&self) -> Option<Signature> {
        let shapes = self.shapes.as_ref()?.iter().zip(&self.reads);
        Some(shapes.map(|(shape, read)| (read.dtype(), shape.clone(), None)).collect())
    }

    fn buffers(&self) -> Result<Buffers> {
        let (context, shapes) = (&self.engine.context, self.shapes.iter().flatten());
        let reads = shapes
            .zip(&self.reads)
            .map(|(shape, read)| Tensor::empty(context, shape, read.dtype()));
        Ok(Buffers {
            reads: reads.collect::<Result<_>>()?,
            length: Tensor::empty(context, [1], DType::U32)?,
        })
    }

    fn fill(&self, buffers: &Buffers) -> Result<()> {
        buffers.length.write(&[self.length as u32])?;
        self.reads
            .iter()
            .zip(&buffers.reads)
            .try_for_each(|(read, buffer)| read.pad_edges_into(buffer))
    }

    /// Records the layers on the `buffers`, and returns their results.
    fn record(&self, buffers: &Buffers) -> Result<Vec<Tensor>> {
        let (layers, mut run) = (self.layers, Run::of(self.engine, self.generators, None));
        run.unpadded_length = Some(&buffers.length);
        for (read, buffer) in layers.reads.iter().zip(&buffers.reads) {
            run.set(read.0, Some(buffer.clone().into()));
        }
        layers.run(&run)?;
        layers.results.iter().map(|result| run.result(result.0)).collect()
    }

    pub fn capture(&self) -> Result<PaddedGraph> {
        let buffers = self.buffers()?;
        let as_stored = |_, result: &Tensor| result.dtype();
        let captured =
            Captured::new(&self.engine.context, &[], 0, as_stored, |_| self.record(&buffers))?;
        Ok(PaddedGraph { buffers, captured })
    }

    /// Runs the layers, from the `graph` if there is one, and what follows. Returns the model's results.
    pub fn finish(&self, graph: Option<&PaddedGraph>) -> Result<Vec<Tensor>> {
        let Some(PaddedGraph { buffers, captured }) = graph else {
            return self.layers.run(&self.run).and_then(|()| self.run_the_rest());
        };
        let results = captured.blank_outputs()?;
        self.fill(buffers)?;
        captured.replay(&[], &results)?;
        self.go_on_from(results)
    }

    /// Records what a replay would, so that its pipelines compile.
    pub fn rehearse(&self) -> Result<Vec<Tensor>> {
        if self.shapes.is_none() {
            return self.finish(None);
        }
        let buffers = self.buffers()?;
        self.fill(&buffers)?;
        self.go_on_from(
            self.record(&buffers)?.iter().map(Tensor::duplicate).collect::<Result<_>>()?,
        )
    }

    fn go_on_from(&self, padded: Vec<Tensor>) -> Result<Vec<Tensor>> {
        for (&(id, axis), result) in self.layers.results.iter().zip(padded) {
            self.run.set(id, Some(result.stepped(axis, 0..self.length, 1).into()));
        }
        self.run_the_rest()
    }

    fn run_the_rest(&self) -> Result<Vec<Tensor>> {
        let Layers { graph, end, .. } = self.layers;
        self.run.nodes(&graph.nodes[*end..])?;
        graph.outputs.iter().map(|&id| self.run.result(id)).collect()
    }
}

impl Layers {
    fn run(&self, run: &Run) -> Result<()> {
        self.targets.iter().for_each(|(id, target)| run.set(*id, Some(target.clone().into())));
        run.nodes(&self.graph.nodes[self.first..self.end])
    }
}
