"""Runs each model through vkiln and ONNX Runtime, and judges the difference."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import stepping
from models import MODELS, Model
from sources import UnavailableError
from stepping import Arrays, RunError, Stream

CARGO_RUN = ["cargo", "run", "-q", "--release", "-p", "vkiln-cli"]


def run_vkiln(vkiln: Path | None, path: Path, inputs: Arrays, flags: list[str]) -> Arrays:
    program = [str(vkiln.resolve())] if vkiln else [*CARGO_RUN, "--"]
    command = [*program, "run", str(path), "--runs", "1", *flags]
    with tempfile.TemporaryDirectory() as folder:
        for name, array in inputs.items():
            file = Path(folder, f"{name}.npy")
            np.save(file, array)
            command += ["--input", f"{name}={file}"]
        outputs = Path(folder, "outputs")
        stepping.run([*command, "--output", str(outputs)])
        return {file.stem: np.load(file) for file in outputs.glob("*.npy")}


def prepare(
    vkiln: Path | None, path: Path, session: Any, batch: Arrays | Stream
) -> tuple[str, Arrays, Callable[[list[str]], Arrays]]:
    """A title, ONNX Runtime's outputs, and what gives vkiln's for some flags."""
    if isinstance(batch, Stream):
        steps, expected = stepping.record(session, batch)
        program = [*CARGO_RUN, "--example", "steps", "--"]
        if vkiln:
            program = [str(vkiln.resolve().parent / "examples" / f"steps{vkiln.suffix}")]
        command = [*program, str(path)]
        return batch.title, expected, lambda flags: stepping.replay(command + flags, batch, steps)
    names = [output.name for output in session.get_outputs()]
    expected = dict(zip(names, session.run(names, batch), strict=True))
    shape = "×".join(map(str, next(iter(batch.values())).shape))
    return shape, expected, lambda flags: run_vkiln(vkiln, path, batch, flags)


def relative_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def least_cosine(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """Over the vectors along the last axis, so that one bad token or image cannot hide."""
    lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(expected, axis=-1)
    return float(np.min(np.sum(found * expected, axis=-1) / lengths))


def judge(model: Model, found: Arrays, expected: Arrays, fp16: bool) -> tuple[bool, str]:
    """Whether the outputs are close enough, and the worst figure. A NaN fails."""
    found_shapes, shapes = (
        {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
        for arrays in (found, expected)
    )
    if found_shapes != shapes:
        return False, f"the outputs are {found_shapes}, not {shapes}"
    pairs = [(found[name].astype(float), array.astype(float)) for name, array in expected.items()]
    if model.classifies and not np.array_equal(*(scores.argmax(-1) for scores in pairs[0])):
        return False, "the greatest score is another"
    pairs = [(a.ravel(), b.ravel()) if model.whole else (a, b) for a, b in pairs if a.size]
    if model.min_cosine is not None and (fp16 or model.max_error is None):
        cosine = float(np.min([least_cosine(*pair) for pair in pairs]))
        return cosine >= model.min_cosine, f"cosine {cosine:.6f}, at least {model.min_cosine}"
    error = float(np.max([relative_error(*pair) for pair in pairs]))
    most = model.max_error or 0.0
    return error <= most, f"error {error:.1e}, at most {most:.0e}"


def compare(name: str, vkiln: Path | None) -> bool:
    """Prints a line for each batch and precision, and says whether all passed."""
    model, verdicts = MODELS[name], []
    path = model.fetch()
    options = onnxruntime.SessionOptions()
    # By default it would round the inputs of matmuls by int4 weights to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    # Without VNNI its sums of two products of 8 bits would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for batch in model.batches():
        title, expected, run = prepare(vkiln, path, session, batch)
        for fp16 in [False] if model.min_cosine is None else [False, True]:
            try:
                passed, detail = judge(model, run(["--fp16"] if fp16 else []), expected, fp16)
            except RunError as error:
                passed, detail = False, str(error)
            verdict, precision = "ok" if passed else "FAILED", "f16" if fp16 else "f32"
            print(f"{verdict:8}{name:17}{title:13}{precision:5}{detail}", flush=True)
            verdicts.append(passed)
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--vkiln", type=Path, help="the binary; by default a release build")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in MODELS]:
        parser.error(f"no such model: {', '.join(unknown)}")
    verdicts = []
    for name in arguments.models or MODELS:
        try:
            verdicts.append(compare(name, arguments.vkiln))
        except UnavailableError as error:
            print(f"{'skipped':8}{name:17}{error}", flush=True)
            # One that was asked for by name has to run.
            verdicts.append(not arguments.models)
        except OSError as error:
            print(f"{name}: {error}", file=sys.stderr)
            verdicts.append(False)
    return 0 if all(verdicts) else 1
