"""A finished run's scores. This is the one reader of a target's own labels, and it runs after the model is settled."""

from typing import Any

import numpy as np
from scipy.special import softmax

from novadist.data.clips import UNLABELLED, Clips, clips_of
from novadist.evaluation.calibration import calibration_error, fit_temperature, temperature_for_accuracy
from novadist.evaluation.leakage import audio_marks, is_marked
from novadist.evaluation.metrics import scores
from novadist.inference.saved import Calibration
from novadist.training.job import Job
from novadist.training.snapshots import Snapshot

LEAST_LABELS_TO_CALIBRATE = 10


def scored_sets(job: Job) -> list[tuple[str, int, Clips]]:
    """The role, dataset and labelled clips of each set that has a score to give."""
    data, found = job.config.data, []
    given = audio_marks(job.datasets, job.target[job.target.label != UNLABELLED])
    for position, dataset in enumerate(job.datasets):
        if position >= len(data.source):
            parts = {"target": data.target_split}
            parts |= {"target, held-out speakers": "heldout"} if data.target_split == "train" else {}
        else:
            parts = {"source, held-out speakers": "heldout"} if job.source_split == "train" else {}
        for role, split in parts.items():
            clips = clips_of(job.datasets, position, split, job.classes)
            found.append((role, position, clips[~is_marked(dataset, clips.row, given)]))
    return [entry for entry in found if len(entry[2])]


def logits_of(snapshot: Snapshot, position: int, clips: Clips) -> np.ndarray:
    own = np.flatnonzero(snapshot.dataset.numpy() == position)
    return snapshot.logits.numpy()[own[np.searchsorted(snapshot.row.numpy()[own], clips.row)]]


def _calibrate(job: Job, snapshot: Snapshot, right: int, tried: int) -> Calibration:
    if tried >= LEAST_LABELS_TO_CALIBRATE:
        # Not on those clips' own logits: the model has learned them by heart.
        logits = snapshot.logits[snapshot.dataset >= len(job.config.data.source)].numpy()
        return Calibration(temperature=temperature_for_accuracy(logits, right, tried), basis="given target labels")
    sources = range(len(job.config.data.source) if job.source_split == "train" else 0)
    clips = Clips.join([clips_of(job.datasets, position, "heldout", job.classes) for position in sources])
    if not len(clips):
        return Calibration(temperature=1.0, basis="nothing")
    logits = np.concatenate([logits_of(snapshot, position, clips[clips.dataset == position]) for position in sources])
    return Calibration(temperature=fit_temperature(logits, clips.label), basis="held-out source speakers")


def summarise(job: Job, snapshots: dict[str, Snapshot], kept: str, tried: tuple[int, int]) -> dict[str, Any]:
    rows, heard = [], audio_marks(job.datasets, job.source)
    calibration = _calibrate(job, snapshots[kept], *tried)
    for role, position, clips in scored_sets(job):
        chances = softmax(logits_of(snapshots[kept], position, clips) / calibration.temperature, axis=1)
        each = {
            stage: scores(clips.label, logits_of(snapshot, position, clips).argmax(1), job.classes)
            for stage, snapshot in snapshots.items()
        }
        rows.append(
            {"role": role, "dataset": job.domains[position].name}
            | each[kept]
            | {"clips_also_in_source": int(is_marked(job.datasets[position], clips.row, heard).sum())}
            | {"calibration_error": calibration_error(chances, clips.label)}
            | {"ua_by_stage": {stage: found["ua"] for stage, found in each.items()}}
        )
    judged = {stage: float(snapshot.score) for stage, snapshot in snapshots.items() if len(job.target)}
    return {
        "steps": job.steps,
        "classes": job.classes,
        "kept": kept,
        "label_free_score": judged,
        "calibration": calibration.model_dump(),
        "scores": rows,
    }
