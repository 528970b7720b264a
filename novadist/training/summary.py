"""Scoring a job, before, during and after training. This hands its model, clips and folder to `evaluation`."""

from typing import Any

from novadist.adaptation.method import Evidence
from novadist.errors import NovadistError
from novadist.evaluation.summary import (
    TARGET_BASES,
    Results,
    Snapshot,
    calibrate_on_target,
    score_snapshots,
    snapshot_file,
)
from novadist.evaluation.summary import logits_of as logits_of
from novadist.inference.saved import Calibration, read_model_description
from novadist.storage.files import read_description
from novadist.training.job import Job
from novadist.training.run_folder import VERSION
from novadist.training.scored_sets import scored_sets, small_target_notes
from novadist.training.snapshots import read_snapshots


def _results(job: Job, snapshots: dict[str, Snapshot], kept: str, calibration: Calibration | None) -> Results:
    if not calibration and not job.config.data.source and (start := job.config.train.start_folder):
        calibration = read_model_description(start).calibration
    sets, notes = scored_sets(job), small_target_notes(job)
    return score_snapshots(snapshots, kept, sets, job.classes, calibration, job.steps, notes)


def summarise(job: Job, snapshots: dict[str, Snapshot], kept: str, evidence: Evidence) -> dict[str, Any]:
    """The content of summary.json. `kept` is the stage whose model the run saves."""
    target_logits = snapshots[kept].logits[snapshots[kept].dataset >= len(job.config.data.source)].numpy()
    return _results(job, snapshots, kept, calibrate_on_target(target_logits, evidence)).summary


def score_again(job: Job) -> Results:
    """A finished run's results on the labels, speakers and splits that its datasets have now. Nothing is written."""
    before = read_description(job.folder, "run", VERSION)["identity"]
    if changed := [key for key, value in job.data_identity().items() if before.get(key) != value]:
        raise NovadistError(f"{job.folder} cannot be scored: {changed[0]} are no longer those that it trained on.")
    stored = read_description(job.folder, "summary", VERSION)
    calibration, snapshots = Calibration(**stored["calibration"]), read_snapshots(job)
    if missing := {"trained", *stored["label_free_score"]} - snapshots.keys():
        raise NovadistError(
            f"{job.folder / snapshot_file(missing.pop())} is missing, so the run cannot be scored on today's labels. "
            "`novadist evaluate` scores its model."
        )
    return _results(job, snapshots, stored["kept"], calibration if calibration.basis in TARGET_BASES else None)


def is_stored(job: Job, summary: dict[str, Any]) -> bool:
    return summary.items() <= read_description(job.folder, "summary", VERSION).items()
