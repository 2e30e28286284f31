"""Runs a model step by step, with its state fed back: in ONNX Runtime, and then in vkiln."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class RunError(Exception):
    """vkiln gave no result."""


@dataclass(frozen=True)
class Step:
    # Each stays until it is given again.
    inputs: Arrays
    # For some of those: the output that replaces it after this step and each later one.
    states: dict[str, str] = field(default_factory=dict)
    # By input: the output of the step before that it takes.
    feed: dict[str, str] = field(default_factory=dict)


# It is sent ONNX Runtime's outputs of each step. So vkiln gets the same tokens, and if its greatest
# score is the same at each step, it would have generated them by itself.
Steps = Generator[Step, Arrays, None]


@dataclass(frozen=True)
class Stream:
    title: str
    steps: Callable[[], Steps]
    # The outputs that are compared, after those of all steps are joined along their second axis.
    outputs: tuple[str, ...] = ("logits",)


def joined(stream: Stream, results: list[Arrays]) -> Arrays:
    return {name: np.concatenate([step[name] for step in results], 1) for name in stream.outputs}


def record(session: Any, stream: Stream) -> tuple[list[Step], Arrays]:
    """The steps, and ONNX Runtime's results."""
    names, source = [output.name for output in session.get_outputs()], stream.steps()
    steps, results = [next(source)], []
    states: dict[str, str] = {}
    inputs: Arrays = {}
    outputs: Arrays = {}
    with suppress(StopIteration):
        while True:
            step = steps[-1]
            inputs |= {name: outputs[fed] for name, fed in (states | step.feed).items()}
            inputs |= step.inputs
            states |= step.states
            outputs = dict(zip(names, session.run(names, inputs), strict=True))
            results.append({name: outputs[name] for name in stream.outputs})
            steps.append(source.send(outputs))
    return steps, joined(stream, results)


def replay(command: list[str], stream: Stream, steps: list[Step]) -> Arrays:
    """The results of `command`, which is crates/cli/examples/steps.rs with its arguments."""
    with tempfile.TemporaryDirectory() as folder:
        requests: list[dict[str, Any]] = []
        for number, step in enumerate(steps):
            load = {}
            for index, (name, array) in enumerate(step.inputs.items()):
                array.tofile(file := f"{folder}/{number}-in-{index}")
                load[name] = {"file": file, "shape": array.shape}
            save = {name: f"{folder}/{number}-out-{i}" for i, name in enumerate(stream.outputs)}
            requests.append({"load": load, "states": step.states, "feed": step.feed, "save": save})
        answers = run(command, "".join(json.dumps(request) + "\n" for request in requests))
        results = []
        for request, answer in zip(requests, answers.splitlines(), strict=True):
            forms = json.loads(answer)
            if any(form["type"] != "f32" for form in forms.values()):
                raise RunError(f"the outputs are {forms}, and not all f32")
            arrays = {name: np.fromfile(file, np.float32) for name, file in request["save"].items()}
            results.append({name: arrays[name].reshape(forms[name]["shape"]) for name in arrays})
        return joined(stream, results)


def run(command: list[str], stdin: str = "") -> str:
    """What a program prints, when it is run in the repository's root."""
    root = Path(__file__).resolve().parents[2]
    try:
        done = subprocess.run(
            command, cwd=root, input=stdin, capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise RunError(error) from error
    if done.returncode != 0:
        raise RunError(done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout
