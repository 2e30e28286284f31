"""Times first runs from empty caches, the driver's too, and judges them against their targets."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from burn_compare import CACHES, run_cold
from rows import F16_NETWORK, STATED_COMPARABLE

MODELS = {"efficientnet": "efficientnet-b0-1", "detector": "detector-640"}
ROUNDS = 3
# A cold run should have this much of a warm one's speed.
MODEL_TARGET = 0.5
# The first training step of Burn's own Vulkan backend on an H200, and the target against it.
BURN_STATED_SECONDS = 58.0
BURN_TARGET = 18.0


@dataclass(frozen=True)
class Run:
    seconds: float
    error: float


def run_model(vkiln: Path, models: Path, name: str, caches: Path) -> Run:
    """The whole of one `vkiln run`, whose output is compared with PyTorch's in f32."""
    command = [str(vkiln), "run", str(models / f"{name}.onnx"), "--fp16", "--runs=1"]
    command += [f"--input=image={models / name}.image.npy", f"--output={caches}"]
    environment = os.environ | dict.fromkeys(CACHES, str(caches))
    start = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - start
    found, expected = np.load(caches / "output.npy"), np.load(models / f"{name}.output.npy")
    difference = np.linalg.norm(found.astype("f8") - expected)
    return Run(seconds, float(difference / np.linalg.norm(expected.astype("f8"))))


def judged(ratio: float, target: float) -> str:
    return f"{ratio:.2f}× (target {target:g}×): {'met' if ratio >= target else 'missed'}"


def measure_model(vkiln: Path, models: Path, name: str) -> bool:
    """Prints the model's line, and returns whether its results were right."""
    runs = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as caches:
            runs += [run_model(vkiln, models, MODELS[name], Path(caches)) for _ in ("cold", "warm")]
    cold, warm = (statistics.median(run.seconds for run in runs[i::2]) for i in (0, 1))
    is_right = all(run.error <= F16_NETWORK for run in runs)
    verdict = judged(warm / cold, MODEL_TARGET) if is_right else "WRONG"
    error = max(run.error for run in runs)
    print(f"cold-{name}: {cold:.2f} s against {warm:.2f} s warm, error {error:.1e}, {verdict}")
    return is_right


def measure_burn(program: Path) -> None:
    reports = [run_cold(program, "transformer") for _ in range(ROUNDS)]
    first, device = statistics.median(report.first for report in reports), reports[0].device
    comparable = any(model in device for model in STATED_COMPARABLE)
    verdict = judged(BURN_STATED_SECONDS / first, BURN_TARGET) if comparable else "other device"
    against = f"{BURN_STATED_SECONDS:g} s stated for Burn's backend, loss {reports[0].value}"
    print(f"cold-burn-transformer: {first:.2f} s against {against}, {verdict}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="a folder with vkiln and burn-vkiln")
    parser.add_argument("models", type=Path, help="a folder that torch_models.py has filled")
    arguments = parser.parse_args()
    folder = arguments.bin.resolve()
    try:
        are_right = [measure_model(folder / "vkiln", arguments.models, name) for name in MODELS]
        measure_burn(folder / "burn-vkiln")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return 1
    return int(not all(are_right))


if __name__ == "__main__":
    sys.exit(main())
