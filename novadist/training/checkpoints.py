"""Saving and resuming a run. A checkpoint holds whole tensors, so it fits any number of workers."""

import logging
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.errors import ANOTHER_TMPDIR, DiskError, NovadistError, explaining_disk_errors
from novadist.storage.files import NewerFormatError, atomic, read_description, remove_drafts, write_description
from novadist.storage.paths import AnyPath, entries, is_local, on_disk, remove, sha256_of
from novadist.storage.s3 import StoreError
from novadist.training.engines.plain import MOMENTS, Engine
from novadist.training.job import Job
from novadist.training.learner import Learner
from novadist.training.metrics import MetricsLog
from novadist.training.run_folder import VERSION as RUN_VERSION
from novadist.training.run_folder import WriteToken
from novadist.training.stopping import Stopped, stop_requested

VERSION = 1
PARTS = ("weights", "state", *MOMENTS)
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


def checkpoint_steps(run_folder: AnyPath) -> list[int]:
    """The steps of all checkpoints, intact or not, oldest first."""
    names = (entry.name for entry in entries(run_folder / "checkpoints"))
    return [int(found[1]) for name in names if (found := re.fullmatch(r"step-(\d+)", name))]


def _digests(folder: AnyPath) -> dict[str, str]:
    return {f"{part}.safetensors": sha256_of(folder / f"{part}.safetensors") for part in PARTS}


@dataclass(frozen=True)
class Checkpoint:
    folder: AnyPath
    step: int

    def is_intact(self) -> bool:
        try:
            described = read_description(self.folder, "checkpoint", VERSION)
            return bool(described["step"] == self.step and described["sha256"] == _digests(self.folder))
        except (StoreError, NewerFormatError):
            raise  # no reason to give up a checkpoint
        except (NovadistError, FileNotFoundError, KeyError):
            return False

    def tensors(self, part: str) -> dict[str, Tensor]:
        with on_disk(self.folder / f"{part}.safetensors") as path:
            return load_file(path)

    def restore_moments(self, engine: Engine) -> None:
        engine.set_steps(self.step)
        for moment in MOMENTS:
            with on_disk(self.folder / f"{moment}.safetensors") as path, safe_open(path, "pt") as stored:
                for name, parameter in engine.learner.named_parameters():
                    engine.set_moment(parameter, moment, stored.get_tensor(name))


class Checkpoints:
    def __init__(self, run_folder: AnyPath, keep: int, ranks: Collectives) -> None:
        self.run_folder, self.keep, self.ranks = run_folder, keep, ranks
        self.folder = run_folder / "checkpoints"
        self._damaged: list[int] = []

    def at(self, step: int) -> Checkpoint:
        return Checkpoint(self.folder / f"step-{step:09}", step)

    def newest_step(self) -> int:
        """The step of the newest checkpoint that is intact, or 0."""
        for step in reversed(checkpoint_steps(self.run_folder)):
            if self.at(step).is_intact():
                return step
            self._damaged.append(step)
            log.warning("The checkpoint %s is incomplete or damaged, and is passed over.", self.at(step).folder)
        return 0

    def save(self, step: int, engine: Engine, state: dict[str, Tensor]) -> None:
        """All ranks call this, to put split tensors together. One writes."""
        parts: dict[str, Iterable[tuple[str, Tensor]]] = {"weights": engine.state(), "state": state.items()}
        parts |= {moment: engine.state(moment) for moment in MOMENTS}
        if not self.ranks.is_main:
            for tensors in parts.values():
                for _ in tensors:
                    pass
            return
        remove_drafts(self.folder)
        remove(self.at(step).folder)
        with atomic(self.at(step).folder, durable=True) as draft:
            draft.mkdir()
            for part, tensors in parts.items():
                save_file({name: tensor.cpu().contiguous() for name, tensor in tensors}, draft / f"{part}.safetensors")
            write_description(draft, "checkpoint", VERSION, {"step": step, "sha256": _digests(draft)})
        # Damaged ones must not count among those kept. Later ones are from a worker that was replaced as it wrote.
        others = [found for found in checkpoint_steps(self.run_folder) if found != step]
        intact = [found for found in others if found < step and found not in self._damaged]
        for stale in sorted(set(others) - set([*intact, step][-self.keep :])):
            remove(self.at(stale).folder)
        self._damaged.clear()


class CheckpointManager:
    """Every rank makes the same calls. `state` is the module whose buffers are the run's state beside the weights."""

    def __init__(self, job: Job, ranks: Collectives) -> None:
        self.job, self.ranks = job, ranks
        self.checkpoints = Checkpoints(job.folder, job.config.run.keep_checkpoints, ranks)
        self.token = WriteToken(job.folder) if ranks.is_main else None
        self.first_step = int(ranks.sum(torch.tensor(self.checkpoints.newest_step() if ranks.is_main else 0)))
        self.metrics = MetricsLog(job.folder, self.first_step) if ranks.is_main else None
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

    def _is_due(self, step: int) -> bool:
        run, age = self.job.config.run, time.monotonic() - self._last_saved
        ends_epoch = step % self.job.steps_per_epoch == 0
        return age >= 60 * run.checkpoint_minutes or (ends_epoch and age >= run.epoch_checkpoint_seconds)

    def _save(self, step: int, engine: Engine, state: nn.Module) -> AnyPath:
        with self._writing("a checkpoint"):
            if self.token and self.metrics:
                self.token.check()
                self.metrics.save()  # first, so that every checkpoint has its rows
            self.checkpoints.save(step, engine, state.state_dict())
        self._last_saved = time.monotonic()
        return self.checkpoints.at(step).folder

    def record(self, row: dict[str, Any], engine: Engine, state: nn.Module) -> None:
        """Log a finished step, and write a checkpoint if one is due. Raises `Stopped` if asked to stop."""
        step, last = row["step"], row["step"] == self.job.steps
        if self.metrics:
            with self._writing("metrics.jsonl"):
                self.metrics.append(row)
        # Clocks differ and a request may reach only one rank, so the ranks vote.
        due, stop = self.ranks.sum(torch.tensor([self._is_due(step), stop_requested()], dtype=torch.int32)).tolist()
        checkpoint = self._save(step, engine, state) if due or stop or last else None
        _observer.get()(row, checkpoint)
        if stop and not last:
            self.ranks.wait()  # the first rank to end takes the others with it, the writer too
            raise Stopped(f"Stopped with a checkpoint after step {step:,} of {self.job.steps:,}.")

    def final_weights(self) -> dict[str, Tensor]:
        """The learner's whole tensors after the last step. For the leading rank."""
        return self.checkpoints.at(self.job.steps).tensors("weights")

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
                write_description(self.job.folder, "summary", RUN_VERSION, summary)
