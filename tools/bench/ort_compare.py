"""The models in ONNX Runtime, on vkiln's provider and on WebGPU's. See README.md."""

import argparse
import sys
from pathlib import Path

from programs import HERE, execute
from report import Result
from rows import F16_NETWORK, MODELS
from start import judged

CASES = [*MODELS, "resnet50-1", "resnet50-64", "minilm-lengths", "onnx-decode"]
# With I/O binding, ONNX Runtime may add this share of the engine's time, or else this many seconds.
MOST_SHARE = 0.15
MOST_SECONDS = 50e-6
WEBGPU_TARGET = 2.0


def right(command: list[str]) -> dict[str, Result]:
    """The cases that a program got right. It says why any others are missing."""
    report = execute(command)
    cases = {name: result for name, result in report.cases.items() if result.error <= F16_NETWORK}
    for problem in [
        *report.problems,
        *(f"{name} is wrong" for name in report.cases.keys() - cases),
    ]:
        print(f"{' '.join(command[1:])}: {problem}", file=sys.stderr)
    return cases


def milliseconds(result: Result) -> str:
    return f"{result.seconds * 1e3:.3g} ms"


def measure(models: Path, case: str, engine: Result | None) -> bool:
    """Prints the case's line, and returns whether vkiln's results were right."""

    def peer(provider: str, *options: str) -> dict[str, Result]:
        return right(
            [sys.executable, str(HERE / "ort_peer.py"), provider, str(models), case, *options]
        )

    ours = peer("vkiln")
    if engine is None or len(ours) < 2:
        print(f"{case}: WRONG", flush=True)
        return False
    added = ours["bound"].seconds - engine.seconds
    verdict = "met" if added <= max(MOST_SHARE * engine.seconds, MOST_SECONDS) else "missed"
    line = (
        f"{case}: engine {milliseconds(engine)}, bound {milliseconds(ours['bound'])}: {verdict}; "
    )
    line += f"host arrays {milliseconds(ours['host'])}, "
    in_f16 = peer("webgpu")
    if theirs := (in_f16 or peer("webgpu", "--f32")).get("host"):
        line += f"WebGPU {milliseconds(theirs)}{'' if in_f16 else ' in f32'}, "
        line += judged(theirs.seconds / ours["host"].seconds, WEBGPU_TARGET)
    print(line + ("" if theirs else "no reference"), flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vkiln", type=Path, help="the program")
    parser.add_argument("models", type=Path, help="the folder that torch_models.py has written")
    parser.add_argument("filter", nargs="?", default="", help="comma-separated parts of names")
    arguments = parser.parse_args()
    if not (cases := [c for c in CASES if any(part in c for part in arguments.filter.split(","))]):
        parser.error(f"no case matches; there are {', '.join(CASES)}")
    command = [str(arguments.vkiln), "bench", ",".join(cases), "--models", str(arguments.models)]
    engine = right([*command, "--json"])
    results = [measure(arguments.models, case, engine.get(case)) for case in cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
