"""The progress of `novadist predict`, which shares the terminal with its rows."""

import io
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO, cast

from tqdm.contrib import DummyTqdmFile

from novadist.errors import NovadistError
from novadist.inference.recordings import Recording
from novadist.inference.tracking import Position, PositionListener
from novadist.progress import Listener, Progress, progress_bars

# Seconds before anything is shown, on a terminal and elsewhere.
DELAY, LOG_DELAY = 3.0, 10.0
# Finding a length means reading the file. More recordings than this are counted instead.
MAX_MEASURED = 20


class _Lines(io.TextIOBase):
    """Puts each state of a bar on a line of its own, between whole rows."""

    def write(self, text: str) -> int:
        if text.strip():
            sys.stdout.flush()
            print(text.strip(), file=sys.stderr, flush=True)
        return len(text)


@contextmanager
def prediction_progress(recordings: Sequence[Recording], prints: bool) -> Iterator[PositionListener]:
    """While a bar is up, whatever is printed goes above it. `prints` is whether rows go to standard output."""
    # Rows that come through a pipe, as from `tee`, would land in the middle of a bar.
    is_live = sys.stderr.isatty() and (not prints or sys.stdout.isatty() or sys.stdout.seekable())
    bar = _Bar(recordings)
    with ExitStack() as stack:
        show = stack.enter_context(progress_bars(sys.stderr if is_live else cast(TextIO, _Lines())))
        if is_live:
            stack.enter_context(redirect_stderr(DummyTqdmFile(sys.stderr)))
            if sys.stdout.isatty():
                stack.enter_context(redirect_stdout(DummyTqdmFile(sys.stdout)))
        # On a timer, because the search for voices in a long file reports no position.
        timer = threading.Timer(DELAY if is_live else LOG_DELAY, bar.open, [show])
        timer.start()
        try:
            yield bar.move
        finally:
            timer.cancel()
            timer.join()
        bar.move(Position(len(recordings)))


class _Bar:
    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.recordings, self.position = recordings, Position(0)
        self.show: Listener | None = None

    def open(self, show: Listener) -> None:
        self.lengths = _lengths(self.recordings)
        show(self._progress())
        self.show = show

    def move(self, position: Position) -> None:
        self.position = max(self.position, position)
        if self.show:
            self.show(self._progress())

    def _progress(self) -> Progress:
        number, side, seconds = self.position
        if not self.lengths:
            within = f", {int(seconds // 60)} min into the next" if seconds >= 60 else ""
            return Progress("predict", number, len(self.recordings), f"recordings{within}")
        length = sum(self.lengths[number : number + 1])
        if side >= 0:  # most often, of two
            seconds = (side * length + seconds) / max(2, side + 1)
        done = sum(self.lengths[:number]) + min(seconds, length)
        return Progress("predict", round(done), round(sum(self.lengths)), "seconds of audio")


def _lengths(recordings: Sequence[Recording]) -> list[float]:
    """In seconds. Empty unless all are known."""
    lengths = list(map(_length, recordings)) if len(recordings) <= MAX_MEASURED else []
    return lengths if all(length > 0 for length in lengths) else []


def _length(recording: Recording) -> float:
    from novadist.audio.demuxing import probe

    (start, end), path = recording.span or (0.0, None), Path(recording.path)
    try:
        if end is None and path.is_file():
            with path.open("rb") as file:
                end = probe(file, path).seconds
    except (NovadistError, OSError):
        return 0.0
    return (end or 0.0) - start
