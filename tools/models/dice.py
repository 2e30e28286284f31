"""What the makers of random operator cases share."""

from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Case:
    op: str
    inputs: list[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    # The numbers of the outputs that are asked for.
    outputs: tuple[int, ...] = (0,)
    # Where the outputs after the first are specified, if not everywhere.
    specified: Array | None = None
    # The inputs that have to be constants, and the absolute tolerance.
    constants: tuple[int, ...] = ()
    atol: float = 2e-5
    domain: str = "com.microsoft"


class Dice(Random):
    def floats(self, *shape: int) -> Array:
        return np.random.default_rng(self.getrandbits(32)).standard_normal(shape, np.float32)

    def ints(self, end: int, *shape: int, dtype: Any = np.int32) -> Array:
        return np.random.default_rng(self.getrandbits(32)).integers(end, size=shape, dtype=dtype)

    def flip(self) -> bool:
        return self.random() < 0.5

    def maybe(self, array: Array) -> Array | None:
        return array if self.flip() else None

    def some(self, **attributes: Any) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if self.flip()}
