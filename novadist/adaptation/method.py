"""What the training loop asks of a way to adapt."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from novadist.adaptation.options import AdaptOptions
from novadist.collectives import Collectives
from novadist.geometry.base import Geometry


class Seen(NamedTuple):
    """This rank's share of some clips, as the network sees them."""

    logits: Tensor
    """(clips, classes)"""
    pooled: Tensor
    """(clips, width): tangent vectors."""
    labels: Tensor
    """(clips,): classes, or -1 where training may not know them."""
    total: int
    """How many clips all ranks have together. Losses divide by it."""


class Terms(NamedTuple):
    """This rank's shares of the weighted losses, and figures for the metrics that are the same on all ranks."""

    losses: dict[str, Tensor]
    health: dict[str, float]


@dataclass(frozen=True)
class Setting:
    options: AdaptOptions
    geometry: Geometry
    source_prior: Tensor
    """(classes,) float64"""
    width: int
    ranks: Collectives


class Method(nn.Module):
    """Has no parameters. Its buffers are its state, and go into checkpoints."""

    uses_target: ClassVar[bool] = True

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting = setting

    def refresh(self, survey_source: Callable[[], Seen]) -> None:
        """Called before each epoch. `survey_source` runs the network over the whole source."""

    def forward(self, source: Seen, target: Seen) -> Terms:
        raise NotImplementedError


def method_class(name: str) -> type[Method]:
    found: type[Method] = importlib.import_module(f"novadist.adaptation.methods.{name}").Adaptation
    return found
