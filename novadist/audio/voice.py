"""Which frames of audio hold a voice.

Silero VAD knows speech from much more audio than we have, but passes over laughs, cries and sighs. A small network of
our own, which `novadist.preparation.detector` builds, knows those from music, tones and noise.
"""

import functools
import os
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from novadist.audio.frames import HOP, around, decibels, frames_in, power_spectra, runs, with_context
from novadist.audio.segments import FULL_SCALE

OWN_MODEL = Path(__file__).with_name("voice.onnx")
# Found by its path, since importing the package imports PyTorch and sets that to one thread.
SILERO_MODEL = "silero_vad/data/silero_vad_16k_sequence.onnx"
SILERO_OVERLAP, SILERO_STATE = 64, (1, 1, 128)
CONTEXT_FRAMES = frames_in(2)
# A run of frames over the first probability is a voice if it reaches the second.
MAYBE, SURELY = 0.3, 0.5
# Silero takes some music and chimes for speech, so it may only raise our network's probability by this factor.
SILERO_FACTOR = 10


class Activity(NamedTuple):
    """One value for each frame."""

    voice: np.ndarray
    level: np.ndarray
    """In dB from full scale."""


def activity_of(chunks: Iterable[np.ndarray]) -> Activity:
    """Of mono audio at 16 kHz, of any length."""
    pieces = [[values[kept] for values in detect(audio)] for audio, kept in with_context(chunks, CONTEXT_FRAMES)]
    return Activity(*map(np.concatenate, zip((np.empty(0, bool), np.empty(0, np.float32)), *pieces, strict=True)))


def detect(audio: np.ndarray) -> Activity:
    """Of a piece that has whole frames."""
    level = decibels(audio.reshape(-1, HOP).var(axis=1))
    audio = audio - audio.mean()
    if (peak := np.abs(audio).max()) < 1 / FULL_SCALE:
        return Activity(np.zeros(len(level), bool), level)
    audio = audio * (0.5 / peak)  # Silero misses faint speech
    probability = any_voice(audio)
    voice, ceiling = _decided(probability), SILERO_FACTOR * probability
    # It takes twice as long as all the rest, so it is asked only where it could find another utterance.
    if (_decided(ceiling) & ~around(voice, frames_in(0.3)).any(-1)).any():
        voice = _decided(np.maximum(probability, np.minimum(silero(audio), ceiling)))
    return Activity(voice, level)


def _decided(probability: np.ndarray) -> np.ndarray:
    voice, sustained = np.zeros(len(probability), bool), around(probability.clip(max=1), 2).mean(-1)
    for first, last in runs(probability > MAYBE):
        voice[first:last] = sustained[first:last].max() > SURELY
    return voice


def silero(audio: np.ndarray) -> np.ndarray:
    frames = sliding_window_view(np.pad(audio, (SILERO_OVERLAP, 0)), SILERO_OVERLAP + HOP)[::HOP]
    state = np.zeros(SILERO_STATE, np.float32)
    inputs = {"input": np.ascontiguousarray(frames), "h": state, "c": state}
    return _session(_silero_path()).run(["speech_probs"], inputs)[0].reshape(-1)


@functools.cache
def _silero_path() -> str:
    return str(metadata.distribution("silero-vad").locate_file(SILERO_MODEL))


def spectra(audio: np.ndarray) -> np.ndarray:
    """Our network's input: two spectra for each frame."""
    return power_spectra(audio, HOP, HOP // 2)


def any_voice(audio: np.ndarray) -> np.ndarray:
    return _session(str(OWN_MODEL)).run(None, {"spectra": spectra(audio)[None]})[0][0]


@functools.cache
def _session(model: str) -> Any:
    # Since version 1.29, ONNX Runtime reports to Microsoft unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Recordings are worked on side by side, and a pool of threads would not survive a fork.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
