"""One step of a decoder with SmolLM2-135M's sizes, whose KV cache is an input and an output."""

import torch
from torch import Tensor, nn

LAYERS, WIDTH, FEED_FORWARD, VOCABULARY = 30, 576, 1536, 49152
HEADS, KV_HEADS, HEAD_DIM, POSITIONS = 9, 3, 64, 4096


class RmsNorm(nn.Module):  # type: ignore[misc]  # PyTorch is not installed where mypy runs.
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(
            x.dtype
        ) * self.gain


def by_heads(x: Tensor, heads: int) -> Tensor:
    return x.view(1, 1, heads, HEAD_DIM).transpose(1, 2)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = HEAD_DIM // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


def repeated(cache: Tensor) -> Tensor:
    copies = cache[:, :, None].expand(1, KV_HEADS, HEADS // KV_HEADS, -1, HEAD_DIM)
    return copies.reshape(1, HEADS, -1, HEAD_DIM)


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList([RmsNorm(), RmsNorm()])
        columns = [
            WIDTH,
            KV_HEADS * HEAD_DIM,
            KV_HEADS * HEAD_DIM,
            WIDTH,
            FEED_FORWARD,
            FEED_FORWARD,
        ]
        self.q, self.k, self.v, self.o, self.gate, self.up = (
            nn.Linear(WIDTH, n, bias=False) for n in columns
        )
        self.down = nn.Linear(FEED_FORWARD, WIDTH, bias=False)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, *angles: Tensor) -> list[Tensor]:
        h = self.norms[0](x)
        keys = torch.cat([keys, rotated(by_heads(self.k(h), KV_HEADS), *angles)], 2)
        values = torch.cat([values, by_heads(self.v(h), KV_HEADS)], 2)
        scores = rotated(by_heads(self.q(h), HEADS), *angles) @ repeated(keys).transpose(2, 3)
        attended = (scores * HEAD_DIM**-0.5).softmax(-1) @ repeated(values)
        x = x + self.o(attended.transpose(1, 2).reshape(1, 1, WIDTH))
        h = self.norms[1](x)
        return [x + self.down(nn.functional.silu(self.gate(h)) * self.up(h)), keys, values]


class Decoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(VOCABULARY, WIDTH), RmsNorm()
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.angles = nn.Parameter(torch.rand(2, POSITIONS, HEAD_DIM))

    def forward(self, token: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x, position, present = self.embed(token), past[0].shape[2], []
        cos, sin = self.angles[0, position], self.angles[1, position]
        for layer, keys, values in zip(self.layers, past[::2], past[1::2], strict=True):
            x, *caches = layer(x, keys, values, cos, sin)
            present += caches
        return self.head(self.norm(x)), *present

    def cache(self, length: int) -> list[Tensor]:
        return [self.angles.new_zeros(1, KV_HEADS, length, HEAD_DIM) for _ in range(2 * LAYERS)]

    def last_logits(self, tokens: Tensor) -> Tensor:
        """Those of the last of `tokens`, which are fed one by one."""
        cache = self.cache(0)
        for token in tokens.split(1, dim=1):
            logits, *cache = self(token, *cache)
        return logits
