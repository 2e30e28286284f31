"""Lays the comparison out as text."""

import math
from collections import Counter

from report import Report, Result
from rows import MILLISECONDS, PEERS, ROWS, STATED_DEVICE, VKILN, Own, Reference, Row, Stated, Unit
from verdict import Ratio, Reports, best_vulkan, ratio, verdict

HEADINGS = (
    *("case", "unit", VKILN, "error", *PEERS),
    *("reference", "ratio", "target", "verdict", "best Vulkan peer", "ratio"),
)
LEFT_ALIGNED = {"case", "unit", "reference", "verdict", "best Vulkan peer"}
ABSENT = "-"
FOOTNOTES = {
    "*": f"stated, from an {STATED_DEVICE}; not measured in this run",
    "~": "shrunk for a software device",
    "!": "the error is too large",
}


def number(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def figure(result: Result | None, unit: Unit, max_error: float) -> str:
    if result is None:
        return ABSENT
    mark = "!" if result.error > max_error else ""
    # A rate needs the amount of work, which only the program knows once it has shrunk the case.
    if result.shrunk and unit.is_rate:
        return f"{number(MILLISECONDS.figure(result.seconds))} ms~{mark}"
    return number(unit.figure(result.seconds)) + ("~" if result.shrunk else "") + mark


def error(result: Result | None) -> str:
    if result is None:
        return ABSENT
    return f"{result.error:.1e}" if result.error else "0"


def label(peer: Reference) -> str:
    if isinstance(peer, Own):
        return peer.name
    return f"{peer.name} {peer.figure:,g}*" if isinstance(peer, Stated) else peer


def times(found: Ratio | str | None) -> str:
    if not isinstance(found, Ratio):
        return ABSENT
    # Rounded down, so that a near miss never reads as the target.
    shown = math.floor(found.value * 100 + 1e-9) / 100
    return f"{shown:.2f}×" + ("*" if isinstance(found.against, Stated) else "")


def cells(row: Row, reports: Reports) -> tuple[str, ...]:
    ours, *theirs = (reports.get(p, Report()).cases.get(row.name) for p in (VKILN, *PEERS))
    best = best_vulkan(row, reports)
    return (
        row.name,
        row.unit.name,
        figure(ours, row.unit, row.max_error),
        error(ours),
        *(figure(result, row.unit, row.max_error) for result in theirs),
        label(row.reference),
        times(ratio(row, reports, row.reference)),
        f"{row.target:.3g}×",
        verdict(row, reports),
        label(best.against) if best else ABSENT,
        times(best),
    )


def unlisted_cells(name: str, result: Result) -> tuple[str, ...]:
    """A case of vkiln's that has no row still shows its time."""
    known = (name, MILLISECONDS.name, figure(result, MILLISECONDS, math.inf), error(result))
    return known + (ABSENT,) * (len(HEADINGS) - len(known))


def align(lines: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if heading in LEFT_ALIGNED else cell.rjust(width)
            for heading, cell, width in zip(HEADINGS, line, widths, strict=True)
        )
        for line in lines
    ]


def render(reports: Reports) -> str:
    """The table of every case that some program measured, with devices, problems and totals."""
    rows = [row for row in ROWS if any(row.name in report.cases for report in reports.values())]
    listed = {row.name for row in ROWS}
    body = [cells(row, reports) for row in rows]
    body += [
        unlisted_cells(*case) for case in reports[VKILN].cases.items() if case[0] not in listed
    ]

    lines = [f"{name}: {report.device}" for name, report in reports.items() if report.device]
    lines += [f"{name}: {why}" for name, report in reports.items() for why in report.problems]
    if body:
        lines += ["", *align([HEADINGS, *body]), ""]
        text = "".join(cell for line in body for cell in line)
        lines += [f"{mark} {meaning}" for mark, meaning in FOOTNOTES.items() if mark in text]
    totals = Counter(verdict(row, reports) for row in rows)
    lines.append(", ".join(f"{count} {word}" for word, count in totals.items()) or "nothing judged")
    return "\n".join(lines)
