"""The models: where each comes from, what it is fed, and how close it has to come."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class UnavailableError(Exception):
    """A model needs a package that is not installed."""


@dataclass(frozen=True)
class Model:
    fetch: Callable[[], Path]
    batches: Callable[[], list[Arrays]]
    # The greatest relative L2 error in f32.
    max_error: float
    # The least cosine with --fp16, if the model is run that way too.
    min_cosine: float | None = None


def fetch_minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def padded_sentences(lengths: list[int]) -> Arrays:
    """Random words between BERT's marks, padded to the longest."""
    start, end, words = 101, 102, (2000, 29000)
    random = np.random.default_rng(lengths)
    ids = np.zeros((len(lengths), max(lengths)), np.int64)
    for row, length in zip(ids, lengths, strict=True):
        row[:length] = [start, *random.integers(*words, size=length - 2), end]
    mask = (ids != 0).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def sentences() -> list[Arrays]:
    return [padded_sentences(lengths) for lengths in ([7], [16, 3, 11], [5, 33])]


def fetch_voice() -> Path:
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", name))


def phonemes() -> list[Arrays]:
    """The word "hi" in Piper's numbers, which is short enough for a software device."""
    ids = np.array([[1, 0, 20, 0, 120, 0, 14, 0, 74, 0, 2]], np.int64)
    noise, length, duration_noise = 0, 1, 0
    scales = np.array([noise, length, duration_noise], np.float32)
    return [{"input": ids, "input_lengths": np.array([ids.size], np.int64), "scales": scales}]


def export_resnet() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "vkiln-models" / "resnet50.onnx"
    if path.exists():
        return path
    missing = [name for name in ("torch", "timm", "onnx") if not importlib.util.find_spec(name)]
    if missing:
        raise UnavailableError(f"exporting it needs `pip install {' '.join(missing)}`")
    import timm
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    torch.onnx.export(
        timm.create_model("resnet50.a1_in1k", pretrained=True).eval(),
        (torch.zeros(1, 3, 224, 224),),
        str(partial),
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
    )
    return partial.replace(path)


def images() -> list[Arrays]:
    return [{"images": np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)}]


MODELS = {
    "minilm": Model(fetch_minilm, sentences, max_error=1e-4, min_cosine=0.999),
    "voice": Model(fetch_voice, phonemes, max_error=1e-3),
    "resnet50": Model(export_resnet, images, max_error=1e-4, min_cosine=0.999),
}
