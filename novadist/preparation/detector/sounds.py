"""Generated tones, tunes and noise, at 16 kHz."""

import numpy as np
from numpy.random import Generator

from novadist.audio.blocks import SAMPLE_RATE

# Ring, busy and dial tones of several countries, then the keys of a telephone.
SIGNALS = [(425,), (400,), (450,), (1000,), (440, 480), (400, 450), (480, 620), (350, 440), (400, 425, 450)]
KEYS = [(low, high) for low in (697, 770, 852, 941) for high in (1209, 1336, 1477, 1633)]
WAVE_SAMPLES = 1024


def log_uniform(random: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())


def _timbre(random: Generator) -> np.ndarray:
    """The strength of each harmonic."""
    harmonics = np.arange(1, 1 + random.choice([1, 1, 2, 3, 4, 6, 10, 30]))
    uneven = np.exp(random.normal(0, random.choice([0, 0.7]), len(harmonics)))
    return harmonics ** -random.uniform(0.3, 2) * uneven * (harmonics % 2 if random.random() < 0.25 else 1)


def _play(pitch: np.ndarray, timbre: np.ndarray) -> np.ndarray:
    """`pitch` is in Hz for each sample."""
    wave = np.fft.irfft(np.r_[0, -1j * timbre[: max(1, int(7500 / pitch.max()))]], WAVE_SAMPLES)
    phase = pitch.cumsum() / SAMPLE_RATE % 1 * WAVE_SAMPLES
    return np.interp(phase, np.arange(WAVE_SAMPLES + 1), np.r_[wave, wave[0]]) / wave.std()


def _envelope(random: Generator, length: int) -> np.ndarray:
    time = np.arange(length) / SAMPLE_RATE
    attack, release = (log_uniform(random, 0.001, 0.08) for _ in range(2))
    decay = random.choice([0, log_uniform(random, 0.5, 15)])
    return np.minimum(1, np.minimum(time / attack, time[::-1] / release)) * np.exp(-decay * time)


def tones(random: Generator, length: int) -> np.ndarray:
    """A telephone's signals and keys, beeps, sweeps or a siren."""
    kind, audio = random.choice(["signal", "keys", "beeps", "sweep"], p=[0.3, 0.2, 0.35, 0.15]), np.zeros(length)
    on, off = (int(SAMPLE_RATE * log_uniform(random, 0.05, 0.4 if kind == "keys" else 4)) for _ in range(2))
    timbre = _timbre(random) if kind in ("beeps", "sweep") else np.ones(1)
    pitches = [log_uniform(random, 50, 4000) for _ in range(random.integers(1, 4))]
    time = np.arange(on) / SAMPLE_RATE
    shape = _envelope(random, on) * (1 + random.choice([0, 0, 0.9]) * np.sin(2 * np.pi * random.uniform(3, 30) * time))
    for first in range(0, length, on + off):
        if kind == "sweep":
            siren = 0.3 * np.sin(2 * np.pi * random.uniform(0.2, 4) * time)
            octaves = (
                siren if random.random() < 0.5 else random.choice([-1, 1]) * random.uniform(1, 4) * time / time[-1]
            )
            sound = _play(np.minimum(7000, max(400, pitches[0]) * 2**octaves), timbre[:3])
        else:
            table = {"signal": SIGNALS[on % len(SIGNALS)], "keys": KEYS[random.integers(len(KEYS))], "beeps": pitches}
            sound = np.sum([_play(np.full(on, float(pitch)), timbre) for pitch in table[kind]], axis=0)
        audio[first : first + on] = (sound * shape)[: length - first]
    return audio


def tune(random: Generator, length: int) -> np.ndarray:
    """One to four instruments, and perhaps a drum."""
    audio, beat, key = np.zeros(length), log_uniform(random, 0.12, 0.7), log_uniform(random, 90, 500)
    for _ in range(random.integers(1, 5)):
        timbre, note = _timbre(random), int(SAMPLE_RATE * beat * random.choice([1, 1, 2, 4]))
        shape = _envelope(random, note) * random.uniform(0.3, 1)
        vibrato = random.choice([0, 0, 0.012]) * np.sin(
            2 * np.pi * random.uniform(4, 7) * np.arange(note) / SAMPLE_RATE
        )
        for first in range(0, length, note):
            pitch = key * 2 ** (random.choice([-12, -5, 0, 2, 4, 5, 7, 9, 12, 16, 19]) / 12 + vibrato)
            audio[first : first + note] += (_play(pitch, timbre) * shape)[: length - first]
    if random.random() < 0.3:
        since_beat = np.arange(length) / SAMPLE_RATE % (2 * beat)
        audio += steady_noise(random, length) * np.exp(-random.uniform(10, 60) * since_beat)
    return audio


def steady_noise(random: Generator, length: int) -> np.ndarray:
    """From blue to brown, perhaps with the hum of the mains."""
    hertz = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    slope = np.maximum(hertz, 30) ** -random.choice([0, 0.5, 1, random.uniform(-0.3, 1.2)])
    audio = np.fft.irfft(np.fft.rfft(random.standard_normal(length, np.float32)) * slope.astype(np.float32), length)
    audio /= audio.std()
    if random.random() < 0.15:
        audio += log_uniform(random, 0.3, 30) * _play(
            np.full(length, random.choice([50.0, 60, 100, 120])), _timbre(random)
        )
    return audio


def noise(random: Generator, length: int) -> np.ndarray:
    """Steady, swelling, in bursts, or clicks."""
    audio, time, kind = steady_noise(random, length), np.arange(length) / SAMPLE_RATE, random.integers(5)
    if kind == 0:
        return audio * (1 + random.uniform(0.3, 1) * np.sin(2 * np.pi * log_uniform(random, 0.1, 12) * time))
    if kind <= 2:
        shape = np.full(length, log_uniform(random, 1e-4, 0.1))
        for _ in range(random.integers(1, 12 if kind == 1 else 3)):
            first = random.integers(length // 2)
            size = int(log_uniform(random, 0.003, 0.15 if kind == 1 else 2) * SAMPLE_RATE)
            shape[first : first + size] += _envelope(random, size)[: length - first]
        return audio * shape
    return audio
