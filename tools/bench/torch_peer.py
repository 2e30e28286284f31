"""The benchmark cases on PyTorch with CUDA. Arguments are parts of case names."""

from __future__ import annotations

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shapes import AWKWARD, Shape, parse

try:
    import torch
    from torch import Tensor

    from torch_models import MODELS, Model
    from torch_shapes import OPERATORS
except (ImportError, OSError) as missing:
    sys.exit(f"cannot import PyTorch: {missing}")

DEVICE = "cuda"
# An idle card lowers its clocks and needs most of a second under load to raise them.
# These are the seconds of warming up and of sampling, and the second pair is for a long list.
THOROUGH, BRISK = (1.0, 0.2), (0.15, 0.05)
MIN_SAMPLES = 9
# Launches of a large kernel for each timed wait, so that the wait's own cost is spread thin.
LAUNCHES = 10
CHAIN_STEPS = 2000
SMALL = 1024
ROWS, COLUMNS = 32768, 4096
SAMPLED_ROWS = 16
WRONG_USAGE = 2
PHOTO = Path(__file__).parents[2] / "crates/cli/src/bench/astronaut.png"


@dataclass(frozen=True)
class Work:
    """`launch` starts `units` of work. `error` runs the work afresh and checks it."""

    launch: Callable[[], object]
    units: int
    error: Callable[[], float]


def random(*shape: int) -> Tensor:
    return torch.empty(shape, device=DEVICE).uniform_(-1, 1)


def host(tensor: Tensor) -> Tensor:
    return tensor.cpu().double()


