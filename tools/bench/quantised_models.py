"""Adds cases to a folder that torch_models.py has filled: models as ONNX Runtime's quantisers
write them. Each expected output is ONNX Runtime's on the CPU."""

import argparse
import logging
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

Arrays = dict[str, NDArray[Any]]
# From a model's file and its inputs to another file.
Quantiser = Callable[[Path, Arrays, Path], None]


def in_4_bits(source: Path, _: Arrays, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def dynamically(source: Path, _: Arrays, target: Path) -> None:
    # Without VNNI, ONNX Runtime's sums of two products saturate unless the weights have 7 bits.
    quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True, reduce_range=True)


def decoder_dynamically(_: Path, inputs: Arrays, target: Path) -> None:
    """The quantiser takes only f32."""
    from torch_models import make_decoder, write_decoder

    with tempfile.TemporaryDirectory() as folder:
        write_decoder(make_decoder(), Path(folder, "floats.onnx"))
        dynamically(Path(folder, "floats.onnx"), inputs, target)


def with_own_weights(model: Any) -> Any:
    """The exporter shares equal biases, and the quantiser would skip the layers that have them."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        if node.op_type == "Identity" and node.input[0] in weights:
            copy = model.graph.initializer.add()
            copy.CopyFrom(weights[node.input[0]])
            copy.name = node.output[0]
            model.graph.node.remove(node)
    return model


def statically(form: str, source: Path, inputs: Arrays, target: Path) -> None:
    batches = iter([inputs])
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared.onnx")
        onnx.save(with_own_weights(onnx.load(source)), prepared)
        quantization.quantize_static(
            prepared,
            target,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )


# By case: the original case, its model's file and the quantiser.
CASES: dict[str, tuple[str, str, Quantiser]] = {
    "minilm-q4-1": ("minilm-1", "minilm", in_4_bits),
    "minilm-q8-1": ("minilm-1", "minilm", dynamically),
    "onnx-q4-decode": ("onnx-decode", "onnx-decode", in_4_bits),
    "onnx-q8-decode": ("onnx-decode", "onnx-decode", decoder_dynamically),
    "resnet50-qdq-1": ("resnet50-1", "resnet50", partial(statically, "QDQ")),
    "resnet50-qoperator-1": ("resnet50-1", "resnet50", partial(statically, "QOperator")),
}


def first_output(model: Path, inputs: Arrays) -> Any:
    """A decoder gets its tokens one by one, each with the caches of the step before."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(model, options)
    if "token" not in inputs:
        return session.run(None, inputs)[0]
    ports = session.get_inputs()[1:]
    dtype = np.float16 if "float16" in ports[0].type else np.float32
    caches = [np.zeros([*port.shape[:2], 0, port.shape[3]], dtype) for port in ports]
    for token in inputs["token"].reshape(-1, 1, 1):
        past = {port.name: cache for port, cache in zip(ports, caches, strict=True)}
        logits, *caches = session.run(None, {"token": token} | past)
    return logits


def add(folder: Path, case: str) -> None:
    logging.disable(logging.WARNING)
    original, source, quantiser = CASES[case]
    arrays = {path.suffixes[0][1:]: np.load(path) for path in folder.glob(f"{original}.*.npy")}
    del arrays["output"]
    quantiser(folder / f"{source}.onnx", arrays, folder / f"{case}.onnx")
    arrays["output"] = first_output(folder / f"{case}.onnx", arrays).astype(np.float32)
    for name, array in arrays.items():
        np.save(folder / f"{case}.{name}.npy", array)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    cases = [case for case, (_, source, _) in CASES.items() if (folder / f"{source}.onnx").exists()]
    if not cases:
        parser.error(f"{folder} has none of minilm, onnx-decode and resnet50")
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(len(cases), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(add, folder), cases))


if __name__ == "__main__":
    main()
