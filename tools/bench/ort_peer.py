"""Times one model in ONNX Runtime on one provider, and prints it as the other programs do."""

import argparse
import importlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.transformers.float16 import convert_float_to_float16

Array = NDArray[Any]
Feed = dict[str, Array]
WARM_UP_SECONDS = 1.0
SAMPLING_SECONDS = 0.2
# So many runs are made, unless they take longer than this in all.
MIN_SAMPLES = 3
PATIENCE_SECONDS = 4.0
REQUESTS = 500
LENGTHS = (4, 257)


def median_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    for seconds in (WARM_UP_SECONDS, SAMPLING_SECONDS):
        times = []
        while sum(times) < (seconds if len(times) >= MIN_SAMPLES else PATIENCE_SECONDS):
            times.append(timed(work))
    return statistics.median(times)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Runs:
    """A session's runs, with arrays on the host or with values that stay on vkiln's device."""

    def __init__(self, session: Any, vkiln: Any | None) -> None:
        self.session, self.vkiln = session, vkiln
        self.outputs: list[str] = [port.name for port in session.get_outputs()]

    def request(self, feed: Feed) -> tuple[Callable[[], object], Callable[[], Array]]:
        """One run, and what gives its result afterwards."""
        if self.vkiln is None:
            return lambda: self.session.run(None, feed), lambda: self.session.run(None, feed)[0]
        binding = self.session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        self.vkiln.bind_output(binding, self.outputs[0])
        return (
            lambda: self.session.run_with_iobinding(binding),
            lambda: binding.copy_outputs_to_cpu()[0],
        )

    def decode(self, tokens: Array) -> Array:
        """Each input but the first is a cache. Each step's likeliest token is found on the host."""
        first, *ports = self.session.get_inputs()
        shapes = [[size if isinstance(size, int) else 0 for size in port.shape] for port in ports]
        names, caches = [port.name for port in ports], [np.zeros(shape, "f2") for shape in shapes]
        binding, logits = self.session.io_binding(), np.zeros(0)
        if self.vkiln:
            caches = [ort.OrtValue.ortvalue_from_numpy(cache) for cache in caches]
        for token in tokens.reshape(-1, 1, 1):
            if self.vkiln is None:
                logits, *caches = self.session.run(
                    None, {first.name: token} | dict(zip(names, caches, strict=True))
                )
            else:
                binding.bind_cpu_input(first.name, token)
                binding.bind_output(self.outputs[0])
                for name, cache, present in zip(names, caches, self.outputs[1:], strict=True):
                    binding.bind_ortvalue_input(name, cache)
                    self.vkiln.bind_output(binding, present)
                self.session.run_with_iobinding(binding)
                result, *caches = binding.get_outputs()
                logits = result.numpy()
            logits.astype("f4").argmax()
        return logits

    def measure(self, case: str, feed: Feed) -> tuple[float, Array]:
        if case.endswith("-decode"):
            [tokens] = feed.values()
            logits: list[Array] = []
            seconds = median_seconds(lambda: logits.append(self.decode(tokens)))
            return seconds / tokens.size, logits[-1]
        run, result = self.request(feed)
        seconds = median_seconds(run)
        if case.endswith("-lengths"):
            lengths = np.random.default_rng(1).integers(*LENGTHS, REQUESTS)
            feeds = [{name: np.resize(x, (1, n)) for name, x in feed.items()} for n in lengths]
            seconds = statistics.median(timed(self.request(one)[0]) for one in feeds)
        return seconds, result()


def weights(model: Path) -> Any:
    return onnx.load(model, load_external_data=False).graph.initializer


def open_session(model: Path, provider: Any, half: bool, folder: Path) -> Any:
    """vkiln has an option for f16. WebGPU gets the model as ONNX Runtime's own tool converts it."""
    name, options = provider.get_ep_name(), {}
    if half and "vkiln" in provider.__name__:
        options = {"precision": "f16"}
    elif half and all(t.data_type != onnx.TensorProto.FLOAT16 for t in weights(model)):
        converted = convert_float_to_float16(onnx.load(model), keep_io_types=True)
        onnx.save(converted, model := folder / model.name, save_as_external_data=True)
    ort.register_execution_provider_library(name, provider.get_library_path())
    settings = ort.SessionOptions()
    settings.add_provider_for_devices(
        [d for d in ort.get_ep_devices() if d.ep_name == name][:1], options
    )
    return ort.InferenceSession(model, settings, enable_fallback=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("provider", choices=["vkiln", "webgpu"])
    parser.add_argument("models", type=Path)
    parser.add_argument("case")
    parser.add_argument("--f32", action="store_true", help="leave the model's types as they are")
    arguments = parser.parse_args()
    models, case = arguments.models, arguments.case
    model = models / f"{case}.onnx"
    model = model if model.exists() else models / f"{case.rpartition('-')[0]}.onnx"
    feed = {path.name.split(".")[1]: np.load(path) for path in models.glob(f"{case}.*.npy")}
    expected = feed.pop("output").astype("f8").ravel()

    # WebGPU needs this where ONNX Runtime's search finds no GPU. It still prefers one.
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    ort.set_default_logger_severity(3)
    provider, cases = importlib.import_module(f"onnxruntime_ep_{arguments.provider}"), {}
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(model, provider, not arguments.f32, Path(folder))
        ways = {"host": None} | ({"bound": provider} if arguments.provider == "vkiln" else {})
        for way, vkiln in ways.items():
            seconds, found = Runs(session, vkiln).measure(case, feed)
            error = np.linalg.norm(found.ravel() - expected) / np.linalg.norm(expected)
            cases[way] = {"seconds": seconds, "error": float(error)}
    print(json.dumps({"device": provider.get_ep_name(), "cases": cases}))


if __name__ == "__main__":
    main()
