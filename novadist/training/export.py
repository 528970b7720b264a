"""Writing a run's `model/`: its weights, description and model card."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from novadist.data.clips import Clips
from novadist.inference.card import inherited_terms, model_card
from novadist.inference.saved import LABELLED_AUDIO, STATISTICS, Calibration, Description, Domain, save_model
from novadist.training.inputs import Inputs
from novadist.training.job import side_of
from novadist.training.labelled_audio import labelled_audio


def export_model(folder: Path, inputs: Inputs, learned: dict[str, Tensor], summary: dict[str, Any]) -> None:
    """`learned` has the head's weights, and the encoder's where they are no longer the pretrained ones."""
    job = inputs.job
    fine_tuned = any(name.startswith("context.") for name in learned)
    # Fine-tuning, or rounding to eight bits, has changed the encoder that `inputs` holds.
    encoder = inputs.encoder if fine_tuned or (inputs.frozen and not inputs.int8) else inputs.load_encoder()
    weights = {f"encoder.{name}": tensor for name, tensor in encoder.state_dict().items()}
    weights |= {f"encoder.{name}": tensor for name, tensor in learned.items() if name.startswith("context.")}
    weights |= {name: tensor for name, tensor in learned.items() if name.startswith("head.")}
    trained_on = labelled_audio(job, with_answers=True)
    weights |= {name: torch.from_numpy(checksums) for name, checksums in trained_on.checksums().items()}
    description = Description(
        classes=job.classes,
        encoder=job.encoder,
        head=job.config.model,
        domains=[Domain(name=domain.name, fingerprint=domain.fingerprint) for domain in job.domains],
        max_seconds=job.config.data.max_seconds,
        precision=job.config.train.precision,
        calibration=Calibration(**summary["calibration"]),
    )
    save_model(folder, description, weights)
    (folder / LABELLED_AUDIO).write_bytes(trained_on.as_bytes())
    if (job.folder / STATISTICS).exists():
        (folder / STATISTICS).write_bytes((job.folder / STATISTICS).read_bytes())
    counts = np.bincount(Clips.join([job.source, job.target]).dataset, minlength=len(job.datasets))
    data = [
        (job.domains[position].name, side_of(job.config, position), int(count)) for position, count in enumerate(counts)
    ]
    card = model_card(description, data, job.recipe(), summary)
    if (start := job.config.train.start_folder) and (start / "README.md").exists():
        card += inherited_terms((start / "README.md").read_bytes().decode(errors="replace"))
    (folder / "README.md").write_text(card, encoding="utf-8")
