"""Which target clips are most worth labelling."""

import numpy as np

from novadist.data.clips import clips_of, default_target_split
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.evaluation.evaluate import predict_rows
from novadist.evaluation.scored_sets import is_among
from novadist.inference.recogniser import Recogniser
from novadist.progress import Listener, ignore

USUAL_COUNT, MAX_SUGGESTIONS = 25, 1000
# A later round's clips are chosen among this many for each.
CANDIDATES_EACH = 40
# This share of a later round is still drawn at random, so that the estimate of accuracy has clips of every kind.
RANDOM_SHARE = 1 / 3


def later_round(probabilities: np.ndarray, count: int) -> np.ndarray:
    """Positions among clips that are in random order: the first few, and those whose two best classes are closest."""
    drawn, best = round(RANDOM_SHARE * count), np.log(np.sort(probabilities, axis=1)[:, -2:] + 1e-300)
    return np.append(np.arange(drawn), drawn + np.diff(best[drawn:])[:, 0].argsort(kind="stable")[: count - drawn])


def suggest(
    model: Recogniser, dataset: Dataset, count: int | None = None, seed: int = 0, listener: Listener = ignore
) -> np.ndarray:
    """Rows of `dataset`. None repeats another's audio, has been answered, or is in a user's own test split.

    The first round is drawn at random: that teaches as much as typical clips do, and is a fair sample.
    """
    rows = clips_of([dataset], 0, default_target_split(dataset)).row
    rows = rows[np.unique(dataset.column("checksum")[rows], return_index=True)[1]]
    answered = is_among(dataset, rows, model.labelled_audio.given)
    rows = np.random.default_rng(seed).permutation(rows[~answered])
    if not len(rows):
        raise NovadistError(f"Every clip of {dataset.path} has been answered.")
    count = min(USUAL_COUNT, len(rows)) if count is None else count
    if not 1 <= count <= min(len(rows), MAX_SUGGESTIONS):
        raise NovadistError(f"Ask for 1 to {min(len(rows), MAX_SUGGESTIONS):,} clips of {dataset.path}, not {count:,}.")
    if count == len(rows) or not answered.any():
        return np.sort(rows[:count])
    rows = rows[: CANDIDATES_EACH * count]
    in_order = np.stack([output.probabilities for output in predict_rows(model, dataset, np.sort(rows), listener)])
    return np.sort(rows[later_round(in_order[rows.argsort().argsort()], count)])
