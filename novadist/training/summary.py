"""A finished run's scores. This is the one reader of a target's labels, and it runs after the model is settled."""

from typing import Any

from novadist.data.clips import Clips, clips_of
from novadist.evaluation.leakage import audio_marks, count_heard
from novadist.evaluation.metrics import scores
from novadist.training.engine import Engine
from novadist.training.inputs import Inputs
from novadist.training.job import Job
from novadist.training.survey import all_logits


def scored_sets(job: Job) -> list[tuple[str, int, Clips]]:
    """The role, dataset and labelled clips of each set that has a score to give."""
    data, found = job.config.data, []
    for position in range(len(job.datasets)):
        if position >= len(data.source):
            parts = {"target": data.target_split}
            parts |= {"target, held-out speakers": "heldout"} if data.target_split == "train" else {}
        else:
            parts = {"source, held-out speakers": "heldout"} if data.source_split == "train" else {}
        found += [
            (role, position, clips_of(job.datasets, position, split, job.classes)) for role, split in parts.items()
        ]
    return [entry for entry in found if len(entry[2])]


def summarise(job: Job, inputs: Inputs, engine: Engine) -> dict[str, Any]:
    rows, heard = [], audio_marks(job.datasets, job.source)
    for role, position, clips in scored_sets(job):
        predicted = all_logits(clips, inputs, engine).argmax(1)
        rows.append(
            {"role": role, "dataset": job.datasets[position].path.name}
            | scores(clips.label, predicted, job.classes)
            | {"clips_also_in_source": count_heard(job.datasets[position], clips.row, heard)}
        )
    return {"steps": job.steps, "classes": job.classes, "scores": rows}
