"""What is known of one trial, and how trials rank."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel

from novadist.reports.scores import HEADLINES
from novadist.storage.paths import AnyPath


class Trial(BaseModel):
    number: int
    values: dict[str, Any]
    """What sets it apart from the other trials."""
    state: Literal["started", "finished", "stopped", "failed"] = "started"
    step: int = 0
    checks: dict[int, float] = {}
    """Its label-free score at each of ASHA's rungs that it reached."""
    score: float | None = None
    """The label-free score of the model that it kept or, if it was stopped, at its last check."""
    kept: str | None = None
    codebook_use: float | None = None
    labelled: dict[str, float] = {}
    """UA, WA and macro-F1 on the target's own labels. They are shown, and never ranked by."""
    trained_score: float | None = None
    trained_ua: float | None = None
    """These two are of the model that its settings trained, whichever it kept."""
    notes: list[str] = []
    """What its scores leave out."""
    seconds: float = 0.0
    error: str | None = None

    @property
    def is_over(self) -> bool:
        """A failed trial is not: the next start tries it again."""
        return self.state in ("finished", "stopped")


def summary_fields(summary: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Trial` that its run's summary gives."""
    targets = [scored for scored in summary["scores"] if scored.get("headline")]
    scores = summary["label_free_score"]
    return {
        "step": summary["steps"],
        "score": scores[summary["kept"]],
        "kept": summary["kept"],
        "labelled": {name: fmean(scored[name] for scored in targets) for name in HEADLINES if targets},
        "trained_score": scores["trained"],
        "trained_ua": fmean(scored["ua_by_stage"]["trained"] for scored in targets) if targets else None,
        "notes": summary.get("notes", []),
    }


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Finished trials by label-free score, then stopped ones by how far they came, then the rest."""

    def rank(trial: Trial) -> tuple[float, ...]:
        rung = max(trial.checks, default=0) if trial.state == "stopped" else 0
        score = trial.score if trial.score is not None else -float("inf")
        return (trial.state != "finished", trial.state != "stopped", -rung, -score, trial.number)

    return sorted(trials, key=rank)


def trial_folder(folder: AnyPath, number: int) -> AnyPath:
    return folder / "trials" / f"{number:03}"


def run_folder(folder: AnyPath, number: int) -> AnyPath:
    return trial_folder(folder, number) / "run"
