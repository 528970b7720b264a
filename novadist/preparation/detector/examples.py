"""Training examples: voices and other sounds, mixed, and passed through rooms, microphones and telephone lines."""

from collections.abc import Callable

import numpy as np
import soxr
from numpy.random import Generator
from scipy.signal import fftconvolve

from novadist.audio.blocks import SAMPLE_RATE
from novadist.audio.frames import HOP, around, decibels, runs
from novadist.preparation.detector.sounds import log_uniform, noise, steady_noise, tones, tune

FRAMES = 128
LENGTH = FRAMES * HOP
NO_VOICE, VOICE, UNKNOWN = 0, 1, -1

Draw = Callable[[Generator], np.ndarray]
"""Picks a recording."""


def example(random: Generator, voices: Draw, music: Draw, effects: Draw) -> tuple[np.ndarray, np.ndarray]:
    """Audio of LENGTH samples, and the label of each frame."""

    def other_sound() -> np.ndarray:
        kind = random.choice(5, p=[0.42, 0.24, 0.12, 0.1, 0.12])
        sound = (
            _excerpt(random, (music, effects)[kind](random))
            if kind < 2
            else (tones, tune, noise)[kind - 2](random, LENGTH)
        )
        return sound / _peak(sound)

    audio, labels = np.zeros(LENGTH, np.float32), np.full(FRAMES, NO_VOICE, np.int8)
    has_voice, frame = random.random() < 0.55, int(random.integers(30)) * int(random.random() < 0.5)
    while frame < FRAMES - 8:
        if is_voice := has_voice and random.random() < 0.85:
            sound = _excerpt(random, voices(random))[: LENGTH - frame * HOP]
            labels[frame : frame + len(sound) // HOP] = _labels(sound)
        else:
            sound = other_sound()[: LENGTH - frame * HOP]
            sound = sound[: HOP * int(log_uniform(random, 8, 100))] if random.random() < 0.35 else sound
        audio[frame * HOP : frame * HOP + len(sound)] = (
            sound / _peak(sound) * log_uniform(random, 0.4 if is_voice else 0.2, 1)
        )
        frame += len(sound) // HOP + int(log_uniform(random, 1, 80))
    if has_voice and random.random() < 0.25:
        audio += np.resize(other_sound(), LENGTH) * log_uniform(random, 0.02, 0.3)
    if random.random() < 0.25:
        audio = _in_room(random, audio)
    if random.random() < 0.6:
        hiss = steady_noise(random, LENGTH)
        audio += hiss / hiss.std() * log_uniform(random, 0.001, 0.2)
    # Where a voice begins and ends is a matter of opinion.
    labels[around(labels == VOICE, 3).any(-1) & (labels != VOICE)] = UNKNOWN
    return _through_line(random, audio), labels


def _peak(audio: np.ndarray) -> float:
    """The standard deviation of the loudest frame."""
    return float(audio[: len(audio) // HOP * HOP].reshape(-1, HOP).std(axis=1).max(initial=1e-9))


def _excerpt(random: Generator, audio: np.ndarray) -> np.ndarray:
    """Whole frames from anywhere in it, faster or slower."""
    speed = log_uniform(random, 0.8, 1.3)
    first = random.integers(max(1, len(audio) - int(LENGTH * speed)))
    audio = soxr.resample(audio[first : first + int(LENGTH * speed)], speed, 1, "LQ")[:LENGTH]
    return np.pad(audio, (0, -len(audio) % HOP))


def _labels(voice: np.ndarray) -> np.ndarray:
    """The loud part of a recording of a voice is voice, and what lies far below and away from it is the room."""
    level = decibels(voice.reshape(-1, HOP).var(axis=1))
    peak, floor = level.max(), np.percentile(level, 10)
    loud = level > np.clip(floor + 10, peak - 25, peak - 8)
    labels = np.where(around(level > peak - 30, 5).any(-1), UNKNOWN, NO_VOICE)
    for first, last in runs(loud, 6):
        labels[first:last] = VOICE if last - first > 2 else UNKNOWN
    return labels


def _in_room(random: Generator, audio: np.ndarray) -> np.ndarray:
    length = int(random.uniform(0.1, 0.9) * SAMPLE_RATE)
    response = random.normal(size=length) * 1e-3 ** np.linspace(0, 1, length)
    response *= log_uniform(random, 0.2, 1.5) / np.linalg.norm(response)
    response[0] = 1
    return fftconvolve(audio, response.astype(np.float32))[:LENGTH]


def _through_line(random: Generator, audio: np.ndarray) -> np.ndarray:
    """Coloured, limited in band, and perhaps clipped or companded."""
    hertz = np.fft.rfftfreq(LENGTH, 1 / SAMPLE_RATE).astype(np.float32) + 1
    gain = 10 ** (np.interp(np.log(hertz), np.linspace(4, 9, 8), random.normal(0, 4, 8)) / 20)
    if telephone := random.random() < 0.4:
        gain *= np.clip((random.uniform(3400, 4000) - hertz) / 200, 0, 1) / (1 + (random.uniform(30, 320) / hertz) ** 4)
    elif random.random() < 0.2:
        gain *= np.clip((random.uniform(4000, 8000) - hertz) / 300, 0, 1)
    audio = np.fft.irfft(np.fft.rfft(audio.astype(np.float32)) * gain.astype(np.float32))
    audio /= np.abs(audio).max() + 1e-9
    if random.random() < 0.1:
        audio = np.clip(audio * random.uniform(1, 6), -1, 1)
    if telephone and random.random() < 0.6:
        steps = np.rint(127 * np.log1p(255 * np.abs(audio[::2]) * log_uniform(random, 0.03, 1)) / np.log(256))
        audio = soxr.resample(np.sign(audio[::2]) * (256 ** (steps / 127) - 1) / 255, 1, 2, "LQ")
    return audio.astype(np.float32)
