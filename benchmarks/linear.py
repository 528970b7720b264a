"""The baseline that the default recipe has to beat: ridge regression on frozen Whisper-small, with no adaptation."""

from pathlib import Path

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize, scale

from novadist.data.clips import speaker_numbers
from novadist.data.dataset import Dataset
from novadist.encoders.encoder import native_precision
from novadist.encoders.options import EncoderOptions
from novadist.encoders.pretrained import describe, load_pretrained
from novadist.evaluation.metrics import confusion, headline

# One frame for each clip: the means of layers 3 to 8, side by side.
ENCODER = EncoderOptions(name="whisper-small", layers="3-8", combine="concatenate", pool_frames=10_000)
STRENGTH, LONGEST, LABELS = 10.0, 8 * 16_000, 25


@torch.inference_mode()
def features(dataset: Dataset, work: Path) -> np.ndarray:
    path = work / f"linear-{dataset.fingerprint}.npy"
    if not path.exists():
        encoder = load_pretrained(ENCODER.name, describe(ENCODER), native_precision(torch.device("cpu")))
        batches = np.array_split(np.arange(len(dataset)), -(-len(dataset) // 32))
        means = [encoder([torch.from_numpy(dataset.read(row)[:LONGEST]) for row in rows])[0] for rows in batches]
        np.save(path, torch.cat(means).float().numpy())
    return np.load(path)


def _standardised(dataset: Dataset, work: Path, by_speaker: bool) -> np.ndarray:
    values, speakers = features(dataset, work).astype(np.float64), speaker_numbers(dataset)
    for speaker in np.unique(speakers) if by_speaker else ():
        values[speakers == speaker] -= values[speakers == speaker].mean(0)
    return scale(values)


def linear_ua(source: Dataset, target: Dataset, work: Path, few_labels: bool, seed: int) -> float:
    """With `few_labels`, features are centred by speaker, and 25 labelled cluster centres correct the scores."""
    classes = np.eye(len(source.classes))
    answers, truth = (np.searchsorted(source.classes, dataset.column("label")) for dataset in (source, target))
    known, unknown = (_standardised(dataset, work, few_labels) for dataset in (source, target))
    scores = Ridge(STRENGTH * len(known)).fit(known, classes[answers]).predict(unknown) - classes[answers].mean(0)
    scored = np.ones(len(target), dtype=bool)
    if few_labels:
        components = PCA(60, random_state=0).fit(unknown)
        points = normalize(components.transform(unknown) * components.singular_values_**-0.3)
        asked = KMeans(LABELS, n_init=1, random_state=seed).fit_transform(points).argmin(0)
        scores *= 0.08 / scores.std()
        mistakes = classes[truth[asked]] - 1 / len(classes) - scores[asked]
        scores += KernelRidge(0.3).fit(points[asked], mistakes).predict(points)
        scored[asked] = False
    return headline(confusion(truth[scored], scores[scored].argmax(1), len(classes)))["ua"]
