"""Random language models in `vkiln bench`, against llama.cpp on CUDA. See README.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from burn_compare import CACHES
from random_gguf import Llama, write
from rows import STATED_COMPARABLE
from start import judged

EIGHT_BILLION = Llama(layers=32, width=4096, hidden=14336, heads=32, kv_heads=8, vocabulary=128256)
ONE_BILLION = Llama(layers=16, width=2048, hidden=8192, heads=32, kv_heads=8, vocabulary=128256)
SMOLLM = Llama(layers=30, width=576, hidden=1536, heads=9, kv_heads=3, vocabulary=49152)
# Eight sequences against one, and the device's bytes against the file's.
BATCH_TARGET = 4.0
MEMORY_LIMIT = 1.15


@dataclass(frozen=True)
class Model:
    sizes: Llama
    # The type of most matrices, and of those that llama.cpp's mixes give more bits.
    types: tuple[str, str]
    # By case: llama.cpp's tokens a second on an H200, and the target against that.
    stated: dict[str, tuple[float, float]]


MODELS = {
    "135m-f16": Model(SMOLLM, ("F16", "F16"), {"tg128": (952, 1.4)}),
    "1b-q8_0": Model(ONE_BILLION, ("Q8_0", "Q8_0"), {"tg128": (784, 1.5)}),
    "8b-q4_0": Model(EIGHT_BILLION, ("Q4_0", "Q4_0"), {"tg128": (315, 1.5)}),
    "8b-q4_k_m": Model(
        EIGHT_BILLION,
        ("Q4_K", "Q6_K"),
        {"tg128": (254, 1.5), "tg-deep": (235, 1.5), "pp512": (9978, 1.4)},
    ),
}


def describe(name: str, report: dict[str, Any], file_bytes: int) -> list[str]:
    rates = {case: result["tokens_per_second"] for case, result in report["cases"].items()}
    comparable = any(model in report["device"] for model in STATED_COMPARABLE)
    lines = []
    for case, (stated, target) in MODELS[name].stated.items():
        verdict = judged(rates[case] / stated, target) if comparable else "other device"
        lines.append(f"{name}-{case}: {rates[case]:.0f} tokens/s against {stated:g}*, {verdict}")
    batch, memory = rates["tg128-x8"] / rates["tg128"], report["weight_bytes"] / file_bytes
    return [
        *lines,
        f"{name}: eight sequences against one, {judged(batch, BATCH_TARGET)}",
        f"{name}: {memory:.2f}× its file on the device (at most {MEMORY_LIMIT})",
        f"{name}: a first token after {report['first_token_seconds']:.2f} s",
    ]


def measure(vkiln: Path, name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, model = Path(folder, "model.gguf"), MODELS[name]
        write(path, model.sizes, model.types, np.random.default_rng(0))
        command = [str(vkiln), "bench", str(path), "--json"]
        environment = os.environ | dict.fromkeys(CACHES, folder)
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        print("\n".join(describe(name, json.loads(done.stdout), path.stat().st_size)), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vkiln", type=Path, help="the program")
    parser.add_argument("word", nargs="?", default="", help=f"a part of any of {', '.join(MODELS)}")
    arguments = parser.parse_args()
    if not (names := [name for name in MODELS if arguments.word in name]):
        parser.error(f"no model's name contains {arguments.word!r}")
    try:
        for name in names:
            measure(arguments.vkiln.resolve(), name)
    except (OSError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
