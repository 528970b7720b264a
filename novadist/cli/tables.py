"""Scores as text for the terminal."""

from typing import Any

from novadist.inference.verdict import SUGGEST, verdict
from novadist.text import lines, percent, printable, table


def _score_table(rows: list[tuple[str, dict[str, Any]]]) -> str:
    cells = [
        [name, f"{scores['clips']:,}", *(percent(scores[key]) for key in ("ua", "wa", "macro_f1"))]
        for name, scores in rows
    ]
    return table([["", "clips", "UA %", "WA %", "macro-F1 %"], *cells])


def _kept_model(summary: dict[str, Any]) -> list[str]:
    score = summary["label_free_score"]
    if "unadapted" not in score:
        return []
    change = f"{score['unadapted']:.3f} unadapted, {score['trained']:.3f} adapted"
    if summary["kept"] == "unadapted" and score["unadapted"] <= score["trained"]:
        return ["The UNADAPTED model is kept."]
    if summary["kept"] == "unadapted":
        return [f"Adaptation did not raise the label-free score ({change}), so the UNADAPTED model is kept."]
    return [f"Label-free score: {change}. The adapted model is kept."]


def summary_text(summary: dict[str, Any], suggest: str = SUGGEST) -> str:
    """What `novadist train` prints at its end."""
    rows = [(f"{scores['dataset']} ({scores['role']})", scores) for scores in summary["scores"]]
    rows.sort(key=lambda row: row[1]["role"].startswith("source"))
    results = [_score_table(rows), *summary["notes"]] if rows else summary["notes"]
    trust = [line for paragraph in verdict(summary, suggest) for line in (*map(printable, paragraph), "")]
    return lines(*trust, *_kept_model(summary), *results)


def evaluation_text(result: dict[str, Any]) -> str:
    """What `novadist evaluate` prints."""
    classes = result["classes"]
    rows = [
        [name, *counts, f"{100 * counts[index] / sum(counts):.1f}"]
        for index, (name, counts) in enumerate(zip(classes, result["confusion"], strict=True))
        if sum(counts)
    ]
    confusion = table([["true \\ predicted", *classes, "recall %"], *rows])
    parts = [_score_table([(result["part"], result)]), confusion, *result["notes"]]
    explained = sum(result[key] for key in ("clips_also_in_source", "clips_given", "clips_of_other_classes"))
    if (unlabelled := result["clips_left_out"] - explained) > 0:
        parts.append(f"Clips with no label, which are not scored: {unlabelled:,}.")
    return "\n\n".join(parts)
