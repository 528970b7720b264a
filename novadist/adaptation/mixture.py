"""A target as a Gaussian mixture on the source's class axes, which tells its offset from its class shares.

A clip lies at its corpus's offset, plus a shrunk copy of its class's mean, plus noise. So a target's mean is off the
source's for two reasons: another recording or language, and a class that dominates.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from novadist.adaptation.options import AdaptOptions
from novadist.errors import NovadistError
from novadist.preparation.labels import canonical_label

# A class that is given or estimated no mass at all could never be named again.
LEAST_SHARE = 1e-3


def given_shares(given: dict[str, float], classes: list[str]) -> Tensor:
    """Classes that are not named divide what the others leave of 1."""
    named = {name if name in classes else canonical_label(name): share for name, share in given.items()}
    if unknown := sorted(named.keys() - set(classes)):
        raise NovadistError(f"adapt.class_shares names {', '.join(unknown)}; the classes are {', '.join(classes)}.")
    left, others = 1 - sum(named.values()), len(classes) - len(named)
    if others and left < -1e-6:
        raise NovadistError("adapt.class_shares adds up to more than 1. Give shares of 1, or a count for every class.")
    shares = torch.tensor([named.get(name, max(left, 0) / max(others, 1)) for name in classes], dtype=torch.float64)
    return floored(shares / shares.sum().clamp_min(1e-300))


def floored(shares: Tensor) -> Tensor:
    shares = shares.clamp_min(LEAST_SHARE)
    return shares / shares.sum()


def stated_shares(options: AdaptOptions, classes: list[str], source_prior: Tensor) -> Tensor | None:
    """None if they are to be estimated."""
    if isinstance(options.class_shares, dict):
        return given_shares(options.class_shares, classes)
    uniform = torch.full_like(source_prior, 1 / len(classes))
    return {"source": source_prior, "uniform": uniform, "estimate": None}[options.class_shares]


# Trust is a half at this nearness, and rises with this power of it. Bursts are at about 0.5 from speech, and speech
# in another language at about 0.8.
HALF_TRUST, STEEPNESS = 0.67, 16
# With full trust, this much of the mean that the shares do not explain is left in, as a sign of the class.
KEPT_OFFSET = 0.5
# Estimated shares lean this far towards equal ones, with no trust and with full trust.
EQUAL_PULL = (0.5, 0.1)
ROUNDS = 12
# At this many clips, the source's own classifier counts as much as the mixture does.
ANCHOR_CLIPS = 100


def least_clips(has_source: bool) -> int:
    """A smaller target is not adapted to. The starter is good as it is, so improving on it takes more."""
    return 20 if has_source else 50


class Mixture(NamedTuple):
    points: Tensor
    """(clips, axes): the target's clips, from the source's centre."""
    means: Tensor
    """(classes, axes), with a mean of zero."""
    nearness: float
    """The target's activity along the axes, as a share of the source's."""

    @property
    def trust(self) -> float:
        """How far the source's centre holds for the target, from 0 to 1."""
        return 1 / (1 + (HALF_TRUST / min(max(self.nearness, 1e-3), 1e3)) ** STEEPNESS)

    def parameters(self, shares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The offset (axes,), the factor on the means, and the noise's variance.

        Equal classes are taken to explain `nearness` times as much of the variance as the noise does.
        """
        size, middle = self.means.square().mean().clamp_min(1e-24), shares @ self.means
        spread = (shares @ self.means.square() - middle.square()).mean() / size
        noise = self.points.var(0, correction=0).mean().clamp_min(1e-6 * size) / (1 + self.nearness * spread)
        factor = (self.nearness * noise / size).sqrt()
        return (1 - KEPT_OFFSET * self.trust) * (self.points.mean(0) - factor * middle), factor, noise

    def log_likelihoods(self, shares: Tensor) -> Tensor:
        """(clips, classes), up to a constant for each clip."""
        offset, factor, noise = self.parameters(shares)
        means = factor * self.means
        return ((self.points - offset) @ means.T - means.square().sum(1) / 2) / noise.clamp_min(1e-300)

    def anchor(self) -> Tensor:
        """The source's own logits (clips, classes), as a prior that a few clips cannot overturn and many can."""
        logits = self.points @ self.means.T - self.means.square().sum(1) / 2
        scale = (self.points.var(0, correction=0).mean() * self.means.square().sum(1).mean()).sqrt().clamp_min(1e-12)
        return self.trust * (ANCHOR_CLIPS / len(logits)) ** 2 * logits / scale

    def prior(self, shares: Tensor) -> Tensor:
        pull = EQUAL_PULL[0] + (EQUAL_PULL[1] - EQUAL_PULL[0]) * self.trust
        return (1 - pull) * shares + pull / len(shares)

    def estimate_shares(self) -> Tensor:
        """By expectation-maximisation, from equal shares."""
        shares = torch.full_like(self.means[:, 0], 1 / len(self.means))
        for _ in range(ROUNDS):
            shares = floored((self.log_likelihoods(shares) + self.prior(shares).log()).softmax(1).mean(0))
        return shares

    def centre(self, shares: Tensor) -> Tensor:
        """What to take from the points, so that the nearest of the source's own means is the likeliest class."""
        offset, factor, _ = self.parameters(shares)
        halves = self.means.square().sum(1) / 2
        equidistant = torch.linalg.pinv(self.means) @ (halves - halves.mean())
        return offset + (factor - 1) * equidistant
