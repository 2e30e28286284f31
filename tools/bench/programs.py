"""Builds and runs the benchmark programs."""

import json
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from report import Report, parse
from rows import RAW, TORCH, VKILN, WGPU

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
# The peers' exit status when the filter selects none of their cases.
NO_CASE_MATCHES = 2
# Far above any honest run: it only keeps one hung driver from costing the other results.
TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Binary:
    """An executable, and where and how cargo builds it."""

    name: str
    folder: Path
    cargo_arguments: tuple[str, ...]


BINARIES = {
    VKILN: Binary("vkiln", ROOT, ("-p", "vkiln-cli")),
    RAW: Binary("raw-vulkan", HERE / "peers", ("--bin", "raw-vulkan")),
    WGPU: Binary("wgpu-peer", HERE / "peers", ("--bin", "wgpu-peer", "--features", "wgpu")),
}


class UnavailableError(Exception):
    """A program cannot be built."""


def build(binary: Binary) -> Path:
    """Builds `binary` and returns its path, which cargo's settings may put anywhere."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    command += binary.cargo_arguments
    try:
        done = subprocess.run(command, cwd=binary.folder, stdout=subprocess.PIPE, check=False)
    except OSError as error:
        raise UnavailableError(f"cannot run cargo ({error.strerror}); try --bin DIR") from error
    if done.returncode == 0:
        for line in done.stdout.splitlines():
            match json.loads(line) if line.startswith(b"{") else None:
                case {"executable": str(path), "target": {"name": binary.name}}:
                    return Path(path)
    raise UnavailableError(f"cargo did not build {binary.name}; its messages are above")


def command_for(program: str, prebuilt: Path | None, selection: list[str]) -> list[str]:
    """The command line that runs `program`, after building it unless it is `prebuilt`."""
    if program == TORCH:
        return [sys.executable, str(HERE / "torch_peer.py"), *selection]
    binary = BINARIES[program]
    path = str(prebuilt.resolve() / binary.name if prebuilt else build(binary))
    if program == VKILN:
        return [path, "bench", *selection, "--json"]
    return [path, *(word for word in selection if not word.startswith("--"))]


def execute(command: list[str]) -> Report:
    """Runs a program. Whatever goes wrong ends up in the report's problems."""
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except OSError as error:
        return Report(problems=(f"cannot run {command[0]}: {error.strerror}",))
    except subprocess.TimeoutExpired:
        return Report(problems=(f"stopped after {TIMEOUT_SECONDS} s",))

    if done.returncode == NO_CASE_MATCHES and "no case matches" in done.stderr:
        return Report(problems=("has none of the selected cases",))
    sys.stderr.write(done.stderr)
    report = parse(done.stdout)
    if done.returncode == 0 or (report.device and report.problems):
        return report
    ending = f"signal {-done.returncode}" if done.returncode < 0 else f"status {done.returncode}"
    last_words = done.stderr.strip().splitlines()[-1:]
    return replace(report, problems=(": ".join([f"ended with {ending}", *last_words]),))


def measure(programs: list[str], prebuilt: Path | None, selection: list[str]) -> dict[str, Report]:
    """Runs the programs one after another, so that each has the device to itself."""
    reports, commands = {}, {}
    # Every build comes first, so that the measurements are close together in time.
    for program in programs:
        try:
            commands[program] = command_for(program, prebuilt, selection)
        except UnavailableError as error:
            reports[program] = Report(problems=(str(error),))
    for program, command in commands.items():
        print(f"running {program}", file=sys.stderr)
        reports[program] = execute(command)
    return {program: reports[program] for program in programs}
