"""Which recording each row of a prediction belongs to, and how far each has been read."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from novadist.audio.utterances import Cutting, Stretch
from novadist.inference.prediction import Failure, Prediction
from novadist.inference.recordings import Recording

Predictor = Callable[[Iterable[Recording]], Iterable[Prediction | Failure]]


class Position(NamedTuple):
    """How far prediction has come. Positions compare in that order."""

    recording: int
    side: int = -1
    """The channel, if the recording's channels turned out to need a pass each."""
    seconds: float = 0.0


PositionListener = Callable[[Position], None]


@dataclass(eq=False, slots=True)
class Tracked:
    recording: Recording
    file: object = None
    """The same object for the parts of one file."""
    end: float = 0.0
    """Seconds into the file. After the last row it is where the audio ends, which no row need say."""

    @property
    def start(self) -> float:
        return self.recording.span[0] if self.recording.span else 0.0


def track(
    predictor: Predictor, recordings: Iterable[Tracked], listener: PositionListener | None = None
) -> Iterator[tuple[Tracked, Prediction | Failure]]:
    """Names may repeat, so the predictor gets a number in place of each."""
    unfinished: dict[int, Tracked] = {}
    caller = threading.current_thread()

    def report(number: int, tracked: Tracked, channel: int | None, end: float) -> None:
        # Other threads decode far ahead of the model.
        if listener and threading.current_thread() is caller:
            side = -1 if channel is None or tracked.recording.channel is not None else channel
            listener(Position(number, side, end - tracked.start))

    def watched(number: int, tracked: Tracked, stretches: Iterable[Stretch]) -> Iterator[Stretch]:
        for stretch in stretches:
            tracked.end = max(tracked.end, stretch.end)
            report(number, tracked, stretch.channel, stretch.end)
            yield stretch

    def opened(number: int, tracked: Tracked, cutting: Cutting) -> Iterator[Stretch]:
        return watched(number, tracked, tracked.recording.cut(cutting))

    def numbered() -> Iterator[Recording]:
        for number, tracked in enumerate(recordings):
            unfinished[number] = tracked
            yield tracked.recording._replace(path=str(number), stretches=partial(opened, number, tracked))

    for result in predictor(numbered()):
        number = int(result.path)
        unfinished.pop(number - 1, None)
        tracked = unfinished[number]
        if isinstance(result, Failure):
            yield tracked, Failure(tracked.recording.path, result.reason)
            continue
        report(number, tracked, result.channel, result.end or tracked.end)
        yield tracked, replace(result, path=tracked.recording.path)
