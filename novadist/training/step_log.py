"""What follows a step on the host: reading its metrics, stopping if it diverged, validating and checkpointing."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from novadist.errors import NovadistError
from novadist.progress import Listener, Progress
from novadist.training.objective import Objective


def check_finite(step: int, metrics: dict[str, Any]) -> None:
    """A step that diverges ends the run, and is never skipped. All ranks have the same metrics, so all stop."""
    if broken := [name for name, value in metrics.items() if isinstance(value, float) and not math.isfinite(value)]:
        raise NovadistError(
            f"Training diverged at step {step}: {', '.join(broken)} no longer finite. Lower train.learning_rate "
            "or train.encoder_learning_rate, or try train.precision=fp32, in a new run.dir."
        )


class HostCopy:
    """Of tensors on the device. Reading it waits for the work that came before it, and for none that came after."""

    def __init__(self, *tensors: Tensor) -> None:
        self._copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        self._done = torch.cuda.current_stream(tensors[0].device).record_event() if tensors[0].is_cuda else None

    def read(self) -> list[Any]:
        if self._done is not None:
            self._done.synchronize()
        return [copy.tolist() for copy in self._copies]


class StepLog:
    """Holds a step's figures until `flush`, which must come before anything changes what a checkpoint holds."""

    def __init__(
        self,
        objective: Objective,
        validate: Callable[[], float],
        record: Callable[[dict[str, Any]], None],
        listener: Listener,
    ) -> None:
        self.objective, self.validate, self.record, self.listener = objective, validate, record, listener
        self._held: tuple[int, HostCopy, int, float] | None = None
        self._started = time.monotonic()

    def hold(self, step: int, figures: Tensor, gradient_norm: Tensor, codes_restarted: int, rate_scale: float) -> None:
        self._held = step, HostCopy(figures, gradient_norm), codes_restarted, rate_scale
        if self.objective.job.validates_after(step):
            self.flush()  # its passes could not come between the next step's two

    def flush(self) -> None:
        if self._held is None:
            return
        job, (step, copy, codes_restarted, rate_scale), self._held = self.objective.job, self._held, None
        (figures, gradient_norm), epoch = copy.read(), (step - 1) // job.steps_per_epoch + 1
        row = {"step": step, "epoch": epoch, **self.objective.metrics(figures), "gradient_norm": gradient_norm}
        check_finite(step, row)
        row["codes_restarted"] = codes_restarted
        if job.validates_after(step):
            row["label_free_score"] = self.validate()
        now = time.monotonic()
        row |= {"learning_rate": rate_scale * job.config.train.learning_rate, "seconds": round(now - self._started, 4)}
        self._started = now

        self.record(row)
        note = f"epoch {epoch}, loss {row['loss']:.3f}"
        self.listener(Progress("training", step, job.steps, note, row.get("label_free_score")))
