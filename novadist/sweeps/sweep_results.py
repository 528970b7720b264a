"""What a finished sweep hands over: its ranking, its report, and the best trial's config and model."""

from collections import Counter
from statistics import median
from typing import Any

from novadist.errors import NovadistError
from novadist.reports.pages import render
from novadist.reports.results import Table, update_model, update_results, write_results, write_text
from novadist.reports.scores import HEADLINES, Point, varied
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath, entries, is_local, remove
from novadist.sweeps.sweep import Sweep
from novadist.sweeps.trial import Trial, ranked, run_folder
from novadist.sweeps.trial_store import update_trial
from novadist.text import percent


def _formatted(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def chart_metrics(trial: Trial, at_first_rung: bool = False) -> dict[str, float | None]:
    """Of the trained model: an unadapted one that the trial fell back to says nothing about its settings."""
    ua, use = trial.trained_ua, trial.codebook_use
    score = trial.score if trial.trained_score is None else trial.trained_score
    return {
        "Label-free score" + " at the first rung" * at_first_rung: trial.checks.get(1) if at_first_rung else score,
        "UA on the target's labels, %": None if ua is None else 100 * ua,
        "Codebook use, %": None if use is None else 100 * use,
    }


def notes_of(trials: list[Trial]) -> list[str]:
    return list(dict.fromkeys(note for trial in trials for note in trial.notes))


def _fallbacks(trials: list[Trial]) -> list[str]:
    finished = [trial for trial in ranked(trials) if trial.state == "finished"]
    if not (count := sum(trial.kept == "unadapted" for trial in finished)):
        return []
    note = (
        f"{count} of the {len(finished)} finished trials fell back to the unadapted model, which their label-free "
        "score preferred. Their rows show that model, not what their settings trained."
    )
    chosen = "The chosen trial is one of them: the sweep's model is UNADAPTED, and no trial's adaptation beat it."
    return [note, chosen] if finished[0].kept == "unadapted" else [note]


def verdict(trials: list[Trial]) -> list[str]:
    return [*_fallbacks(trials), label_check(trials), *notes_of(trials)]


def label_check(trials: list[Trial]) -> str:
    """How good the choice was, if the target has labels to tell."""
    scored = [trial for trial in ranked(trials) if trial.labelled]
    if not scored and notes_of(trials):
        return "The choice cannot be checked."
    if not scored:
        return "The target has no labels to check the choice with."
    chosen, best = scored[0], max(scored, key=lambda trial: trial.labelled["ua"])
    ua, gap = chosen.labelled["ua"], best.labelled["ua"] - chosen.labelled["ua"]
    opening = f"On the target's labels, which played no part in the choice, trial {chosen.number} has {percent(ua)}% UA"
    if len(scored) == 1:
        return f"{opening}. No other trial finished; sweep.rungs=0 trains them all."
    below = percent(gap) if gap >= 0.001 else "less than 0.1"
    standing = f"{below} points below the best (trial {best.number})" if gap else "the best"
    middle = percent(median(trial.labelled["ua"] for trial in scored))
    return f"{opening}: {standing} of the {len(scored)} finished trials, whose median is {middle}%."


def ranking(sweep: Sweep, trials: list[Trial]) -> Table:
    has_labels, rows, records = any(trial.labelled for trial in trials), [], []
    for trial in ranked(trials):
        state = f"stopped at step {trial.step}" if trial.state == "stopped" else trial.state
        rows.append(
            [str(trial.number), state + " (unadapted)" * (trial.kept == "unadapted")]
            + [_formatted(trial.values[key]) for key in sweep.space]
            + ["–" if trial.score is None else f"{trial.score:.4f}", percent(trial.codebook_use)]
            + [percent(trial.labelled.get("ua"))] * has_labels
        )
        records.append(
            {"trial": trial.number, "state": trial.state, "step": trial.step}
            | {key: value if isinstance(value, int | float) else str(value) for key, value in trial.values.items()}
            | {"label_free_score": trial.score, "kept": trial.kept, "codebook_use": trial.codebook_use}
            | {name: trial.labelled.get(name) for name in HEADLINES}
            | {"trained_label_free_score": trial.trained_score, "trained_ua": trial.trained_ua}
            | {"seconds": trial.seconds, "error": trial.error}
        )
    header = ["Trial", "State", *sweep.space, "Label-free score", "Codebook use %", *["UA %"] * has_labels]
    caption = " ".join(["Trials in the order of their label-free scores, finished ones first.", *verdict(trials)])
    return Table(header, rows, 2 + len(sweep.space), caption, records)


def sweep_page(sweep: Sweep, trials: list[Trial], results: Table) -> str:
    job, order, states = sweep.probes[0], ranked(trials), Counter(trial.state for trial in trials)
    ended = [trial for trial in trials if trial.is_over]
    # Scores after different numbers of steps do not compare, and all trials have one at the first rung.
    at_first_rung = "stopped" in states and all(1 in trial.checks for trial in ended)

    def point(trial: Trial, key: str) -> Point:
        values = ", ".join(f"{name}={_formatted(value)}" for name, value in trial.values.items())
        return Point(
            value=trial.values[key],
            metrics=chart_metrics(trial, at_first_rung),
            series=str(trial.values.get("encoder.name", "")),
            finished=trial.state == "finished",
            tooltip=f"trial {trial.number}: {values}",
        )

    return render(
        "sweep.html",
        data=job.config.data,
        search=sweep.options.search,
        trials=order,
        states=states,
        results=results,
        row_classes=["marked", *("" if trial.state == "finished" else "faded" for trial in order[1:])],
        failures=[(trial.number, trial.error) for trial in trials if trial.error],
        points=varied({key: [point(trial, key) for trial in ended] for key in sweep.space}),
        common_settings={key: value for key, value in job.recipe().items() if key not in sweep.space},
    )


def _move(source: AnyPath, destination: AnyPath) -> None:
    with atomic(destination) as draft:
        if is_local(source):
            source.rename(draft)
        else:
            draft.mkdir()
            for entry in entries(source):
                (draft / entry.name).write_bytes(entry.read_bytes())
    remove(source)


def conclude_sweep(sweep: Sweep, trials: list[Trial]) -> tuple[Table, list[str]]:
    """Bring the sweep's folder up to date with today's labels. Returns the ranking, and what to say about it."""
    trials = [update_trial(sweep, trial)[0] if trial.state == "finished" else trial for trial in trials]
    best = sweep.chosen(trials)
    if best is None:
        reason = next((trial.error for trial in trials if trial.error), "none came to its end")
        raise NovadistError(f"No trial finished: {reason}\nThe same command tries the failed ones again.")
    folder, results = sweep.folder, ranking(sweep, trials)
    if not (folder / "model" / "model.json").exists():
        _move(run_folder(folder, best.number) / "model", folder / "model")
    job = sweep.job(best)
    update_model(folder / "model", job, update_results(job))
    ready_to_train = sweep.config(best.values).changed({"run.dir": None}).as_yaml()
    if not (folder / "best.yaml").exists():
        write_text(folder / "best.yaml", ready_to_train)
    write_results(folder, results, sweep_page(sweep, trials, results))
    return results, verdict(trials)
