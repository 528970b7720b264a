"""A finished run's scores. They come from stored logits, after the model is settled, and can be worked out again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from novadist.adaptation.method import Evidence
from novadist.data.clips import Clips
from novadist.errors import NovadistError
from novadist.evaluation.calibration import calibration_error, fit_temperature, temperature_for_accuracy
from novadist.evaluation.metrics import scores
from novadist.inference.saved import Calibration, read_model_description
from novadist.storage.files import read_description
from novadist.text import counted, printable
from novadist.training.job import Job
from novadist.training.run_folder import VERSION
from novadist.training.scored_sets import ScoredSet, scored_sets, small_target_notes
from novadist.training.snapshots import STAGES, Snapshot, read_snapshots, snapshot_file

GIVEN_LABELS, ESTIMATE = "given target labels", "an estimate of its accuracy on the target, made without labels"
# That estimate counts as this many labels. Below this much over chance, probabilities would no longer rank the classes.
ESTIMATE_WEIGHT, LEAST_MARGIN = 10, 0.1


@dataclass(frozen=True)
class Results:
    summary: dict[str, Any]
    sets: list[ScoredSet]
    """One for each of the summary's scores."""
    snapshots: dict[str, Snapshot]


def logits_of(snapshot: Snapshot, position: int, clips: Clips) -> np.ndarray:
    own = np.flatnonzero(snapshot.dataset.numpy() == position)
    return snapshot.logits.numpy()[own[np.searchsorted(snapshot.row.numpy()[own], clips.row)]]


def _with_logits(job: Job, snapshots: dict[str, Snapshot]) -> tuple[list[ScoredSet], list[str]]:
    """The sets that have a score, and notes on what is left out. A clip may have changed its split since the run."""
    sets, notes = [], small_target_notes(job)
    for scored in scored_sets(job):
        stored = [each.row[each.dataset == scored.position].numpy() for each in snapshots.values()]
        heard = np.all([np.isin(scored.clips.row, rows) for rows in stored], axis=0)
        notes += scored.notes(job.classes)
        if not heard.all():
            late = f"{counted(int((~heard).sum()), 'clip')} that joined this split after the run began"
            notes.append(printable(f"The score of {scored.title} leaves out {late}. `novadist evaluate` scores all."))
        if heard.any():
            sets.append(scored._replace(found=scored.found._replace(clips=scored.clips[heard])))
    return sets, notes


def _calibrate_on_source(job: Job, sets: list[ScoredSet], snapshot: Snapshot) -> Calibration:
    if job.config.train.start_folder and not job.config.data.source:
        return read_model_description(job.config.train.start_folder).calibration
    if not (sources := [scored for scored in sets if scored.side == "source"]):
        return Calibration(temperature=1.0, basis="nothing")
    logits = np.concatenate([logits_of(snapshot, scored.position, scored.clips) for scored in sources])
    temperature = fit_temperature(logits, np.concatenate([scored.clips.label for scored in sources]))
    parts = list(dict.fromkeys(scored.part for scored in sources))
    basis = "held-out source speakers" if parts == ["held-out speakers"] else f"source clips ({'; '.join(parts)})"
    return Calibration(temperature=temperature, basis=basis)


def _results(job: Job, snapshots: dict[str, Snapshot], kept: str, on_target: Calibration | None) -> Results:
    snapshots = {stage: snapshots[stage] for stage in STAGES if stage in snapshots}
    rows, (sets, notes) = [], _with_logits(job, snapshots)
    calibration = on_target or _calibrate_on_source(job, sets, snapshots[kept])
    for scored in sets:
        logits = {stage: logits_of(snapshot, scored.position, scored.clips) for stage, snapshot in snapshots.items()}
        each = {stage: scores(scored.clips.label, found.argmax(1), job.classes) for stage, found in logits.items()}
        chances = softmax(logits[kept] / calibration.temperature, axis=1)
        rows.append(
            {"role": scored.role, "dataset": scored.name, "headline": scored.headline}
            | each[kept]
            | scored.found.counts()
            | {"calibration_error": calibration_error(chances, scored.clips.label)}
            | {"calibrated_on": scored.side == "source" and not on_target}
            | {"ua_by_stage": {stage: found["ua"] for stage, found in each.items()}}
        )
    summary = {
        "steps": job.steps,
        "classes": job.classes,
        "kept": kept,
        "label_free_score": {stage: float(each.score) for stage, each in snapshots.items() if len(job.target)},
        "calibration": calibration.model_dump(),
        "scores": rows,
        "notes": notes,
    }
    return Results(summary, sets, snapshots)


def summarise(job: Job, snapshots: dict[str, Snapshot], kept: str, evidence: Evidence) -> dict[str, Any]:
    on_target = None
    if evidence.expected is not None:
        # Not on the given clips' own logits: the model has learned them by heart.
        accuracy = (evidence.right + ESTIMATE_WEIGHT * evidence.expected) / (evidence.tried + ESTIMATE_WEIGHT)
        logits = snapshots[kept].logits[snapshots[kept].dataset >= len(job.config.data.source)].numpy()
        temperature = temperature_for_accuracy(logits, min(max(accuracy, 1 / len(job.classes) + LEAST_MARGIN), 0.98))
        on_target = Calibration(temperature=temperature, basis=GIVEN_LABELS if evidence.tried else ESTIMATE)
    return _results(job, snapshots, kept, on_target).summary


def score_again(job: Job) -> Results:
    """A finished run's results on the labels, speakers and splits that its datasets have now. Nothing is written."""
    before = read_description(job.folder, "run", VERSION)["identity"]
    if changed := [key for key, value in job.data_identity().items() if before.get(key) != value]:
        raise NovadistError(f"{job.folder} cannot be scored: {changed[0]} are no longer those that it trained on.")
    stored = read_description(job.folder, "summary", VERSION)
    calibration, snapshots = Calibration(**stored["calibration"]), read_snapshots(job)
    if lacking := {"trained", *stored["label_free_score"]} - snapshots.keys():
        raise NovadistError(
            f"{job.folder / snapshot_file(lacking.pop())} is missing, so the run cannot be scored on today's labels. "
            "`novadist evaluate` scores its model."
        )
    return _results(
        job, snapshots, stored["kept"], calibration if calibration.basis in (GIVEN_LABELS, ESTIMATE) else None
    )


def is_stored(job: Job, summary: dict[str, Any]) -> bool:
    return summary.items() <= read_description(job.folder, "summary", VERSION).items()
