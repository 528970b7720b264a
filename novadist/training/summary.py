"""A finished run's scores. This is the one reader of a target's own labels, and it runs after the model is settled."""

from typing import Any

import numpy as np

from novadist.data.clips import UNLABELLED, Clips, clips_of
from novadist.evaluation.leakage import audio_marks, is_marked
from novadist.evaluation.metrics import scores
from novadist.training.job import Job
from novadist.training.snapshots import Snapshot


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


def summarise(job: Job, snapshots: dict[str, Snapshot], kept: str) -> dict[str, Any]:
    rows, heard = [], audio_marks(job.datasets, job.source)
    for role, position, clips in scored_sets(job):
        each = {
            stage: scores(clips.label, logits_of(snapshot, position, clips).argmax(1), job.classes)
            for stage, snapshot in snapshots.items()
        }
        rows.append(
            {"role": role, "dataset": job.domains[position].name}
            | each[kept]
            | {"clips_also_in_source": int(is_marked(job.datasets[position], clips.row, heard).sum())}
            | {"ua_by_stage": {stage: found["ua"] for stage, found in each.items()}}
        )
    judged = {stage: float(snapshot.score) for stage, snapshot in snapshots.items() if len(job.target)}
    return {"steps": job.steps, "classes": job.classes, "kept": kept, "label_free_score": judged, "scores": rows}