def sample(tensor: Tensor) -> Tensor:
    """Rows spread from the first to the last, on the host."""
    last = len(tensor) - 1
    return host(tensor[[last * i // (SAMPLED_ROWS - 1) for i in range(SAMPLED_ROWS)]])


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((host(found) - host(expected)).norm() / host(expected).norm())


def large(operation: Callable[[], Tensor], expected_sample: Callable[[], Tensor]) -> Work:
    """A large kernel. `expected_sample` computes the sample of its output on the host."""

    def launch() -> None:
        for _ in range(LAUNCHES):
            operation()

    return Work(launch, LAUNCHES, lambda: relative_error(sample(operation()), expected_sample()))


def graphed(launch: Callable[[], object]) -> Callable[[], object]:
    """Captures `launch` as a CUDA graph and returns its replay."""
    # Lazy initialisation is not allowed during a capture, so it has to be over.
    launch()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    replay: Callable[[], object] = graph.replay
    return replay


def chain(steps: int, *, replayed: bool = False) -> Work:
    x, y = random(SMALL), random(SMALL)
    start = x.clone()

    def eager() -> None:
        for _ in range(steps):
            x.add_(y)

    launch = graphed(eager) if replayed else eager

    def error() -> float:
        x.copy_(start)
        launch()
        # Rounding each step as the device does leaves no noise in which a lost launch could hide.
        expected, step = start.cpu(), y.cpu()
        for _ in range(steps):
            expected = expected + step
        return relative_error(x, expected)

    return Work(launch, steps, error)


def transfer(*, upload: bool) -> Work:
    on_device = random(ROWS, COLUMNS)
    pinned = torch.empty((ROWS, COLUMNS), pin_memory=True).copy_(on_device)
    source, target = (pinned, on_device) if upload else (on_device, pinned)
    target.zero_()
    return Work(
        lambda: target.copy_(source, non_blocking=True),
        1,
        lambda: relative_error(sample(target), sample(source)),
    )


def add() -> Work:
    a, b = random(ROWS, COLUMNS), random(ROWS, COLUMNS)
    return large(lambda: a + b, lambda: sample(a) + sample(b))


def total() -> Work:
    # Positive terms, because the relative error of a sum that cancels is a matter of luck.
    x = random(ROWS * COLUMNS).abs_()

    def expected() -> Tensor:
        return torch.stack([part.double().sum() for part in x.cpu().split(2**20)]).sum()

    return large(lambda: x.sum().view(1), lambda: sample(expected().view(1)))


def by_row(operation: Callable[[Tensor], Tensor]) -> Work:
    x = random(ROWS, COLUMNS)
    return large(lambda: operation(x), lambda: operation(sample(x)))


def transpose() -> Work:
    x = random(ROWS, COLUMNS)
    return large(lambda: x.t().contiguous(), lambda: sample(x.t()))


def described(shape: Shape) -> Work:
    """Its error is against the same operation in f64, which the host would take too long for."""
    operation, inputs = OPERATORS[shape.operator](shape)

    def launch() -> None:
        for _ in range(LAUNCHES):
            operation(*inputs)

    def error() -> float:
        expected = operation(*(tensor.double() for tensor in inputs))
        return float((operation(*inputs) - expected).norm() / expected.norm())

    return Work(launch, LAUNCHES, error)


def photos(count: int, height: int, width: int) -> Work:
    from torchvision.io import decode_image, encode_jpeg

    tile = decode_image(str(PHOTO), mode="RGB")
    repeats = math.ceil(height / tile.shape[1]), math.ceil(width / tile.shape[2])
    photo = tile.repeat(1, *repeats)[:, :height, :width].contiguous()
    batch = [photo.to(DEVICE) for _ in range(count)]

    def launch() -> list[Tensor]:
        files: list[Tensor] = encode_jpeg(batch, quality=75)
        return files

    return Work(launch, count, lambda: relative_error(decode_image(launch()[-1].cpu()), photo))


def model(made: Model, case: str) -> Work:
    """The faster of running it eagerly and replaying it, in f16 and channels-last."""
    module, named = made.make(case)
    module, inputs = module.to(DEVICE), [x.to(DEVICE) for x in named.values()]
    expected = module(*inputs)
    order = torch.channels_last
    module = module.half().to(memory_format=order)
    inputs = [x.half() if x.is_floating_point() else x for x in inputs]
    inputs = [x.to(memory_format=order) if x.dim() == 4 else x for x in inputs]

    def eager() -> Tensor:
        return module(*inputs)

    launches: list[Callable[[], object]] = [eager]
    try:
        launches.append(graphed(eager))
    except RuntimeError as error:
        print(f"{case} cannot be a CUDA graph: {error}".splitlines()[0], file=sys.stderr)
    works = [Work(launch, 1, lambda: relative_error(eager(), expected)) for launch in launches]
    return min(works, key=lambda work: median_seconds(work, BRISK))


MODEL_CASES: dict[str, Callable[[], Work]] = {
    case: partial(model, made, case)
    for made in MODELS.values()
    for case in made.cases
    if not case.endswith("-lengths")
}
CASES: dict[str, Callable[[], Work]] = {
    "dispatch-chain": partial(chain, CHAIN_STEPS),
    "dispatch-replay": partial(chain, CHAIN_STEPS, replayed=True),
    "round-trip": partial(chain, 1),
    "upload": partial(transfer, upload=True),
    "download": partial(transfer, upload=False),
    "add-f32": add,
    "six-steps-f32": add,
    "sixteen-steps-f32": add,
    "sum-f32": total,
    "softmax-f32": partial(by_row, lambda x: x.softmax(-1)),
    "layer-norm-f32": partial(by_row, lambda x: torch.nn.functional.layer_norm(x, (COLUMNS,))),
    "transpose-f32": transpose,
    "matvec-f16": partial(described, parse("matmul f16 nn 1x16384x4096x1")),
    "matmul-f16": partial(described, parse("matmul f16 nt 1x4096x4096x4096")),
    "matmul-f32": partial(described, parse("matmul f32 nt 1x4096x4096x4096")),
    "conv-f16": partial(described, parse("conv f16 nhwc 64x128x28x128x3x1")),
    "attention-f16": partial(described, parse("attention f16 full 8x16x16x2048x2048x64")),
    "jpeg-224": partial(photos, 256, 224, 224),
    "jpeg-1080p": partial(photos, 32, 1080, 1920),
    "jpeg-4k": partial(photos, 8, 2160, 3840),
}
AWKWARD_CASES: dict[str, Callable[[], Work]] = {s.name: partial(described, s) for s in AWKWARD}


def median_seconds(work: Work, pace: tuple[float, float]) -> float:
    # Waiting on the stream skips the device switch that torch.cuda.synchronize does in Python.
    wait = torch.cuda.current_stream().synchronize

    def timed(min_seconds: float, min_count: int) -> list[float]:
        samples: list[float] = []
        deadline = time.perf_counter() + min_seconds
        while len(samples) < min_count or time.perf_counter() < deadline:
            start = time.perf_counter()
            work.launch()
            wait()
            samples.append(time.perf_counter() - start)
        return samples

    # The first call may load a library, during which the card is idle.
    timed(0, 1)
    timed(pace[0], 1)
    return statistics.median(timed(pace[1], MIN_SAMPLES)) / work.units


def measure(work: Work, pace: tuple[float, float]) -> dict[str, float | None]:
    seconds = median_seconds(work, pace)
    error = work.error()
    return {"seconds": seconds, "error": error if math.isfinite(error) else None}


def main() -> int:
    table, pace = (AWKWARD_CASES, BRISK) if "--awkward" in sys.argv else (CASES, THOROUGH)
    if any(argument.startswith("--models=") for argument in sys.argv):
        table = table | MODEL_CASES
    words = [argument for argument in sys.argv[1:] if not argument.startswith("--")]
    filters = [part for word in words for part in word.split(",") if part]
    names = [name for name in table if not filters or any(part in name for part in filters)]
    if not names:
        print(f"no case matches {', '.join(filters)}\ncases: {', '.join(table)}", file=sys.stderr)
        return WRONG_USAGE
    if not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} finds no CUDA device", file=sys.stderr)
        return 1
    # The cases ask for true f32, and for f32 sums of f16 products.
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)

    device = torch.cuda.get_device_name()
    cases, failures = {}, {}
    for name in names:
        try:
            cases[name] = measure(table[name](), pace)
        except Exception as error:  # One case's failure must not cost the others.
            failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]
    report = {"device": device, "cases": cases} | ({"failures": failures} if failures else {})
    print(json.dumps(report))
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
