"""Progress of long work, and the bars that show it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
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
    layout = "{desc:<10}{percentage:4.0f}% |{bar:24}| {n}/{total} [{elapsed}<{remaining}]{postfix}"
    new_bar = partial(tqdm, file=stream, bar_format=layout, mininterval=interval, maxinterval=interval)
    bar: tqdm | None = None

    def show(progress: Progress) -> None:
        nonlocal bar
        # A stage may come twice in a row, as two passes do.
        if bar is None or bar.desc != progress.stage or (bar.n == bar.total and progress[1:3] != (bar.n, bar.total)):
            open_bar.close()
            bar = open_bar.enter_context(new_bar(desc=progress.stage, total=progress.total, initial=progress.done))
        bar.set_postfix_str(progress.note, refresh=False)
        bar.update(progress.done - bar.n)

    with ExitStack() as open_bar:
        yield show
