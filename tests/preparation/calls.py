"""Generated calls: what is said and played on them, and their two sides."""

import numpy as np
import scipy.signal

from novadist.audio.blocks import Block
from novadist.audio.utterances import Cutting, cut_recording
from novadist.preparation.synthetic import EMOTIONS, utterance

RATE = 16_000


def said(seed, speech=True):
    """A sentence, or a burst. Even seeds are a low voice, and odd ones a high voice."""
    emotion = list(EMOTIONS)[seed % len(EMOTIONS)]
    return utterance(emotion, (110, 190)[seed % 2], speech, np.random.default_rng(seed))


def tone(seconds, *pitches):
    return sum(0.1 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * RATE)) / RATE) for pitch in pitches)


def music(seconds):
    """A plucked tune over a bass."""
    random, time = np.random.default_rng(0), np.arange(RATE // 2) / RATE
    pitches = 220 * 2 ** (random.choice([0, 2, 3, 5, 7, 8, 12], 2 * seconds) / 12)
    notes = [(tone(0.5, p, 2 * p) + tone(0.5, 3 * p, p / 2) / 2) * np.exp(-3 * time) for p in pitches]
    return np.concatenate(notes)


def noise(seconds, level=0.05, seed=0):
    return np.random.default_rng(seed).normal(0, level, int(seconds * RATE))


def track(seconds, *sounds):
    """Silence with each (start, sound) in it."""
    audio = np.zeros(int(seconds * RATE), np.float32)
    for start, sound in sounds:
        audio[int(start * RATE) :][: len(sound)] += sound
    return audio


def delayed(audio, seconds):
    return np.concatenate([np.zeros(int(seconds * RATE)), audio])[: len(audio)]


def in_room(audio, seed):
    response = noise(0.3, 0.025, seed) * 1e-3 ** np.linspace(0, 1, int(0.3 * RATE))
    return (audio + scipy.signal.fftconvolve(audio, response)[: len(audio)]) / 2


def cut(*channels, longest=20, **options):
    samples = np.stack(channels, axis=1).astype(np.float32)
    return list(cut_recording(lambda: iter([Block(samples, RATE)]), 0.0, Cutting(longest, **options)))


def voices(stretches, channel=None):
    return [(s.start, s.end) for s in stretches if len(s.audio) and s.channel == channel]


def spans(*sounds):
    return [(start, start + len(sound) / RATE) for start, sound in sounds]
