"""What the training loop asks of a way to adapt."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from novadist.adaptation.mixture import Mixture
from novadist.adaptation.options import AdaptOptions
from novadist.collectives import Collectives
from novadist.geometry import Geometry


class DomainOutput(NamedTuple):
    """The network's output for clips of one domain."""

    logits: Tensor
    """(clips, classes)"""
    pooled: Tensor
    """(clips, width): tangent vectors."""
    features: Tensor
    """(clips, encoder width): the mean of the frames after standardisation. Only evaluation passes give it."""
    discriminator_logits: Tensor
    """(clips, any): the output of the method's own discriminator, if it has one."""
    labels: Tensor
    """(clips,): classes, or -1 where training may not know them."""
    numbers: Tensor
    """(clips,): indices in the whole source or target."""
    total: int
    """How many clips all ranks have together. Losses divide by it."""


class Terms(NamedTuple):
    """The weighted losses, and figures for the metrics."""

    losses: dict[str, Tensor]
    metrics: dict[str, Tensor]


class Group(NamedTuple):
    """Target clips that are labelled together, by their numbers."""

    clips: np.ndarray
    context: np.ndarray
    """Clips of other groups that this one needs to see too."""


class Evaluator(Protocol):
    """Runs the network, as it now is, over clips outside the batch."""

    def source(self) -> DomainOutput:
        """This rank's part of the whole source, without features."""

    def map_groups(self, groups: list[Group], function: Callable[[Group, DomainOutput], Tensor], width: int) -> Tensor:
        """A row (target clips, width) for each target clip, on every rank. Only before the first step.

        The ranks divide the groups. `function` gets the outputs for a group's clips and then for its context, and
        gives the rows of its clips.
        """

    def mixture(self, corpus: int, features: Tensor) -> Mixture:
        """Of clips of this target with these features. Only before the first step."""


class HiddenLabels(NamedTuple):
    """For each target clip that the user has answered, how it was predicted while that answer was hidden."""

    label: np.ndarray
    """-1 for "none of these", which no prediction gets right."""
    right: np.ndarray
    rank: np.ndarray
    """Of the prediction's confidence among the unlabelled clips', between 0 and 1."""


class AccuracyEstimate(NamedTuple):
    """What a method knows of its accuracy on the target."""

    hidden: HiddenLabels = HiddenLabels(np.zeros(0, int), np.zeros(0, bool), np.zeros(0))
    expected: float | None = None
    """Its guess without labels."""


class TargetInfo(NamedTuple):
    """For each target clip."""

    corpus: np.ndarray
    given_label: np.ndarray
    """-1 but for the few clips that the user labelled for training."""
    speaker: np.ndarray
    """A number, or -1 if it is unknown or not to be used."""
    always_centre: bool = False
    """Whether speakers' means are taken out whatever the data say."""
    none_of_these: tuple[int, ...] = ()
    """The clips that the user put in none of the classes."""


@dataclass(frozen=True)
class Setting:
    options: AdaptOptions
    geometry: Geometry
    classes: list[str]
    source_prior: Tensor
    """(classes,) float64"""
    target: TargetInfo
    width: int
    seed: int
    ranks: Collectives
    has_source: bool = True
    own_classes: int = 0
    """How many of the classes, the last ones, only the user's labels have."""


class Method(nn.Module):
    """Has no parameters. Its buffers are its state, and go into checkpoints."""

    uses_target: ClassVar[bool] = True
    uses_source_statistics: ClassVar[bool] = False
    """Whether it works from the source's statistics, and can use given labels and speakers."""

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting = setting

    @property
    def refreshes_each_epoch(self) -> bool:
        return True

    def accuracy_estimate(self) -> AccuracyEstimate:
        return AccuracyEstimate()

    def discriminator(self) -> nn.Module | None:
        """Layers of the method's own on each clip's pooled vector. They are trained with the network, and not saved."""
        return None

    def initialise(self, evaluator: Evaluator) -> None:
        """Called once, before the first step."""

    def refresh(self, evaluator: Evaluator) -> None:
        """Called before the first step and, if `refreshes_each_epoch`, before each later epoch."""

    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        """The terms for a whole batch, on every rank. A CUDA graph records this, so it reads no value on the host."""
        raise NotImplementedError


def method_class(name: str) -> type[Method]:
    found: type[Method] = importlib.import_module(f"novadist.adaptation.methods.{name}").Adaptation
    return found
