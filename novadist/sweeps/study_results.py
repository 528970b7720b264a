"""A study's table and report."""

from collections import Counter, defaultdict
from pathlib import PurePath
from statistics import stdev
from typing import Any, NamedTuple

import numpy as np

from novadist.evaluation.metrics import confidence_intervals, headline, paired_p_value
from novadist.reports.pages import render
from novadist.reports.results import Table, write_results
from novadist.reports.scores import HEADLINES, Point, Predictions, varied
from novadist.sweeps.study import Study
from novadist.sweeps.sweep_results import chart_metrics, notes_of
from novadist.sweeps.trial import Trial
from novadist.sweeps.trial_store import update_trial
from novadist.text import percent


class Row(NamedTuple):
    source: str
    target: str
    encoder: str
    variant: str


def _row(study: Study, values: dict[str, Any]) -> Row:
    encoder = values["encoder"] or study.variants[values["variant"]].encoder.name
    return Row(values["source"], values["target"], encoder, values["variant"])


class Scored(NamedTuple):
    trial: Trial
    part: str = ""
    """Which of the target's clips were scored, if not all."""
    units: tuple[str, np.ndarray] | None = None
    """What is resampled, and a confusion matrix for each."""


def _scored(study: Study, trial: Trial) -> Scored:
    """By the model that the variant trained. One that the run fell back to is not the variant's result."""
    if trial.state != "finished":
        return Scored(trial)
    trial, job, results = update_trial(study, trial)
    target = next((scored for scored in results.sets if scored.headline), None)
    if target is None:
        return Scored(trial)
    predictions = Predictions(job, target.position, target.clips, results.snapshots["trained"])
    return Scored(trial, target.title if target.part else "", predictions.resampling_units())


def _statistics(own: dict[int, np.ndarray], reference: dict[int, np.ndarray]) -> dict[str, Any]:
    """Both hold each seed's counts by speaker. The comparison takes the seeds that both have finished."""
    stats: dict[str, Any] = {"seeds": len(own)}
    if own:
        pooled = np.sum(list(own.values()), axis=0)
        intervals = confidence_intervals(pooled)
        for name, score in headline(pooled.sum(0)).items():
            stats |= {name: score, f"{name}_low": intervals[name][0], f"{name}_high": intervals[name][1]}
    if len(own) > 1:
        stats["ua_seed_deviation"] = stdev(headline(counts.sum(0))["ua"] for counts in own.values())
    if own is not reference and (seeds := own.keys() & reference.keys()):
        ours, theirs = (np.sum([side[seed] for seed in seeds], axis=0) for side in (own, reference))
        if ours.shape == theirs.shape and np.array_equal(ours.sum(2), theirs.sum(2)):  # else other clips were scored
            stats["ua_difference"] = headline(ours.sum(0))["ua"] - headline(theirs.sum(0))["ua"]
            stats["p"] = paired_p_value(ours, theirs)
    return stats


def _cells(stats: dict[str, Any]) -> list[str]:
    scores = [
        f"{percent(stats[name])} ({percent(stats[f'{name}_low'])}–{percent(stats[f'{name}_high'])})"
        for name in HEADLINES
        if name in stats
    ]
    test = ["–", "–"]
    if "p" in stats:
        test = [f"{100 * stats['ua_difference']:+.1f}".replace("-", "−"), f"{max(stats['p'], 0.001):.3f}"]
    return [str(stats["seeds"]), *(scores or ["–"] * len(HEADLINES)), *test]


def _short(names: set[str]) -> dict[str, str]:
    """Paths by their last part, unless two then look alike."""
    short = {name: PurePath(name).name if PurePath(name).is_absolute() else name for name in names}
    return short if len(set(short.values())) == len(names) else {name: name for name in names}


