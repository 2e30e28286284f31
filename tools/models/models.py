"""The models: what each is fed, and how close it has to come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import detectors
import quantised
import sources
import speech
import streams
from stepping import Arrays, Stream

# "translate English to German: The house is wonderful.", in T5's tokens.
T5_SENTENCE = [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]


@dataclass(frozen=True)
class Model:
    fetch: Callable[[], Path]
    batches: Callable[[], Sequence[Arrays | Stream]]
    # The greatest relative L2 error in f32. Without it, f32 is judged as --fp16 is.
    max_error: float | None = None
    # The least cosine with --fp16, if the model is run that way too.
    min_cosine: float | None = None
    # Whether the first output has scores, of which the greatest has to be the same one.
    classifies: bool = False
    # Whether the cosine is that of a whole output, and not the least among its vectors.
    whole: bool = False


def padded_sentences(lengths: list[int]) -> Arrays:
    """Random words between BERT's marks, padded to the longest."""
    start, end, words = 101, 102, (2000, 29000)
    random = np.random.default_rng(lengths)
    ids = np.zeros((len(lengths), max(lengths)), np.int64)
    for row, length in zip(ids, lengths, strict=True):
        row[:length] = [start, *random.integers(*words, size=length - 2), end]
    mask = (ids != 0).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def sentences() -> list[Arrays]:
    return [padded_sentences(lengths) for lengths in ([7], [16, 3, 11], [5, 33])]


def one_batch() -> list[Arrays]:
    return sentences()[1:2]


def phonemes() -> list[Arrays]:
    """The word "hi" in Piper's numbers, which is short enough for a software device."""
    ids = np.array([[1, 0, 20, 0, 120, 0, 14, 0, 74, 0, 2]], np.int64)
    noise, length, duration_noise = 0, 1, 0
    scales = np.array([noise, length, duration_noise], np.float32)
    return [{"input": ids, "input_lengths": np.array([ids.size], np.int64), "scales": scales}]


def images() -> list[Arrays]:
    return [{"images": np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)}]


def t5_sentences() -> list[Arrays]:
    ids = np.array([T5_SENTENCE, [*T5_SENTENCE[5:], 0, 0, 0, 0, 0]], np.int64)
    return [{"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)}]


def t5_steps() -> list[Arrays]:
    """A step through each branch: with no KV cache, and with a random one."""
    random = np.random.default_rng(0)

    def step(ids: list[int], past: int) -> Arrays:
        inputs: Arrays = {
            "input_ids": np.array([ids], np.int64),
            "encoder_attention_mask": np.array([[1] * 9 + [0] * 2], np.int64),
            "encoder_hidden_states": 0.2 * random.standard_normal((1, 11, 512), np.float32),
            "use_cache_branch": np.array([past > 0]),
        }
        for layer in range(6):
            for side, length in ("decoder", past), ("encoder", 11):
                for part in "key", "value":
                    cache = random.standard_normal((1, 8, length, 64), np.float32)
                    inputs[f"past_key_values.{layer}.{side}.{part}"] = cache
        return inputs

    return [step([0, 644, 4598], 0), step([229], 3)]


def prompts() -> list[Arrays]:
    ids = np.array([streams.PROMPT], np.int64)
    positions = np.arange(ids.size, dtype=np.int64)[None]
    return [{"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}]


def file_ends() -> list[Arrays]:
    """The first and last 1,024 bytes of a Python file, a licence and a shell script."""
    root = Path(__file__).resolve().parents[2]
    names = ["tools/models/compare.py", "LICENSE-APACHE", "tools/setup"]
    files = [(root / name).read_bytes().strip() for name in names]
    return [{"bytes": np.array([[*data[:1024], *data[-1024:]] for data in files], np.int32)}]


def syllable() -> list[Arrays]:
    """The word "hi" in Kokoro's numbers, in a made-up voice."""
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    ids = np.array([[0, 50, 156, 25, 0]], np.int64)
    return [{"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}]


MINILM = sources.MINILM
MODELS = {
    "minilm": Model(sources.minilm, sentences, 1e-4, 0.999),
    "minilm-fused": Model(sources.fused_minilm, one_batch, 1e-4, 0.999),
    "minilm-extended": Model(sources.extended_minilm, one_batch, 1e-4, 0.999),
    "minilm-q": Model(sources.from_hub(MINILM, "onnx/model_quantized.onnx"), sentences, None, 0.99),
    "minilm-q4": Model(quantised.minilm_in_4_bits, one_batch, 1e-4, 0.999),
    "minilm-q4-qdq": Model(quantised.minilm_in_int4, one_batch, 1e-4, 0.999),
    "minilm-q8-fused": Model(quantised.fused_minilm_in_8_bits, one_batch, None, 0.99),
    "cnn-qdq": Model(lambda: quantised.cnn("QDQ"), quantised.images, None, 0.999),
    "cnn-qoperator": Model(lambda: quantised.cnn("QOperator"), quantised.images, None, 0.999),
    "smollm2-q4": Model(
        quantised.smollm_in_4_bits, streams.plain_decoder, 1e-4, 0.999, classifies=True
    ),
    "kokoro-q": Model(quantised.kokoro_pitch, syllable, None, 0.999, whole=True),
    "smollm2": Model(sources.smollm, streams.plain_decoder, 1e-4, 0.999, classifies=True),
    "smollm2-gqa": Model(sources.gqa_smollm, streams.gqa_decoder, 1e-4, 0.999, classifies=True),
    "smollm2-q": Model(sources.quantised_smollm, prompts, None, 0.99, classifies=True, whole=True),
    "flan-t5": Model(sources.flan_encoder, t5_sentences, 1e-4, 0.999),
    "t5-decoder": Model(sources.t5_decoder, t5_steps, 1e-4, 0.999, classifies=True),
    "whisper-encoder": Model(
        sources.whisper_encoder, lambda: [speech.whisper_features()], 1e-4, 0.999
    ),
    "whisper": Model(sources.whisper_decoder, streams.transcription, 1e-4, 0.999, classifies=True),
    "silero": Model(sources.silero, streams.chunks, 1e-4, 0.999, whole=True),
    "magika": Model(sources.magika, file_ends, 1e-4, 0.999, classifies=True),
    "kokoro": Model(sources.kokoro_sines, syllable, None, 0.999),
    "voice": Model(sources.voice, phonemes, 1e-3),
    "resnet50": Model(sources.resnet50, images, 1e-4, 0.999, classifies=True),
    "ssdlite": Model(detectors.ssdlite, detectors.ssdlite_images, 1e-4, 0.9999, whole=True),
    "mask-rcnn": Model(detectors.mask_rcnn, detectors.mask_rcnn_images, 1e-4, 0.9999, whole=True),
}
