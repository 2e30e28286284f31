"""Draws each row's ratio and target as SVG, on a logarithmic axis."""

import math
from html import escape

from rows import ROWS, VKILN, Row
from table import times
from verdict import Ratio, Reports, ratio, verdict

LEFT, DOUBLING, TOP, LINE, WIDTH = 250, 52, 58, 19, 820
# The axis's ends, as powers of two.
LOWEST, HIGHEST = -2, 7
INK, GRID, MET, MISSED = "#1f2328", "#d1d9e0", "#3572b0", "#c8501e"


def place(value: float) -> float:
    return LEFT + DOUBLING * (min(max(math.log2(value), LOWEST), HIGHEST) - LOWEST)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(ends: tuple[float, float], y: float, height: float, colour: str) -> str:
    left, width = min(ends), max(abs(ends[1] - ends[0]), 1)
    return f'<rect x="{left:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def bar(y: int, row: Row, found: Ratio, outcome: str) -> list[str]:
    reference = row.reference if isinstance(row.reference, str) else row.reference.name
    end, target, is_met = place(found.value), place(row.target), outcome == "met"
    figure = times(found) + ("" if is_met else f", {outcome}")
    return [
        text(12, y + 11, row.name),
        text(130, y + 11, reference),
        box((place(1), end), y + 2, 11, MET if is_met else MISSED),
        box((target - 1, target + 1), y, 15, INK),
        text(max(end, target, place(1)) + 7, y + 11, figure),
    ]


def draw(reports: Reports) -> str:
    ratios = ((row, ratio(row, reports, row.reference)) for row in ROWS)
    rows = [(row, found) for row, found in ratios if isinstance(found, Ratio)]
    bottom = TOP + LINE * len(rows)
    parts = [
        box((0, WIDTH), 0, bottom + 26, "white"),
        text(12, 20, f"Speed against each reference, on {reports[VKILN].device}"),
        text(12, 38, "A black mark is the target. A * is against a figure from another run."),
    ]
    for power in range(LOWEST, HIGHEST + 1):
        x = place(2.0**power)
        parts.append(box((x, x), TOP - 4, bottom - TOP + 4, GRID))
        parts.append(text(x, bottom + 15, f"{2.0**power:g}×", "middle"))
    for index, (row, found) in enumerate(rows):
        parts += bar(TOP + LINE * index, row, found, verdict(row, reports))
    size = f'width="{WIDTH}" height="{bottom + 26}"'
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([start, *parts, "</svg>\n"])
