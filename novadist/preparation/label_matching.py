"""Which clips an answer is about. It is tied to a recording, a channel and a time, so it outlives any one cut."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from novadist.data.clips import Clips
from novadist.data.dataset import Dataset
from novadist.data.signatures import MIXED
from novadist.errors import NovadistError
from novadist.preparation.label_files import CLIP_DIGITS, CLIP_PREFIX, Answer
from novadist.preparation.label_paths import Found, find_recordings
from novadist.preparation.sources.records import Record

# Of a clip. A label for more than MOST of it decides. Labels for less must agree, and together reach LEAST.
MOST, LEAST = 0.5, 0.25

Shares = dict[int, float]
"""For each clip, how much of it an answer speaks for."""


def share_of_clip(overlap: np.ndarray, clip: np.ndarray, span: np.ndarray | float) -> np.ndarray:
    """From lengths. A span speaks for the clips that it mostly covers, and for the one in which it mostly lies."""
    return np.where(overlap > MOST * np.minimum(clip, span), overlap / clip, 0.0)


def settle(claims: Iterable[tuple[str, Shares]]) -> dict[int, str]:
    """The label of each clip on which the claims leave no doubt."""
    by_clip: dict[int, list[tuple[str, float]]] = defaultdict(list)
    for label, shares in claims:
        for clip, share in shares.items():
            by_clip[clip].append((label, share))
    labels = {}
    for clip, found in by_clip.items():
        deciding = [(label, share) for label, share in found if share > MOST] or found
        if len({label for label, _ in deciding}) == 1 and sum(share for _, share in deciding) >= LEAST:
            labels[clip] = deciding[0][0]
    return labels


class Match(NamedTuple):
    shares: Shares
    remark: str = ""
    """Why it has no clips or, if it has some, what was assumed."""
    is_fault: bool = False
    """Whether the row itself must be wrong, and not only left behind by a new cut."""


class Recordings(NamedTuple):
    """The clips of a target's datasets, in order of recording and time."""

    paths: pa.Array
    edges: np.ndarray
    """Where each recording's clips begin, and where the last one's end."""
    start: np.ndarray
    end: np.ndarray
    channel: np.ndarray
    number: np.ndarray
    longest: float


