"""The answers of earlier rounds, which a model keeps with the signatures of their clips."""

from collections.abc import Sequence

import numpy as np

from novadist.data.dataset import Dataset
from novadist.data.signatures import Signatures, checksum_digits
from novadist.preparation.label_files import clip_cells, clip_name
from novadist.preparation.label_matching import settle, share_of_clip


def _answers_of(signatures: Signatures, dataset: Dataset, rows: np.ndarray) -> tuple[dict[int, str], set[int]]:
    """The answer for each position in `rows` that has one, and the known clips whose audio was found."""
    pairs = signatures.pairs(dataset, rows)
    shares = share_of_clip(pairs.shared, pairs.frames, pairs.known_frames)
    claims = zip(pairs.known.tolist(), pairs.position.tolist(), shares.tolist(), strict=True)
    answers = settle((signatures.answers[known], {position: share}) for known, position, share in claims if share)
    return answers, set(pairs.known.tolist())


def inherited_answers(given: Sequence[Signatures], dataset: Dataset, rows: np.ndarray) -> dict[int, str]:
    """The latest answer for each position in `rows` that has one. `given` has the latest round first."""
    answers: dict[int, str] = {}
    for signatures in reversed(given):
        answers |= _answers_of(signatures, dataset, rows)[0] if signatures.answers else {}
    return answers


def carried_rows(given: Sequence[Signatures], dataset: Dataset) -> list[dict[str, object]]:
    """Rows for the next round's file. Those about another dataset have only a clip's name: a model keeps no paths."""
    here: dict[int, str] = {}
    elsewhere: dict[str, str] = {}
    for signatures in (each for each in reversed(given) if each.answers):
        answers, found = _answers_of(signatures, dataset, np.arange(len(dataset)))
        here |= answers
        for known, answer in enumerate(signatures.answers):
            if known not in found:
                elsewhere[clip_name(checksum_digits(signatures.checksum[known]))] = answer
    rows = np.array(sorted(here), np.int64)
    cells = [*zip(clip_cells(dataset, rows), map(here.get, rows), strict=True)]
    cells += [({"clip": name}, answer) for name, answer in elsewhere.items()]
    return [clip | {"label": answer, "earlier": answer} for clip, answer in cells]
