"""Stopping a run: it finishes its step, writes a checkpoint and raises `Stopped`.

A signal or any thread sets a `StopRequest`. Training looks at it after each step, and within each longer phase.
"""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from novadist.environment import in_background
from novadist.errors import NovadistError

log = logging.getLogger(__name__)


class Stopped(NovadistError):
    """The run ended early because it was asked to."""

    def __str__(self) -> str:
        return f"{self.args[0]} Run the same command again to continue."


class StopRequest(threading.Event):
    """Any thread may `set` it."""

    signal_number = int(signal.SIGINT)


# Not a global, since a sweep's threads each have a run of their own.
_request: ContextVar[threading.Event | None] = ContextVar("stop_request", default=None)


def stop_requested() -> bool:
    request = _request.get()
    return request is not None and request.is_set()


@contextmanager
def stoppable(request: threading.Event) -> Iterator[None]:
    """A run that this thread trains in the block obeys `request`."""
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


def announcing_stop(request: threading.Event) -> AbstractContextManager[None]:
    """Log that a stop has begun. On a thread: if the signal reached Ray too, a call to Ray may hang until the end."""

    def watch(ended: threading.Event) -> None:
        while not ended.is_set():
            if request.wait(0.2):
                log.info("Stopping after this step, with a checkpoint. Ctrl-C now stops without one.")
                log.info("The same command continues from the last checkpoint.")
                return

    return in_background(watch, "novadist-stop")


@contextmanager
def stop_on_signals(request: StopRequest) -> Iterator[None]:
    """SIGTERM, SIGHUP and Ctrl-C set `request`, and a second Ctrl-C interrupts. Only the main thread gets signals."""

    def handle(number: int, frame: object) -> None:
        if not request.is_set():
            request.signal_number = number
            request.set()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    allowed = threading.current_thread() is threading.main_thread()
    hangup = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    numbers = [signal.SIGINT, signal.SIGTERM, *hangup] if allowed else []
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
