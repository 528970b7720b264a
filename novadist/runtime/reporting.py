"""How a run's metrics, checkpoints, progress and notices leave its workers.

    worker 0 --ray.train.report--> Ray Train's controller --callback--> Relay --> the driver's terminal

A stop request goes the other way, from the driver through the relay to worker 0.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from novadist.progress import Progress
from novadist.storage.paths import AnyPath, is_local

POLL_SECONDS = 0.2
REPORT_SECONDS = 1.0
FLUSH_SECONDS = 10.0

Message = Progress | str
"""A string is a notice for the terminal."""


class Relay:
    """An actor on the driver's node. Ray Train runs no callback in the driver, and cannot ask a worker to stop."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._stop = False

    def post(self, messages: list[Message]) -> None:
        self._messages += messages

    def collect(self, stop: bool) -> list[Message]:
        """The messages posted since the last call. `stop` says whether the driver wants the run to stop."""
        messages, self._messages, self._stop = self._messages, [], stop
        return messages

    def stop_requested(self) -> bool:
        return self._stop


def _moves_bar_only(message: Message) -> bool:
    return isinstance(message, Progress) and message.score is None


class Reporter:
    """Worker 0's reports. They go from a thread, as `ray.train.report` waits for all ranks and for the controller.

    `stop` is set when the driver asks for it, or is gone.
    """

    def __init__(self, relay: Any) -> None:
        self.stop = threading.Event()
        self._relay = relay
        self._messages: deque[Message] = deque()
        self._metrics: dict[str, Any] = {}
        self._checkpoints: deque[tuple[dict[str, Any], Path]] = deque(maxlen=1)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)

    def __enter__(self) -> "Reporter":
        self._thread.start()
        threading.Thread(target=self._watch_for_stop, daemon=True).start()  # apart, since a report may block
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self._thread.join(FLUSH_SECONDS)

    def send(self, message: Message) -> None:
        self._messages.append(message)

    def record_step(self, metrics: dict[str, Any], checkpoint: AnyPath | None) -> None:
        self._metrics = metrics
        if is_local(checkpoint):  # Ray takes only checkpoints in its own storage, which is never on S3
            self._checkpoints.append((metrics, checkpoint))

    def _keep_reporting(self) -> None:
        last_report, closed = -REPORT_SECONDS, False
        with suppress(ray.exceptions.RayError):  # the controller is ending the workers
            while not closed:
                closed = self._closed.wait(POLL_SECONDS)
                urgent = closed or not all(map(_moves_bar_only, self._messages.copy()))
                if urgent or time.monotonic() >= last_report + REPORT_SECONDS:
                    self._report()
                    last_report = time.monotonic()

    def _watch_for_stop(self) -> None:
        while not (self._closed.wait(POLL_SECONDS) or self.stop.is_set()):
            try:
                if ray.get(self._relay.stop_requested.remote()):
                    self.stop.set()
            except ray.exceptions.ActorUnavailableError:
                pass  # a brief fault of the network
            except ray.exceptions.RayError:
                self.stop.set()

    def _report(self) -> None:
        from ray.train import Checkpoint, CheckpointUploadMode, report

        if messages := [self._messages.popleft() for _ in range(len(self._messages))]:
            # Steps can be many, so only the newest position of each progress bar goes in.
            newest = {message.stage: message for message in messages if isinstance(message, Progress)}
            wanted = [message for message in messages if not _moves_bar_only(message) or message in newest.values()]
            report(self._metrics | {"messages": wanted})
        if self._checkpoints:
            metrics, folder = self._checkpoints.pop()
            # It is stored already, atomically and with checksums, which Ray's upload would not give it.
            report(metrics, Checkpoint.from_directory(folder), checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD)


def follow_reports() -> None:
    """On the other workers. Every rank must call `ray.train.report`, and each call waits for worker 0's."""
    from ray.train import report

    def follow() -> None:
        with suppress(ray.exceptions.RayError):  # the controller is ending the workers
            while True:
                report({})

    threading.Thread(target=follow, daemon=True).start()
