"""What the network makes of the clips that a run watches, before and after training."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from novadist.training.evaluation_pass import EvaluationPass
from novadist.training.job import Job
from novadist.training.judging import label_free_score

STAGES = ("unadapted", "trained")


class Snapshot(NamedTuple):
    """A row for each clip of `Job.watched`."""

    dataset: Tensor
    row: Tensor
    logits: Tensor
    pooled: Tensor
    score: Tensor
    """The label-free score, or NaN if there is no target."""


def take_snapshot(evaluator: EvaluationPass) -> Snapshot:
    job = evaluator.inputs.job
    seen, clips = evaluator.whole(job.watched), job.watched
    score = torch.tensor(label_free_score(evaluator) if len(job.target) else np.nan, dtype=torch.float64)
    return Snapshot(
        torch.from_numpy(clips.dataset), torch.from_numpy(clips.row), seen.logits.cpu(), seen.pooled.cpu(), score
    )


def snapshot_file(stage: str) -> str:
    return f"{stage}.safetensors"


def write_snapshot(path: Path, snapshot: Snapshot, head: dict[str, Tensor]) -> None:
    path.write_bytes(save(snapshot._asdict() | {f"head.{name}": tensor for name, tensor in head.items()}))


def read_snapshot(job: Job, stage: str) -> tuple[Snapshot, dict[str, Tensor]]:
    """The snapshot, and the head's weights if they were kept with it."""
    tensors = load((job.folder / snapshot_file(stage)).read_bytes())
    return Snapshot(*(tensors.pop(name) for name in Snapshot._fields)), tensors


def read_snapshots(job: Job) -> dict[str, Snapshot]:
    return {stage: read_snapshot(job, stage)[0] for stage in STAGES if (job.folder / snapshot_file(stage)).exists()}