def study_table(study: Study, runs: list[Scored]) -> Table:
    counts: dict[Row, dict[int, np.ndarray]] = {_row(study, run.trial.values): {} for run in runs}
    references, units = {}, set()
    for trial, _, resampled in runs:
        row = _row(study, trial.values)
        references[row] = _row(study, trial.values | {"variant": study.reference})
        if resampled:
            unit, counts[row][trial.values["seed"]] = resampled
            units.add(unit)
    fell_back = Counter(_row(study, run.trial.values) for run in runs if run.trial.kept == "unadapted")
    statistics = {
        row: _statistics(own, counts[references[row]]) | {"fell_back": fell_back[row]} for row, own in counts.items()
    }
    names = {field: _short({getattr(row, field) for row in counts}) for field in Row._fields}
    varying = [field for field in Row._fields if len(names[field]) > 1 or field == "variant"]
    fixed = "".join(f"{f.capitalize()}: {next(iter(names[f].values()))}. " for f in Row._fields if f not in varying)
    unit = " or, where they are unknown, ".join(sorted(units, reverse=True))
    caption = (
        f"{fixed}Scores are in percent, over the predictions of all seeds. In brackets: 95% bootstrap intervals over "
        f"{unit}. ΔUA and p compare a row with {study.reference} by a two-sided paired permutation test over the "
        "same units, with no correction for the number of rows. A p below 0.001 is shown as 0.001."
    )
    if fell_back:
        caption += (
            " Each row scores the models that its variant trained. The last column counts the seeds whose label-free "
            "score preferred the unadapted model, which a plain run would hand over instead."
        )
    parts = dict.fromkeys(f"Scored on {run.part}." for run in runs if run.part)
    caption = " ".join([caption, *parts, *notes_of([run.trial for run in runs])])
    columns = [f"{name}{end}" for name in HEADLINES for end in ("", "_low", "_high")]
    columns = ["seeds", *columns, "ua_seed_deviation", "ua_difference", "p", "fell_back"]
    return Table(
        [*(field.capitalize() for field in varying), "Seeds", *HEADLINES.values(), "ΔUA", "p"]
        + ["Fell back"] * bool(fell_back),
        [
            [names[field][getattr(row, field)] for field in varying]
            + _cells(stats)
            + [str(fell_back[row])] * bool(fell_back)
            for row, stats in statistics.items()
        ],
        len(varying),
        caption,
        [row._asdict() | {column: stats.get(column) for column in columns} for row, stats in statistics.items()],
    )


def _points(study: Study, trials: list[Trial]) -> dict[str, list[Point]]:
    """A variant that differs from the reference in one number alone is a point on that number's curve."""
    reference, variants_by_key = study.variants[study.reference].flat(), defaultdict[str, dict[str, Any]](dict)
    for name, config in study.variants.items():
        changed = [(key, value) for key, value in config.flat().items() if value != reference[key]]
        if len(changed) == 1 and type(changed[0][1]) in (int, float) and reference[changed[0][0]] is not None:
            key, value = changed[0]
            variants_by_key[key] |= {study.reference: reference[key], name: value}

    def point(trial: Trial, value: Any) -> Point:
        row = _row(study, trial.values)
        series = f"{PurePath(row.source).name} → {PurePath(row.target).name}, {PurePath(row.encoder).name}"
        return Point(value, chart_metrics(trial), series, True, f"{row.variant}, seed {trial.values['seed']}")

    finished = [trial for trial in trials if trial.state == "finished"]
    return {
        key: [point(trial, values[trial.values["variant"]]) for trial in finished if trial.values["variant"] in values]
        for key, values in variants_by_key.items()
    }


def study_page(study: Study, trials: list[Trial], results: Table) -> str:
    return render(
        "study.html",
        name=study.folder.name,
        runs=len(trials),
        results=results,
        row_classes=["marked" if record["variant"] == study.reference else "" for record in results.records],
        failures=[(trial.number, *_row(study, trial.values), trial.error) for trial in trials if trial.error],
        points=varied(_points(study, trials)),
        reference=study.reference,
        recipe=study.probes[0].recipe(),
    )


def conclude_study(study: Study, trials: list[Trial]) -> Table:
    """Bring the tables and the report up to date with the trials and with today's labels."""
    runs = [_scored(study, trial) for trial in trials]
    results = study_table(study, runs)
    write_results(study.folder, results, study_page(study, [run.trial for run in runs], results))
    return results
