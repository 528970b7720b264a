"""All that a run keeps as it goes, and takes up again after an interruption."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.errors import NovadistError
from novadist.files import atomic, write_description
from novadist.storage.disk_errors import ANOTHER_TMPDIR, DiskError, explaining_disk_errors
from novadist.training.checkpoints import Checkpoints
from novadist.training.engine import Engine
from novadist.training.events import EventLog
from novadist.training.job import Job
from novadist.training.learner import Learner
from novadist.training.run_folder import VERSION, MetricsLog, Writer
from novadist.training.stopping import Stopped, stop_requested

log = logging.getLogger(__name__)


class Journal:
    """Every rank makes the same calls. `state` is the module whose buffers are the run's state beside the weights."""

    def __init__(self, job: Job, ranks: Collectives) -> None:
        self.job, self.ranks = job, ranks
        self.checkpoints = Checkpoints(job.folder, job.config.run.keep_checkpoints, ranks)
        self.writer = Writer(job.folder) if ranks.leads else None
        self.first_step = int(ranks.sum(torch.tensor(self.checkpoints.newest_step() if ranks.leads else 0)))
        self.metrics = MetricsLog(job.folder, self.first_step) if ranks.leads else None
        self.events = EventLog(job.folder, self.first_step) if ranks.leads else None
        self._last_saved = time.monotonic()

    def start(self, learner: Learner, state: nn.Module, make_engine: Callable[[Learner], Engine]) -> Engine:
        """An engine for `learner`, with everything as it was after `first_step`."""
        if not self.first_step:
            return make_engine(learner)
        log.info("Continuing from the checkpoint after step %d.", self.first_step)
        checkpoint = self.checkpoints.at(self.first_step)
        learner.load_state_dict(checkpoint.tensors("weights"))
        state.load_state_dict(state.state_dict() | checkpoint.tensors("state"))  # earlier releases kept less
        engine = make_engine(learner)
        checkpoint.restore_moments(engine)
        return engine

    @contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        place, then = f"{what} in {self.job.folder}", "the same command continues from the last checkpoint."
        try:
            with explaining_disk_errors():
                yield
        except (OSError, SafetensorError) as error:
            if isinstance(error, DiskError) and isinstance(self.job.folder, Path):
                reason = error.saying(place, "move the run's folder and change run.dir")
            elif isinstance(error, DiskError):
                reason = error.saying(f"{place}, by way of {tempfile.gettempdir()}", ANOTHER_TMPDIR)
            else:
                reason = f"Could not write {place}: {error}"
            raise NovadistError(f"{reason}\nOnce that is mended, {then}") from error

    def _is_due(self, step: int) -> bool:
        run, age = self.job.config.run, time.monotonic() - self._last_saved
        ends_epoch = step % self.job.steps_per_epoch == 0
        return age >= 60 * run.checkpoint_minutes or (ends_epoch and age >= run.epoch_checkpoint_seconds)

    def record(self, row: dict[str, Any], engine: Engine, state: nn.Module) -> None:
        """Note a finished step, and write a checkpoint if one is due. Raises `Stopped` if asked to stop."""
        step, last = row["step"], row["step"] == self.job.steps
        if self.metrics and self.events:
            with self._writing("metrics.jsonl"):
                self.metrics.append(row)
                self.events.append(row)
        # Clocks differ and a request may reach only one rank, so the ranks vote.
        due, stop = self.ranks.sum(torch.tensor([self._is_due(step), stop_requested()], dtype=torch.int32)).tolist()
        if not (due or stop or last):
            return
        with self._writing("a checkpoint"):
            if self.writer and self.metrics and self.events:
                self.writer.check()
                self.metrics.save()  # first, so that every checkpoint has its rows
                self.events.save()
            self.checkpoints.save(step, engine, state.state_dict())
        self._last_saved = time.monotonic()
        if stop and not last:
            self.ranks.wait()  # the first rank to end takes the others with it, the writer too
            raise Stopped(f"Stopped with a checkpoint after step {step:,} of {self.job.steps:,}.")

    def final_weights(self) -> dict[str, Tensor]:
        """The learner's whole tensors after the last step. For the leading rank."""
        return self.checkpoints.at(self.job.steps).tensors("weights")

    def publish(self, name: str, write: Callable[[Path], None]) -> None:
        """Have `write` make a file or folder at a local path, and put it in the run's folder unless it is there."""
        place = self.job.folder / name
        # A folder on S3 may be there in part, so it is written again.
        if self.writer and not (place.exists() if isinstance(place, Path) else place.is_file()):
            self.writer.check()
            with self._writing(name), atomic(place, durable=True) as draft:
                write(draft)

    def finish(self, summary: dict[str, Any]) -> None:
        if self.writer:
            self.writer.check()
            with self._writing("the summary"):
                write_description(self.job.folder, "summary", VERSION, summary)
