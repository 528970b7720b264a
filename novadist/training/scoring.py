"""Scoring a job, before, during and after training. This hands its model, clips and folder to `evaluation`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from novadist.adaptation.method import AccuracyEstimate, method_class
from novadist.adaptation.mixture import least_clips
from novadist.data.clips import UNLABELLED, Clips, speaker_numbers
from novadist.errors import NovadistError
from novadist.evaluation.evaluation_pass import run_silently
from novadist.evaluation.label_free import validation_score
from novadist.evaluation.scored_sets import ScoredSet, sets_of_dataset
from novadist.evaluation.summary import (
    STAGES,
    TARGET_BASES,
    Results,
    Snapshot,
    calibrate_on_target,
    logits_of,
    read_snapshot,
    score_snapshots,
    snapshot_file,
)
from novadist.evaluation.trust import estimate_from, estimated, measured
from novadist.inference.saved import Calibration, read_model_description
from novadist.storage.files import read_description
from novadist.text import counted, printable
from novadist.training.evaluator import Evaluator
from novadist.training.format_1 import RETIRED, stored_identity
from novadist.training.job import Job, side_of
from novadist.training.labelled_audio import labelled_audio
from novadist.training.phases import Rows
from novadist.training.run_folder import VERSION
from novadist.training.start_from import saved_statistics


def label_free_score(evaluator: Evaluator, stoppable: bool = True) -> float:
    job = evaluator.inputs.job
    source: Clips | Tensor = job.source
    if not len(job.source) and (start := job.config.train.start_folder):
        saved = saved_statistics(start, job.source_classes)
        source = saved.means[saved.classes]
    outputs = evaluator.outputs if stoppable else replace(evaluator.outputs, run=run_silently)
    return validation_score(outputs, source, job.target, len(job.classes))


def score_clips(evaluator: Evaluator, stage: str) -> tuple[Tensor, Tensor]:
    """The logits and the pooled vectors of the job's `snapshot_clips`. Only the leading rank's are complete."""
    job, outputs = evaluator.inputs.job, evaluator.outputs
    clips, widths = job.snapshot_clips, [len(job.classes), job.config.model.bottleneck]

    def work(left: np.ndarray) -> Iterator[Rows]:
        parts = evaluator.parts(clips, left)
        for part, found in zip(parts, outputs.batches(clips, parts), strict=True):
            yield part, torch.cat([found.logits, found.pooled], dim=1)

    logits, pooled = evaluator.phases.collect("scoring", stage, len(clips), widths, work)
    return logits, pooled


def take_snapshot(evaluator: Evaluator, stage: str) -> Snapshot:
    job = evaluator.inputs.job
    score = torch.tensor(label_free_score(evaluator) if len(job.target) else np.nan, dtype=torch.float64)
    dataset, row = torch.from_numpy(job.snapshot_clips.dataset), torch.from_numpy(job.snapshot_clips.row)
    return Snapshot(dataset, row, *score_clips(evaluator, stage), score)


def read_snapshots(job: Job) -> dict[str, Snapshot]:
    stored = [stage for stage in STAGES if (job.folder / snapshot_file(stage)).exists()]
    return {stage: read_snapshot(job.folder, stage)[0] for stage in stored}


def scored_sets(job: Job) -> list[ScoredSet]:
    """The sources' sets, then the targets'. A set may have no clips left to score."""
    trained_on, sets = labelled_audio(job), []
    for position, split in enumerate(job.splits):
        name, side = job.domains[position].name, side_of(job.config, position)
        sets += sets_of_dataset(job.datasets, position, name, side, split, job.classes, trained_on)
    return sets


def small_target_notes(job: Job) -> list[str]:
    if not method_class(job.config.adapt.method).uses_source_statistics or RETIRED in stored_identity(job.folder):
        return []
    positions, counts = np.unique(job.target.dataset, return_counts=True)
    least = least_clips(len(job.source) > 0)
    return [
        printable(
            f"{job.domains[position].name} has {counted(count, 'clip')}, and adapting takes {least}. So the "
            "model is not adapted to it, but for any labels in data.labels."
        )
        for position, count in zip(positions.tolist(), counts.tolist(), strict=True)
        if count < least
    ]


def score_notes(job: Job) -> list[str]:
    """What the scores will leave out, which is known before training."""
    left_out = [note for scored in scored_sets(job) for note in scored.notes(job.classes)]
    return [*map(printable, job.label_notes), *small_target_notes(job), *left_out]


def check_target_is_scored(job: Job) -> None:
    """A study needs this, since each of its cells is a score."""
    targets = [scored for scored in scored_sets(job) if scored.side == "target"]
    if not any(scored.headline and len(scored.clips) for scored in targets):
        reason = " ".join(note for scored in targets for note in scored.notes(job.classes))
        unlabelled = f"{job.datasets[-1].path} has none, or data.supervised is set. Without labels use `novadist tune`."
        raise NovadistError(f"A study scores each target on its labels. {reason or unlabelled}")


def _trust(job: Job, results: Results, estimate: dict[str, Any] | None) -> list[dict[str, Any]]:
    """An entry for each target that has labels of its own, and one for all the others."""
    snapshot, entries = results.snapshots[results.summary["kept"]], []

    def probabilities(position: int, clips: Clips) -> np.ndarray:
        logits = logits_of(snapshot, position, clips).astype(np.float64)
        return softmax(logits / results.summary["calibration"]["temperature"], axis=1)

    scored = {each.position: each for each in results.sets if each.side == "target" and each.headline}
    for position, each in scored.items():
        speakers = speaker_numbers(job.datasets[position])[each.clips.row]
        entries.append(
            measured(each.name, probabilities(position, each.clips), each.clips.label, speakers, job.classes)
        )
    if others := [position for position in np.unique(job.target.dataset).tolist() if position not in scored]:
        clips = job.target if (job.target.label != UNLABELLED).all() else job.target[job.target.label == UNLABELLED]
        found = np.concatenate([probabilities(position, clips[clips.dataset == position]) for position in others])
        if len(found):
            name = " + ".join(job.domains[position].name for position in others)
            entries.append(estimated(name, found, estimate, job.classes))
    return entries


def _results(
    job: Job,
    snapshots: dict[str, Snapshot],
    kept: str,
    calibration: Calibration | None,
    estimate: dict[str, Any] | None,
) -> Results:
    if not calibration and not job.config.data.source and (start := job.config.train.start_folder):
        calibration = read_model_description(start).calibration
    sets, notes = scored_sets(job), small_target_notes(job)
    results = score_snapshots(snapshots, kept, sets, job.classes, calibration, job.steps, notes)
    results.summary.update(estimate=estimate, trust=_trust(job, results, estimate))
    return results


def summarise(job: Job, snapshots: dict[str, Snapshot], kept: str, accuracy: AccuracyEstimate) -> dict[str, Any]:
    """The content of summary.json. `kept` is the stage whose model the run saves."""
    target_logits = snapshots[kept].logits[snapshots[kept].dataset >= len(job.config.data.source)].numpy()
    estimate = estimate_from(accuracy.hidden, job.classes)
    return _results(
        job, snapshots, kept, calibrate_on_target(target_logits, accuracy.expected, estimate), estimate
    ).summary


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
    on_target = calibration if calibration.basis in TARGET_BASES else None
    return _results(job, snapshots, stored["kept"], on_target, stored.get("estimate"))


def is_stored(job: Job, summary: dict[str, Any]) -> bool:
    return summary.items() <= read_description(job.folder, "summary", VERSION).items()
