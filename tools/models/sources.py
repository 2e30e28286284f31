"""Where each model's file comes from: a hub, a package, or an export that is kept in a cache."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.constants import HF_HUB_CACHE

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vkiln-models"
KOKORO_SINES = "/decoder/decoder/generator/m_source/l_sin_gen/Sin_output_0"

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


class UnavailableError(Exception):
    """A model needs a package that is not installed."""


def cached(name: str, packages: list[str], make: Callable[[Path], Path]) -> Path:
    """The file that `make` leaves in a scratch folder, which needs `packages` the first time."""
    path = CACHE / f"{name}.onnx"
    if path.exists():
        return path
    modules = {name: name.removesuffix("-onnx").replace("-", "_") for name in packages}
    if missing := [name for name in packages if not importlib.util.find_spec(modules[name])]:
        raise UnavailableError(f"making it needs `pip install {' '.join(missing)}`")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        return make(Path(folder)).replace(path)


def python(*arguments: str | Path) -> None:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise OSError(done.stderr.strip())


def from_hub(repository: str, name: str) -> Callable[[], Path]:
    return lambda: Path(hf_hub_download(repository, name))


voice = from_hub("rhasspy/piper-voices", VOICE)
voice_config = from_hub("rhasspy/piper-voices", f"{VOICE}.json")
minilm = from_hub(MINILM, "onnx/model.onnx")


def from_wheel(name: str, package: str, member: str) -> Callable[[], Path]:
    def make(folder: Path) -> Path:
        python("-m", "pip", "download", "--no-deps", "--dest", folder, package)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            return Path(wheel.extract(member, folder))

    return lambda: cached(name, [], make)


magika = from_wheel("magika", "magika==1.0.3", "magika/models/standard_v3_3/model.onnx")
silero = from_wheel("silero-vad", "silero-vad==6.3", "silero_vad/data/silero_vad.onnx")


def fused_minilm() -> Path:
    def make(folder: Path) -> Path:
        from onnxruntime.transformers.optimizer import optimize_model

        # A higher level fuses no more of this model, and needs PyTorch.
        model = optimize_model(str(minilm()), "bert", num_heads=12, hidden_size=384, opt_level=0)
        model.save_model_to_file(str(folder / "model.onnx"))
        return folder / "model.onnx"

    return cached("minilm-fused", ["onnx", "sympy"], make)


def extended(model: Path, folder: Path) -> Path:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "model.onnx")
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return folder / "model.onnx"


def extended_minilm() -> Path:
    return cached("minilm-extended", [], lambda folder: extended(minilm(), folder))


def export(repository: str, task: str, folder: Path) -> Path:
    python("-m", "optimum.exporters.onnx", "--model", repository, "--task", task, folder)
    return folder


def flan_encoder() -> Path:
    def make(folder: Path) -> Path:
        return export("google/flan-t5-small", "text2text-generation", folder) / "encoder_model.onnx"

    return cached("flan-t5-small-encoder", ["optimum-onnx"], make)


def t5_decoder() -> Path:
    def make(folder: Path) -> Path:
        export("google-t5/t5-small", "text2text-generation-with-past", folder)
        return folder / "decoder_model_merged.onnx"

    return cached("t5-small-decoder", ["optimum-onnx"], make)


def quantised_smollm() -> Path:
    def make(folder: Path) -> Path:
        from onnxruntime.quantization import quantize_dynamic

        export(SMOLLM, "text-generation", folder)
        quantize_dynamic(folder / "model.onnx", folder / "quantised.onnx")
        return folder / "quantised.onnx"

    return cached("smollm2-quantised", ["optimum-onnx"], make)


def smollm() -> Path:
    def make(folder: Path) -> Path:
        return export(SMOLLM, "text-generation-with-past", folder) / "model.onnx"

    return cached("smollm2", ["optimum-onnx"], make)


def gqa_smollm() -> Path:
    def make(folder: Path) -> Path:
        import onnx

        builder = [
            "-m",
            "onnxruntime_genai.models.builder",
            "-m",
            SMOLLM,
            "-p",
            "fp32",
            "-e",
            "cpu",
        ]
        python(*builder, "-o", folder, "-c", HF_HUB_CACHE, "--extra_options", "hf_token=false")
        # With its external data inside.
        onnx.save(onnx.load(folder / "model.onnx"), folder / "whole.onnx")
        return folder / "whole.onnx"

    return cached("smollm2-gqa", ["onnxruntime-genai", "onnx-ir", "torch", "transformers"], make)


def whisper_encoder() -> Path:
    def make(folder: Path) -> Path:
        return (
            export("openai/whisper-tiny", "automatic-speech-recognition", folder)
            / "encoder_model.onnx"
        )

    return cached("whisper-tiny-encoder", ["optimum-onnx"], make)


def whisper_decoder() -> Path:
    def make(folder: Path) -> Path:
        export("openai/whisper-tiny", "automatic-speech-recognition-with-past", folder)
        return folder / "decoder_model_merged.onnx"

    return cached("whisper-tiny-decoder", ["optimum-onnx"], make)


def cut_at(path: str, value: str, folder: Path) -> Path:
    """The model with this value of three axes as its one output, with the last two swapped."""
    import onnx

    model = onnx.load(path)
    model.graph.node.append(onnx.helper.make_node("Transpose", [value], ["cut"], perm=[0, 2, 1]))
    del model.graph.output[:]
    model.graph.output.append(
        onnx.helper.make_tensor_value_info("cut", onnx.TensorProto.FLOAT, None)
    )
    onnx.save(model, folder / "cut.onnx")
    return folder / "cut.onnx"


def kokoro_sines() -> Path:
    """Kokoro up to the sines that excite its vocoder, with all that predicts their pitch."""

    def make(folder: Path) -> Path:
        return cut_at(hf_hub_download(KOKORO, "onnx/model.onnx"), KOKORO_SINES, folder)

    return cached("kokoro-sines", ["onnx"], make)


def resnet50() -> Path:
    def make(folder: Path) -> Path:
        import timm
        import torch

        torch.onnx.export(
            timm.create_model("resnet50.a1_in1k", pretrained=True).eval(),
            (torch.zeros(1, 3, 224, 224),),
            str(folder / "model.onnx"),
            input_names=["images"],
            output_names=["logits"],
            dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
            dynamo=False,
        )
        return folder / "model.onnx"

    return cached("resnet50", ["torch", "timm", "onnx"], make)
