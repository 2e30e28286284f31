"""Runs the same Burn programs on vkiln and on Burn's own Vulkan backend, each from cold caches."""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

CRATE = Path(__file__).parent / "burn"
CASES = ("tiny-chain", "tiny-mixed", "transformer", "resnet18")
PROGRAMS = ("burn-vkiln", "burn-peer")
CACHES = ("XDG_CACHE_HOME", "VKILN_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH")
TARGET = 1.5
# Between the backends' losses after three steps.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Report:
    backend: str
    device: str
    first: float
    seconds: float
    value: float | None


def build() -> Path:
    target = CRATE / "target"
    command = ["cargo", "build", "--release", "--features=peer,vkiln", f"--target-dir={target}"]
    subprocess.run(command, cwd=CRATE, check=True)
    return target / "release"


def run_cold(program: Path, case: str) -> Report:
    # Burn keeps its tuning under the working folder.
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | dict.fromkeys(CACHES, empty)
        output = subprocess.check_output([program, case], cwd=empty, env=environment)
    return Report(**json.loads(output))


def verdict(ours: Report, theirs: Report) -> str:
    if ours.device != theirs.device:
        return f"other device: {theirs.device}"
    ratios = {"step": theirs.seconds / ours.seconds, "first step": theirs.first / ours.first}
    parts = [f"{name} {'met' if ratio >= TARGET else 'missed'}" for name, ratio in ratios.items()]
    agree = math.isclose(ours.value or math.nan, theirs.value or math.nan, rel_tol=TOLERANCE)
    return ", ".join(parts if agree else [*parts, "VALUES DIFFER"])


def line(case: str, ours: Report, theirs: Report) -> str:
    step = f"{ours.seconds * 1e3:.3f} against {theirs.seconds * 1e3:.3f} ms"
    first = f"{ours.first:.2f} against {theirs.first:.2f} s"
    return (
        f"{case} on {ours.device}: step {step} ({theirs.seconds / ours.seconds:.2f}×), "
        f"first step {first} ({theirs.first / ours.first:.2f}×), "
        f"value {ours.value} against {theirs.value} of {theirs.backend}: {verdict(ours, theirs)}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="all by default")
    parser.add_argument("--bin", type=Path, help="a folder with both programs, already built")
    arguments = parser.parse_args()
    folder, failed = (arguments.bin or build()).resolve(), False
    for case in arguments.case or CASES:
        try:
            ours, theirs = (run_cold(folder / program, case) for program in PROGRAMS)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            print(f"{case}: {error}", file=sys.stderr, flush=True)
            failed = True
        else:
            print(line(case, ours, theirs), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
