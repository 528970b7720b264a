"""What a run writes as it goes: its metrics, its checkpoints in the background, and its results."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.errors import ANOTHER_TMPDIR, DiskError, NovadistError, explaining_disk_errors
from novadist.storage.files import atomic, write_description
from novadist.storage.paths import AnyPath, is_local, remove
from novadist.training.checkpoints import Checkpoints, copy_state, restore
from novadist.training.engines.plain import Engine
from novadist.training.job import Job
from novadist.training.learner import Learner
from novadist.training.metrics import MetricsLog
from novadist.training.phases import Rows
from novadist.training.run_folder import VERSION, WriteToken
from novadist.training.stopping import Stopped, stop_requested

# The results of phases that have not reached a checkpoint or a snapshot yet.
UNFINISHED = "unfinished"
log = logging.getLogger(__name__)

StepObserver = Callable[[dict[str, Any], AnyPath | None], None]
_observer: ContextVar[StepObserver] = ContextVar("step_observer", default=lambda metrics, checkpoint: None)


@contextmanager
def steps_observed_by(observer: StepObserver) -> Iterator[None]:
    """For a run that this thread trains, pass each step's metrics and its checkpoint's folder, if it has one."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


class CheckpointManager:
    """Every rank makes the same calls, inside a `with` block. Its end waits for a checkpoint that is being written."""

    def __init__(self, job: Job, ranks: Collectives) -> None:
        self.job, self.ranks = job, ranks
        self.checkpoints = Checkpoints(job.folder, job.config.run.keep_checkpoints)
        self.token = WriteToken(job.folder) if ranks.is_main else None
        self._downloads = ExitStack()
        step, self._files = self.checkpoints.newest(self._downloads) if ranks.is_main else (0, {})
        self.first_step = self._saved_step = int(ranks.sum(torch.tensor(step)))
        self.metrics = MetricsLog(job.folder, self.first_step) if ranks.is_main else None
        self._last_saved = time.monotonic()
        self._row: dict[str, Any] = {}
        self._writing_now: tuple[dict[str, Any], Future[None]] | None = None
        if ranks.is_main and step < job.steps:
            remove(self._partial("trained"))  # it was scored with the weights of a checkpoint that is lost

    def __enter__(self) -> "CheckpointManager":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._downloads.close()
        if error is None or isinstance(error, Stopped):
            self.wait()
        elif self._writing_now and isinstance(error, Exception):  # a second Ctrl-C does not wait
            wait([self._writing_now[1]])

    def start(self, learner: Learner, state: nn.Module, make_engine: Callable[[], Engine]) -> Engine:
        """An engine for `learner`, with it and the buffers of `state` as they were after `first_step`."""
        if not self.first_step:
            return make_engine()
        log.info("Continuing from the checkpoint after step %d.", self.first_step)
        with self._downloads:
            engine = restore(self._files, learner, state, make_engine, self.ranks)
        engine.set_steps(self.first_step)
        return engine

    @contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        target = f"{what} in {self.job.folder}"
        try:
            with explaining_disk_errors():
                yield
        except (OSError, SafetensorError) as error:
            if isinstance(error, DiskError) and is_local(self.job.folder):
                reason = error.message_for(target, "move the run's folder and change run.dir")
            elif isinstance(error, DiskError):
                reason = error.message_for(f"{target}, by way of {tempfile.gettempdir()}", ANOTHER_TMPDIR)
            else:
                reason = f"Could not write {target}: {error}"
            raise NovadistError(
                f"{reason}\nOnce that is mended, the same command continues from the last checkpoint."
            ) from error

    def is_due(self, step: int | None = None) -> bool:
        run, age = self.job.config.run, time.monotonic() - self._last_saved
        ends_epoch = step is not None and step % self.job.steps_per_epoch == 0
        return age >= 60 * run.checkpoint_minutes or (ends_epoch and age >= run.epoch_checkpoint_seconds)

    def wait(self) -> None:
        """Return once no checkpoint is being written. Raises if writing it failed."""
        if self._writing_now:
            (row, written), self._writing_now = self._writing_now, None
            written.result()
            _observer.get()(row, self.checkpoints.at(row["step"]).folder)

    def _write(self, step: int, parts: dict[str, dict[str, Tensor]], written: Future[None]) -> None:
        assert self.metrics is not None
        try:
            with self._writing("a checkpoint"):
                self.metrics.save()  # first, so that every checkpoint has its rows
                self.checkpoints.write(step, parts)
            written.set_result(None)
        except BaseException as error:
            written.set_exception(error)

    def save(self, engine: Engine, state: nn.Module) -> None:
        """Begin a checkpoint of the last recorded step, unless it has one. Training waits only for a copy in memory."""
        step = self._row.get("step", self._saved_step)
        if step == self._saved_step:
            return
        self.wait()
        parts = copy_state(engine, state, self.ranks)
        if self.token:
            self.token.check()
            self._writing_now = self._row, Future()
            # An executor's thread would hold up a second Ctrl-C.
            threading.Thread(target=self._write, args=(step, parts, self._writing_now[1]), daemon=True).start()
        self._last_saved, self._saved_step = time.monotonic(), step

    def record(self, row: dict[str, Any], engine: Engine, state: nn.Module) -> None:
        """Log a finished step, and begin a checkpoint if one is due. Raises `Stopped` if asked to stop."""
        step, last = row["step"], row["step"] == self.job.steps
        # Clocks differ and a request may reach only one rank, so the ranks vote.
        due, stop = self.ranks.sum(torch.tensor([self.is_due(step), stop_requested()], dtype=torch.int32)).tolist()
        if due or (self._writing_now and self._writing_now[1].done()):
            self.wait()
        if self.metrics:
            with self._writing("metrics.jsonl"):
                self.metrics.append(row)
        self._row = row
        _observer.get()(row, None)
        if stop and not last:
            raise self.stopped(engine, state)
        if due or last:
            self.save(engine, state)

    def stopped(self, engine: Engine, state: nn.Module) -> Stopped:
        """Write a checkpoint of the last recorded step, and say so."""
        self.save(engine, state)
        self.wait()
        self.ranks.wait()  # the first rank to end takes the others with it, the writer too
        if not self._saved_step:
            return Stopped("Stopped before the first step.")
        return Stopped(f"Stopped with a checkpoint after step {self._saved_step:,} of {self.job.steps:,}.")

    def _partial(self, name: str) -> AnyPath:
        return self.job.folder / UNFINISHED / f"{name}.safetensors"

    def load_partial(self, name: str) -> Rows | None:
        if not (self.token and self._partial(name).exists()):
            return None
        try:
            stored = load(self._partial(name).read_bytes())
        except SafetensorError:  # it only saves time
            return None
        return stored["positions"].numpy(), stored["rows"]

    def save_partial(self, name: str, rows: Rows) -> None:
        if self.token:
            self.wait()
            self.token.check()
            with self._writing("unfinished results"), atomic(self._partial(name), durable=True) as draft:
                draft.write_bytes(save({"positions": torch.from_numpy(rows[0]), "rows": rows[1]}))
        self._last_saved = time.monotonic()
        self.ranks.wait()

    def final_weights(self) -> dict[str, Tensor]:
        """The learner's whole tensors after the last step. For the leading rank."""
        self.wait()
        return self.checkpoints.at(self.job.steps).tensors("weights")

    def is_published(self, name: str) -> bool:
        return bool(self.ranks.sum(torch.tensor(int(self.ranks.is_main and (self.job.folder / name).exists()))))

    def publish(self, name: str, write: Callable[[Path], None]) -> None:
        """Have `write` make a file or folder at a local path, and put it in the run's folder unless it is there."""
        target = self.job.folder / name
        # A folder on S3 may be there in part, so it is written again.
        if self.token and not (target.exists() if is_local(target) else target.is_file()):
            self.token.check()
            with self._writing(name), atomic(target, durable=True) as draft:
                write(draft)

    def finish(self, summary: dict[str, Any]) -> None:
        if self.token:
            self.token.check()
            with self._writing("the summary"):
                remove(self.job.folder / UNFINISHED)
                write_description(self.job.folder, "summary", VERSION, summary)
