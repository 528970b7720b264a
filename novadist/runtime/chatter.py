"""Keeping Ray's and DeepSpeed's output off the terminal, and the workers' progress on it."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

from novadist.progress import Listener, Progress

INTERVAL = 0.2


@contextmanager
def output_to(log: Path) -> Iterator[TextIO]:
    """Send all that this process and its children print to `log`. Gives a stream to where stderr used to go."""
    log.parent.mkdir(exist_ok=True)
    sys.stdout.flush()
    sys.stderr.flush()
    shown = {number: os.dup(number) for number in (1, 2)}
    # In a notebook, sys.stderr is not file descriptor 2, and needs no copy.
    terminal = os.fdopen(shown[2], "w", closefd=False) if sys.stderr is sys.__stderr__ else sys.stderr
    with log.open("a", encoding="utf-8") as file:
        for number in shown:
            os.dup2(file.fileno(), number)
    try:
        with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):
            yield terminal
    finally:
        for stream in (terminal, sys.__stdout__, sys.__stderr__):
            if stream:
                stream.flush()
        for number, saved in shown.items():
            os.dup2(saved, number)
            os.close(saved)


class ProgressFile:
    """Carries progress from the leading worker to the driver, through the run's folder."""

    def __init__(self, path: Path) -> None:
        self.path, self._written = path, 0.0

    def write(self, progress: Progress) -> None:
        if progress.done in (0, progress.total) or time.monotonic() - self._written > INTERVAL:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(progress) + "\n")
            self._written = time.monotonic()

    @contextmanager
    def relayed_to(self, listener: Listener) -> Iterator[None]:
        self.path.write_text("")
        ended = threading.Event()

        def follow(file: TextIO) -> None:
            text, last = "", False
            while not last:
                last = ended.wait(INTERVAL)
                *lines, text = (text + file.read()).split("\n")
                for line in lines:
                    listener(Progress(*json.loads(line)))

        with self.path.open(encoding="utf-8") as file:
            follower = threading.Thread(target=follow, args=(file,), daemon=True)
            follower.start()
            try:
                yield
            finally:
                ended.set()
                follower.join()
                self.path.unlink()
