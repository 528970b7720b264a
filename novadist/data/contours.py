"""Loudness contours, which tell whether two clips cut from files of one name hold the same sound."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from novadist.data.audio import FRAME, SAMPLE_RATE
from novadist.data.dataset import Dataset, read_clips

# In hundredths of a decibel. Under this, rounding to 16 bits decides the level.
FLOOR = -8000
LEAST_FRAMES = 4
# Two cuts of one sound differ by far less than this share of a usual step from frame to frame, and two sounds by more.
TOLERANCE = 0.1
BATCH = 64


class Contour(NamedTuple):
    """The level of each 20 ms frame. Frames are counted from the recording's start, so that all its cuts share them."""

    first: int
    levels: np.ndarray


def _first_samples(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    return np.rint(dataset.column("start")[rows] * SAMPLE_RATE).astype(np.int64)


def frame_spans(dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's first whole frame, and the one after its last."""
    start = _first_samples(dataset, rows)
    return -(-start // FRAME), (start + dataset.column("samples")[rows]) // FRAME


def read_contours(dataset: Dataset, rows: np.ndarray) -> Iterator[Contour]:
    stored = Dataset(dataset.path) if dataset.treatment and len(rows) else dataset  # without added noise
    clips = (
        clip for at in range(0, len(rows), BATCH) for clip in read_clips([(stored, r) for r in rows[at : at + BATCH]])
    )
    for clip, start, first, end in zip(clips, _first_samples(dataset, rows), *frame_spans(dataset, rows), strict=True):
        power = clip[first * FRAME - start : end * FRAME - start].reshape(-1, FRAME).var(1)
        yield Contour(int(first), np.rint(1000 * np.log10(power + 1e-12)).astype(np.int16))


def same_sound(one: Contour, other: Contour) -> bool:
    """Whether they rise and fall together over the frames that they share, at whatever gain."""
    first = max(one.first, other.first)
    a, b = (contour.levels[first - contour.first :].astype(np.float32) for contour in (one, other))
    a, b = a[: len(b)], b[: len(a)]
    sounding = (a > FLOOR) | (b > FLOOR)
    if sounding.sum() < LEAST_FRAMES:
        return False
    gap = (a - b)[sounding]
    return bool(np.quantile(abs(gap - np.median(gap)), 0.75) < TOLERANCE * abs(np.diff(a[sounding])).mean())