class TargetIndex:
    """Finds a target's clips. It knows its datasets' other clips too, so as not to take one for a namesake."""

    def __init__(self, datasets: list[Dataset], target: Clips) -> None:
        self._indexes, numbers = [], []
        for position in np.unique(target.dataset):
            own = np.flatnonzero(target.dataset == position)
            numbers.append(np.full(len(datasets[position]), -1))
            numbers[-1][target.row[own]] = own
            self._indexes.append(datasets[position].index)
        self._number = np.concatenate(numbers)

    def _column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([chunk for index in self._indexes for chunk in index[name].chunks])

    @cached_property
    def _recordings(self) -> Recordings:
        coded = [index["path"].combine_chunks().dictionary_encode() for index in self._indexes]
        firsts = np.cumsum([0, *(len(each.dictionary) for each in coded)])
        recording = np.concatenate([each.indices.to_numpy() + firsts[n] for n, each in enumerate(coded)])
        start, end = (self._column(name).to_numpy() for name in ("start", "end"))
        channel, order = self._column("channel").fill_null(MIXED).to_numpy(), np.lexsort((start, recording))
        return Recordings(
            pa.concat_arrays([each.dictionary for each in coded]),
            np.searchsorted(recording[order], np.arange(firsts[-1] + 1)),
            start[order],
            end[order],
            channel[order],
            self._number[order],
            (end - start).max(),
        )

    def _by_clip_name(self, names: set[str]) -> dict[str, Shares]:
        wanted = pa.array([name.removeprefix(CLIP_PREFIX) for name in names], pa.string())
        digits = pc.utf8_slice_codeunits(self._column("checksum"), 0, CLIP_DIGITS)
        rows = np.flatnonzero(pc.is_in(digits, wanted).to_numpy() & (self._number >= 0))
        found: dict[str, Shares] = defaultdict(dict)
        for name, number in zip(digits.take(rows).to_pylist(), self._number[rows].tolist(), strict=True):
            found[CLIP_PREFIX + name][number] = 1.0
        return found

    def match(self, answers: list[Answer]) -> list[Match]:
        """For each answer of one file."""
        named = self._by_clip_name({answer.clip for answer in answers})
        others = [answer for answer in answers if answer.clip not in named]
        if problem := next((answer.span.problem for answer in others if answer.span.problem), None):
            raise NovadistError(problem)
        found = find_recordings({answer.span.path for answer in others}, self._recordings.paths) if others else {}
        self._check_channels(answers, others)
        return [
            Match(named[answer.clip]) if answer.clip in named else self._by_path(answer, found.get(answer.span.path))
            for answer in answers
        ]

    def _check_channels(self, answers: list[Answer], others: list[Answer]) -> None:
        """Someone who counts from 1 would give one side's labels to the other."""
        if not others or any(answer.span.channel == 0 for answer in answers):
            return
        highest = max(others, key=lambda answer: answer.span.channel or 0)
        if (highest.span.channel or 0) > max(1, last := self._recordings.channel.max()) and last != MIXED:
            raise NovadistError(
                f"{highest.location} has channel {highest.span.channel}, which no recording of data.target has. "
                "Channels count from 0: write 0 and 1, or left and right."
            )

    def _by_path(self, answer: Answer, found: Found | None) -> Match:
        known, span = self._recordings, answer.span
        unknown = f"names {span.path or answer.clip or 'no clip'}, which is not among the clips of data.target"
        if found is None:
            return Match({}, unknown, is_fault=True)
        paths = [known.paths[number].as_py() for number in found.recordings[:2]]
        if len(paths) > 1:
            which = f"{paths[0]} or {paths[1]}. Give more of its path"
            if paths[0] == paths[1]:
                which = "in more than one dataset of data.target. Keep the `clip` column, or adapt to one at a time"
            return Match({}, f"names {span.path}, which could be {which}", is_fault=True)
        first, last = known.edges[found.recordings[0] : found.recordings[0] + 2]
        if known.number[first] < 0 and (known.number[first:last] < 0).all():
            return Match({}, f"{unknown} that are adapted to. data.target_split=all adapts to every split", True)
        match = self._by_time(span, first, last)
        if match.shares and found.moved:
            return match._replace(remark=f"names {span.path}, which is taken to be {paths[0]}")
        return match

    def _by_time(self, span: Record, first: int, last: int) -> Match:
        known, is_one_clip = self._recordings, last - first == 1
        if span.start and span.end is None and not is_one_clip:
            return Match({}, "has a start but no end", is_fault=True)
        if span.end is not None:
            first, last = first + np.searchsorted(known.start[first:last], [span.start - known.longest, span.end])
        start, end, channel, number = (c[first:last] for c in (known.start, known.end, known.channel, known.number))
        share = np.ones(len(number))
        if span.end is not None:
            overlap = np.minimum(end, span.end) - np.maximum(start, span.start)
            share = share_of_clip(overlap, end - start, span.end - span.start)
            if is_one_clip:  # there is nothing else that it could mean
                share = np.maximum(share, LEAST * (overlap > 0))
        if span.channel is not None:
            # A mix has the other side's voice as well, whose label counts as much.
            share = np.where(channel == MIXED, np.minimum(share, MOST), share * (channel == span.channel))
        chosen = (share > 0) & (number >= 0)
        if span.channel is None and span.end is not None and len(set(channel[chosen]) - {MIXED}) > 1:
            return Match({}, "has no `channel`, and there are voices on more than one at that time")
        shares = dict(zip(number[chosen].tolist(), share[chosen].tolist(), strict=True))
        return Match(shares, "" if shares else f"matches no clip of {span.path}")
