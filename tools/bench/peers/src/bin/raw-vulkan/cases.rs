//! The cases. All but the round trip time a command buffer that was recorded beforehand.

use anyhow::Result;
use vkiln_bench_peers::data::{chain_error, random, relative_error};
use vkiln_bench_peers::harness::{Case, Measurement};
use vkiln_bench_peers::timing::median_seconds;
use vkiln_bench_peers::workload::{LAUNCHES, SMALL_ELEMENTS, Workload};

use crate::buffer::{Buffer, Pinned};
use crate::commands::Commands;
use crate::device::Device;
use crate::pipeline::AddPipeline;

pub const ALL: &[Case<Device>] = &[
    // A recorded command buffer is the floor for eager launches and for graphs alike.
    ("dispatch-chain", chain),
    ("dispatch-replay", chain),
    ("round-trip", round_trip),
    ("upload", upload),
    ("download", download),
    ("add-f32", add),
];

fn chain(device: &Device, work: Workload) -> Result<Measurement> {
    let (pipeline, mut commands) = (AddPipeline::new(device)?, Commands::new(device)?);
    let (host_x, host_y) = (random(SMALL_ELEMENTS), random(SMALL_ELEMENTS));
    let (x, y) = (to_device(device, &host_x)?, to_device(device, &host_y)?);
    let chain = commands.record_adds(&pipeline, [&x, &x, &y], work.chain_steps)?;
    let seconds = median_seconds(work.chain_steps, || chain.run())?;
    write(device, &x, &host_x)?;
    chain.run()?;
    let error = chain_error(read(device, &x)?.values(), &host_x, &host_y, work.chain_steps);
    Ok(Measurement { seconds, error, shrunk: work.shrunk })
}

fn round_trip(device: &Device, _: Workload) -> Result<Measurement> {
    let (pipeline, mut commands) = (AddPipeline::new(device)?, Commands::new(device)?);
    let (host_x, host_y) = (random(SMALL_ELEMENTS), random(SMALL_ELEMENTS));
    let (x, y) = (to_device(device, &host_x)?, to_device(device, &host_y)?);
    let mut trip = || commands.record_adds(&pipeline, [&x, &x, &y], 1)?.run();
    let seconds = median_seconds(1, &mut trip)?;
    write(device, &x, &host_x)?;
    trip()?;
    let error = chain_error(read(device, &x)?.values(), &host_x, &host_y, 1);
    Ok(Measurement { seconds, error, shrunk: false })
}

fn upload(device: &Device, work: Workload) -> Result<Measurement> {
    let values = random(work.large_elements);
    let mut source = Pinned::new(device, values.len())?;
    source.values().copy_from_slice(&values);
    let target = Buffer::on_device(device, values.len())?;
    let seconds = time_copy(device, &source.buffer, &target)?;
    let error = relative_error(read(device, &target)?.values(), |i| values[i]);
    Ok(Measurement { seconds, error, shrunk: work.shrunk })
}

fn download(device: &Device, work: Workload) -> Result<Measurement> {
    let values = random(work.large_elements);
    let source = to_device(device, &values)?;
    let mut target = Pinned::new(device, values.len())?;
    let seconds = time_copy(device, &source, &target.buffer)?;
    let error = relative_error(target.values(), |i| values[i]);
    Ok(Measurement { seconds, error, shrunk: work.shrunk })
}

fn add(device: &Device, work: Workload) -> Result<Measurement> {
    let (pipeline, mut commands) = (AddPipeline::new(device)?, Commands::new(device)?);
    let (host_a, host_b) = (random(work.large_elements), random(work.large_elements));
    let (a, b) = (to_device(device, &host_a)?, to_device(device, &host_b)?);
    let sum = Buffer::on_device(device, work.large_elements)?;
    let adds = commands.record_adds(&pipeline, [&sum, &a, &b], LAUNCHES)?;
    let seconds = median_seconds(LAUNCHES, || adds.run())?;
    let error = relative_error(read(device, &sum)?.values(), |i| host_a[i] + host_b[i]);
    Ok(Measurement { seconds, error, shrunk: work.shrunk })
}

fn time_copy(device: &Device, from: &Buffer, to: &Buffer) -> Result<f64> {
    let mut commands = Commands::new(device)?;
    let copy = commands.record_copy(from, to)?;
    median_seconds(1, || copy.run())
}

fn to_device<'d>(device: &'d Device, values: &[f32]) -> Result<Buffer<'d>> {
    let buffer = Buffer::on_device(device, values.len())?;
    write(device, &buffer, values)?;
    Ok(buffer)
}

fn write(device: &Device, buffer: &Buffer, values: &[f32]) -> Result<()> {
    let mut staging = Pinned::new(device, values.len())?;
    staging.values().copy_from_slice(values);
    Commands::new(device)?.record_copy(&staging.buffer, buffer)?.run()
}

fn read<'d>(device: &'d Device, buffer: &Buffer) -> Result<Pinned<'d>> {
    let staging = Pinned::new(device, buffer.len)?;
    Commands::new(device)?.record_copy(buffer, &staging.buffer)?.run()?;
    Ok(staging)
}
