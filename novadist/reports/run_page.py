"""A finished run's report.html."""

from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from markupsafe import Markup

from novadist.data.clips import UNLABELLED, Clips, clips_of
from novadist.evaluation.metrics import headline
from novadist.reports.charts import curves
from novadist.reports.disk import Cloud, disk
from novadist.reports.markup import cards, figure, legend, page, percent, section, settings, table, tag
from novadist.reports.scores import HEADLINES, Answers, codebook_use
from novadist.reports.uncertainty import intervals
from novadist.training.job import Job
from novadist.training.run_folder import read_metrics
from novadist.training.snapshots import Snapshot
from novadist.training.summary import Results

REPORT = "report.html"
MOST_GROUPS = 200


def _overview(job: Job, summary: dict[str, Any], metrics: list[dict[str, Any]]) -> list[Markup]:
    judged, kept, use = summary["label_free_score"], summary["kept"], codebook_use(metrics, job.config.model)
    entries = []
    for scored in [scored for scored in summary["scores"] if scored["headline"]] or summary["scores"]:
        stages = scored["ua_by_stage"]
        other = "".join(f"; {stage} {percent(ua)}%" for stage, ua in stages.items() if stage != kept)
        part = f" ({scored['role']})" * (scored["role"] != "target")
        entries.append((f"{percent(scored['ua'])}%", f"UA on {scored['dataset']}{part}{other}"))
    if judged:
        other = "".join(f"; {stage} {score:.3f}" for stage, score in judged.items() if stage != kept)
        entries.append((f"{judged[kept]:.3f}", f"label-free score{other}"))
    if use is not None:
        entries.append((f"{use:.0%}", f"of {job.config.model.codebook_size} codewords in use"))
    warnings = ["The unadapted model is kept."] * (kept != "trained")
    if warnings and judged["unadapted"] > judged["trained"]:
        warnings = ["Adaptation did not raise the label-free score, so the unadapted model is kept."]
    warnings += summary["notes"]
    config = job.config
    facts = (
        f"{job.encoder.name}, {'frozen' if config.encoder.freeze else 'fine-tuned'} · adapt.method="
        f"{config.adapt.method} · {len(job.source):,} source and {len(job.target):,} target clips · {job.steps:,} steps"
    )
    return [tag("p", facts), cards(entries), *(tag("p", warning, class_="warning") for warning in warnings)]


def _clouds(job: Job, snapshot: Snapshot) -> tuple[Cloud, Cloud]:
    labels, sources = snapshot.logits.argmax(1).numpy(), len(job.config.data.source)
    labelled = Clips.join([clips_of(job.datasets, i, "all", job.classes) for i in range(len(job.datasets))])
    known = np.full(len(labels), UNLABELLED)
    for position, dataset in enumerate(job.datasets):
        by_row, own = np.full(len(dataset), UNLABELLED), labelled[labelled.dataset == position]
        by_row[own.row] = own.label
        here = snapshot.dataset.numpy() == position
        known[here] = by_row[snapshot.row.numpy()[here]]
    in_target = snapshot.dataset.numpy() >= sources
    in_source, labels = ~in_target & (known != UNLABELLED), np.where(known == UNLABELLED, labels, known)
    source, target = (Cloud(snapshot.pooled[torch.from_numpy(part)], labels[part]) for part in (in_source, in_target))
    return source, target


def _embeddings(job: Job, snapshots: dict[str, Snapshot]) -> Markup:
    after = "After adaptation" if job.adapts else "After training"
    captions = {"unadapted": "Before adaptation", "trained": after}
    disks = [
        figure(captions[stage], disk(job.config.model, *_clouds(job, snapshot), job.classes, captions[stage]))
        for stage, snapshot in snapshots.items()
    ]
    marks = "Rings are source clips, dots are target clips, and diamonds are the source's prototypes."
    if not len(job.source):
        marks = "Dots are target clips, and diamonds are the middles of their classes."
    return section(
        "On the Poincaré disk" if job.config.model.geometry == "hyperbolic" else "In the Euclidean plane",
        f"{marks} A clip has the "
        "colour of its label or, lacking one, of the model's answer. The view sets the prototypes evenly around "
        "the centre, so the angles between them carry no meaning.",
        disks,
    ) + legend(job.classes, wide=True)


