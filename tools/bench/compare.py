"""Runs vkiln's benchmarks and its peers', and prints one table."""

import argparse
import json
import os
import sys
from pathlib import Path

from chart import draw
from programs import measure
from rows import PEERS, ROWS, TORCH, VKILN
from table import render
from verdict import Reports, is_wrong

INTERRUPTED = 130


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("filter", nargs="?", default="", metavar="FILTER", help="comma-separated parts of names")
    add("--awkward", action="store_true", help="run the awkward shapes, beside PyTorch")
    add("--models", type=Path, metavar="DIR", help="also run the models that are exported there")
    add("--bin", type=Path, metavar="DIR", help="use prebuilt vkiln, raw-vulkan and wgpu-peer")
    add("--json", type=Path, metavar="FILE", help="also write all raw results")
    add("--chart", type=Path, metavar="FILE", help="also draw the ratios as SVG")
    add("--skip", action="append", default=[], choices=PEERS, help="leave a peer out; repeatable")
    arguments = parser.parse_args()
    # Checked now, because a mistake found after the run would cost its results.
    if arguments.bin and not arguments.bin.is_dir():
        parser.error(f"--bin: {arguments.bin} is not a folder")
    for path in filter(None, (arguments.json, arguments.chart)):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{path} is not a file name in an existing folder")
    return arguments


def as_json(reports: Reports) -> str:
    """Each program's own output and its problems."""
    content = {name: {"output": r.raw, "problems": r.problems} for name, r in reports.items()}
    return json.dumps(content, indent=2) + "\n"


def write(path: Path, text: str) -> None:
    """The file appears whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def main() -> int:
    """Returns 1 if vkiln failed or was wrong. A missed target or a missing peer is no failure."""
    arguments = parse_arguments()
    filters = [part.strip() for part in arguments.filter.split(",") if part.strip()]
    selection = [",".join(filters)] * bool(filters) + ["--awkward"] * arguments.awkward
    selection += [f"--models={arguments.models}"] * bool(arguments.models)
    peers = (TORCH,) if arguments.awkward else PEERS
    programs = [VKILN, *(peer for peer in peers if peer not in arguments.skip)]
    try:
        reports = measure(programs, arguments.bin, selection)
    except KeyboardInterrupt:
        return INTERRUPTED
    print(render(reports))
    for path, render_file in ((arguments.json, as_json), (arguments.chart, draw)):
        try:
            if path:
                write(path, render_file(reports))
        except OSError as error:
            print(f"cannot write {path}: {error.strerror}", file=sys.stderr)
            return 1
    ours = reports[VKILN]
    return int(bool(ours.problems) or not ours.cases or any(is_wrong(r, reports) for r in ROWS))
