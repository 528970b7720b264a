"""A finished run's scores. They come from snapshots of its outputs, so they can be computed again for new labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.torch import load_file
from scipy.special import softmax
from torch import Tensor

from novadist.data.clips import Clips
from novadist.evaluation.metrics import calibration_error, fit_temperature, scores, temperature_for_accuracy
from novadist.evaluation.scored_sets import ScoredSet
from novadist.inference.saved import Calibration, write_tensors
from novadist.storage.paths import AnyPath, on_disk
from novadist.text import counted, printable

STAGES = ("unadapted", "trained")
GIVEN_LABELS, ESTIMATE = "given target labels", "an estimate of its accuracy on the target, made without labels"
TARGET_BASES = (GIVEN_LABELS, ESTIMATE)
# That estimate counts as this many labels. Below this much over chance, probabilities would no longer rank the classes.
ESTIMATE_WEIGHT, LEAST_MARGIN = 10, 0.1


class Snapshot(NamedTuple):
    """The model's outputs at one of `STAGES`, with a row for each clip."""

    dataset: Tensor
    row: Tensor
    logits: Tensor
    pooled: Tensor
    score: Tensor
    """The label-free score, or NaN if there is no target."""


@dataclass(frozen=True)
class Results:
    summary: dict[str, Any]
    sets: list[ScoredSet]
    """One for each of the summary's scores."""
    snapshots: dict[str, Snapshot]


def snapshot_file(stage: str) -> str:
    return f"{stage}.safetensors"


def write_snapshot(path: Path, snapshot: Snapshot, weights: dict[str, Tensor]) -> None:
    write_tensors(path, snapshot._asdict() | weights)


def read_snapshot(run: AnyPath, stage: str) -> tuple[Snapshot, dict[str, Tensor]]:
    """The snapshot, and any weights that were written with it."""
    with on_disk(run / snapshot_file(stage)) as path:
        tensors = load_file(path)
    return Snapshot(*(tensors.pop(name) for name in Snapshot._fields)), tensors


def logits_of(snapshot: Snapshot, position: int, clips: Clips) -> np.ndarray:
    """The logits (clips, classes) of some clips of the run's dataset at `position`."""
    own = np.flatnonzero(snapshot.dataset.numpy() == position)
    return snapshot.logits.numpy()[own[np.searchsorted(snapshot.row.numpy()[own], clips.row)]]


def calibrate_on_target(
    logits: np.ndarray, expected: float | None, estimate: dict[str, Any] | None
) -> Calibration | None:
    """Match the mean confidence on the target to its `expected` accuracy and the `estimate` from the user's labels."""
    # The logits of the clips in data.labels are no guide: the model has learned them by heart.
    guesses = [] if expected is None else [(expected, ESTIMATE_WEIGHT)]
    guesses += [(estimate["accuracy"], estimate["labels"])] if estimate else []
    if sum(weight for _, weight in guesses) < ESTIMATE_WEIGHT:
        return None
    accuracy = sum(value * weight for value, weight in guesses) / sum(weight for _, weight in guesses)
    temperature = temperature_for_accuracy(logits, min(max(accuracy, 1 / logits.shape[1] + LEAST_MARGIN), 0.98))
    return Calibration(temperature=temperature, basis=GIVEN_LABELS if estimate else ESTIMATE)


def _calibrate_on_source(sets: list[ScoredSet], snapshot: Snapshot) -> Calibration:
    if not (sources := [scored for scored in sets if scored.side == "source"]):
        return Calibration(temperature=1.0, basis="nothing")
    logits = np.concatenate([logits_of(snapshot, scored.position, scored.clips) for scored in sources])
    temperature = fit_temperature(logits, np.concatenate([scored.clips.label for scored in sources]))
    parts = list(dict.fromkeys(scored.part for scored in sources))
    basis = "held-out source speakers" if parts == ["held-out speakers"] else f"source clips ({'; '.join(parts)})"
    return Calibration(temperature=temperature, basis=basis)


def _with_logits(
    sets: list[ScoredSet], snapshots: dict[str, Snapshot], classes: list[str]
) -> tuple[list[ScoredSet], list[str]]:
    """The sets that have a score, and notes on what is left out. A clip may have changed its split since the run."""
    remaining, notes = [], []
    for scored in sets:
        stored = [snapshot.row[snapshot.dataset == scored.position].numpy() for snapshot in snapshots.values()]
        has_logits = np.all([np.isin(scored.clips.row, rows) for rows in stored], axis=0)
        notes += scored.notes(classes)
        if not has_logits.all():
            late = f"{counted(int((~has_logits).sum()), 'clip')} that joined this split after the run began"
            notes.append(printable(f"The score of {scored.title} leaves out {late}. `novadist evaluate` scores all."))
        if has_logits.any():
            remaining.append(scored._replace(scorable=scored.scorable._replace(clips=scored.clips[has_logits])))
    return remaining, notes


def score_snapshots(
    snapshots: dict[str, Snapshot],
    kept: str,
    sets: list[ScoredSet],
    classes: list[str],
    calibration: Calibration | None,
    steps: int,
    notes: list[str],
) -> Results:
    """Score the `kept` stage on each set. With no `calibration`, fit one to the sources' held-out clips."""
    snapshots = {stage: snapshots[stage] for stage in STAGES if stage in snapshots}
    sets, left_out = _with_logits(sets, snapshots, classes)
    fits_on_source = calibration is None
    calibration = calibration or _calibrate_on_source(sets, snapshots[kept])
    rows = []
    for scored in sets:
        logits = {stage: logits_of(snapshot, scored.position, scored.clips) for stage, snapshot in snapshots.items()}
        by_stage = {stage: scores(scored.clips.label, values.argmax(1), classes) for stage, values in logits.items()}
        probabilities = softmax(logits[kept] / calibration.temperature, axis=1)
        rows.append(
            {"role": scored.role, "dataset": scored.name, "headline": scored.headline}
            | by_stage[kept]
            | scored.scorable.counts()
            | {"calibration_error": calibration_error(probabilities, scored.clips.label)}
            | {"calibrated_on": scored.side == "source" and fits_on_source}
            | {"ua_by_stage": {stage: metrics["ua"] for stage, metrics in by_stage.items()}}
        )
    summary = {
        "steps": steps,
        "classes": classes,
        "kept": kept,
        "label_free_score": {stage: float(each.score) for stage, each in snapshots.items() if not each.score.isnan()},
        "calibration": calibration.model_dump(),
        "scores": rows,
        "notes": notes + left_out,
    }
    return Results(summary, sets, snapshots)
