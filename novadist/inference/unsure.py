"""`unsure` as an answer, where the model's confidence is under the user's threshold."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real

from novadist.errors import NovadistError
from novadist.inference.prediction import Failure, Prediction

UNSURE = "unsure"


def check_min_confidence(value: object) -> None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise NovadistError(f"The minimum confidence is a probability from 0 to 1, such as 0.6, not {value!r}.")


def marking_unsure(
    results: Iterable[Prediction | Failure], min_confidence: float | None
) -> Iterator[Prediction | Failure]:
    """Rows whose top probability is under `min_confidence` are labelled `unsure`, and keep their probabilities."""
    check_min_confidence(min_confidence)
    for row in results:
        if isinstance(row, Prediction) and max(row.probabilities.values(), default=1) < (min_confidence or 0):
            row = replace(row, label=UNSURE)
        yield row
