"""A few bytes for each clip, by which its audio is known again in another dataset, however that was cut.

The same cut has the same checksum. Another cut is found by its file's name and its time in that file. Names alone
prove nothing, since corpora number their files alike, so the two clips' loudness contours must agree as well.
Only a sample of a large set has contours. Where those show that the names can be trusted, they are for the rest.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from novadist.audio.segments import FRAME, SAMPLE_RATE
from novadist.data.dataset import Dataset

# In hundredths of a decibel. Under this, rounding to 16 bits decides the level.
FLOOR = -8000
MIN_FRAMES = 4
# Two cuts of one sound differ by far less than this fraction of a usual step between frames, and two sounds by more.
TOLERANCE = 0.1
# The channel of a clip that holds all of its recording's.
MIXED = -1


class Contour(NamedTuple):
    """The level of each 20 ms frame. Frames are counted from the recording's start, so that all its cuts share them."""

    first: int
    levels: np.ndarray


def _first_samples(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    return np.rint(dataset.column("start")[rows] * SAMPLE_RATE).astype(np.int64)


def _frame_spans(dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's first whole frame, and the one after its last."""
    start = _first_samples(dataset, rows)
    return -(-start // FRAME), (start + dataset.column("samples")[rows]) // FRAME


def _read_contours(dataset: Dataset, rows: np.ndarray) -> Iterator[Contour]:
    stored = Dataset(dataset.path) if dataset.augmentation and len(rows) else dataset  # without added noise
    clips = stored.stream(rows.tolist())
    for clip, start, first, end in zip(clips, _first_samples(dataset, rows), *_frame_spans(dataset, rows), strict=True):
        power = clip[first * FRAME - start : end * FRAME - start].reshape(-1, FRAME).var(1)
        yield Contour(int(first), np.rint(1000 * np.log10(power + 1e-12)).astype(np.int16))


def same_sound(one: Contour, other: Contour) -> bool:
    """Whether they rise and fall together over the frames that they share, at whatever gain."""
    first = max(one.first, other.first)
    a, b = (contour.levels[first - contour.first :].astype(np.float32) for contour in (one, other))
    a, b = a[: len(b)], b[: len(a)]
    sounding = (a > FLOOR) | (b > FLOOR)
    if sounding.sum() < MIN_FRAMES:
        return False
    gap = (a - b)[sounding]
    return bool(np.quantile(abs(gap - np.median(gap)), 0.75) < TOLERANCE * abs(np.diff(a[sounding])).mean())


# Four hours get contours, which take 1.4 MB. A short clip counts as three seconds, since each is a read.
SAMPLED_FRAMES, MIN_COUNTED_FRAMES = 720_000, 150
# Neighbouring spans of a recording may share half a second, or half of the shorter one, and still be different clips.
SHARED_FRAMES = 25
MIN_CHECKS, MIN_AGREEMENT = 3, 0.9
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,3}$")


def _short_checksums(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Sixty bits of each clip's checksum: few enough to store in a model, and enough never to coincide."""
    checksums = dataset.index["checksum"].take(rows).to_pylist()
    return np.array([int(checksum[:15], 16) for checksum in checksums], dtype=np.int64)


def checksum_digits(short: int) -> str:
    """The start of the checksum that a short one was taken from."""
    return f"{short:015x}"


def _channels(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    return dataset.index["channel"].fill_null(MIXED).to_numpy()[rows].astype(np.int16)


def _files(dataset: Dataset) -> tuple[list[str], np.ndarray]:
    """The distinct paths, without extensions, and which of them each row has."""
    paths = dataset.index["path"]
    distinct = paths.unique()
    return [_EXTENSION.sub("", path) for path in distinct.to_pylist()], pc.index_in(paths, distinct).to_numpy()


def _tail(path: str, parts: int) -> str:
    return "/".join(path.rsplit("/", parts)[-parts:])


def _shortest_names(paths: list[str]) -> list[str]:
    """As little of each path's end as tells it from the others, so that a folder above it may move."""
    names, alike, parts = list(paths), list(range(len(paths))), 0
    while alike:
        parts += 1
        for number in alike:
            names[number] = _tail(paths[number], parts)
        counts = Counter(names[number] for number in alike)
        alike = [number for number in alike if counts[names[number]] > 1 and names[number] != paths[number]]
    return names


def _hashed(names: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names), "<i8")


class Pairs(NamedTuple):
    """Clips of a dataset, each with a known clip that has some of the same audio. Lengths are in frames."""

    position: np.ndarray
    known: np.ndarray
    shared: np.ndarray
    frames: np.ndarray
    known_frames: np.ndarray


@dataclass(frozen=True)
class Signatures:
    """Clips of one dataset. Each array has an entry for each clip, in order of name and time."""

    checksum: np.ndarray
    """Without `answers`, each distinct one once, in any order."""
    name: np.ndarray
    first: np.ndarray
    end: np.ndarray
    sampled: np.ndarray
    name_parts: int
    """The most parts of a path that a name has."""
    contours: Callable[[np.ndarray], Iterable[Contour]]
    """Of the sampled clips with these numbers."""
    channel: np.ndarray | None = None
    """None if all are mixed."""
    answers: tuple[str, ...] = ()
    """What a listener said of each clip, if that is kept."""

    @staticmethod
    def of(dataset: Dataset, rows: np.ndarray, answers: Sequence[str] = ()) -> "Signatures":
        """No audio is read until a contour is needed."""
        (paths, file), checksum = _files(dataset), _short_checksums(dataset, rows)
        names, (first, end) = _shortest_names(paths), _frame_spans(dataset, rows)
        name, drawn, sampled = _hashed(names[n] for n in file[rows]), checksum.argsort(), np.zeros(len(rows), bool)
        sampled[drawn] = np.maximum(end - first, MIN_COUNTED_FRAMES)[drawn].cumsum() <= SAMPLED_FRAMES
        order, channel = np.lexsort((first, name)), _channels(dataset, rows)
        return Signatures(
            checksum[order] if answers else np.unique(checksum),
            name[order],
            first[order].astype(np.int32),
            end[order].astype(np.int32),
            sampled[order],
            max(name.count("/") for name in names) + 1,
            lambda numbers: _read_contours(dataset, rows[order[numbers]]),
            channel[order] if (channel != MIXED).any() else None,
            tuple(answers[n] for n in order) if answers else (),
        )

    @staticmethod
    def of_checksums(checksum: np.ndarray) -> "Signatures":
        nothing = np.zeros(0, np.int32)
        return Signatures(checksum, nothing.astype(np.int64), nothing, nothing, nothing.astype(bool), 0, lambda _: ())

    def arrays(self) -> dict[str, np.ndarray]:
        levels = [contour.levels for contour in self.contours(np.flatnonzero(self.sampled))]
        found = {key: getattr(self, key) for key in ("checksum", "name", "first", "end", "sampled")}
        if self.channel is not None:
            found["channel"] = self.channel
        if self.answers:
            found["answers"] = np.frombuffer(json.dumps(self.answers).encode(), np.uint8)
        return found | {
            "name_parts": np.array([self.name_parts]),
            "levels": np.concatenate([np.zeros(0, np.int16), *levels]),
        }

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> "Signatures":
        first, end, sampled, levels = (arrays[key] for key in ("first", "end", "sampled", "levels"))
        edges = np.concatenate([[0], ((end - first) * sampled).cumsum()])

        def contours(numbers: np.ndarray) -> Iterator[Contour]:
            return (Contour(int(first[n]), levels[edges[n] : edges[n + 1]]) for n in numbers)

        checksum, name, parts = arrays["checksum"], arrays["name"], int(arrays["name_parts"][0])
        answers = tuple(map(str, json.loads(arrays["answers"].tobytes()))) if "answers" in arrays else ()
        if answers and not len(answers) == len(checksum) == len(name):
            raise ValueError("its answers do not match its clips")
        return Signatures(checksum, name, first, end, sampled, parts, contours, arrays.get("channel"), answers)

    def _candidates(self, dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of a position in `rows` and a known clip that overlap in name, channel and time."""
        (paths, file), (first, end) = _files(dataset), _frame_spans(dataset, rows)
        names, rank = np.unique(self.name, return_inverse=True)
        # All files on one axis, far apart, so that two searches find the few candidates near a clip.
        axis, longest, pairs = (rank.astype(np.int64) << 32) + self.first, (self.end - self.first).max(), []
        for parts in range(1, self.name_parts + 1):
            name = _hashed(_tail(paths[n], parts) for n in file[rows])
            matched = np.flatnonzero(np.isin(name, names))
            origin = np.searchsorted(names, name[matched]) << 32
            low, high = np.searchsorted(axis, [origin + first[matched] - longest, origin + end[matched]])
            counts = high - low
            pairs.append([matched.repeat(counts), (high - counts.cumsum()).repeat(counts) + np.arange(counts.sum())])
        query, known = np.concatenate(pairs, axis=1)
        shared = np.minimum(end[query], self.end[known]) - np.maximum(first[query], self.first[known])
        shorter = np.minimum((end - first)[query], (self.end - self.first)[known])
        overlap = shared > np.minimum(SHARED_FRAMES, shorter / 2)
        if self.channel is not None:
            ours, theirs = self.channel[known], _channels(dataset, rows[query])
            overlap &= (ours == theirs) | (ours == MIXED) | (theirs == MIXED)
        return query[overlap], known[overlap]

    def _same_sounds(self, dataset: Dataset, rows: np.ndarray, known: np.ndarray) -> np.ndarray:
        """For each pair of a row and a sampled clip, whether their contours agree. Each contour is read once."""
        distinct_rows, distinct_known = np.unique(rows), np.unique(known)
        theirs = dict(zip(distinct_rows, _read_contours(dataset, distinct_rows), strict=True))
        ours = dict(zip(distinct_known, self.contours(distinct_known), strict=True))
        return np.array([same_sound(ours[clip], theirs[row]) for row, clip in zip(rows, known, strict=True)], bool)

    def _cut_otherwise(self, dataset: Dataset, rows: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The candidates among the positions `rest` in `rows` that prove to hold the same audio."""
        query, known = self._candidates(dataset, rows[rest])
        query, sampled = rest[query], self.sampled[known]
        same = self._same_sounds(dataset, rows[query[sampled]], known[sampled])
        proven = np.full(len(query), len(same) >= MIN_CHECKS and same.mean() >= MIN_AGREEMENT)
        proven[sampled] = same
        return query[proven], known[proven]

    def find(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """For each of `rows`, whether it holds audio of a known clip."""
        found = np.isin(_short_checksums(dataset, rows), self.checksum)
        if not found.all() and len(self.name):
            found[self._cut_otherwise(dataset, rows, np.flatnonzero(~found))[0]] = True
        return found

    def pairs(self, dataset: Dataset, rows: np.ndarray) -> Pairs:
        """Where in `rows` the clips with `answers` are. One that is there as it was cut is not sought in others."""
        checksum, order = _short_checksums(dataset, rows), self.checksum.argsort()
        is_same = np.isin(checksum, self.checksum)
        position = np.flatnonzero(is_same)
        known = order[np.searchsorted(self.checksum, checksum[position], sorter=order)]
        frames = (self.end - self.first)[known]
        same = Pairs(position, known, frames, frames, frames)
        if not (missing := ~np.isin(self.checksum, checksum)).any():
            return same
        position, known = self._cut_otherwise(dataset, rows, np.flatnonzero(~is_same))
        position, known = position[missing[known]], known[missing[known]]
        first, end = _frame_spans(dataset, rows[position])
        shared = np.minimum(end, self.end[known]) - np.maximum(first, self.first[known])
        others = Pairs(position, known, shared, end - first, (self.end - self.first)[known])
        return Pairs(*map(np.concatenate, zip(same, others, strict=True)))
