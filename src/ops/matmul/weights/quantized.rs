//! The ways into and out of quantised weights.

use super::{NAME, PackedWeights, Packing};
use crate::ops::check_float;
use crate::ops::quantized::Quantized;
use crate::{AffineBlocks, Context, DType, Error, GgufType, Quantization, Result, Tensor};

/// Quantised weights. They multiply an input of any float type, and never exist as floats.
impl PackedWeights {
    pub(in crate::ops) fn of_blocks(blocks: Quantized) -> Self {
        Self {
            stored: blocks.lines.clone(),
            shape: blocks.shape(),
            packing: Packing::Quantized(blocks),
        }
    }

    pub(in crate::ops) fn blocks(&self) -> Option<&Quantized> {
        if let Packing::Quantized(blocks) = &self.packing { Some(blocks) } else { None }
    }

    /// Repacks a tensor of a GGUF file, without loss. `shape` is `[K, N]`, as the file states it: the
    /// `bytes` are N rows of K weights.
    pub fn from_gguf(
        context: &Context,
        kind: GgufType,
        bytes: &[u8],
        shape: [usize; 2],
    ) -> Result<Self> {
        Quantized::from_gguf(context, kind, bytes, shape).map(Self::of_blocks)
    }

    /// Repacks affine blocks, such as those of ONNX Runtime's `MatMulNBits`, without loss. Each of their
    /// rows has `k` levels.
    pub fn from_affine(blocks: &AffineBlocks, how: Quantization, k: usize) -> Result<Self> {
        Quantized::from_affine(blocks, how, k).map(Self::of_blocks)
    }

    /// What [`from_affine`](Self::from_affine) was given, if `how` and the type of the `levels` are the
    /// same. Scales and zero points come in `f32`.
    pub fn to_affine(&self, how: Quantization, levels: DType) -> Result<AffineBlocks> {
        self.only_blocks()?.to_affine(how, levels)
    }

    /// Quantises a matrix of floats, `[K, N]`. Its scales are `f16` if it is, and otherwise `f32`.
    ///
    /// ```
    /// use vkiln::{Epilogue, PackedWeights, Quantization, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let weights = PackedWeights::quantize(&Tensor::full(&context, [64, 2], 0.5f32)?, Quantization::new(4, 32))?;
    /// let x = Tensor::full(&context, [64], 1.0f32)?;
    /// assert_eq!(x.matmul_weights(&weights, Epilogue::new())?.to_vec::<f32>()?, [32.0; 2]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn quantize(matrix: &Tensor, how: Quantization) -> Result<Self> {
        Self::check_matrix(matrix)?;
        Quantized::quantize(&matrix.t()?, how).map(Self::of_blocks)
    }

    /// The transpose of quantised weights, which shares their memory. Its blocks run along N, so it is
    /// multiplied by the GEMM even for a single row.
    pub fn t(&self) -> Result<Self> {
        let mut blocks = self.only_blocks()?.clone();
        blocks.is_transposed ^= true;
        Ok(Self::of_blocks(blocks))
    }

    /// The columns at the `indices`, as floats of `dtype`: an embedding look-up. The result has their shape,
    /// and then K. Indices are as for [`Tensor::gather`].
    pub fn columns(&self, indices: &Tensor, dtype: DType) -> Result<Tensor> {
        if !dtype.is_float() {
            return Err(Error::invalid(NAME, format!("columns are floats, and not {dtype}")));
        }
        let matrix = match &self.packing {
            Packing::Quantized(blocks) if !blocks.is_transposed => {
                let picked = blocks.lines.gather(0, &indices.reshape([indices.len()])?)?;
                let shape = [indices.shape(), &self.shape[..1]].concat();
                return blocks.with_lines(picked).dequantize(dtype)?.reshape(shape);
            }
            Packing::Plain => self.stored.clone(),
            _ => self.to_tensor()?,
        };
        matrix.t()?.gather(0, indices)?.cast(dtype)
    }

    /// The bytes that they take on the device.
    pub fn bytes(&self) -> u64 {
        self.stored.span().len
    }

    fn only_blocks(&self) -> Result<&Quantized> {
        self.blocks().ok_or_else(|| Error::invalid(NAME, format!("{self:?} are not quantised")))
    }

    pub(super) fn check_matrix(matrix: &Tensor) -> Result<[usize; 2]> {
        check_float(NAME, matrix)?;
        matrix.shape().try_into().map_err(|_| {
            Error::invalid(
                NAME,
                format!("the weights have to be a matrix, and are {:?}", matrix.shape()),
            )
        })
    }
}
