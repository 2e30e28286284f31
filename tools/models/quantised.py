"""Models as ONNX Runtime's quantisers write them."""

import logging
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import sources
from sources import cached
from stepping import Arrays

KOKORO_PITCH = "/encoder/F0_proj/Conv_output_0"
CNN = """<ir_version: 9, opset_import: ["" : 17]>
cnn (float[batch, 3, 32, 32] images) => (float[batch, 10] logits) {
    c1 = Conv<pads = [1, 1, 1, 1]>(images, w1, b1)
    r1 = Relu(c1)
    p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
    c2 = Conv<pads = [1, 1, 1, 1], group = 32>(p1, w2, b2)
    gate = Sigmoid(c2)
    s2 = Mul(c2, gate)
    c3 = Conv(s2, w3, b3)
    sum = Add(c3, p1)
    both = Concat<axis = 1>(sum, p1)
    c4 = Conv<strides = [2, 2]>(both, w4, b4)
    r4 = LeakyRelu(c4)
    mean = GlobalAveragePool(r4)
    flat = Flatten(mean)
    logits = Gemm<transB = 1>(flat, w5, b5)
}"""
CNN_WEIGHTS = [(32, 3, 3, 3), (32, 1, 3, 3), (32, 32, 1, 1), (48, 64, 3, 3), (10, 48)]


def in_4_bits(name: str, source: Callable[[], Path], form: str, symmetric: bool) -> Path:
    """With matmuls' weights and embedding tables in blocks of 32."""

    def make(folder: Path) -> Path:
        import onnx
        from onnxruntime import quantization
        from onnxruntime.quantization import matmul_nbits_quantizer as n_bits

        logging.disable(logging.INFO)
        config = n_bits.DefaultWeightOnlyQuantConfig(
            block_size=32,
            is_symmetric=symmetric,
            quant_format=quantization.QuantFormat[form],
            op_types_to_quantize=("MatMul",) if form == "QDQ" else ("MatMul", "Gather"),
        )
        # For int4 the quantiser would raise the opset, and leave the nodes as they are.
        model = onnx.version_converter.convert_version(onnx.load(source()), 21)
        quantiser = n_bits.MatMulNBitsQuantizer(model, algo_config=config)
        quantiser.process()
        quantiser.model.save_model_to_file(str(folder / "model.onnx"))
        return folder / "model.onnx"

    return cached(name, ["onnx", "onnx-ir"], make)


def minilm_in_4_bits() -> Path:
    return in_4_bits("minilm-q4", sources.minilm, "QOperator", symmetric=False)


def minilm_in_int4() -> Path:
    return in_4_bits("minilm-q4-qdq", sources.minilm, "QDQ", symmetric=True)


def smollm_in_4_bits() -> Path:
    return in_4_bits("smollm2-q4", sources.smollm, "QOperator", symmetric=True)


def fused_minilm_in_8_bits() -> Path:
    """Quantised after fusion, for QAttention, and optimised again, for DynamicQuantizeMatMul."""

    def make(folder: Path) -> Path:
        from onnx import TensorProto
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(
            sources.fused_minilm(),
            folder / "quantised.onnx",
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )
        return sources.extended(folder / "quantised.onnx", folder)

    return cached("minilm-q8-fused", ["onnx", "sympy"], make)


def images(seed: int = 0) -> list[Arrays]:
    return [{"images": np.random.default_rng(seed).standard_normal((2, 3, 32, 32), np.float32)}]


def cnn(form: str) -> Path:
    """A small network with random weights, calibrated on random images."""

    def make(folder: Path) -> Path:
        import onnx
        from onnxruntime import quantization

        model, random = onnx.parser.parse_model(CNN), np.random.default_rng(0)
        for layer, shape in enumerate(CNN_WEIGHTS, 1):
            size = np.prod(shape[1:]) ** -0.5
            for name, part in ("w", shape), ("b", shape[:1]):
                array = (size * random.standard_normal(part)).astype(np.float32)
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(array, f"{name}{layer}")
                )
        onnx.save(model, folder / "floats.onnx")
        batches = (images(seed)[0] for seed in range(1, 9))
        reader: Any = SimpleNamespace(get_next=lambda: next(batches, None))
        quantization.quantize_static(
            folder / "floats.onnx",
            folder / "model.onnx",
            reader,
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
        return folder / "model.onnx"

    return cached(f"cnn-{form.lower()}", ["onnx"], make)


def kokoro_pitch() -> Path:
    """The quantised Kokoro up to the pitch that it predicts. Later phases magnify any rounding."""

    def make(folder: Path) -> Path:
        whole = hf_hub_download(sources.KOKORO, "onnx/model_quantized.onnx")
        return sources.cut_at(whole, KOKORO_PITCH, folder)

    return cached("kokoro-quantised-pitch", ["onnx"], make)
