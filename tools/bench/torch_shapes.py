"""What each described shape computes in PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional, grad

from shapes import Shape

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# An operation and its inputs.
Call = tuple[Callable[..., Tensor], list[Tensor]]


def random(shape: Shape, *sizes: int, low: float = -1) -> Tensor:
    return torch.empty(sizes, dtype=DTYPES[shape.dtype], device="cuda").uniform_(low, 1)


def matmul(shape: Shape) -> Call:
    batch, m, k, n = shape.sizes

    def side(letter: str, rows: int, columns: int) -> Tensor:
        if letter == "t":
            return random(shape, batch, columns, rows).mT.squeeze(0)
        return random(shape, batch, rows, columns).squeeze(0)

    return torch.matmul, [side(shape.form[0], m, k), side(shape.form[1], k, n)]


def attention(shape: Shape) -> Call:
    batch, heads, key_heads, queries, keys, width = shape.sizes
    operation = partial(
        functional.scaled_dot_product_attention,
        is_causal=shape.form == "causal",
        enable_gqa=heads != key_heads,
    )
    others = [random(shape, batch, key_heads, keys, width) for _ in range(2)]
    return operation, [random(shape, batch, heads, queries, width), *others]


def add(shape: Shape) -> Call:
    rows, columns = shape.sizes
    left = (rows, 1) if shape.form == "outer" else shape.sizes
    right = (rows, 1) if shape.form == "column" else (1, columns)
    return torch.add, [random(shape, *left), random(shape, *right)]


def transpose(shape: Shape) -> Call:
    return lambda x: x.mT.contiguous(), [random(shape, *shape.sizes)]


def along(shape: Shape) -> Call:
    axis = int(shape.form == "rows")
    x = random(shape, *shape.sizes, low=0 if shape.operator.endswith("sum") else -1)
    if shape.operator == "layer-norm":
        return partial(functional.layer_norm, normalized_shape=shape.sizes[1:]), [x]
    return partial(getattr(torch, shape.operator), dim=axis), [x]


def conv(shape: Shape) -> Call:
    batch, channels, side, filters, taps, stride = shape.sizes
    groups = channels if shape.operator == "depthwise" else 1
    options = {"stride": stride, "padding": taps // 2, "groups": groups}
    order = torch.channels_last if shape.form == "nhwc" else torch.contiguous_format
    image = random(shape, batch, channels, side, side).to(memory_format=order)
    weights = random(shape, filters, channels // groups, taps, taps).to(memory_format=order)
    if shape.operator in ("conv", "depthwise"):
        return partial(functional.conv2d, **options), [image, weights]
    features = functional.conv2d(image, weights, **options).uniform_(-1, 1)
    if shape.operator == "conv-data":
        return partial(grad.conv2d_input, image.shape, **options), [weights, features]
    return lambda x, y: grad.conv2d_weight(x, weights.shape, y, **options), [image, features]


OPERATORS: dict[str, Callable[[Shape], Call]] = {
    "matmul": matmul,
    "attention": attention,
    "add": add,
    "transpose": transpose,
    **dict.fromkeys(("softmax", "layer-norm", "sum", "cumsum"), along),
    **dict.fromkeys(("conv", "conv-data", "conv-weights", "depthwise"), conv),
}
