"""Soft labels for target clips, from their prototype costs and from what the other target clips vote."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from novadist.adaptation.options import AdaptOptions
from novadist.adaptation.shares import floored
from novadist.adaptation.transport import marginal_error, sinkhorn

# Clips vote in groups of up to this many: a group's work grows with the cube of its size.
GROUP = 2048
RIDGE = 2.0
NEIGHBOURS = 8
ROUNDS = 20
FOLDS = 5
# The weights of the standardised distances and of the arousal hint, and how much of the hint lasts.
ANCHOR, HINT, LASTING_HINT = 1.4, 1.2, 0.3
# Estimated shares lean this far towards equal ones, or a class that the source explains badly would dwindle away.
EQUAL_PULL = 0.2
# Scores are divided by ε times this, so they stay as they are at the paper's ε of 0.05.
COST_SCALE = 20.0


def voting_groups(corpus: np.ndarray, seed: int) -> list[np.ndarray]:
    """All clips, in random groups of even size that each lie within one corpus."""
    shuffled = np.random.default_rng([seed, 4]).permutation(len(corpus))
    corpora = [shuffled[corpus[shuffled] == one] for one in np.unique(corpus)]
    return [np.sort(group) for clips in corpora for group in np.array_split(clips, -(-len(clips) // GROUP))]


def centre_speakers(features: Tensor, speaker: np.ndarray) -> Tensor:
    """Features less their speaker's mean, at their old scale. A clip with no speaker (-1) is left as it is."""
    if (speaker < 0).all():
        return features
    names, places, counts = np.unique(speaker, return_inverse=True, return_counts=True)
    number = torch.from_numpy(places).to(features.device)
    # Shrunk by one clip, or a speaker with a single clip would be left with nothing.
    share = torch.from_numpy((names >= 0) / (counts + 1)).to(features)
    sums = features.new_zeros(len(names), features.shape[1]).index_add_(0, number, features)
    centred = features - (sums * share[:, None])[number]
    return centred * (features.norm() / centred.norm().clamp_min(1e-12))


def vote_matrix(features: Tensor) -> Tensor:
    """Row i (of clips × clips) predicts clip i by ridge regression on all clips but i and its nearest neighbours.

    A clip that voted for itself would only confirm its first guess. So would its neighbours, which mostly share
    its speaker and words. Leaving out a set takes one small solve with the inverse of the whole kernel.
    """
    count = len(features)
    identity = torch.eye(count, dtype=features.dtype, device=features.device)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(features @ features.T / count + RIDGE * identity))
    unit = normalize(features)
    near = (unit @ unit.T + 3 * identity).topk(min(NEIGHBOURS, count // 4) + 1).indices  # itself first
    first = identity[0, : near.shape[1]].expand(count, -1)
    solved = torch.linalg.solve(inverse[near[:, :, None], near[:, None, :]], first)
    return identity - torch.zeros_like(inverse).scatter_(1, near, solved) @ inverse


def _standard(scores: Tensor) -> Tensor:
    scores = scores - scores.mean(0)
    scores = scores - scores.mean(1, keepdim=True)
    return scores / scores.square().mean().sqrt().clamp_min(1e-12)


def _corrected(scores: Tensor, features: Tensor, known: Tensor, answers: Tensor) -> Tensor:
    """Scores plus a kernel regression of what they get wrong on the labelled clips."""
    guess, unit = 0.1 * scores, normalize(features)
    kernel = unit @ unit[known].T
    ridge = 0.3 * torch.eye(len(answers), dtype=kernel.dtype, device=kernel.device)
    mistakes = answers - 1 / answers.shape[1] - guess[known]
    return _standard(guess + kernel @ torch.linalg.solve(kernel[known] + ridge, mistakes))


class Voters(NamedTuple):
    cost: Tensor
    """(clips, classes): squared distances to the prototypes."""
    features: Tensor
    """(clips, width)"""
    given: Tensor
    """(clips,): a label or -1."""
    effort: Tensor
    """(clips,): vocal effort, on any scale."""


def voted_labels(voters: Voters, arousal: Tensor, shares: Tensor | None, options: AdaptOptions) -> tuple[Tensor, float]:
    """Probabilities (clips, classes), and the last plan's marginal error.

    `arousal` has each class's level. Without `shares`, each round estimates them from the one before.
    """
    classes, known, features = len(arousal), voters.given >= 0, voters.features.double()
    answers, nearness = one_hot(voters.given[known], classes).double(), _standard(-voters.cost)
    effort = (voters.effort - voters.effort.mean()) / voters.effort.std(correction=0).clamp_min(1e-6)
    anchor, hint = ANCHOR * nearness, HINT * options.arousal_weight * effort.outer(arousal.to(effort))
    if len(answers):  # labels say which cluster is which better than vocal effort can
        anchor, hint = _corrected(nearness, features, known, answers), 0 * hint
    votes, labels = vote_matrix(features), (anchor + hint).softmax(1)
    for number in range(ROUNDS):
        labels[known] = answers
        found = floored(labels.mean(0))
        # The hint decides which cluster takes which name. It is too rough to place single clips, so it fades.
        scores = anchor + hint * max(LASTING_HINT, 1 - 2 * number / ROUNDS)
        scores += options.vote_weight * votes @ (labels - labels.mean(0)) / (classes * found).sqrt()
        # Centred on the mean of the classes' means, which a skewed target does not drag along as it does the mean.
        scores = scores - ((labels / found).T @ scores / len(labels)).mean(0)
        expected = (1 - EQUAL_PULL) * found + EQUAL_PULL / classes if shares is None else shares
        epsilon = COST_SCALE * options.epsilon
        labels = sinkhorn(-scores, expected, epsilon, options.iterations, options.strictness) * len(labels)
    labels[known] = answers
    return labels, marginal_error(labels, expected)


def cross_validate(voters: Voters, arousal: Tensor, shares: Tensor | None, options: AdaptOptions) -> Tensor:
    """For each labelled clip, whether the vote names it rightly when its label and a few others are hidden."""
    right = []
    for hidden in (voters.given >= 0).nonzero()[:, 0].chunk(FOLDS):
        labels, _ = voted_labels(
            voters._replace(given=voters.given.index_fill(0, hidden, -1)), arousal, shares, options
        )
        right.append(labels[hidden].argmax(1) == voters.given[hidden])
    return torch.cat(right)
