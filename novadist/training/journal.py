"""All that a run keeps as it goes, and takes up again after an interruption."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.files import atomic, write_description
from novadist.training.checkpoints import Checkpoints
from novadist.training.engine import Engine
from novadist.training.job import Job
from novadist.training.learner import Learner
from novadist.training.run_folder import VERSION, MetricsLog


class Journal:
    """Every rank makes the same calls. `state` is the module whose buffers are the run's state beside the weights."""

    def __init__(self, job: Job, ranks: Collectives) -> None:
        self.job, self.ranks = job, ranks
        self.checkpoints = Checkpoints(job.folder, job.config.run.keep_checkpoints, ranks)
        self.first_step = int(ranks.sum(torch.tensor(self.checkpoints.newest_step() if ranks.leads else 0)))
        self.metrics = MetricsLog(job.folder, self.first_step) if ranks.leads else None
        self._last_saved = time.monotonic()

    def start(self, learner: Learner, state: nn.Module, make_engine: Callable[[Learner], Engine]) -> Engine:
        """An engine for `learner`, with everything as it was after `first_step`."""
        if not self.first_step:
            return make_engine(learner)
        checkpoint = self.checkpoints.at(self.first_step)
        learner.load_state_dict(checkpoint.tensors("weights"))
        state.load_state_dict(checkpoint.tensors("state"))
        engine = make_engine(learner)
        checkpoint.restore_moments(engine)
        return engine

    def record(self, row: dict[str, Any], engine: Engine, state: nn.Module) -> None:
        """Note a finished step, and write a checkpoint if one is due."""
        step, job = row["step"], self.job
        if self.metrics:
            self.metrics.append(row)
        late = time.monotonic() - self._last_saved >= 60 * job.config.run.checkpoint_minutes
        overdue = self.ranks.sum(torch.tensor(float(late))) > 0  # clocks differ, so the ranks vote
        if overdue or step % job.steps_per_epoch == 0 or step == job.steps:
            self.checkpoints.save(step, engine, state.state_dict())
            self._last_saved = time.monotonic()

    def final_weights(self) -> dict[str, Tensor]:
        """The learner's whole tensors after the last step. For the leading rank."""
        return self.checkpoints.at(self.job.steps).tensors("weights")

    def publish(self, name: str, write: Callable[[Path], None]) -> None:
        """Have `write` make a file or folder at a local path, and put it in the run's folder unless it is there."""
        if self.ranks.leads and not (self.job.folder / name).exists():
            with atomic(self.job.folder / name) as draft:
                write(draft)

    def finish(self, summary: dict[str, Any]) -> None:
        if self.ranks.leads:
            write_description(self.job.folder, "summary", VERSION, summary)
