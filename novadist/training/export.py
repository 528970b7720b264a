"""From a run's weights to its `model/`."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from novadist.data.clips import UNLABELLED, Clips, clips_of
from novadist.evaluation.calibration import fit_temperature
from novadist.evaluation.leakage import audio_marks
from novadist.inference.card import model_card
from novadist.inference.saved import GIVEN_AUDIO, SOURCE_AUDIO, Calibration, Description, Domain, save_model
from novadist.training.inputs import Inputs
from novadist.training.job import Job
from novadist.training.snapshots import Snapshot
from novadist.training.summary import logits_of


def _calibrate(job: Job, snapshot: Snapshot) -> Calibration:
    sources = range(len(job.config.data.source) if job.source_split == "train" else 0)
    clips = Clips.join([clips_of(job.datasets, position, "heldout", job.classes) for position in sources])
    if not len(clips):
        return Calibration(temperature=1.0, basis="nothing")
    logits = np.concatenate([logits_of(snapshot, position, clips[clips.dataset == position]) for position in sources])
    return Calibration(temperature=fit_temperature(logits, clips.label), basis="held-out source speakers")


def export_model(folder: Path, inputs: Inputs, learned: dict[str, Tensor], snapshot: Snapshot, summary: dict) -> None:
    """`learned` has the head's weights, and the encoder's where they are no longer the pretrained ones."""
    job = inputs.job
    tuned = any(name.startswith("context.") for name in learned)
    # Fine-tuning has changed the encoder that `inputs` holds.
    encoder = inputs.encoder if tuned or inputs.frozen else inputs.load_encoder()
    weights = {f"encoder.{name}": tensor for name, tensor in encoder.state_dict().items()}
    weights |= {f"encoder.{name}": tensor for name, tensor in learned.items() if name.startswith("context.")}
    weights |= {name: tensor for name, tensor in learned.items() if name.startswith("head.")}
    weights[SOURCE_AUDIO] = torch.from_numpy(audio_marks(job.datasets, job.source))
    weights[GIVEN_AUDIO] = torch.from_numpy(audio_marks(job.datasets, job.target[job.target.label != UNLABELLED]))
    description = Description(
        classes=job.classes,
        encoder=job.encoder,
        head=job.config.model,
        domains=[Domain(name=domain.name, fingerprint=domain.fingerprint) for domain in job.domains],
        max_seconds=job.config.data.max_seconds,
        precision="bf16" if inputs.precision == torch.bfloat16 else "fp32",
        calibration=_calibrate(job, snapshot),
    )
    save_model(folder, description, weights)
    counts = np.bincount(Clips.join([job.source, job.target]).dataset, minlength=len(job.datasets))
    data = [
        (job.domains[position].name, "source" if position < len(job.config.data.source) else "target", int(count))
        for position, count in enumerate(counts)
    ]
    card = model_card(description, data, job.recipe(), summary)
    (folder / "README.md").write_text(card, encoding="utf-8")
