"""Times training steps on burn-vkiln's fused modules and in PyTorch's eager mode."""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision

TARGETS = {"train-transformer": 1.3, "train-resnet18": 0.9, "train-transformer-large": 0.55}
WORDS = 4096
# As in burn/src/lib.rs.
STEPS_A_WAIT = 5
SAMPLES = 9

Loss = Callable[[], torch.Tensor]


def transformer(
    batch: int, length: int, width: int, heads: int, layers: int, mixed: bool
) -> tuple[Loss, torch.optim.Optimizer]:
    nn = torch.nn
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True)
    words, places = nn.Embedding(WORDS, width), nn.Embedding(length, width)
    encoder, head = nn.TransformerEncoder(layer, layers), nn.Linear(width, WORDS)
    tokens, targets = torch.randint(WORDS, (2, batch, length))
    later = nn.Transformer.generate_square_subsequent_mask(length, device=tokens.device)

    def loss() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
            logits = head(encoder(words(tokens) + places.weight, later, is_causal=True))
            return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    return loss, torch.optim.Adam(nn.ModuleList([words, places, encoder, head]).parameters())


def resnet() -> tuple[Loss, torch.optim.Optimizer]:
    model = torchvision.models.resnet18().to(memory_format=torch.channels_last)
    images = torch.randn(32, 224, 224, 3).permute(0, 3, 1, 2)
    labels = torch.randint(1000, (32,))
    descent = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    return lambda: torch.nn.functional.cross_entropy(model(images), labels), descent


def in_torch(case: str) -> tuple[float, int]:
    """A step's seconds, and the peak of device memory in bytes."""
    torch.cuda.reset_peak_memory_stats()
    with torch.device("cuda"):
        if case == "train-resnet18":
            loss, optimizer = resnet()
        elif case == "train-transformer":
            loss, optimizer = transformer(32, 128, 256, 8, 4, mixed=False)
        else:
            loss, optimizer = transformer(8, 1024, 768, 12, 12, mixed=True)

    def seconds() -> float:
        start = time.perf_counter()
        for _ in range(STEPS_A_WAIT):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / STEPS_A_WAIT

    samples = [seconds() for _ in range(2 * SAMPLES)]
    return statistics.median(samples[SAMPLES:]), torch.cuda.max_memory_allocated()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="burn-vkiln, from the folder burn")
    program = parser.parse_args().program
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    for case, target in TARGETS.items():
        output = subprocess.check_output([program, case, "--memory"])
        ours, peak = map(json.loads, output.splitlines())
        if not math.isfinite(ours["value"] or math.nan):
            print(f"{case}: WRONG, the loss is not finite")
            return 1
        seconds, their_peak = in_torch(case)
        ratio = seconds / ours["seconds"]
        print(
            f"{case} on {ours['device']}: {ours['seconds'] * 1e3:.3g} ms in {peak / 2**30:.2f} GiB,"
            f" PyTorch {seconds * 1e3:.3g} ms in {their_peak / 2**30:.2f} GiB:"
            f" {ratio:.2f}× of {target}, {'met' if ratio >= target else 'missed'}",
            flush=True,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
