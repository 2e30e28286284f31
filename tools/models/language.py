"""Compares vkiln-llm with transformers, the gguf package and llama.cpp. See README.md."""

import argparse
import io
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
import transformers
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

import gguf_files

ROOT = Path(__file__).resolve().parents[2]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "Déjà vu: naïve façade, Ærø, straße. I'M sure they'll've 12345 of 6,789.01!",
    "你好，世界。こんにちは 안녕하세요 Привет مرحبا",  # noqa: RUF001
    "🦙 👩‍🔬 🇫🇷❤️✅",
    "fn main() {\n\tlet x = vec![1_000; 42];\r\n        //   spaces/\n\n\n}   ",
    " a  b<|im_end|>c</s> d",
]
FORMATS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
ORIGINAL = {"original_max_position_embeddings": 16, "factor": 4.0, "rope_theta": 1e4}
LLAMA3 = ORIGINAL | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 2.0}
LINEAR = {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}
# Each with what sets it apart.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "llama": {"rope_parameters": LLAMA3, "tie_word_embeddings": True},
    "mistral": {"sliding_window": 7, "rope_parameters": LINEAR},
    "qwen2": {"rope_parameters": ORIGINAL | {"rope_type": "yarn"}},
    "qwen3": {"head_dim": 32},
}
CONTEXT = 256

Floats = NDArray[np.float64]
# What was compared, the figure, and whether that is good enough.
Finding = tuple[str, str, bool]


