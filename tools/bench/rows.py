"""The cases as data: unit, reference, target and stated baselines."""

from dataclasses import dataclass

from shapes import AWKWARD

VKILN = "vkiln"
RAW = "raw-vulkan"
WGPU = "wgpu"
TORCH = "pytorch"
PEERS = (RAW, WGPU, TORCH)

STATED_DEVICE = "H200"
# An H100 has an H200's arithmetic and less bandwidth, so the ratio there does not flatter vkiln.
# On any other device it would say nothing.
STATED_COMPARABLE = ("H200", "H100")


@dataclass(frozen=True)
class Unit:
    """A time, or a rate. `scale` is the figure of a case that takes one second."""

    name: str
    scale: float
    is_rate: bool = False

    def figure(self, seconds: float) -> float:
        return self.scale / seconds if self.is_rate else self.scale * seconds

    def seconds(self, figure: float) -> float:
        return self.scale / figure if self.is_rate else figure / self.scale


@dataclass(frozen=True)
class Stated:
    """A figure in its row's unit, taken on STATED_DEVICE and not measured by this tool."""

    name: str
    figure: float


@dataclass(frozen=True)
class Own:
    """Another of vkiln's cases."""

    name: str


Reference = str | Stated | Own


@dataclass(frozen=True)
class Row:
    """One case. `target` is how many times as fast as `reference` vkiln should be."""

    name: str
    unit: Unit
    max_error: float
    reference: Reference
    target: float
    stated_vulkan: tuple[Stated, ...] = ()


MICROSECONDS = Unit("µs", 1e6)
MILLISECONDS = Unit("ms", 1e3)
IMAGES = Unit("images/s", 1, is_rate=True)
TOKENS = Unit("tokens/s", 1, is_rate=True)
MATMUL = Unit("TFLOP/s", 2 * 4096**3 / 1e12, is_rate=True)


def passes(count: int) -> Unit:
    """The bandwidth of a case that moves 512 MiB `count` times."""
    return Unit("GB/s", count * 2**29 / 1e9, is_rate=True)


EXACT = 0.0
# Below what one lost dispatch of 2,000 (5e-4) or TF32 inputs (3e-4) would give.
F32 = 1e-4
F16 = 5e-3
BF16 = 8 * F16
MAX_ERRORS = {"f32": F32, "f16": F16, "bf16": BF16}
F16_NETWORK = 3e-2
# Quantisation at quality 75, if the reference is the original photo.
JPEG = 1e-1


def ggml(figure: float) -> Stated:
    return Stated("ggml", figure)


def burn(figure: float) -> Stated:
    return Stated("Burn", figure)


def tcnn(figure: float) -> Stated:
    return Stated("tiny-cuda-nn", figure)


MODELS = {
    "vit-b-1": 1.05,
    "vit-b-32": 0.8,
    "bert-base-1": 1.35,
    "bert-base-16": 0.8,
    "llama-1024": 0.95,
    "efficientnet-b0-1": 1.8,
    "efficientnet-b0-32": 1.7,
    "detector-640": 1.5,
    "vae-decoder": 2.2,
    "lstm": 1.5,
    "minilm-1": 1.3,
    "minilm-64": 1.15,
}
# These show whether the speed is general.
OTHER_MODELS = (
    "convnext-t-8",
    "densenet121-8",
    "mobilenet-v3-16",
    "segformer-b0-512",
    "whisper-encoder",
    "gpt2-512",
)

ROWS = (
    Row("dispatch-chain", MICROSECONDS, F32, RAW, 0.9, (ggml(5.7),)),
    Row("dispatch-replay", MICROSECONDS, F32, RAW, 1),
    Row("round-trip", MICROSECONDS, F32, RAW, 0.9, (burn(42),)),
    Row("upload", passes(1), EXACT, RAW, 0.9),
    Row("download", passes(1), EXACT, RAW, 0.9),
    Row("add-f32", passes(3), F32, TORCH, 0.95, (ggml(2620),)),
    # PyTorch's side of this is the plain add.
    Row("six-steps-f32", passes(3), F32, TORCH, 0.95),
    Row("sixteen-steps-f32", passes(3), F32, TORCH, 0.95),
    Row("sum-f32", passes(1), F32, TORCH, 0.95, (burn(2570),)),
    Row("softmax-f32", passes(2), F32, TORCH, 1.5, (ggml(1780),)),
    Row("layer-norm-f32", passes(2), F32, TORCH, 1.25),
    Row("transpose-f32", passes(2), EXACT, TORCH, 3.3),
    Row("matvec-f16", MILLISECONDS, F16, TORCH, 0.9),
    Row("matmul-f16", MATMUL, F16, TORCH, 0.62, (ggml(267), burn(116))),
    Row("matmul-f32", MATMUL, F32, TORCH, 0.8, (burn(20),)),
    Row("conv-f16", MILLISECONDS, F16, TORCH, 0.58, (ggml(0.170), burn(0.274))),
    Row("attention-f16", MILLISECONDS, F16, TORCH, 0.7, (ggml(0.747),)),
    *(Row(name, MILLISECONDS, F16_NETWORK, TORCH, target) for name, target in MODELS.items()),
    Row("resnet50-1", MILLISECONDS, F16_NETWORK, TORCH, 1.5, (Stated("ncnn", 2.63),)),
    Row("resnet50-64", MILLISECONDS, F16_NETWORK, TORCH, 1.05),
    Row("minilm-lengths", MILLISECONDS, F16_NETWORK, Own("minilm-1"), 0.75),
    Row("onnx-decode", TOKENS, F16_NETWORK, Stated("llama.cpp", 952), 1),
    Row("minilm-q4-1", MILLISECONDS, F16_NETWORK, Own("minilm-1"), 1),
    Row("onnx-q4-decode", TOKENS, F16_NETWORK, Own("onnx-decode"), 1),
    Row("minilm-q8-1", MILLISECONDS, F16_NETWORK, Own("minilm-1"), 0.67),
    Row("onnx-q8-decode", TOKENS, F16_NETWORK, Own("onnx-decode"), 0.67),
    Row("resnet50-qdq-1", MILLISECONDS, F16_NETWORK, Own("resnet50-1"), 0.67),
    Row("resnet50-qoperator-1", MILLISECONDS, F16_NETWORK, Own("resnet50-1"), 0.67),
    *(Row(name, MILLISECONDS, F16_NETWORK, TORCH, 0.75) for name in OTHER_MODELS),
    Row("jpeg-224", IMAGES, JPEG, TORCH, 75),
    Row("jpeg-1080p", IMAGES, JPEG, TORCH, 6),
    Row("jpeg-4k", IMAGES, JPEG, TORCH, 3),
    Row("field-train-2d", MILLISECONDS, F16_NETWORK, tcnn(0.77), 2.5),
    Row("field-infer-2d", MILLISECONDS, F16_NETWORK, tcnn(0.33), 1.5),
    Row("field-train-3d", MILLISECONDS, F16_NETWORK, tcnn(0.89), 1.5),
    Row("field-infer-3d", MILLISECONDS, F16_NETWORK, tcnn(0.64), 1.4),
    *(Row(shape.name, MICROSECONDS, MAX_ERRORS[shape.dtype], TORCH, 1 / 3) for shape in AWKWARD),
)
