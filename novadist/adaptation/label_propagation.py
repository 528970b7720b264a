"""Soft labels for target clips: the mixture's, corrected by label propagation among the clips."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, one_hot

from novadist.adaptation.mixture import Mixture, floored
from novadist.adaptation.options import AdaptOptions
from novadist.adaptation.transport import sinkhorn

# Labels propagate within groups of up to this many: a group's work grows with the cube of its size.
GROUP = 2048
RIDGE = 2.0
NEIGHBOURS = 8
# The votes' weight rises over the first half of the rounds, so that the mixture labels the clusters as they form.
ROUNDS = 20
# As in a linear discriminant, a class's votes count from part of the way to those of its own members.
MARGIN = 0.4
# Nothing of a speaker's mean is taken out once the speaker explains this share of the labels' variance.
MOST_SPEAKER_SHARE = 1 / 3
# A speaker's mean is shrunk as if by this many more clips at the corpus's mean. That of a few is mostly their emotions.
SPEAKER_SHRINKAGE = 3
# The weight and the ridge of the correction that the user's labels make.
LABEL_WEIGHT, LABEL_RIDGE = 3.0, 0.5
# How far the prior leans towards the classes of the user's labels. No further, since users may label one class alone.
LABEL_PULL = 0.4
FOLDS = 5
# Scores are divided by ε times this, so they stay as they are at the paper's ε of 0.05.
COST_SCALE = 20.0


def propagation_groups(corpus: np.ndarray, seed: int) -> list[np.ndarray]:
    """All clips, in random groups of even size that each lie within one corpus."""
    shuffled = np.random.default_rng([seed, 4]).permutation(len(corpus))
    corpora = [shuffled[corpus[shuffled] == one] for one in np.flatnonzero(np.bincount(corpus))]
    return [np.sort(group) for clips in corpora for group in np.array_split(clips, -(-len(clips) // GROUP))]


def _speaker_sums(values: Tensor, speaker: np.ndarray) -> tuple[Tensor, Tensor]:
    """For each clip, the sum of its speaker's `values` (clips, any), and their count (clips, 1)."""
    _, inverse, counts = np.unique(speaker, return_inverse=True, return_counts=True)
    number = torch.from_numpy(inverse).to(values.device)
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, number, values)
    return sums[number], torch.from_numpy(counts).to(values)[number, None]


def centre_speakers(features: Tensor, speaker: np.ndarray, strength: float = 1.0) -> Tensor:
    """Features less `strength` times their speaker's offset. A clip with no speaker (-1) is left as it is."""
    sums, counts = _speaker_sums(features - features.mean(0), speaker)
    offsets = sums / (counts + SPEAKER_SHRINKAGE) * torch.from_numpy(speaker >= 0).to(features)[:, None]
    return features - strength * offsets


def speaker_share(labels: Tensor, speaker: np.ndarray) -> float:
    """The share of the labels' variance that speakers explain, as an adjusted R². 1 if there is no telling."""
    labels, speaker = labels[torch.from_numpy(speaker >= 0)], speaker[speaker >= 0]
    if not 1 < (speakers := len(np.unique(speaker))) < len(speaker):
        return 1.0
    sums, counts = _speaker_sums(labels, speaker)
    within = (labels - sums / counts).square().sum() / (len(speaker) - speakers)
    return 1 - float(within / labels.var(0).sum().clamp_min(1e-12))


