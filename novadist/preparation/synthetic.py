"""Synthetic voices whose prosody depends on an emotion, for the demo and the tests. Nobody recorded these."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from novadist.audio.segments import SAMPLE_RATE


class Prosody(NamedTuple):
    pitch: float
    """Relative to the speaker's own."""
    glide: float
    """Octaves by which the pitch rises over a syllable."""
    syllables_per_second: float
    tremor: float
    breath: float
    brightness: float
    """How slowly the harmonics fall off, from 0 to 1."""


EMOTIONS = {
    "anger": Prosody(1.25, -0.35, 5.0, 0.00, 0.05, 0.95),
    "disgust": Prosody(0.65, -0.15, 3.0, 0.02, 0.35, 0.65),
    "fear": Prosody(2.00, 0.05, 6.0, 0.09, 0.25, 0.40),
    "happy": Prosody(1.55, 0.55, 4.5, 0.01, 0.03, 0.60),
    "sadness": Prosody(0.85, -0.10, 2.2, 0.02, 0.10, 0.05),
}
VOWEL_FORMANTS = np.array([[730, 1090, 2440], [530, 1840, 2480], [270, 2290, 3010], [570, 840, 2410], [300, 870, 2240]])


def _syllable(prosody: Prosody, pitch: float, formants: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count = int(SAMPLE_RATE / prosody.syllables_per_second * random.uniform(0.8, 1.2))
    progress, seconds = np.linspace(0, 1, count), np.arange(count) / SAMPLE_RATE
    contour = pitch * 2 ** (prosody.glide * (progress - 0.5) + 2 * prosody.tremor * np.sin(2 * np.pi * 11 * seconds))
    harmonics = np.arange(1, int(6000 / contour.max()))
    resonance = (1 / (1 + ((harmonics[:, None] * pitch - formants) / 110) ** 2)).sum(1) + 0.05
    strength = resonance * harmonics ** (2 * prosody.brightness - 2.0)
    voice = strength @ np.sin(2 * np.pi * harmonics[:, None] * contour.cumsum() / SAMPLE_RATE)
    return (voice / voice.std() + prosody.breath * random.normal(size=count)) * np.sin(np.pi * progress) ** 0.6


def utterance(emotion: str, speaker_pitch: float, speech: bool, random: np.random.Generator) -> np.ndarray:
    """A burst repeats one open vowel. Speech is longer, changes its vowels, and has hissed consonants."""
    prosody = EMOTIONS[emotion]
    pitch = speaker_pitch * prosody.pitch * random.uniform(0.93, 1.07)
    seconds = random.uniform(1.0, 1.8) if speech else random.uniform(0.5, 1.0)
    parts = []
    for _ in range(max(1, round(seconds * prosody.syllables_per_second))):
        if speech:
            parts.append(0.15 * np.diff(random.normal(size=int(random.uniform(0.02, 0.06) * SAMPLE_RATE))))
        formants = VOWEL_FORMANTS[random.integers(len(VOWEL_FORMANTS)) if speech else 0]
        parts.append(_syllable(prosody, pitch * random.uniform(0.96, 1.04), formants, random))
    audio = np.concatenate(parts)
    return (audio * random.uniform(0.3, 0.8) / np.abs(audio).max()).astype(np.float32)


def write_corpus(folder: Path, speech: bool, speakers: int, takes: int, seed: int = 0) -> Path:
    """Write `takes` clips of each emotion for each speaker, and return their manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng([seed, speech])
    manifest = folder / "manifest.csv"
    with manifest.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "label", "speaker"])
        for speaker in range(speakers):
            pitch = random.uniform(130, 190)
            for index, emotion in enumerate(list(EMOTIONS) * takes):
                name = f"{speaker:02}-{index:03}.wav"
                soundfile.write(folder / name, utterance(emotion, pitch, speech, random), SAMPLE_RATE)
                rows.writerow([name, emotion, f"voice{speaker}"])
    return manifest
