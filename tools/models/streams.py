"""The steps of the models that carry a state: decoders, and a voice activity detector."""

from functools import partial

import numpy as np
import onnxruntime

import sources
import speech
from stepping import Arrays, Step, Steps, Stream

# "The capital of France is", in SmolLM2's tokens.
PROMPT = [504, 3575, 282, 4649, 314]
SMOLLM_CACHES = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
# Start of transcript, English, transcribe, no timestamps; and end of text.
WHISPER_PROMPT, WHISPER_END = [50258, 50259, 50359, 50363], 50257


def blank(caches: list[str], shape: tuple[int, ...]) -> Arrays:
    return {f"past_key_values.{cache}": np.zeros(shape, np.float32) for cache in caches}


def fed_back(caches: list[str]) -> dict[str, str]:
    return {f"past_key_values.{cache}": f"present.{cache}" for cache in caches}


def generate(prompts: list[list[int]], tokens: int, capacity: int, positions: bool) -> Steps:
    """SmolLM2's greedy tokens. With a `capacity` of 0 the KV cache grows."""
    width = max(map(len, prompts))
    ids = np.array([prompt + [0] * (width - len(prompt)) for prompt in prompts], np.int64)
    mask, last = (ids != 0).astype(np.int64), np.array([len(prompt) - 1 for prompt in prompts])
    caches = blank(SMOLLM_CACHES, (len(prompts), 3, capacity, 64))
    states = fed_back(SMOLLM_CACHES)
    for _ in range(tokens):
        inputs = {"input_ids": ids, "attention_mask": mask}
        if positions:
            inputs["position_ids"] = mask.cumsum(1)[:, -ids.shape[1] :] - 1
        outputs = yield Step(inputs | caches, states)
        ids = outputs["logits"][np.arange(len(prompts)), last].argmax(-1)[:, None]
        mask, last = np.hstack([mask, np.ones_like(ids)]), np.zeros_like(last)
        caches, states = {}, {}


def transcribe() -> Steps:
    """The first step takes the branch without a cache, and makes the cross-attention's."""
    encoder = sources.whisper_encoder()
    session = onnxruntime.InferenceSession(encoder, providers=["CPUExecutionProvider"])
    own, cross = (
        [f"{layer}.{side}.{part}" for layer in range(4) for part in ("key", "value")]
        for side in ("decoder", "encoder")
    )
    inputs = blank(own + cross, (1, 6, 0, 64)) | {
        "input_ids": np.array([WHISPER_PROMPT], np.int64),
        "encoder_hidden_states": session.run(None, speech.whisper_features())[0],
        "use_cache_branch": np.array([False]),
    }
    outputs = yield Step(inputs, fed_back(own))
    once = fed_back(cross)
    for _ in range(32):
        ids = outputs["logits"][:, -1:].argmax(-1)
        if ids.item() == WHISPER_END:
            return
        inputs = {"input_ids": ids, "use_cache_branch": np.array([True])}
        outputs = yield Step(inputs, feed=once)
        once = {}


def listen(rate: int) -> Steps:
    """Chunks of 32 ms, each behind the last 4 ms of the one before."""
    chunk, overlap = rate * 32 // 1000, rate * 4 // 1000
    samples = np.pad(speech.sentence()[:: speech.RATE // rate], (overlap, 0))
    state = {"state": np.zeros((2, 1, 128), np.float32)}
    states = {"state": "stateN"}
    for piece in np.lib.stride_tricks.sliding_window_view(samples, overlap + chunk)[::chunk]:
        yield Step({"input": piece[None], "sr": np.array(rate, np.int64)} | state, states)
        state, states = {}, {}


def plain_decoder() -> list[Stream]:
    return [Stream("32 tokens", partial(generate, [PROMPT], 32, capacity=0, positions=True))]


def gqa_decoder() -> list[Stream]:
    """Also a right-padded batch with a preallocated cache, as GenAI feeds it."""
    batch = [PROMPT, PROMPT[:2]]
    return [
        Stream("32 tokens", partial(generate, [PROMPT], 32, capacity=0, positions=False)),
        Stream("2×4 tokens", partial(generate, batch, 4, capacity=16, positions=False)),
    ]


def transcription() -> list[Stream]:
    return [Stream("a sentence", transcribe)]


def chunks() -> list[Stream]:
    outputs = ("output", "stateN")
    return [Stream(f"{khz} kHz", partial(listen, 1000 * khz), outputs) for khz in (16, 8)]