@dataclass
class Bench:
    evaluate: Path
    folder: Path

    def run(self, model: Path, **request: Any) -> list[int]:
        output = subprocess.check_output([self.evaluate, model], input=json.dumps(request).encode())
        return list(json.loads(output)["ids"])

    def logits(self, model: Path, ids: list[int], **options: Any) -> Floats:
        self.run(model, ids=ids, logits=str(self.folder / "logits"), **options)
        return np.fromfile(self.folder / "logits", np.float32).reshape(len(ids), -1).astype(float)

    def llama(self, tool: str, *arguments: object, text: str | None = None) -> str:
        if text is not None:
            (self.folder / "text").write_bytes(text.encode())
            arguments += ("-f", self.folder / "text", "--no-escape")
        done = subprocess.run(
            [f"llama-{tool}", *map(str, arguments)], capture_output=True, check=True
        )
        return (done.stdout + done.stderr * (tool != "tokenize")).decode(errors="replace")

    def quantised(self, model: Path, kind: str, *flags: str) -> Path:
        path = model.with_name(f"{model.stem}-{kind}.gguf")
        self.llama("quantize", *flags, model, path, kind)
        return path

    def same_tokens(self, name: str, model: Path) -> Finding:
        def theirs(text: str) -> Any:
            return json.loads(self.llama("tokenize", "-m", model, "--ids", text=text))

        text = "\n".join(TEXTS)
        found, expected = self.run(model, text=text), theirs(text)
        return f"{name}: tokens", f"{len(found)} for {len(expected)}", found == expected

    def same_perplexity(self, name: str, model: Path, tokens: int) -> Finding:
        """As llama-perplexity's first chunk: the second half of its tokens are scored."""
        text = (ROOT / "LICENSE-APACHE").read_text()
        text = " ".join(text[text.index("Grant of Copyright") :].split())
        log = self.llama("perplexity", "-m", model, "-c", tokens, "--chunks", 1, text=text)
        expected = float(re.findall(r"PPL = ([\d.]+)", log)[-1])
        ids = self.run(model, text=text)[:tokens]
        scores = torch.tensor(self.logits(model, ids, decoded=2)).log_softmax(-1).numpy()
        found = np.exp(-np.mean([scores[i, ids[i + 1]] for i in range(tokens // 2, tokens - 1)]))
        figure = f"{found:.3f} for {expected:.3f}"
        return f"{name}: perplexity", figure, abs(found / expected - 1) < 0.01


def reference(model: Any, ids: list[int]) -> Floats:
    return np.array(model(torch.tensor([ids])).logits[0].detach().numpy(), float)


def near(name: str, found: Floats, expected: Floats) -> Finding:
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    return name, f"error {error:.1e}", bool(error < 1e-4)


def alike(name: str, found: Floats, expected: Floats, least: float = 0.999) -> Finding:
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    cosine = ((found * expected).sum(1) / norms).min()
    return name, f"cosine {cosine:.6f}", bool(cosine > least)


def pieces() -> Any:
    """A SentencePiece model of Llama 2's kind, trained on the manual."""
    lines = [line for page in (ROOT / "docs").glob("*.md") for line in page.read_text().split("\n")]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=1024,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def small_model(kind: str, vocabulary: int = 1024) -> Any:
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=vocabulary,
        max_position_embeddings=64,
        **sizes,
        **heads,
        **ARCHITECTURES[kind],
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    # Large enough that attention depends on positions, with norms and biases that count.
    for name, parameter in model.named_parameters():
        parameter.data = (torch.randn_like(parameter) * 0.08 + ("norm" in name)).half().float()
    return model


def architectures(bench: Bench) -> Iterator[Finding]:
    ids, vocabulary = list(range(5, 1000, 41)), gguf_files.sentence_pieces(pieces())
    for kind in ARCHITECTURES:
        model, folder = small_model(kind), bench.folder / kind
        model.save_pretrained(folder, max_shard_size="3MB")
        path, expected = (
            gguf_files.write(model, vocabulary, folder / "f16.gguf"),
            reference(model, ids),
        )
        yield near(
            f"{kind}: folder, f32", bench.logits(folder, ids, dtype="f32", decoded=3), expected
        )
        yield near(f"{kind}: GGUF, f32", bench.logits(path, ids, dtype="f32", decoded=3), expected)
        yield alike(f"{kind}: GGUF, f16", bench.logits(path, ids, decoded=3), expected)
        # llama.cpp ignores a sliding window in this architecture.
        if kind != "mistral":
            yield bench.same_perplexity(f"{kind}: GGUF", path, 48)


def formats(bench: Bench) -> Iterator[Finding]:
    model, ids = small_model("llama"), list(range(5, 1000, 81))
    whole = gguf_files.write(
        model, gguf_files.sentence_pieces(pieces()), bench.folder / "small.gguf"
    )
    for kind in FORMATS:
        path = bench.quantised(whole, kind, "--pure")
        assert kind in gguf_files.read_into(model, path)
        expected = reference(model, ids)
        yield near(f"{kind}: f32", bench.logits(path, ids, dtype="f32", decoded=2), expected)
        yield alike(f"{kind}: f16", bench.logits(path, ids, decoded=2), expected)
    bench.llama("gguf-split", "--split-max-tensors", 8, path, bench.folder / "part")
    part = min(bench.folder.glob("part-00002-*"))
    yield near("split file", bench.logits(part, ids, dtype="f32"), expected)


def tokenizers(bench: Bench) -> Iterator[Finding]:
    path, folder = bench.folder / "vocabulary.gguf", smollm_folder()
    gguf_files.write(small_model("llama"), gguf_files.sentence_pieces(pieces()), path)
    yield bench.same_tokens("SentencePiece", path)
    model = small_model("llama", 49152)
    for name in ["smollm", "llama-bpe", "qwen2", "tekken", "gpt-2"]:
        yield bench.same_tokens(
            name, gguf_files.write(model, gguf_files.byte_pairs(folder, name), path)
        )


def smollm_folder() -> Path:
    return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "*.safetensors"]))


def smollm(bench: Bench) -> Iterator[Finding]:
    folder = smollm_folder()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    text = "The capital of France is Paris, and that of Japan is Tokyo (東京)."
    ids = bench.run(folder, text=text)
    yield (
        "folder: tokens",
        f"{len(ids)}",
        ids == transformers.AutoTokenizer.from_pretrained(folder).encode(text),
    )
    expected = reference(model, ids)
    yield alike("folder: f16", bench.logits(folder, ids, decoded=4), expected)
    yield alike(
        "folder: quantised to 8 bits", bench.logits(folder, ids, bits=8, decoded=4), expected, 0.99
    )
    whole = gguf_files.write(
        model, gguf_files.byte_pairs(folder, "smollm"), bench.folder / "smollm.gguf"
    )
    for kind in ["Q8_0", "Q4_K_M"]:
        path = bench.quantised(whole, kind)
        yield bench.same_tokens(kind, path)
        yield bench.same_perplexity(kind, path, CONTEXT)


def main() -> int:
    parts = {part.__name__: part for part in [architectures, formats, tokenizers, smollm]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--evaluate", type=Path, default=ROOT / "target/release/examples/evaluate")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the models")
    arguments, failures = parser.parse_args(), 0
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.evaluate, arguments.keep or Path(scratch))
        bench.folder.mkdir(exist_ok=True)
        for part in arguments.parts or parts:
            for name, figure, passed in parts[part](bench):
                print(f"{'ok' if passed else 'FAILED':7}{part:14}{name:32}{figure}", flush=True)
                failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
