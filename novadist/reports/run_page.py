"""What `templates/run.html` shows of a finished run."""

from collections import defaultdict
from pathlib import PurePath
from typing import Any

from novadist.evaluation.metrics import confidence_intervals, headline
from novadist.evaluation.summary import Results
from novadist.inference.verdict import verdict
from novadist.reports.disk import embeddings, project
from novadist.reports.pages import render
from novadist.reports.scores import HEADLINES, Predictions, codebook_use
from novadist.training.job import Job
from novadist.training.run_folder import read_metrics

MAX_GROUPS = 200
PERCENTAGES = ("source_accuracy", "rim_share")

Curve = list[tuple[int, float]]


def _title(job: Job) -> str:
    names, source_count = [domain.name for domain in job.domains], len(job.config.data.source)
    sources = names[:source_count] or [PurePath(str(job.config.train.start_from)).name]
    targets = names[source_count : len(job.datasets)]
    return " → ".join(" + ".join(side) for side in (sources, targets) if side)


def _breakdown(predictions: Predictions, column: str) -> dict[str, Any] | None:
    """The scores of the speakers or languages with most clips, if any is known."""
    groups = predictions.counts_by(column)
    if set(groups) == {None}:
        return None
    largest = sorted(groups, key=lambda name: -groups[name].sum())[:MAX_GROUPS]
    rows = [{"name": name, "clips": groups[name].sum(), **headline(groups[name])} for name in largest]
    return {"column": column, "rows": rows, "total": len(groups)}


def _score_sections(job: Job, results: Results) -> list[dict[str, Any]]:
    sections = []
    for scored in sorted(results.sets, key=lambda scored: (not scored.headline, scored.side != "target")):
        predictions = Predictions(job, scored.position, scored.clips, results.snapshots[results.summary["kept"]])
        unit, counts = predictions.resampling_units()
        sections.append(
            {
                "title": scored.title,
                "clips": len(scored.clips),
                "scores": headline(counts.sum(0)),
                "intervals": confidence_intervals(counts),
                "resampled": f"{len(counts):,} {unit}",
                "confusion": counts.sum(0).tolist(),
                "breakdowns": [_breakdown(predictions, column) for column in ("speaker", "language")],
            }
        )
    return sections


def _curves(job: Job, metrics: list[dict[str, Any]]) -> dict[str, dict[str, Curve]]:
    """The series of each chart: one for each term of the loss, each class of the target, or any other metric."""
    charts = defaultdict[str, dict[str, Curve]](lambda: defaultdict(list))
    for row in metrics:
        for key, value in row.items():
            if key == "target_shares":
                for name in job.classes:
                    charts[key][name].append((row["step"], 100 * value[name]))
            elif key.startswith("loss"):
                term = "total" if key == "loss" else key.removeprefix("loss_").replace("_", " ")
                charts["loss"][term].append((row["step"], value))
            else:
                charts[key][key].append((row["step"], 100 * value if key in PERCENTAGES else value))
    return charts


def run_page(job: Job, results: Results) -> str:
    metrics, options = read_metrics(job.folder), job.config.model
    return render(
        "run.html",
        title=_title(job),
        job=job,
        summary=results.summary,
        verdict=verdict(results.summary),
        codebook_use=codebook_use(metrics, options),
        disks={stage: project(options, *embeddings(job, snapshot)) for stage, snapshot in results.snapshots.items()},
        score_names=HEADLINES,
        score_sections=_score_sections(job, results),
        curves=_curves(job, metrics),
    )
