"""Writes seeded random cases of ONNX Runtime's own operators, for `vkiln check`."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import quantised_operators
from dice import Array, Case, Dice


def gelu(d: Dice) -> Case:
    x, bias = 3 * d.floats(2, 3, 8), d.floats(8)
    quick = Case("QuickGelu", [x], d.some(alpha=0.7))
    fast = Case("FastGelu", [x, d.maybe(bias)])
    return d.choice([Case("Gelu", [x]), Case("BiasGelu", [x, bias]), fast, quick])


def matmul(d: Dice) -> Case:
    attributes = d.some(alpha=0.3, transA=1, transB=1, transBatchA=1, transBatchB=1)
    return Case("FusedMatMul", [d.floats(3, 3, 3, 3), d.floats(3, 3, 3, 3)], attributes)


def gemm(d: Dice) -> Case:
    activations: list[dict[str, Any]] = [
        {"activation": d.choice(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"])},
        {"activation": d.choice(["LeakyRelu", "Elu", "ThresholdedRelu"]), "activation_alpha": 0.4},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.2},
    ]
    attributes = d.choice(activations) | d.some(alpha=0.5, beta=2.0, transA=1, transB=1)
    return Case("FusedGemm", [d.floats(4, 4), d.floats(4, 4), d.maybe(d.floats(4))], attributes)


def conv(d: Dice) -> Case:
    activations: list[dict[str, Any]] = [
        {"activation": d.choice(["Relu", "Tanh", "Sigmoid"])},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": d.choice(["Clip", "HardSigmoid"]), "activation_params": [0.2, 0.7]},
    ]
    x, weights, residual = d.floats(2, 4, 5, 5), d.floats(6, 2, 3, 3), d.floats(2, 6, 3, 3)
    attributes = d.choice(activations) | {"group": 2, "pads": [1] * 4, "strides": [2, 2]}
    return Case("FusedConv", [x, weights, d.maybe(d.floats(6)), d.maybe(residual)], attributes)


def norm(d: Dice) -> Case:
    x, skip = d.floats(2, 3, 8), d.floats(*d.choice([(2, 3, 8), (1, 3, 8), (3, 8)]))
    gamma, beta, bias = d.floats(8), d.maybe(d.floats(8)), d.maybe(d.floats(8))
    epsilon, outputs = {"epsilon": d.choice([1e-12, 0.1])}, d.choice([(0,), (0, 3)])
    with_statistics = d.choice([outputs, (0, 1, 2, 3)])
    cases = [
        Case("SkipLayerNormalization", [x, skip, gamma, beta, bias], epsilon, with_statistics),
        Case("SkipSimplifiedLayerNormalization", [x, skip, gamma, bias], epsilon, outputs),
        Case("SimplifiedLayerNormalization", [x, d.floats(3, 8)], epsilon | {"axis": 1}, domain=""),
    ]
    return d.choice(cases)


def embedding(d: Dice) -> Case:
    segments = d.maybe(d.ints(2, 2, 5))
    tables = [d.floats(9, 8), d.floats(7, 8), None if segments is None else d.floats(2, 8)]
    mask, positions = d.maybe(d.ints(2, 2, 5)), d.maybe(d.ints(7, d.randint(1, 2), 5))
    inputs = [d.ints(9, 2, 5), segments, *tables, d.floats(8), d.floats(8), mask, positions]
    return Case("EmbedLayerNormalization", inputs, d.some(epsilon=0.1), (0, 1, 2))


def rotary(d: Dice) -> Case:
    x = d.floats(*d.choice([(2, 3, 16), (2, 2, 3, 8)]))
    ids = d.ints(6, *d.choice([(1,), (2, 3)]), dtype=np.int64)
    sizes = d.choice([{}, {"num_heads": 2}, {"num_heads": 2, "rotary_embedding_dim": 4}])
    tables = d.floats(2, 9, sizes.get("rotary_embedding_dim", 8) // 2)
    return Case("RotaryEmbedding", [x, ids, *tables], sizes | d.some(interleaved=1))


def masks(d: Dice, queries: int, keys: int, *more: Array) -> list[Array | None]:
    """A padding mask and an attention bias, for 2 sequences of 2 heads. No row is fully masked."""
    flags = d.ints(2, 2, queries, keys)
    flags[..., 0] = 1
    padding = d.choice([None, 1 + d.ints(keys, 2), flags[:, 0], flags, *more])
    return [padding, d.maybe(d.floats(d.randint(1, 2), d.randint(1, 2), queries, keys))]


def attention_options(d: Dice) -> dict[str, Any]:
    return {"num_heads": 2} | d.some(scale=0.2, unidirectional=1, mask_filter_value=-2.0)


def attention(d: Dice) -> Case:
    tokens, past, attributes = d.choice([1, 4]), d.choice([0, 3]), attention_options(d)
    keys, columns = past + tokens, 48
    if not past and d.flip():
        attributes["qkv_hidden_sizes"], columns = [16, 16, 8], 40
    bounds = np.array([keys, keys, 0, 0 if "unidirectional" in attributes else keys // 2], np.int32)
    padding, bias = masks(d, tokens, keys, bounds)
    cache = d.floats(2, 2, 2, past, 8) if past else None
    inputs = [d.floats(2, tokens, 6), 0.4 * d.floats(6, columns), d.floats(columns), padding]
    inputs += [cache] if past else [None, bias]
    return Case("Attention", inputs, attributes, (0, 1) if past else (0,))


def multi_head(d: Dice) -> Case:
    tokens, attributes = d.choice([1, 4]), attention_options(d)
    kind = d.choice(["self", "past", "cross", "cached"])
    new, past = 5 if kind in ("cross", "cached") else tokens, 3 if kind == "past" else 0
    if 1 < tokens != new:
        # Its providers disagree on where the diagonal then lies.
        attributes.pop("unidirectional", None)
    k, v = d.floats(2, 2, 2, new, 8) if kind == "cached" else d.floats(2, 2, new, 16)
    inputs = [d.floats(2, tokens, 16), k, v, d.maybe(d.floats(48)), *masks(d, tokens, past + new)]
    inputs += list(d.floats(2, 2, 2, past, 8)) if past else []
    return Case("MultiHeadAttention", inputs, attributes, (0,) if kind == "cached" else (0, 1, 2))


def grouped(d: Dice) -> Case:
    batch, tokens, past = d.choice([(2, 5, 0), (2, 1, 6), (1, 3, 5), (1, 1, 9)])
    total, capacity = past + tokens, d.choice([past, 12])
    lengths = np.array([total, d.randint(1, total)][:batch])
    attributes = {"num_heads": 4, "kv_num_heads": 2} | d.some(scale=0.3, softcap=1.5)
    # ONNX Runtime's own kernels disagree on where the window of a padding token lies.
    if tokens <= lengths.min() and d.flip():
        attributes["local_window_size"] = 3
    else:
        attributes |= d.some(causal=0)
    filled, bias = lengths, d.maybe(d.floats(1, d.choice([1, 4]), tokens, total))
    if "local_window_size" in attributes and d.flip():
        attributes["sliding_window_cache"], capacity, bias = 1, d.choice([3, 4]), None
        filled = lengths - (capacity - 2) * -(-np.maximum(lengths - capacity, 0) // (capacity - 2))
    qkv = d.floats(batch, tokens, 128)
    inputs: list[Array | None] = [qkv, None, None] if d.flip() else [*np.split(qkv, [64, 96], 2)]
    inputs += [*d.floats(2, batch, 2, capacity, 16), (lengths - 1).astype(np.int32)]
    inputs += [np.array(total, np.int32), None, None, None, bias]
    slides = "sliding_window_cache" in attributes
    if d.flip():
        attributes |= {"do_rotary": 1} | d.some(rotary_interleaved=1)
        inputs[7:10] = [*d.floats(2, 12, 8), d.maybe(d.ints(6, batch, tokens, dtype=np.int64))]
    rows = capacity if slides else max(capacity, total)
    specified = (np.arange(rows) < filled[:, None])[:, None, :, None]
    return Case("GroupQueryAttention", inputs, attributes, (0, 1, 2), specified)


MAKERS: list[Callable[[Dice], Case]] = [gelu, matmul, gemm, conv, norm, embedding, rotary]
MAKERS += 2 * [attention, multi_head, grouped] + quantised_operators.MAKERS


def build(case: Case, d: Dice) -> tuple[Any, dict[str, Array]]:
    """The model and its inputs. Some of the node's are constants, and shapes may be undeclared."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(case.inputs)]
    given = {n: array for n, array in zip(names, case.inputs, strict=True) if array is not None}
    inputs = {name: array for name, array in given.items() if name == "x0" or d.random() < 0.7}
    inputs = {name: array for name, array in inputs.items() if int(name[1:]) not in case.constants}
    constants = {name: array for name, array in given.items() if name not in inputs}
    results = [f"y{i}" if i in case.outputs else "" for i in range(max(case.outputs) + 1)]
    nodes = [helper.make_node(case.op, names, results, domain=case.domain, **case.attributes)]
    outputs = [name for name in results if name]
    if case.specified is not None:
        constants |= {"specified": case.specified, "zero": np.zeros((), np.float32)}
        nodes += [
            helper.make_node("Where", ["specified", y, "zero"], [y + "z"]) for y in outputs[1:]
        ]
        outputs[1:] = [name + "z" for name in outputs[1:]]
    # ONNX Runtime needs the sizes of embedding tables.
    known = "sizes" if case.op.startswith("Embed") else d.choice(["nothing", "ranks", "sizes"])
    ports = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            {"ranks": [None] * x.ndim, "sizes": x.shape}.get(known),
        )
        for name, x in inputs.items()
    ]
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, case.op, ports, declared, initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), inputs


def write(folder: Path, seed: int) -> None:
    d = Dice(seed)
    case = MAKERS[seed % len(MAKERS)](d)
    model, inputs = build(case, d)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    outputs = session.run(None, inputs)
    data = folder / f"{case.op}-{seed}" / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(model, data.parent / "model.onnx")
    (data.parent / "data.json").write_text(json.dumps({"rtol": 1e-4, "atol": case.atol}))
    for kind, arrays in ("input", inputs.values()), ("output", outputs):
        for index, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{index}.pb")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int, default=800)
    arguments = parser.parse_args()
    # It warns of the shapes that it infers from undeclared ones.
    onnxruntime.set_default_logger_severity(3)
    for number in range(arguments.cases):
        write(arguments.folder, number)
