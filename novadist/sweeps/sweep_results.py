"""What a finished sweep hands over: its ranking, its report, and the best trial's config and model."""

from pathlib import Path
from statistics import median
from typing import Any

from novadist.errors import NovadistError
from novadist.reports.markup import cards, page, percent, section, settings, table, tag
from novadist.reports.results import update_model, update_results
from novadist.reports.run_page import REPORT
from novadist.reports.scores import HEADLINES
from novadist.reports.sensitivity import Point, sensitivity
from novadist.reports.table_files import Table, table_files, write_text
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath, entries, remove
from novadist.sweeps.sweep import Sweep
from novadist.sweeps.trial import Trial, ranked, run_folder
from novadist.sweeps.trial_store import update_trial


def shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def chart_figures(trial: Trial, at_first_rung: bool = False) -> dict[str, float | None]:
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
    said = [
        f"{count} of the {len(finished)} finished trials fell back to the unadapted model, which their label-free "
        "score preferred. Their rows show that model, not what their settings trained."
    ]
    chosen = "The chosen trial is one of them: the sweep's model is UNADAPTED, and no trial's adaptation beat it."
    return said + [chosen] * (finished[0].kept == "unadapted")


def verdict(trials: list[Trial]) -> list[str]:
    return [*_fallbacks(trials), label_check(trials), *notes_of(trials)]


def label_check(trials: list[Trial]) -> str:
    """How good the choice was, if the target has labels to tell."""
    scored = [trial for trial in ranked(trials) if trial.labelled]
    if not scored:
        return (
            "The choice cannot be checked."
            if notes_of(trials)
            else "The target has no labels to check the choice with."
        )
    chosen, best = scored[0], max(scored, key=lambda trial: trial.labelled["ua"])
    ua, gap = chosen.labelled["ua"], best.labelled["ua"] - chosen.labelled["ua"]
    said = f"On the target's labels, which played no part in the choice, trial {chosen.number} has {percent(ua)}% UA"
    if len(scored) == 1:
        return f"{said}. No other trial finished; sweep.rungs=0 trains them all."
    below = percent(gap) if gap >= 0.001 else "less than 0.1"
    standing = f"{below} points below the best (trial {best.number})" if gap else "the best"
    middle = percent(median(trial.labelled["ua"] for trial in scored))
    return f"{said}: {standing} of the {len(scored)} finished trials, whose median is {middle}%."


def ranking(sweep: Sweep, trials: list[Trial]) -> Table:
    has_labels, rows, records = any(trial.labelled for trial in trials), [], []
    for trial in ranked(trials):
        state = f"stopped at step {trial.step}" if trial.state == "stopped" else trial.state
        rows.append(
            [str(trial.number), state + " (unadapted)" * (trial.kept == "unadapted")]
            + [shown(trial.values[key]) for key in sweep.space]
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


def sweep_page(sweep: Sweep, trials: list[Trial]) -> str:
    order, results, job = ranked(trials), ranking(sweep, trials), sweep.probes[0]
    best, states = order[0], [trial.state for trial in trials]
    tally = ", ".join(
        f"{states.count(state)} {state}" for state in ("finished", "stopped", "failed") if state in states
    )
    entries = [(f"Trial {best.number}", "is chosen" + ", with its unadapted model" * (best.kept == "unadapted"))]
    entries += [(f"{best.score:.3f}", "its label-free score")]
    entries += [(f"{percent(best.labelled['ua'])}%", "its UA on the target")] if best.labelled else []

    # Scores after different numbers of steps do not compare, and all trials have one at the first rung.
    early = "stopped" in states and all(1 in trial.checks for trial in trials if trial.is_over)

    def point(trial: Trial, key: str) -> Point:
        hint = f"trial {trial.number}: " + ", ".join(f"{k}={shown(v)}" for k, v in trial.values.items())
        encoder = str(trial.values.get("encoder.name", ""))
        return Point(trial.values[key], chart_figures(trial, early), encoder, trial.state == "finished", hint)

    styles = ["marked", *(None if trial.state == "finished" else "faded" for trial in order[1:])]
    failures = [(trial.number, trial.error) for trial in trials if trial.error]
    return page(
        f"Sweep for {' + '.join(place.name for place in job.config.data.target)}",
        tag(
            "p", f"Source: {' + '.join(place.name for place in job.config.data.source)} · {sweep.options.search} search"
        ),
        cards([*entries, (f"{len(trials)} trials", tally)]),
        section("Ranking", results.caption, table(results.header, results.rows, results.left, styles)),
        section("Failed trials", "The others went on.", table(["Trial", "Error"], failures, 2)) if failures else "",
        section(
            "Sensitivity",
            "A dot is a finished trial, a ring is a stopped one, and a line joins the means. Each shows the model that "
            "the trial trained, whichever it kept. Codebook use is the share of the codewords that a batch uses at "
            "the end of training."
            + " Only finished trials have that and UA: sweep.rungs=0 gives whole curves."
            * ("stopped" in states),
        ),
        sensitivity({key: [point(trial, key) for trial in trials if trial.is_over] for key in sweep.space}),
        settings("Settings that all trials share", {k: v for k, v in job.recipe().items() if k not in sweep.space}),
    )


def _move(source: AnyPath, destination: AnyPath) -> None:
    with atomic(destination) as draft:
        if isinstance(source, Path):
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
    for name, text in (table_files(results) | {REPORT: sweep_page(sweep, trials)}).items():
        write_text(folder / name, text)
    return results, verdict(trials)
