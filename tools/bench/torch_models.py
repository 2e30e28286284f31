"""The benchmarks' models, with random weights. As a program, it exports them into a folder.

Each case gets CASE.INPUT.npy for each input, and CASE.output.npy with PyTorch's result in f32.
"""

import argparse
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

from torch_decoder import Decoder
from torch_networks import Detector, Encoder, FirstOutput, vae_decoder

Inputs = dict[str, Tensor]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# For the older exporter, which many published models come from.
OPSET = 17
DECODER = "onnx-decode"
# The request of minilm-lengths whose result is checked has so many tokens.
CHECKED_LENGTH = 77


@dataclass(frozen=True)
class Model:
    """A module that returns one tensor, and the inputs of each case that runs it."""

    module: Callable[[], nn.Module]
    cases: dict[str, Callable[[], Inputs]]
    # Names for the axes that may change, in all inputs.
    dynamic_axes: dict[int, str] = field(default_factory=dict)
    old_exporter: bool = False

    def make(self, case: str) -> tuple[nn.Module, Inputs]:
        torch.manual_seed(0)
        return self.module().eval(), self.cases[case]()


def floats(name: str, *shape: int) -> Callable[[], Inputs]:
    return lambda: {name: torch.randn(shape)}


def images(batch: int, side: int = 224) -> Callable[[], Inputs]:
    return floats("image", batch, 3, side, side)


def tokens(batch: int, length: int, padding: int | None = None) -> Callable[[], Inputs]:
    """With a mask, if there is a `padding` for it to hide."""

    def inputs() -> Inputs:
        ids = torch.randint(1000, (batch, length))
        mask = (torch.arange(length) < length - (padding or 0)).long().repeat(batch, 1)
        return {"input_ids": ids} | ({} if padding is None else {"attention_mask": mask})

    return inputs


def bert() -> nn.Module:
    module = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    return FirstOutput(module, "input_ids", "attention_mask")


def llama() -> nn.Module:
    """Four layers of Llama 3.2 1B."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 2000}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    module = transformers.LlamaModel(
        transformers.LlamaConfig(num_hidden_layers=4, **sizes, **heads)
    )
    return FirstOutput(module, "input_ids", use_cache=False)


def lstm() -> nn.Module:
    return FirstOutput(nn.LSTM(256, 256, num_layers=2, bidirectional=True), "input")


def gpt2() -> nn.Module:
    return FirstOutput(
        transformers.GPT2Model(transformers.GPT2Config()), "input_ids", use_cache=False
    )


def whisper_encoder() -> nn.Module:
    return FirstOutput(
        transformers.WhisperModel(transformers.WhisperConfig()).encoder, "input_features"
    )


def segformer() -> nn.Module:
    module = transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(num_labels=150)
    )
    return FirstOutput(module, "pixel_values")


def from_timm(name: str) -> Callable[[], nn.Module]:
    return partial(timm.create_model, name)


# Those whose shapes are fixed, which have one case of their own name.
FIXED = {
    "vit-b-1": (from_timm("vit_base_patch16_224"), images(1)),
    "vit-b-32": (from_timm("vit_base_patch16_224"), images(32)),
    "bert-base-1": (bert, tokens(1, 128, padding=7)),
    "bert-base-16": (bert, tokens(16, 384, padding=7)),
    "llama-1024": (llama, tokens(1, 1024)),
    "efficientnet-b0-1": (from_timm("efficientnet_b0"), images(1)),
    "efficientnet-b0-32": (from_timm("efficientnet_b0"), images(32)),
    "detector-640": (Detector, images(1, 640)),
    "vae-decoder": (vae_decoder, floats("latent", 1, 4, 64, 64)),
    "convnext-t-8": (from_timm("convnext_tiny"), images(8)),
    "densenet121-8": (from_timm("densenet121"), images(8)),
    "mobilenet-v3-16": (from_timm("mobilenetv3_large_100"), images(16)),
    "segformer-b0-512": (segformer, images(1, 512)),
    "whisper-encoder": (whisper_encoder, floats("features", 1, 80, 3000)),
    "gpt2-512": (gpt2, tokens(1, 512)),
}
MODELS = {name: Model(module, {name: inputs}) for name, (module, inputs) in FIXED.items()} | {
    "lstm": Model(lstm, {"lstm": floats("sequence", 200, 1, 256)}, old_exporter=True),
    "minilm": Model(
        Encoder,
        {f"minilm-{batch}": tokens(batch, 128, padding=0) for batch in (64, 1)}
        | {"minilm-lengths": tokens(1, CHECKED_LENGTH, padding=0)},
        {0: "batch", 1: "tokens"},
        old_exporter=True,
    ),
    "resnet50": Model(
        torchvision.models.resnet50,
        {f"resnet50-{batch}": images(batch) for batch in (1, 64)},
        {0: "batch"},
        old_exporter=True,
    ),
}


def save(folder: Path, case: str, arrays: Inputs) -> None:
    for name, array in arrays.items():
        np.save(folder / f"{case}.{name}.npy", array.cpu().numpy())


def export_model(folder: Path, name: str) -> None:
    model = MODELS[name]
    for case in model.cases:
        module, inputs = model.make(case)
        output = module.to(DEVICE)(*(x.to(DEVICE) for x in inputs.values()))
        save(folder, case, inputs | {"output": output})
    module, inputs = model.make(next(iter(model.cases)))
    old = {
        "opset_version": OPSET,
        "dynamic_axes": dict.fromkeys([*inputs, "output"], model.dynamic_axes),
    }
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        str(folder / f"{name}.onnx"),
        input_names=list(inputs),
        output_names=["output"],
        dynamo=not model.old_exporter,
        verbose=False,
        **(old if model.old_exporter else {}),
    )


def make_decoder() -> Decoder:
    """In f32, with weights that f16 holds exactly."""
    torch.manual_seed(0)
    decoder: Decoder = Decoder().eval().half().float().to(DEVICE)
    return decoder


def write_decoder(decoder: Decoder, path: Path) -> None:
    cache = decoder.cache(5)
    past, present = (
        [f"{word}{index}" for index in range(len(cache))] for word in ("past", "present")
    )
    torch.onnx.export(
        decoder,
        (torch.zeros((1, 1), dtype=torch.long, device=DEVICE), *cache),
        str(path),
        input_names=["token", *past],
        output_names=["output", *present],
        dynamic_axes={name: {2: "past"} for name in past},
        opset_version=OPSET,
        dynamo=False,
    )


def export_decoder(folder: Path) -> None:
    """Its weights are f16, as those of published decoders are."""
    decoder, ids = make_decoder(), torch.randint(1000, (1, 128), device=DEVICE)
    save(folder, DECODER, {"token": ids, "output": decoder.last_logits(ids)})
    write_decoder(decoder.half(), folder / f"{DECODER}.onnx")


def export(folder: Path, name: str) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        export_decoder(folder) if name == DECODER else export_model(folder, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("filter", nargs="?", default="", help="comma-separated parts of names")
    arguments = parser.parse_args()
    parts = arguments.filter.split(",")
    names = [name for name in [*MODELS, DECODER] if any(part in name for part in parts)]
    if not names:
        parser.error(f"no model matches; there are {', '.join([*MODELS, DECODER])}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(len(names), os.cpu_count() or 1), context) as pool:
        list(pool.map(partial(export, arguments.folder), names))


if __name__ == "__main__":
    main()
