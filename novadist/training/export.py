"""From a run's last checkpoint to its `model/`."""

from pathlib import Path

import torch
from torch import Tensor

from novadist.evaluation.leakage import audio_marks
from novadist.inference.saved import LABELLED_AUDIO, Description, save_model
from novadist.training.inputs import Inputs
from novadist.training.job import Job


def export_model(folder: Path, job: Job, inputs: Inputs, learned: dict[str, Tensor]) -> None:
    weights = {f"encoder.{name}": tensor for name, tensor in inputs.encoder.state_dict().items()}
    for name, tensor in learned.items():
        weights[f"encoder.{name}" if name.startswith("context.") else name] = tensor
    weights[LABELLED_AUDIO] = torch.from_numpy(audio_marks(job.datasets, job.source))
    description = Description(
        classes=job.classes,
        encoder=job.encoder,
        head=job.config.model,
        max_seconds=job.config.data.max_seconds,
        precision="bf16" if inputs.precision == torch.bfloat16 else "fp32",
    )
    save_model(folder, description, weights)
