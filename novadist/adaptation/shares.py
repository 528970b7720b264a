"""The share of each class that transport expects in the target."""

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
