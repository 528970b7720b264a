"""Audio as the peers read it."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 16_000


def read(file: Path) -> np.ndarray:
    audio, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return soxr.resample(audio.mean(1), rate, RATE)


def first_files(folder: str, count: str | None = None) -> list[Path]:
    return sorted(Path(folder).iterdir())[: int(count) if count else None]
