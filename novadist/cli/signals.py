"""Ending a command on SIGTERM or SIGHUP as on Ctrl-C, so that it deletes its drafts and gives up its locks."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """The signals raise `Terminated`. One that is ignored, as under nohup, or handled already stays so."""
    command = os.getpid()

    def handle(number: int, frame: object) -> None:
        if os.getpid() != command:  # a forked worker, whose pool would catch the exception and keep it alive
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not isinstance(sys.exception(), Terminated):  # `timeout` signals twice, which must not cut the clean-up
            raise Terminated(number)

    allowed = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    numbers = [number for number in allowed if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