def propagation_matrix(features: Tensor) -> Tensor:
    """Row i (of clips × clips) predicts clip i by ridge regression on all clips but i and its nearest neighbours.

    A clip that voted for itself would only confirm its first guess. So would its neighbours, which mostly share
    its speaker and words. Leaving out a set takes one small solve with the inverse of the whole kernel.
    """
    count, kernel = len(features), features @ features.T
    cosines = kernel / kernel.diagonal().sqrt().clamp_min(1e-12)  # up to a factor for each row
    near = cosines.fill_diagonal_(torch.inf).topk(min(NEIGHBOURS, count // 4) + 1).indices  # itself first
    del cosines  # each of these takes up to 33 MB, and a worker's first use of memory is slow
    kernel.div_(count).diagonal().add_(RIDGE)
    kernel = torch.linalg.cholesky(kernel)
    inverse = torch.cholesky_inverse(kernel).mT.contiguous()
    del kernel
    first = torch.eye(1, near.shape[1]).to(inverse).expand(count, -1)
    solved = torch.linalg.solve(inverse[near[:, :, None], near[:, None, :]], first)
    matrix = embedding_bag(near, inverse, per_sample_weights=-solved, mode="sum")
    matrix.diagonal().add_(1)
    return matrix


class LabelPropagation(NamedTuple):
    """A group of target clips, in float64."""

    mixture: Mixture
    features: Tensor
    """(clips, width), with a mean of 0 and a mean square of 1."""
    matrix: Tensor
    """Their `propagation_matrix`."""
    shares: Tensor | None
    """The classes' shares, if they are stated."""
    options: AdaptOptions

    @staticmethod
    def of(mixture: Mixture, features: Tensor, shares: Tensor | None, options: AdaptOptions) -> "LabelPropagation":
        features = features - features.mean(0)
        features = features / features.square().mean().sqrt().clamp_min(1e-12)
        return LabelPropagation(mixture, features, propagation_matrix(features), shares, options)

    def _assign(self, scores: Tensor, prior: Tensor, found: Tensor) -> Tensor:
        """Stated shares are met by optimal transport. Estimated ones are only a prior."""
        options, epsilon = self.options, COST_SCALE * self.options.epsilon
        if self.shares is None:
            return ((scores + self.mixture.log_likelihoods(found) + prior.log()) / epsilon).softmax(1)
        cost = -(scores + self.mixture.log_likelihoods(self.shares))
        return sinkhorn(cost, self.shares, epsilon, options.iterations, options.strictness) * len(cost)

    def _propagate(self, labels: Tensor | None, user_labels: Tensor, correction: Tensor) -> Tensor:
        classes, known = len(self.mixture.means), user_labels >= 0
        answers, base = one_hot(user_labels[known], classes).to(correction), correction + self.mixture.anchor()
        shares = self.mixture.estimate_shares() if self.shares is None else self.shares
        # Where one emotion dominates, the clusters are speakers and sentences, and votes would split it among them.
        variety = float((1 - shares.square().sum()) / (1 - 1 / classes))
        weight = self.options.vote_weight * variety ** (2 * self.mixture.trust)
        rising = labels is None
        if labels is None:
            labels = self._assign(base, self.mixture.prior(shares), shares)
        for number in range(1, ROUNDS + 1):
            labels[known] = answers
            found = floored(labels.mean(0))
            votes = self.matrix @ (labels - found) / (classes * found) ** 0.25
            votes = votes - MARGIN * (labels * votes).mean(0) / found
            prior = self.mixture.prior(found)
            if len(answers):
                prior = prior.lerp(answers.mean(0), LABEL_PULL)
            labels = self._assign(base + weight * min(1, 2 * number / ROUNDS if rising else 1) * votes, prior, found)
        labels[known] = answers
        return labels

    def unsupervised(self) -> Tensor:
        """Probabilities (clips, classes)."""
        nothing = self.features.new_zeros(len(self.features), len(self.mixture.means))
        return self._propagate(None, torch.full_like(nothing[:, 0], -1, dtype=torch.long), nothing)

    def corrected(self, labels: Tensor, user_labels: Tensor) -> Tensor:
        """The `unsupervised` labels after `user_labels` (clips,), which has a class or -1.

        Only what those get wrong is spread, to clips with like features, a like point on the class axes or the same
        label. So a label that agrees cannot spread along a sentence that all speakers read.
        """
        points = self.mixture.points / self.mixture.points.norm(dim=1).mean().clamp_min(1e-12)
        known, alike = user_labels >= 0, torch.cat([normalize(self.features), points, labels], dim=1)
        kernel, mistakes = alike @ alike[known].T, one_hot(user_labels[known], labels.shape[1]) - labels[known]
        ridge = LABEL_RIDGE * torch.eye(len(mistakes)).to(kernel)
        correction = LABEL_WEIGHT * kernel @ torch.linalg.solve(kernel[known] + ridge, mistakes)
        return self._propagate(((labels + 0.05).log() + correction).softmax(1), user_labels, correction)

    def cross_validate(self, labels: Tensor, user_labels: Tensor, clips: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Folds of `clips`, each with the `corrected` labels of the whole group while its own labels are hidden."""
        folds = [clips[first::FOLDS] for first in range(min(FOLDS, len(clips)))]
        return [(fold, self.corrected(labels, user_labels.index_fill(0, fold, -1))) for fold in folds]


def ridge_fit(features: Tensor) -> Callable[[Tensor], Tensor]:
    """From soft labels to the scores that a head would learn from them, which is nearly a ridge regression."""
    centred = features - features.mean(0)
    kernel = centred @ centred.T / len(centred)
    kernel.diagonal().add_(RIDGE)
    factor = torch.linalg.cholesky(kernel)
    return lambda labels: labels - RIDGE * torch.cholesky_solve(labels - labels.mean(0), factor)


def solve(
    mixture: Mixture, features: Tensor, speaker: np.ndarray, always: bool, shares: Tensor | None, options: AdaptOptions
) -> tuple[LabelPropagation, Tensor]:
    """The group and its `unsupervised` labels, with speakers' means taken out as far as that helps, or `always`.

    A speaker's mean is the voice if speakers show several emotions, and the emotion itself if each shows one.
    """
    strength = 1.0
    if not always:
        propagation = LabelPropagation.of(mixture, features, shares, options)
        labels = propagation.unsupervised()
        strength -= (max(speaker_share(labels, speaker), 0) / MOST_SPEAKER_SHARE) ** 4
        if strength <= 0:
            return propagation, labels
        del propagation  # and its matrix, before the next is made
    centred = mixture._replace(points=centre_speakers(mixture.points, speaker, strength))
    propagation = LabelPropagation.of(centred, centre_speakers(features, speaker, strength), shares, options)
    return propagation, propagation.unsupervised()


def expected_accuracy(mixture: Mixture, labels: Tensor) -> float:
    """The share of `labels` that are right, guessed from the classes' separation, their balance and the clips' count.

    The logistic curve was fitted to the corpora of docs/results.md, whole and skewed, from three kinds of source.
    """
    points, classes = mixture.points - mixture.points.mean(0), labels.shape[1]
    explained = labels @ (labels.T @ points / (labels.sum(0)[:, None] + 1e-3))
    separation = explained.square().sum() / (points - explained).square().sum().clamp_min(1e-12)
    # Far from the source, the axes show less of what sets the classes apart.
    odds = -8.8 + 2.35 * separation / max(mixture.nearness, 0.25) ** 0.5 + 6.6 * labels.mean(0).max()
    odds += 0.7 * math.log(min(len(labels), 1000))  # no corpus of the fit was larger
    return 1 / classes + (1 - 1 / classes) * float(odds.sigmoid())
