"""Asking a run to stop: it finishes its step, writes a checkpoint and raises `Stopped`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from novadist.errors import NovadistError
from novadist.progress import Listener, Progress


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
def stoppable(request: threading.Event, listener: Listener) -> Iterator[Listener]:
    """A run that this thread trains in the block heeds `request`. Give it the listener that this yields."""

    def heed(progress: Progress) -> None:
        listener(progress)
        if progress.stage == "features" and request.is_set():
            raise Stopped("Stopped. The features computed so far are kept.")

    token = _request.set(request)
    try:
        yield heed
    finally:
        _request.reset(token)


@contextmanager
def signals_setting(request: StopRequest) -> Iterator[None]:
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
