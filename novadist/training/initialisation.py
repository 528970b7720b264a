"""What a run works out before its first step: the source's statistics, each corpus's centre, the first weights."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from novadist.adaptation.method import method_class
from novadist.adaptation.mixture import Mixture, least_clips
from novadist.adaptation.shares import given_shares
from novadist.data.clips import Clips
from novadist.data.sampler import sample
from novadist.inference.saved import read_model_description, read_model_weights, read_statistics
from novadist.model.head import Head
from novadist.model.start import start_from_means
from novadist.model.statistics import SourceStatistics, class_activity, class_axes, fit_statistics
from novadist.storage.paths import AnyPath
from novadist.training.inputs import Inputs
from novadist.training.learner import Learner

# More clips than this would sharpen no mean or covariance.
CLIPS_OF_A_TARGET = 8192
CLIPS_OF_A_CLASS = 2048
BATCH = 32


@dataclass
class Initialisation:
    """Where the targets lie, seen from the source."""

    source: SourceStatistics
    nearness: dict[int, float] = field(default_factory=dict)
    shifts: dict[int, Tensor] = field(default_factory=dict)
    """What to add to a target's features, so that they count from the source's centre."""

    @property
    def means(self) -> Tensor:
        return self.source.means[self.source.classes]

    def points(self, features: Tensor) -> Tensor:
        return (features - self.means.mean(0)) @ class_axes(self.means)

    def mixture(self, corpus: int, features: Tensor) -> Mixture:
        return Mixture(self.points(features + self.shifts[corpus]), self.points(self.means), self.nearness[corpus])


def _measure(clips: Clips, inputs: Inputs, learner: Learner) -> tuple[Tensor, Tensor]:
    """The mean frames of this rank's `clips`, and all ranks' covariance of frames about their clip's mean."""
    width, ranks = inputs.job.encoder.output_width, inputs.ranks
    means, count = [torch.zeros(0, width, device=ranks.device)], 0
    within = torch.zeros(width, width, dtype=torch.float64, device=ranks.device)
    size = 8 * BATCH if inputs.caches and inputs.frozen and inputs.job.encoder.pool_frames > 8 else BATCH
    for given in inputs.stream(clips[start : start + size] for start in range(0, len(clips), size)):
        frames, spans = learner.encode(*given.arguments()[:2])
        means.append(spans.means(frames.float()))
        apart = (frames.float() - means[-1][spans.owner]).double()
        within.addmm_(apart.T, apart)
        count += len(frames)
    return torch.cat(means).double(), ranks.sum(within) / int(ranks.sum(torch.tensor(count)))


def _take_saved_head(folder: AnyPath, classes: list[str], head: Head) -> list[int]:
    """Returns where `classes` are among the saved model's."""
    saved, rows = read_model_weights(folder), list(map(read_model_description(folder).classes.index, classes))
    for name, tensor in head.state_dict().items():
        if not name.startswith("standardiser."):
            tensor.copy_(saved[f"head.{name}"][rows if name.startswith("classifier.") else ...])
    return rows


def _fit_source(inputs: Inputs, learner: Learner) -> tuple[SourceStatistics, list[Tensor]]:
    job, ranks = inputs.job, inputs.ranks
    cells = job.source.dataset * len(job.classes) + job.source.label
    mine = sample(job.source, cells, CLIPS_OF_A_CLASS, job.config.seed)[ranks.rank :: ranks.size]
    sources = range(len(job.config.data.source))
    clips, within = zip(*(_measure(mine[mine.dataset == corpus], inputs, learner) for corpus in sources), strict=True)
    facts = (mine.label, mine.dataset, inputs.windows.lengths(mine.samples))
    labels, corpus, lengths = (torch.from_numpy(values).long().to(ranks.device) for values in facts)
    statistics, centres = fit_statistics(
        torch.cat(clips), labels, corpus, lengths, list(within), len(job.classes), job.config.model.standardise, ranks
    )
    return statistics, list(centres)


def _place_target(corpus: int, found: Initialisation, inputs: Inputs, learner: Learner) -> Tensor:
    """The target's centre: its mean, but along the class axes only the part that its class shares do not explain."""
    job, ranks, source = inputs.job, inputs.ranks, found.source
    own = job.target[job.target.dataset == corpus]
    if len(own) < least_clips(len(job.source) > 0):
        return source.centre
    own = sample(own, own.dataset, CLIPS_OF_A_TARGET, job.config.seed)
    clips, within = _measure(own[ranks.rank :: ranks.size], inputs, learner)
    found.nearness[corpus] = float(class_activity(within, source.map, source.means) / source.activity)
    features, axes = (clips - source.centre) @ source.map, class_axes(found.means)
    mixture = Mixture(ranks.gather(found.points(features))[0], found.points(found.means), found.nearness[corpus])
    stated = job.config.adapt.class_shares
    shares = given_shares(stated, job.classes).to(axes) if isinstance(stated, dict) else mixture.estimate_shares()
    mean = ranks.sum(features.sum(0)) / len(own)
    shift = mean + axes @ (mixture.centre(shares) - mean @ axes)
    found.shifts[corpus] = shift if job.config.model.standardise else -source.centre
    return source.centre + torch.linalg.solve(source.map.T, shift)


@torch.no_grad()
def begin(inputs: Inputs, learner: Learner) -> Initialisation | None:
    """Runs before the engine is made, while every rank still holds whole weights. None if nothing is measured."""
    job, head, config = inputs.job, learner.head, inputs.job.config
    saved = config.train.start_folder
    rows = _take_saved_head(saved, job.classes, head) if saved else []
    ridge = config.train.start == "ridge" and not saved
    if not (ridge or config.model.standardise or method_class(config.adapt.method).takes_facts):
        return None

    learner.eval()
    centres: list[Tensor]
    if saved and not config.data.source:
        source = SourceStatistics(*(part.to(inputs.ranks.device) for part in read_statistics(saved)))
        source, centres = source._replace(classes=source.classes[rows]), []
    else:
        source, centres = _fit_source(inputs, learner)
    found = Initialisation(source)
    centres += [_place_target(int(corpus), found, inputs, learner) for corpus in np.unique(job.target.dataset)]
    if head.standardiser is not None:
        head.standardiser.maps.copy_(source.map)
        for index, domain in enumerate(job.domains):
            head.standardiser.centres[index] = torch.stack([centres[dataset] for dataset in domain.datasets]).mean(0)
    if ridge:
        start_from_means(head, source.means, source.centre * (head.standardiser is None))
    return found
