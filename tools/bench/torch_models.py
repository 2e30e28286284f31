"""The benchmark's models with random weights. As a program, it exports them into a folder."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

TOKENS = 128
OPSET = 17


@dataclass(frozen=True)
class Model:
    """A module that returns one tensor, and its named inputs for a batch size."""

    module: nn.Module
    inputs: Callable[[int], dict[str, Tensor]]
    dynamic_axes: dict[int, str]


class Encoder(nn.Module):  # type: ignore[misc]  # PyTorch is not installed where mypy runs.
    """all-MiniLM-L6-v2's BERT, from tokens to their last hidden states."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = {"hidden_size": 384, "intermediate_size": 1536}
        config = BertConfig(num_hidden_layers=6, num_attention_heads=12, **sizes)
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        # A mask of four axes is used as it is. From one of two, the library would ask the device
        # whether any token is hidden, which a CUDA graph cannot hold.
        dtype = self.bert.dtype
        mask = (1 - attention_mask[:, None, None, :].to(dtype)) * torch.finfo(dtype).min
        return self.bert.encoder(self.bert.embeddings(input_ids), attention_mask=mask)[0]


def minilm() -> Model:
    def inputs(batch: int) -> dict[str, Tensor]:
        ids = torch.randint(1000, (batch, TOKENS))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    return Model(Encoder().eval(), inputs, {0: "batch", 1: "tokens"})


def resnet50() -> Model:
    import torchvision

    def inputs(batch: int) -> dict[str, Tensor]:
        return {"image": torch.empty(batch, 3, 224, 224).uniform_(-1, 1)}

    return Model(torchvision.models.resnet50().eval(), inputs, {0: "batch"})


MODELS = {"minilm": minilm, "resnet50": resnet50}


def export(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MODELS.items():
        model = make()
        inputs = model.inputs(2)
        torch.onnx.export(
            model.module,
            tuple(inputs.values()),
            str(folder / f"{name}.onnx"),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=dict.fromkeys([*inputs, "output"], model.dynamic_axes),
            opset_version=OPSET,
            dynamo=False,
        )


if __name__ == "__main__":
    match sys.argv:
        case [_, folder]:
            export(Path(folder))
        case _:
            sys.exit("usage: torch_models.py DIR")
