"""Writes a Llama with random weights and no tokenizer as a GGUF file, with NumPy alone."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ALIGNMENT = 32
CONTEXT = 8192
# A matrix repeats so many random blocks. The count is a prime, so that its rows differ.
DISTINCT_BLOCKS = 16_381


@dataclass(frozen=True)
class Llama:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int


@dataclass(frozen=True)
class Format:
    number: int
    block_len: int
    block_bytes: int
    # By their place in a block: the f16 scales that make a typical weight about 0.02.
    scales: dict[int, float]


FORMATS = {
    "F32": Format(0, 1, 4, {}),
    "F16": Format(1, 1, 2, {}),
    "Q4_0": Format(2, 32, 18, {0: 0.004}),
    "Q8_0": Format(8, 32, 34, {0: 0.0003}),
    "Q4_K": Format(12, 256, 144, {0: 0.0001, 2: 0.00075}),
    "Q6_K": Format(14, 256, 210, {208: 0.000015}),
}


def tensors(model: Llama, usual: str, finer: str) -> Iterator[tuple[str, str, list[int]]]:
    """Each one's name, type and sizes, innermost first."""
    width, kv_width = model.width, model.width // model.heads * model.kv_heads
    yield "token_embd", usual, [width, model.vocabulary]
    yield "output_norm", "F32", [width]
    yield "output", finer, [width, model.vocabulary]
    for layer in range(model.layers):
        # llama.cpp's "M" mixes: the first and last eighth, and every third layer between.
        inner = range(model.layers // 8, 7 * model.layers // 8)
        mixed = usual if layer in inner and (layer - inner.start) % 3 != 2 else finer
        parts = {
            "attn_norm": ("F32", [width]),
            "attn_q": (usual, [width, width]),
            "attn_k": (usual, [width, kv_width]),
            "attn_v": (mixed, [width, kv_width]),
            "attn_output": (usual, [width, width]),
            "ffn_norm": ("F32", [width]),
            "ffn_gate": (usual, [width, model.hidden]),
            "ffn_up": (usual, [width, model.hidden]),
            "ffn_down": (mixed, [model.hidden, width]),
        }
        yield from ((f"blk.{layer}.{name}", *part) for name, part in parts.items())


def pattern(kind: str, random: np.random.Generator) -> bytes:
    if kind == "F32":
        return struct.pack("<f", 1.0)
    if kind == "F16":
        return random.normal(0, 0.02, DISTINCT_BLOCKS).astype("<f2").tobytes()
    blocks = random.integers(256, size=(DISTINCT_BLOCKS, FORMATS[kind].block_bytes), dtype=np.uint8)
    for place, scale in FORMATS[kind].scales.items():
        # With either sign, so that no format's levels give the weights a mean.
        signs = np.resize([1, -1], DISTINCT_BLOCKS)
        blocks.view("<f2")[:, place // 2] = scale * signs
    return blocks.tobytes()


def text(string: str) -> bytes:
    return struct.pack("<Q", len(string)) + string.encode()


def write(path: Path, model: Llama, types: tuple[str, str], random: np.random.Generator) -> None:
    counts = {
        "context_length": CONTEXT,
        "block_count": model.layers,
        "embedding_length": model.width,
        "feed_forward_length": model.hidden,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "vocab_size": model.vocabulary,
    }
    metadata = [text(f"llama.{key}") + struct.pack("<II", 4, n) for key, n in counts.items()]
    metadata.append(text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5))
    for key, value in ("general.architecture", "llama"), ("tokenizer.ggml.model", "no_vocab"):
        metadata.append(text(key) + struct.pack("<I", 8) + text(value))
    infos, contents, offset = [], [], 0
    for name, kind, sizes in tensors(model, *types):
        form = FORMATS[kind]
        info = struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, form.number, offset)
        infos.append(text(f"{name}.weight") + info)
        contents.append((kind, math.prod(sizes) // form.block_len * form.block_bytes))
        offset += contents[-1][1] + -contents[-1][1] % ALIGNMENT
    with path.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, len(infos), len(metadata)))
        file.write(b"".join(metadata + infos))
        for kind, size in contents:
            file.write(bytes(-file.tell() % ALIGNMENT))
            repeated = pattern(kind, random)
            file.write((repeated * -(-size // len(repeated)))[:size])
