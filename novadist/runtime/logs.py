"""Keeping Ray's and DeepSpeed's output off the terminal, and novadist's own notices on it."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO

from tqdm import tqdm

from novadist.storage.files import AppendOnlyFile
from novadist.storage.paths import AnyPath
from novadist.storage.s3 import StoreError
from novadist.text import printable


@contextmanager
def redirect_output(path: AnyPath) -> Iterator[TextIO]:
    """Send all that this process and its children print to `path`. Gives a stream to the terminal."""
    log = AppendOnlyFile(path)
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {number: os.dup(number) for number in (1, 2)}
    # In a notebook, sys.stderr is not file descriptor 2, and needs no copy.
    terminal = os.fdopen(originals[2], "w", closefd=False) if sys.stderr is sys.__stderr__ else sys.stderr
    with log.path.open("a", encoding="utf-8") as file:
        for number in originals:
            os.dup2(file.fileno(), number)
    try:
        with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):
            yield terminal
    finally:
        # Trouble with the log must not hide how the run itself ended.
        for stream in (terminal, sys.__stdout__, sys.__stderr__):
            with suppress(OSError):
                if stream:
                    stream.flush()
        for number, saved in originals.items():
            os.dup2(saved, number)
            os.close(saved)
        with suppress(OSError, StoreError):
            log.save()


def say(text: str, terminal: TextIO) -> None:
    """Above any progress bar. `text` may quote users' names and labels, which the terminal must not obey."""
    with suppress(OSError):  # a terminal that was closed must not cost the run its checkpoint
        for line in text.split("\n"):
            tqdm.write(printable(line), file=terminal)
        terminal.flush()


class _Forwarder(logging.Handler):
    def __init__(self, receive: Callable[[str], object]) -> None:
        super().__init__()
        self.receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        self.receive(record.getMessage())


@contextmanager
def notices_to(receive: Callable[[str], object]) -> Iterator[None]:
    """Pass on what novadist logs: that a run resumes, that a checkpoint is damaged, that a server is away."""
    logger, handler = logging.getLogger("novadist"), _Forwarder(receive)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
