"""From a run's last checkpoint to its `model/`."""

import torch

from novadist.evaluation.leakage import audio_marks
from novadist.inference.saved import LABELLED_AUDIO, Description, save_model
from novadist.training.checkpoints import Checkpoint
from novadist.training.inputs import Inputs
from novadist.training.job import Job


def export_model(job: Job, inputs: Inputs, checkpoint: Checkpoint) -> None:
    if (job.folder / "model").exists():
        return
    weights = {f"encoder.{name}": tensor for name, tensor in inputs.encoder.state_dict().items()}
    for name, tensor in checkpoint.tensors("weights").items():
        weights[f"encoder.{name}" if name.startswith("context.") else name] = tensor
    weights[LABELLED_AUDIO] = torch.from_numpy(audio_marks(job.datasets, job.source))
    description = Description(
        classes=job.classes,
        encoder=job.encoder,
        head=job.config.model,
        max_seconds=job.config.data.max_seconds,
        precision="bf16" if inputs.precision == torch.bfloat16 else "fp32",
    )
    save_model(job.folder / "model", description, weights)
