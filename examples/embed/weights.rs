//! Tensors out of a safetensors file.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use vkiln::{Buffer, Context, DType, Tensor, f16};

/// A file whose tensors are uploaded by name, all as one type.
pub struct Weights {
    context: Context,
    dtype: DType,
    file: Vec<u8>,
    data_start: usize,
    metadata: Metadata,
}

impl Weights {
    pub fn read(context: &Context, path: &Path, dtype: DType) -> Result<Self> {
        let file = fs::read(path)?;
        // This also checks that the tensors tile the rest of the file exactly.
        let (header_len, metadata) =
            SafeTensors::read_metadata(&file).context("it is damaged, or not safetensors")?;
        let data_start = size_of::<u64>() + header_len;
        Ok(Self { context: context.clone(), dtype, file, data_start, metadata })
    }

    /// The tensor called `name`, which must have `shape`.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let info = self.metadata.info(name).with_context(|| format!("it has no tensor {name}"))?;
        ensure!(
            info.shape == shape,
            "{name} is {:?}, but the config implies {shape:?}",
            info.shape
        );
        let (start, end) = info.data_offsets;
        // The bytes need not be aligned in the file, so they get their type on the device.
        let bytes = Buffer::from_slice(&self.context, &self.file[self.data_start..][start..end])?;
        let stored = match info.dtype {
            Dtype::F32 => Tensor::from_buffer(&bytes.reinterpret::<f32>()?, shape)?,
            Dtype::F16 => Tensor::from_buffer(&bytes.reinterpret::<f16>()?, shape)?,
            other => bail!("{name} holds {other:?}, and only F32 and F16 are read"),
        };
        Ok(stored.cast(self.dtype)?)
    }
}
