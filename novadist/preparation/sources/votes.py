"""Label cells that hold more than a name: lists of votes, scores by class, one-hot vectors."""

import ast
import json
import math
import re
from collections import defaultdict
from typing import Any

from novadist.preparation.labels import canonical_label, is_known_emotion

NAME_KEYS = ("label", "labels", "emotion", "emotions", "emo", "class", "category", "primary", "name", "choices")
SCORE_KEYS = ("score", "scores", "prob", "probability", "confidence", "weight", "count", "votes")
# Numbers under these keys are not scores of classes.
NOT_CLASSES = re.compile(r"valence|arousal|activation|dominance|intensity|val|aro|act|dom|v|a|d|id|start|end")
ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,;'"]+)""")
NUMBER = re.compile(r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?", re.IGNORECASE)

Scores = list[tuple[str, float]]


def label_scores(text: str) -> Scores:
    """The labels in a cell, each with its votes or score. Raises ValueError, with the reason, if it is not clear."""
    if text[0] + text[-1] in ("[]", "{}", "()"):
        try:
            return _scores(_parsed(text))
        except (SyntaxError, TypeError, RecursionError, MemoryError, OverflowError) as error:  # literal_eval's
            raise ValueError("it cannot be read as a list or a dict") from error
    names = [name for name in re.split(r"\s*[,;|/+]\s*", text) if name]
    return [(name, 1.0) for name in (names if names and all(map(is_known_emotion, names)) else [text])]


def winners(scores: Scores) -> list[str]:
    """The labels with the highest total: one, unless there is a tie or no label."""
    totals: dict[str, float] = defaultdict(float)
    for name, score in scores:
        totals[name] += score
    best = max(totals.values(), default=0.0)
    return [name for name, total in totals.items() if math.isclose(total, best)] if any(totals.values()) else []


def _parsed(text: str) -> Any:
    """From JSON, or from a list or dict as Python, NumPy or a person writes it."""
    try:
        return json.loads(text)
    except ValueError:
        inside = text[1:-1]
    if re.search(r"[:\[({]", inside):
        try:
            return ast.literal_eval(text)
        except ValueError as error:
            raise SyntaxError from error
    # NumPy writes no commas, and Python would join ['a' 'b'] into one word.
    if all(map(NUMBER.fullmatch, numbers := inside.replace(",", " ").split())):
        return list(map(_number, numbers))
    return [
        item for groups in ITEM.findall(inside) if groups[2].strip() != "None" and (item := "".join(groups).strip())
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _number(value: str | float) -> float:
    return float(value.replace("−", "-").replace(",", ".") if isinstance(value, str) else value)


def _scores(value: Any) -> Scores:
    if isinstance(value, dict):
        return _dict_scores({str(key).lower(): item for key, item in value.items() if item is not None})
    if not isinstance(value, list | tuple):
        return [] if value is None or not canonical_label(str(value)) else [(str(value), 1.0)]
    if len(value) == 2 and isinstance(value[0], str) and _is_number(value[1]):  # a pair, as in a Parquet map
        return _dict_scores({value[0].lower(): value[1]})
    if len(value) > 1 and all(map(_is_number, value)):
        if min(value) < 0 or not (math.isclose(sum(value), 1, abs_tol=0.02) or not any(value)):
            raise ValueError("its numbers could be classes, counts of votes or ratings")
        return [(str(number), score) for number, score in enumerate(value)]
    return [score for item in value for score in _scores(item)]


def _dict_scores(cell: dict[str, Any]) -> Scores:
    if key := next((key for key in NAME_KEYS if key in cell), None):
        names, weights = cell[key], next((cell[key] for key in SCORE_KEYS if key in cell), 1.0)
        if isinstance(names, list) and isinstance(weights, list) and len(names) == len(weights):
            return [(str(name), float(weight)) for name, weight in zip(names, weights, strict=True)]
        return [(name, score * (weights if _is_number(weights) else 1)) for name, score in _scores(names)]
    if all(_is_number(score) or NUMBER.fullmatch(str(score)) for score in cell.values()):
        if other := next((key for key in cell if NOT_CLASSES.fullmatch(key) or key in SCORE_KEYS), None):
            raise ValueError(f"{other} is not a class")
        scores = [(name, _number(score)) for name, score in cell.items()]
        return [(name, score) for name, score in scores if not math.isnan(score)]
    if all(isinstance(vote, str) for vote in cell.values()) and any(map(is_known_emotion, cell.values())):
        return _scores(list(cell.values()))  # by annotator
    raise ValueError("it has neither a `label` nor a number for each class")
