"""Text for the terminal."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from novadist.text import printable

if TYPE_CHECKING:
    from novadist.training.config import Config


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """Aligned columns: the first `left` of them to the left, and the rest to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in cells
    )


def lines(*texts: object) -> str:
    """Each text on a line of its own, with nothing in it that a terminal would obey."""
    return "\n".join(printable(line) for text in texts for line in str(text).split("\n"))


def score_cells(scores: dict[str, Any]) -> list[str]:
    return [f"{scores['clips']:,}", *(f"{100 * scores[name]:.1f}" for name in ("ua", "wa", "macro_f1"))]


SCORE_HEADER = ["clips", "UA %", "WA %", "macro-F1 %"]


def verdict(summary: dict[str, Any]) -> list[str]:
    judged = summary["label_free_score"]
    if "unadapted" not in judged:
        return []
    change = f"{judged['unadapted']:.3f} unadapted, {judged['trained']:.3f} adapted"
    if summary["kept"] == "unadapted" and judged["unadapted"] <= judged["trained"]:
        return ["The UNADAPTED model is kept."]
    if summary["kept"] == "unadapted":
        return [f"Adaptation did not raise the label-free score ({change}), so the UNADAPTED model is kept."]
    return [f"Label-free score: {change}. The adapted model is kept."]


def summary_table(summary: dict[str, Any]) -> str:
    scored = summary["scores"]
    rows = [[f"{s['dataset']} ({s['role']})", *score_cells(s)] for s in scored]
    shown = [table([["", *SCORE_HEADER], *rows])] if rows else []
    return "\n".join(verdict(summary) + (shown + summary["notes"] or ["There are no labelled clips to score."]))


def key_listing(config: "Config") -> str:
    from novadist.training.config import describe_key

    return "\n".join(f"{key}={json.dumps(value)}\n    {describe_key(key)}" for key, value in config.flat().items())
