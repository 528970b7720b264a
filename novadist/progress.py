"""Progress of long work, told to whoever listens."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TextIO


class Progress(NamedTuple):
    stage: str
    done: int
    total: int
    note: str = ""
    score: float | None = None
    """The label-free score, in the steps that train.judge_every asks it of."""


Listener = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The listener for work that nobody watches."""


@contextmanager
def progress_bars(stream: TextIO | None = None) -> Iterator[Listener]:
    """One bar for each stage in turn. A stream that is no terminal, such as a job's log, gets few updates."""
    from tqdm import tqdm

    stream = stream or sys.stderr
    interval = 0.2 if stream.isatty() else 30.0
    bars: list[tuple[str, tqdm]] = []

    def show(progress: Progress) -> None:
        if not bars or bars[0][0] != progress.stage:
            close()
            layout = "{desc:<9}{percentage:4.0f}% |{bar:24}| {n}/{total} [{elapsed}<{remaining}]{postfix}"
            bar = tqdm(
                desc=progress.stage,
                total=progress.total,
                initial=progress.done,
                file=stream,
                bar_format=layout,
                mininterval=interval,
                maxinterval=interval,
            )
            bars.append((progress.stage, bar))
        bar = bars[0][1]
        bar.set_postfix_str(progress.note, refresh=False)
        bar.update(progress.done - bar.n)

    def close() -> None:
        if bars:
            bars.pop()[1].close()

    try:
        yield show
    finally:
        close()
