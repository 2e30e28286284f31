"""Makers of random cases of the quantised operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dice import Array, Case, Dice

# A result that is rounded to levels may be the next one, after a near tie.
ONE_LEVEL = 1.0


def levels(d: Dice, dtype: Any, *shape: int) -> Array:
    # Without VNNI, ONNX Runtime's sums of two products saturate unless signed weights have 7 bits.
    low, count = (-64, 128) if dtype == np.int8 else (0, 256)
    return np.asarray(low + d.ints(count, *shape)).astype(dtype)


def scales(d: Dice, size: float, *shape: int) -> Array:
    return np.asarray(size * (1 + abs(d.floats(*shape))), np.float32)


def operand(d: Dice, dtype: Any, *shape: int) -> list[Array | None]:
    """Levels, their scale and their zero point."""
    return [levels(d, dtype, *shape), *result(d, dtype, 0.02)]


def result(d: Dice, dtype: Any, step: float) -> list[Array | None]:
    return [scales(d, step), levels(d, dtype)]


def weights(d: Dice, k: int, n: int) -> tuple[Array, Array, Array | None]:
    """With a scale for all columns or for each."""
    dtype, each = d.choice([np.int8, np.uint8]), d.choice([(), (n,)])
    return levels(d, dtype, k, n), scales(d, 0.002, *each), d.maybe(levels(d, dtype, *each))


def n_bits(d: Dice) -> Case:
    bits, block, k, n = d.choice([4, 8]), d.choice([16, 32, 128]), d.choice([96, 100, 384]), 13
    count = -(-k // block)
    zeros = [None, levels(d, np.uint8, n, -(-count * bits // 8))]
    zeros += [8 + d.floats(n, count)] if bits == 4 else []
    packed, steps = levels(d, np.uint8, n, count, block * bits // 8), scales(d, 0.005, n, count)
    inputs = [d.floats(2, d.choice([1, 7]), k), packed, steps, d.choice(zeros), None]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block}
    return Case(
        "MatMulNBits", [*inputs, d.maybe(d.floats(n))], attributes, constants=(5,), atol=1e-4
    )


def look_up(d: Dice) -> Case:
    # ONNX Runtime takes no odd count of 4-bit zero points here.
    bits, count = d.choice([(4, 2), (4, 4), (8, 1), (8, 3)])
    zeros = d.maybe(levels(d, np.uint8, 9, -(-count * bits // 8)))
    table = levels(d, np.uint8, 9, count * 4 * bits)
    inputs = [table, d.ints(9, 2, 3, dtype=np.int64), scales(d, 0.1, 9, count), zeros]
    return Case("GatherBlockQuantized", inputs, {"bits": bits, "block_size": 32}, constants=(0,))


def dynamic_matmul(d: Dice) -> Case:
    k = d.choice([7, 48, 200])
    (b, step, zero), bias = weights(d, k, 37), d.maybe(d.floats(37))
    a, a_step, a_zero = operand(d, np.uint8, 2, 5, k)
    floats = Case("DynamicQuantizeMatMul", [d.floats(2, d.choice([5, 60]), k), b, step, zero, bias])
    return d.choice(
        [floats, Case("MatMulIntegerToFloat", [a, b, a_step, step, a_zero, zero, bias])]
    )


def attention(d: Dice) -> Case:
    (x, x_step, x_zero), (w, step, zero) = operand(d, np.uint8, 2, 4, 16), weights(d, 16, 48)
    inputs = [x, w, d.floats(48), x_step, step, d.maybe(1 + d.ints(4, 2)), x_zero, zero]
    return Case("QAttention", inputs, {"num_heads": 2} | d.some(unidirectional=1), atol=1e-4)


def lstm(d: Dice) -> Case:
    sides = d.choice([1, 2])
    each = d.choice([(sides,), (sides, 16)])
    inputs: list[Array | None] = [d.floats(3, 2, 6), levels(d, np.int8, sides, 6, 16)]
    inputs += [levels(d, np.int8, sides, 4, 16), d.floats(sides, 32), None, None, None, None]
    inputs += 2 * [scales(d, 0.004, *each), np.zeros(each, np.int8)]
    attributes = {"hidden_size": 4, "direction": "forward" if sides == 1 else "bidirectional"}
    # ONNX Runtime rounds the input and the state to 8 bits, and vkiln does not.
    return Case("DynamicQuantizeLSTM", inputs, attributes, (0, 1, 2), atol=0.03)


def q_linear(d: Dice) -> Case:
    dtype = d.choice([np.uint8, np.int8])
    x, y, end = operand(d, dtype, 2, 3, 4, 6), operand(d, dtype, 2, 3, 4, 6), result(d, dtype, 0.03)
    pool = {"kernel_shape": [2, 2]} | d.some(strides=[2, 1], pads=[1, 0, 0, 1], channels_last=1)
    softmax = {"axis": d.choice([1, -1]), "opset": d.choice([11, 13])}
    cases = [
        Case(d.choice(["QLinearAdd", "QLinearMul"]), x + y + end),
        Case("QLinearSigmoid", x + result(d, dtype, 0.004)),
        Case("QLinearLeakyRelu", x + end, d.some(alpha=0.3)),
        Case(
            "QLinearSoftmax",
            [*x, np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)],
            softmax,
        ),
        Case("QLinearAveragePool", x + end, pool),
        Case("QLinearGlobalAveragePool", x + end, d.some(channels_last=1)),
        Case("QLinearConcat", end + x + y, {"axis": d.choice([0, -1])}),
        Case("QLinearWhere", [d.ints(2, 4, 1).astype(bool), *x, *y, *end]),
    ]
    case = d.choice(cases)
    case.atol, case.constants = ONE_LEVEL, (1, 2, 3, 4) if "Softmax" in case.op else ()
    return case


def gemm(d: Dice) -> Case:
    (b, step, _), transposes = weights(d, 24, 9), d.flip()
    inputs = [*operand(d, np.uint8, 5, 24), b.T if transposes else b, step]
    inputs += [levels(d, b.dtype, *step.shape), d.maybe(d.ints(9000, 9))]
    end, constants = d.choice([[], result(d, np.uint8, 0.1)]), d.choice([(), tuple(range(1, 9))])
    attributes = {"transB": int(transposes)} | d.some(alpha=0.5)
    return Case(
        "QGemm", inputs + end, attributes, constants=constants, atol=ONE_LEVEL if end else 1e-4
    )


def convolution(d: Dice) -> Case:
    groups, channels, filters = d.choice([(1, 3, 8), (1, 32, 40), (2, 4, 9), (6, 1, 1), (3, 16, 2)])
    x, each = operand(d, np.uint8, 2, groups * channels, 7, 6), d.choice([(), (groups * filters,)])
    w = levels(d, np.int8, groups * filters, channels, *d.choice([(1, 1), (3, 2)]))
    attributes = {"group": groups} | d.some(pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2])
    inputs = [*x, w, scales(d, 0.002, *each), np.zeros(each, np.int8), *result(d, np.uint8, 0.05)]
    inputs += [d.maybe(d.ints(9000, groups * filters))]
    sums = Case("ConvInteger", [x[0], w, x[2], levels(d, np.int8)], attributes, domain="")
    return d.choice([sums, Case("QLinearConv", inputs, attributes, atol=ONE_LEVEL, domain="")])


MAKERS: list[Callable[[Dice], Case]] = [look_up, attention, lstm, gemm]
MAKERS += 2 * [n_bits, dynamic_matmul, convolution] + 3 * [q_linear]
