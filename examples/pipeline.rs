//! Overlaps upload, compute and download on three streams, and compares that with one stream.
//!
//! ```sh
//! cargo run --release --example pipeline -- trace.json    # one track for each stream
//! ```
//!
//! The code is the same both ways, and has no events: the streams order themselves by the memory
//! that they share.

use std::env;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use vkiln::{
    Activation, AdapterKind, Buffer, Context, Epilogue, PinnedBuffer, Stream, StreamKind, Tensor,
};

const CHUNKS: usize = 16;
/// With this many, a chunk takes about as long to compute as to move both ways.
const LAYERS: usize = 3;
/// The chunks on their way at once: one for each stream.
const SLOTS: usize = 3;

struct Job {
    inputs: Vec<PinnedBuffer<f32>>,
    outputs: Vec<PinnedBuffer<f32>>,
    /// Where chunks arrive on the device, and where they leave it. Memory that one stream frees and
    /// another allocates could be the same block, which would make the streams wait for each other.
    slots: Vec<[Buffer<f32>; 2]>,
    weights: Tensor,
    /// A chunk's rows and columns.
    shape: [usize; 2],
}

impl Job {
    /// Each layer is `relu(input · weights)`.
    fn run(&mut self, [upload, compute, download]: &[Stream; 3]) -> Result<Duration> {
        let (start, relu) = (Instant::now(), Epilogue::new().activation(Activation::Relu));
        let layer = |x: Tensor, _| x.matmul_with(&self.weights, relu);
        let chunks = self.inputs.iter().zip(&mut self.outputs);
        for ((input, output), [chunk, result]) in chunks.zip(self.slots.iter().cycle()) {
            upload.scope(|| input.upload_to(chunk))?;
            compute.scope(|| {
                let hidden =
                    (1..LAYERS).try_fold(Tensor::from_buffer(chunk, self.shape)?, layer)?;
                hidden.matmul_into(&self.weights, relu, &Tensor::from_buffer(result, self.shape)?)
            })?;
            download.scope(|| output.download_from(result))?;
            download.submit()?;
        }
        download.synchronize()?;
        Ok(start.elapsed())
    }

    fn median_time(&mut self, streams: &[Stream; 3], runs: usize) -> Result<Duration> {
        for output in &mut self.outputs {
            output.as_mut_slice()?.fill(f32::NAN);
        }
        let mut times = (0..runs).map(|_| self.run(streams)).collect::<Result<Vec<_>>>()?;
        self.check()?;
        times.sort();
        Ok(times[runs / 2])
    }

    /// Compares the last row of each chunk with the host's.
    fn check(&self) -> Result<()> {
        let (weights, [rows, width]) = (self.weights.to_vec::<f32>()?, self.shape);
        for (input, output) in self.inputs.iter().zip(&self.outputs) {
            let last_row = (rows - 1) * width;
            let (input, output) = (&input.as_slice()?[last_row..], &output.as_slice()?[last_row..]);
            let layer = |x: Vec<f32>, _| {
                let sum =
                    |column| (0..width).map(|k| x[k] * weights[k * width + column]).sum::<f32>();
                (0..width).map(|column| sum(column).max(0.0)).collect()
            };
            for (got, expected) in output.iter().zip((0..LAYERS).fold(input.to_vec(), layer)) {
                ensure!((got - expected).abs() < 1e-3, "an output is {got}, not {expected}");
            }
        }
        Ok(())
    }
}

fn random_job(context: &Context, shape @ [rows, width]: [usize; 2]) -> vkiln::Result<Job> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |len| (0..len).map(|_| rng.f32() - 0.5).collect::<Vec<f32>>();
    let weights = Tensor::from_slice(context, &random(width * width), [width, width])?;
    // This keeps the values about as large from layer to layer.
    weights.mul_assign((24.0 / width as f64).sqrt())?;
    let inputs = (0..CHUNKS).map(|_| PinnedBuffer::from_slice(context, &random(rows * width)));
    let outputs = (0..CHUNKS).map(|_| PinnedBuffer::zeros(context, rows * width));
    let (inputs, outputs) = (inputs.collect::<Result<_, _>>()?, outputs.collect::<Result<_, _>>()?);
    let buffer = || Buffer::empty(context, rows * width);
    let slots = (0..SLOTS).map(|_| Ok([buffer()?, buffer()?])).collect::<vkiln::Result<_>>()?;
    Ok(Job { inputs, outputs, slots, weights, shape })
}

fn main() -> Result<()> {
    let path = env::args_os().nth(1).map(PathBuf::from);
    let path = path.unwrap_or_else(|| env::temp_dir().join("vkiln-pipeline.json"));
    let context = vkiln::context()?;
    println!("device: {}", context.adapter().name());
    let software = context.adapter().kind() == AdapterKind::Software;
    let (shape, runs) = if software { ([64, 64], 3) } else { ([8192, 1024], 21) };
    let mut job = random_job(&context, shape)?;

    let one = [(); 3].map(|()| context.default_stream());
    let stream = |kind| context.stream(kind);
    let three = [
        stream(StreamKind::Transfer)?,
        stream(StreamKind::Compute)?,
        stream(StreamKind::Transfer)?,
    ];
    let (serial, overlapped) = (job.median_time(&one, runs)?, job.median_time(&three, runs)?);
    println!("one stream:    {serial:.2?}");
    println!("three streams: {overlapped:.2?}");
    println!("speed-up:      {:.2}", serial.div_duration_f64(overlapped));
    if software {
        println!("A software device has one queue, so nothing overlaps.");
    }

    context.start_profiling()?;
    job.run(&three)?;
    context.stop_profiling()?.save_chrome_trace(&path)?;
    println!("trace: {}", path.display());
    Ok(())
}
