"""The benchmarks' networks that no library has, and wrappers that return one tensor."""

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int, side: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):  # type: ignore[misc]  # PyTorch is not installed where mypy runs.
    """Half of the channels go through residual blocks, and every step's result is concatenated."""

    def __init__(self, inputs: int, outputs: int, blocks: int) -> None:
        super().__init__()
        half = outputs // 2
        self.split, self.join = conv(inputs, outputs), conv((2 + blocks) * half, outputs)
        pairs = (nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(blocks))
        self.blocks = nn.ModuleList(pairs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, dim=1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.join(torch.cat(parts, dim=1))


class Detector(nn.Module):  # type: ignore[misc]
    """A detector of YOLOv8s's size: four stages, a top-down neck and three heads."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(3, 32, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv(width // 2, width, 3, 2), CrossStage(width, width, blocks))
            for width, blocks in ((64, 1), (128, 2), (256, 2), (512, 1))
        )
        self.neck = nn.ModuleList([CrossStage(768, 256, 1), CrossStage(384, 128, 1)])
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width, 128, 3), conv(128, 128, 3), nn.Conv2d(128, 84, 1))
            for width in (128, 256, 512)
        )

    def forward(self, image: Tensor) -> Tensor:
        features = [self.stem(image)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        levels = [features.pop()]
        for stage in self.neck:
            coarse = nn.functional.interpolate(levels[0], scale_factor=2.0)
            levels.insert(0, stage(torch.cat([coarse, features.pop()], dim=1)))
        boxes = [head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)]
        return torch.cat(boxes, dim=2)


def norm_and_conv(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)]


class ResidualBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.layers = nn.Sequential(
            *norm_and_conv(inputs, outputs), *norm_and_conv(outputs, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.layers(x)


def vae_decoder() -> nn.Module:
    """The convolutions of Stable Diffusion's, which make a picture from a latent."""
    layers = [nn.Conv2d(4, 512, 3, padding=1)]
    for inputs, outputs in (512, 512), (512, 512), (512, 256), (256, 128):
        layers += [ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)]
        if outputs > 128:
            layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(outputs, outputs, 3, padding=1)]
    return nn.Sequential(*layers, *norm_and_conv(128, 3))


class FirstOutput(nn.Module):  # type: ignore[misc]
    """Calls `module` with its inputs under `names`, and with `options`."""

    def __init__(self, module: nn.Module, *names: str, **options: object) -> None:
        super().__init__()
        self.module, self.names, self.options = module, names, options

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.module(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


class Encoder(nn.Module):  # type: ignore[misc]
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
