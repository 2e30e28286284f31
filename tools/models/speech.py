"""A spoken sentence for the models that listen, made by a text-to-speech model."""

import functools
import json
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import sources

RATE = 16_000
# "The weather is cold today, so we stay at home."
PHONEMES = "ðə wˈɛðɚɹ ɪz kˈoʊld tədˈeɪ, sˌoʊ wiː stˈeɪ æt hˈoʊm."  # noqa: RUF001


@functools.cache
def sentence() -> NDArray[Any]:
    """Its samples at `RATE`, between two quarter seconds of faint noise."""
    config = json.loads(sources.voice_config().read_text(encoding="utf-8"))
    ids = [
        number
        for sign in f"^{'_'.join(['', *PHONEMES, ''])}$"
        for number in config["phoneme_id_map"][sign]
    ]
    session = onnxruntime.InferenceSession(sources.voice(), providers=["CPUExecutionProvider"])
    without_noise = np.array([0, 1, 0], np.float32)
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": without_noise}
    samples = session.run(None, inputs)[0].ravel()
    count = samples.size * RATE // config["audio"]["sample_rate"]
    padded = np.pad(np.fft.irfft(np.fft.rfft(samples), count) * count / samples.size, RATE // 4)
    noise = 1e-3 * np.random.default_rng(0).standard_normal(padded.size)
    return np.asarray(padded + noise, np.float32)


def mel_filters(bands: int, bins: int) -> NDArray[Any]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz, its 15th mel."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, np.exp(step * (mels - 15)))
    hertz = np.linspace(0, RATE / 2, bins)
    corners = [edges[band : band + 3] for band in range(bands)]
    return np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])


def whisper_features() -> dict[str, NDArray[Any]]:
    """The log-mel spectrogram of the sentence, padded to Whisper's 30 seconds."""
    window, hop, frames = 400, 160, 3000
    samples = np.pad(sentence(), (window // 2, hop * frames))
    pieces = np.lib.stride_tricks.sliding_window_view(samples, window)[::hop][:frames]
    power = np.abs(np.fft.rfft(pieces * np.hanning(window + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(80, power.shape[1]) @ power.T, 1e-10))
    levels = (np.maximum(levels, levels.max() - 8) + 4) / 4
    return {"input_features": levels[None].astype(np.float32)}
