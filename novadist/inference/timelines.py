"""A timeline's rows gathered by file and channel, one file at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from novadist.inference.prediction import Failure, Prediction
from novadist.inference.recordings import Recording
from novadist.inference.tracking import Tracked


class Part(NamedTuple):
    """A whole file, or a span or channel of it that a manifest or a dataset names."""

    recording: Recording
    start: float
    end: float
    rows: list[Prediction]


class Timeline(NamedTuple):
    path: str
    parts: list[Part]

    def lanes(self) -> dict[int, list[tuple[int, Prediction]]]:
        """Each channel's rows in order of time, each with the number of its part."""
        lanes = defaultdict(list)
        for number, part in enumerate(self.parts):
            for row in part.rows:
                lanes[row.channel or 0].append((number, row))
        return {channel: sorted(lanes[channel], key=lambda pair: pair[1].start or 0) for channel in sorted(lanes)}


def by_file(recordings: Iterable[Recording]) -> Iterator[Tracked]:
    """The recordings of one source, with the parts of each file side by side. Whole files pass without waiting."""
    parts = defaultdict(list)
    for recording in recordings:
        if recording.span is None and recording.channel is None:
            yield Tracked(recording, file=object())
        else:
            parts[recording.path].append(recording)
    for of_one_file in parts.values():
        file = object()
        yield from (Tracked(recording, file) for recording in of_one_file)


def timelines(results: Iterable[tuple[Tracked, Prediction | Failure]]) -> Iterator[Timeline | Failure]:
    """A recording that fails midway gives only its failure, since its rows would pass for the whole of it."""
    for _, of_file in groupby(results, key=lambda pair: pair[0].file):
        parts = []
        for tracked, of_part in groupby(of_file, key=lambda pair: pair[0]):
            # Hours of embeddings and tokens would fill the memory.
            found = [row if isinstance(row, Failure) else replace(row, embedding=[], tokens=[]) for _, row in of_part]
            rows = [row for row in found if isinstance(row, Prediction)]
            if len(rows) < len(found):
                yield next(row for row in found if isinstance(row, Failure))
            else:
                parts.append(
                    Part(tracked.recording, tracked.start, max(tracked.end, *(r.end or 0 for r in rows)), rows)
                )
        if parts:
            yield Timeline(parts[0].recording.path, parts)
