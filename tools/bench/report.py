"""The JSON that every benchmark program prints, checked and typed."""

import json
import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Result:
    """One case. `error` is infinite if the program gave no finite one."""

    seconds: float
    error: float
    shrunk: bool = False


@dataclass(frozen=True)
class Report:
    """What one program gave: its results, and why any are missing."""

    device: str = ""
    cases: dict[str, Result] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    raw: object = None


def parse(text: str) -> Report:
    """Reads a program's output. A bad entry becomes a problem and spares the others."""
    try:
        # Strict JSON has no NaN, and `raw` is written out again.
        raw = json.loads(text, parse_constant=lambda _: None)
    except ValueError:
        return Report(problems=(f"its output is not JSON: {text[:80]!r}",))
    match raw:
        case {"device": str(device), "cases": dict(entries)}:
            pass
        case _:
            return Report(problems=('its output lacks "device" or "cases"',), raw=raw)

    failures = raw.get("failures")
    problems = [f"{k}: {v}" for k, v in failures.items()] if isinstance(failures, dict) else []
    cases = {}
    for name, entry in entries.items():
        match entry:
            case {"seconds": float(seconds) | int(seconds)} if 0 < seconds < math.inf:
                error = entry.get("error")
                checked = isinstance(error, int | float) and error >= 0
                cases[name] = Result(
                    seconds, error if checked else math.inf, bool(entry.get("shrunk"))
                )
            case _:
                problems.append(f'{name}: "seconds" is not a positive number')
    return Report(device, cases, tuple(problems), raw)
