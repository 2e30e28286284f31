//! The cases. wgpu cannot submit a command buffer twice, so every time includes recording.

use std::iter::repeat_n;

use anyhow::Result;
use vkiln_bench_peers::data::{chain_error, random, relative_error};
use vkiln_bench_peers::harness::{Case, Measurement};
use vkiln_bench_peers::timing::median_seconds;
use vkiln_bench_peers::workload::{LAUNCHES, SMALL_ELEMENTS, Workload};
use wgpu::Buffer;

use crate::device::Device;

pub const ALL: &[Case<Device>] = &[
    ("dispatch-chain", |device, work| chain(device, work.chain_steps, work.shrunk)),
    ("round-trip", |device, _| chain(device, 1, false)),
    ("upload", upload),
    ("download", download),
    ("add-f32", add),
];

fn chain(device: &Device, steps: usize, shrunk: bool) -> Result<Measurement> {
    let kernel = device.kernel("accumulate")?;
    let (host_x, host_y) = (random(SMALL_ELEMENTS), random(SMALL_ELEMENTS));
    let (x, y) = (to_device(device, &host_x)?, to_device(device, &host_y)?);
    let chain = || device.run(&kernel, repeat_n([&x, &y], steps));
    let seconds = median_seconds(steps, chain)?;
    device.write(&x, &host_x)?;
    chain()?;
    let error = chain_error(&read(device, &x)?, &host_x, &host_y, steps);
    Ok(Measurement { seconds, error, shrunk })
}

fn upload(device: &Device, work: Workload) -> Result<Measurement> {
    let values = random(work.large_elements);
    let (source, target) = (device.host_buffer(values.len())?, device.buffer(values.len())?);
    device.write(&source, &values)?;
    let seconds = median_seconds(1, || {
        device.copy(&source, &target);
        device.wait()
    })?;
    let error = relative_error(&read(device, &target)?, |i| values[i]);
    Ok(Measurement { seconds, error, shrunk: work.shrunk })
}

fn download(device: &Device, work: Workload) -> Result<Measurement> {
    let values = random(work.large_elements);
    let (source, target) = (to_device(device, &values)?, device.host_buffer(values.len())?);
    let seconds = median_seconds(1, || {
        device.copy(&source, &target);
        device.map(&target, |_| ())
    })?;
    let error = device.map(&target, |found| relative_error(found, |i| values[i]))?;
    Ok(Measurement { seconds, error, shrunk: work.shrunk })
}

fn add(device: &Device, work: Workload) -> Result<Measurement> {
    let kernel = device.kernel("add")?;
    let (host_a, host_b) = (random(work.large_elements), random(work.large_elements));
    let piece_len = device.max_binding_len();
    let mut pieces = Vec::new();
    for (a, b) in host_a.chunks(piece_len).zip(host_b.chunks(piece_len)) {
        pieces.push([device.buffer(a.len())?, to_device(device, a)?, to_device(device, b)?]);
    }
    let seconds = median_seconds(LAUNCHES, || {
        device.run(&kernel, repeat_n(&pieces, LAUNCHES).flatten().map(<[_; 3]>::each_ref))
    })?;
    let mut found = Vec::with_capacity(work.large_elements);
    for [sum, ..] in &pieces {
        found.extend(read(device, sum)?);
    }
    let error = relative_error(&found, |i| host_a[i] + host_b[i]);
    Ok(Measurement { seconds, error, shrunk: work.shrunk })
}

fn to_device(device: &Device, values: &[f32]) -> Result<Buffer> {
    let buffer = device.buffer(values.len())?;
    device.write(&buffer, values)?;
    Ok(buffer)
}

fn read(device: &Device, buffer: &Buffer) -> Result<Vec<f32>> {
    let staging = device.host_buffer(buffer.size() as usize / size_of::<f32>())?;
    device.copy(buffer, &staging);
    device.map(&staging, <[f32]>::to_vec)
}