def _confusion(counts: np.ndarray, classes: list[str]) -> Markup:
    def cell(count: int, share: float) -> Markup:
        shade = f"background:rgb(0 114 178/{0.04 + 0.96 * share:.2f});color:{'#fff' if share > 0.6 else 'inherit'}"
        return tag("td", count, style=shade, title=f"{share:.0%} of the row")

    rows = [tag("tr", tag("th", "true ↓  named →"), (tag("th", name) for name in classes))]
    for name, row in zip(classes, counts.tolist(), strict=True):
        rows.append(tag("tr", tag("th", name), (cell(count, count / max(1, sum(row))) for count in row)))
    return figure("Confusion matrix", tag("div", tag("table", rows, class_="matrix"), class_="scroll"))


def _breakdown(answers: Answers, column: str) -> Markup:
    groups = answers.counts_by(column)
    if set(groups) == {None}:
        return Markup()
    largest = sorted(groups, key=lambda name: -groups[name].sum())[:MOST_GROUPS]
    rows = []
    for name in sorted(largest, key=lambda name: headline(groups[name])["ua"]):
        found = headline(groups[name])
        bar = tag("span", tag("i", style=f"width:{found['ua']:.0%}"), class_="bar")
        rows.append([name or "unknown", int(groups[name].sum()), percent(found["wa"]), [percent(found["ua"]), bar]])
    part = f" of {len(groups):,}, those with most clips" * (len(rows) < len(groups))
    listing = table([column.capitalize(), "Clips", "WA %", "UA %"], rows)
    return figure(f"By {column}, lowest UA first ({len(rows)}{part})", tag("div", listing, class_="short"))


def _scores(job: Job, results: Results) -> list[Markup]:
    sections = []
    for scored in sorted(results.sets, key=lambda scored: (not scored.headline, scored.side != "target")):
        clips = scored.clips
        answers = Answers(job, scored.position, clips, results.snapshots[results.summary["kept"]])
        unit, counts = answers.units()
        found, spans = headline(counts.sum(0)), intervals(counts)
        told = ", ".join(
            f"{title} {percent(found[name])}% ({'–'.join(map(percent, spans[name]))})"
            for name, title in HEADLINES.items()
        )
        sections.append(
            section(
                f"Scores on {scored.title}",
                f"{told} on {len(clips):,} clips. In brackets: 95% intervals, from resampling {len(counts):,} {unit}.",
                _confusion(counts.sum(0), job.classes),
                _breakdown(answers, "speaker"),
                _breakdown(answers, "language"),
            )
        )
    return sections or [section("Scores", "No dataset has clips of these classes whose labels training did not see.")]


def _training(job: Job, metrics: list[dict[str, Any]]) -> Markup:
    def series(*keys: str, times: float = 1) -> dict[str, list[tuple[float, float]]]:
        names = {key: key.removeprefix("loss_").replace("_", " ") if key != "loss" else "total" for key in keys}
        return {names[key]: [(row["step"], times * row[key]) for row in metrics if key in row] for key in keys}

    model = job.config.model
    shares = {
        name: [(row["step"], 100 * row["target_shares"][name]) for row in metrics if "target_shares" in row]
        for name in job.classes
    }
    return section(
        "Training",
        "Signs of trouble: one class takes the whole target, few codewords stay in use, many frames sit at the "
        "rim, or the transport plan misses its marginals.",
        curves("Loss", series(*(key for key in metrics[-1] if key.startswith("loss"))), [0]),
        curves("Accuracy on the source batch, %", series("source_accuracy", times=100), [0, 100]),
        curves("Classes named in the target batch, %", shares, [0]),
        curves("Codewords in use", series("codes_in_use"), [0, model.codebook_size]) * (model.fusion != "continuous"),
        curves("Frames at the rim, %", series("rim_share", times=100), [0, 10]) * (model.geometry == "hyperbolic"),
        curves("Gradient norm, before clipping", series("gradient_norm"), [0]),
        curves("Error of the plan's marginals", series("marginal_error"), [0]),
        curves("The lens's power α", series("alpha")) * model.lens,
        curves("Label-free score", series("label_free_score")),
        curves("Learning rate", series("learning_rate"), [0]),
    )


def run_page(job: Job, results: Results) -> str:
    metrics, names = read_metrics(job.folder), [domain.name for domain in job.domains]
    sources = len(job.config.data.source)
    start = [PurePath(str(job.config.train.start_from)).name]
    sides = (names[:sources] or start, names[sources : len(job.datasets)])
    return page(
        " → ".join(" + ".join(side) for side in sides if side),
        _overview(job, results.summary, metrics),
        _embeddings(job, results.snapshots),
        _scores(job, results),
        _training(job, metrics),
        settings("Recipe", job.recipe()),
    )
