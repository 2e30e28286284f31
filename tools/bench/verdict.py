"""Decides which results may be compared, and whether a target is met."""

from collections.abc import Mapping
from dataclasses import dataclass

from report import Report
from rows import STATED_COMPARABLE, VKILN, WGPU, Own, Reference, Row, Stated

Reports = Mapping[str, Report]


@dataclass(frozen=True)
class Ratio:
    """How many times as fast as `against` vkiln is."""

    value: float
    against: Reference


def same_device(first: str, second: str) -> bool:
    """Vulkan and CUDA give a card the same name. A prefix will not do: it may be another model."""
    return first.casefold().split() == second.casefold().split()


def ratio(row: Row, reports: Reports, against: Reference) -> Ratio | str:
    """The ratio against a peer or a stated figure, or else the reason that there is none."""
    device = reports[VKILN].device
    ours = reports[VKILN].cases.get(row.name)
    if ours is None:
        return "not run"
    if ours.shrunk:
        return "shrunk"
    if isinstance(against, Stated):
        if not any(model in device for model in STATED_COMPARABLE):
            return "other device"
        return Ratio(row.unit.seconds(against.figure) / ours.seconds, against)

    program, case = (VKILN, against.name) if isinstance(against, Own) else (against, row.name)
    peer = reports.get(program, Report())
    theirs = peer.cases.get(case)
    if theirs is None:
        return "no reference"
    if not same_device(device, peer.device):
        return "other device"
    if theirs.shrunk:
        return "shrunk"
    if theirs.error > row.max_error:
        return "wrong reference"
    return Ratio(theirs.seconds / ours.seconds, against)


def best_vulkan(row: Row, reports: Reports) -> Ratio | None:
    """The ratio against the fastest Vulkan peer. Raw Vulkan is a floor, not a peer."""
    peers: tuple[str | Stated, ...] = (WGPU, *row.stated_vulkan)
    ratios = (ratio(row, reports, peer) for peer in peers)
    return min((r for r in ratios if isinstance(r, Ratio)), key=lambda r: r.value, default=None)


def is_wrong(row: Row, reports: Reports) -> bool:
    """Whether vkiln's result has too large an error."""
    ours = reports[VKILN].cases.get(row.name)
    return ours is not None and ours.error > row.max_error


def verdict(row: Row, reports: Reports) -> str:
    """One of met, missed and WRONG, or the reason that the row cannot be judged."""
    if is_wrong(row, reports):
        return "WRONG"
    found = ratio(row, reports, row.reference)
    if isinstance(found, str):
        return found
    return "met" if found.value >= row.target else "missed"
