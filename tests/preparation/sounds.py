"""Generated audio, and files of it in each container."""

import io
from pathlib import Path

import av
import numpy as np
import soundfile

VOWELS = [(730, 1090, 2440), (530, 1840, 2480), (570, 840, 2410), (660, 1700, 2400)]


def chord(seed=0, seconds=0.5, rate=16_000):
    """A steady chord that differs with the seed, in 16-bit steps so that every lossless container holds it exactly."""
    time = np.arange(round(seconds * rate)) / rate
    pitches = np.random.default_rng(seed).uniform(150, 900, 3)
    return _in_steps(sum(0.1 * np.sin(2 * np.pi * pitch * time) for pitch in pitches))


def voice(seed=0, seconds=0.5, rate=16_000):
    """Like a chord it has no pause and is the same at any rate. But it has syllables, so it passes for a voice."""
    time, random = np.arange(round(seconds * rate)) / rate, np.random.default_rng(seed)
    pitch, syllables, harmonics = random.uniform(150, 200), random.uniform(3.8, 4.6), np.arange(1, 17)
    turn = 2 * np.pi * syllables * time
    phase = 2 * np.pi * pitch * time + 0.06 * pitch / syllables * (np.sin(0.37 * turn) - np.cos(turn))
    resonance = (1 / (1 + ((harmonics[:, None] * pitch - VOWELS[seed % len(VOWELS)]) / 110) ** 2)).sum(1) + 0.05
    strengths = resonance * harmonics**-0.3
    vowel = sum(strength * np.sin(n * phase) for n, strength in zip(harmonics, strengths, strict=True))
    return _in_steps(0.14 * vowel / np.linalg.norm(strengths) * (0.05 + np.sin(turn / 2) ** 2))


def _in_steps(samples):
    return (np.round(samples * 2**15) / 2**15).astype(np.float32)


def encoded(samples, rate=16_000, format="WAV", subtype="FLOAT"):
    buffer = io.BytesIO()
    if subtype.startswith(("PCM", "ALAC")):  # as integers, which libsndfile does not rescale
        samples = np.round(samples * 2**15).astype(np.int16)
    soundfile.write(buffer, samples, rate, subtype, format=format)
    return buffer.getvalue()


def save(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def save_voice(path: Path, seed=0, seconds=0.5) -> Path:
    return save(path, encoded(voice(seed, seconds), subtype="PCM_16"))


def ffmpeg_encoded(samples, rate, format, codec, **options):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=format, options=options) as container:
        layout = "mono" if samples.ndim == 1 else "stereo"
        stream = container.add_stream(codec, rate=rate, layout=layout)
        if codec == "libmp3lame":  # a variable bit rate, from which the length cannot be worked out
            stream.codec_context.qscale, stream.codec_context.bit_rate = True, 0
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout=layout)
        frame.rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def contents(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
