"""Which target clips are most worth labelling."""

import warnings

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from novadist.adaptation.label_propagation import centre_speakers
from novadist.data.clips import clips_of, default_target_split, speaker_numbers
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.evaluation.evaluate import predict_rows
from novadist.evaluation.scored_sets import is_among
from novadist.inference.recogniser import Recogniser
from novadist.progress import Listener, ignore

MAX_SUGGESTIONS = 1000
CANDIDATES = 8192
COMPONENTS = 16


def typical_clips(features: np.ndarray, speaker: np.ndarray, count: int, seed: int) -> np.ndarray:
    """One clip from the middle of each of `count` clusters, so that each label speaks for many clips."""
    centred = centre_speakers(torch.from_numpy(features - features.mean(0)), speaker).numpy()
    points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -COMPONENTS:]
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
    random = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore"):  # a cluster that empties keeps its centre, which serves as well
        tries = [cdist(kmeans2(points, count, 30, minit="++", seed=random)[0], points, "sqeuclidean") for _ in range(3)]
    return np.sort(linear_sum_assignment(min(tries, key=lambda distances: distances.min(0).sum()))[1])


def suggest(model: Recogniser, dataset: Dataset, count: int, seed: int = 0, listener: Listener = ignore) -> np.ndarray:
    """Rows of `dataset`. None repeats another's audio, was given as labelled, or is in a user's own test split."""
    rows = clips_of([dataset], 0, default_target_split(dataset)).row
    rows = rows[np.unique(dataset.column("checksum")[rows], return_index=True)[1]]
    rows = rows[~is_among(dataset, rows, model.labelled_audio.given)]
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:CANDIDATES])
    if not 1 <= count <= min(len(rows), MAX_SUGGESTIONS):
        raise NovadistError(f"Ask for 1 to {min(len(rows), MAX_SUGGESTIONS):,} clips of {dataset.path}, not {count:,}.")
    if count == len(rows):
        return rows
    features = np.stack([output.features for output in predict_rows(model, dataset, rows, listener)])
    return rows[typical_clips(features, speaker_numbers(dataset)[rows], count, seed)]
