"""The shapes that a line of text describes. `vkiln bench --awkward` reads the same list."""

from dataclasses import dataclass
from pathlib import Path

LIST = Path(__file__).resolve().parents[2] / "crates/cli/src/bench/shapes/awkward.txt"


@dataclass(frozen=True)
class Shape:
    name: str
    operator: str
    dtype: str
    form: str
    sizes: tuple[int, ...]


def parse(line: str) -> Shape:
    operator, dtype, form, sizes = line.split()
    return Shape(line.replace(" ", "-"), operator, dtype, form, tuple(map(int, sizes.split("x"))))


AWKWARD = tuple(
    parse(line) for line in LIST.read_text(encoding="utf-8").splitlines() if line[0] != "#"
)
