"""Building the model, and initialising it from the data: the source's statistics, each corpus's centre, the head."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from novadist.adaptation.method import Method, Setting, method_class
from novadist.adaptation.mixture import Mixture, given_shares, least_clips
from novadist.collectives import Collectives
from novadist.data.clips import Clips
from novadist.data.sampler import sample
from novadist.inference.saved import read_model_weights
from novadist.model.head import Head, geometry_of
from novadist.model.start import start_from_means
from novadist.model.statistics import SourceStatistics, class_activity, class_axes, fit_statistics
from novadist.storage.paths import AnyPath
from novadist.training.inputs import Inputs
from novadist.training.job import Job
from novadist.training.learner import Learner, seed_torch
from novadist.training.phases import Phases
from novadist.training.start_from import saved_class_numbers, saved_statistics

# More clips than this would sharpen no mean or covariance.
CLIPS_OF_A_TARGET = 8192
CLIPS_OF_A_CLASS = 2048


def build_method(job: Job, ranks: Collectives) -> Method:
    config = job.config
    counts = (
        np.bincount(job.source.label, minlength=len(job.classes)).clip(1)
        if len(job.source)
        else np.ones(len(job.classes))
    )
    setting = Setting(
        options=config.adapt,
        geometry=geometry_of(config.model),
        classes=job.classes,
        source_prior=torch.from_numpy(counts / counts.sum()),
        target=job.target_info,
        width=config.model.bottleneck,
        seed=config.seed,
        ranks=ranks,
        has_source=bool(len(job.source)),
        own_classes=job.own_classes,
    )
    return method_class(config.adapt.method)(setting)


def build_learner(inputs: Inputs, method: Method) -> Learner:
    """The layers to train. The head has random weights, the same on all ranks."""
    job, config = inputs.job, inputs.job.config
    backbone = None if config.encoder.freeze else inputs.encoder.context
    if backbone is not None:
        backbone.transformer.recompute = config.train.activation_checkpointing
    seed_torch(config.seed)
    head = Head(config.model, job.encoder.output_width, len(job.classes), len(job.domains))
    return Learner(backbone, head, method.discriminator()).to(inputs.ranks.device)


@dataclass
class Initialisation:
    """The source's statistics, and where each target lies relative to it."""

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


def _measure(clips: Clips, inputs: Inputs, learner: Learner, phases: Phases) -> tuple[Tensor, Tensor]:
    """The mean frames of this rank's part of `clips`, and all ranks' covariance of frames about their clip's mean."""
    width, ranks, size = inputs.job.encoder.output_width, inputs.ranks, min(inputs.evaluation_batch_size, 256)
    local, means, counts = _own(clips, ranks), [torch.zeros(0, width, device=ranks.device)], []
    within = torch.zeros(width, width, dtype=torch.float64, device=ranks.device)

    def work() -> Iterator[int]:
        for model_input in inputs.stream(local[start : start + size] for start in range(0, len(local), size)):
            frames, spans = learner.encode(*model_input.arguments()[:2])
            means.append(spans.means(frames.float()))
            deviations = (frames.float() - means[-1][spans.clip_index]).double()
            within.addmm_(deviations.T, deviations)
            counts.append(len(frames))
            yield len(spans)

    phases.run("measuring", work(), len(clips))
    return torch.cat(means).double(), ranks.sum(within) / int(ranks.sum(torch.tensor(sum(counts))))


def _own(clips: Clips, ranks: Collectives) -> Clips:
    return clips[len(clips) * ranks.rank // ranks.size : len(clips) * (ranks.rank + 1) // ranks.size]


def _load_saved_head(folder: AnyPath, classes: list[str], head: Head) -> None:
    saved, rows = read_model_weights(folder), saved_class_numbers(folder, classes)
    for name, tensor in head.state_dict().items():
        if not name.startswith("standardiser."):
            tensor.copy_(saved[f"head.{name}"][rows if name.startswith("classifier.") else ...])


def _fit_source(inputs: Inputs, learner: Learner, phases: Phases) -> tuple[SourceStatistics, list[Tensor]]:
    job, ranks = inputs.job, inputs.ranks
    classes = len(job.source_classes)
    cells = job.source.dataset * classes + job.source.label
    drawn = sample(job.source, cells, CLIPS_OF_A_CLASS, job.config.seed)
    corpora = [drawn[drawn.dataset == corpus] for corpus in range(len(job.config.data.source))]
    clips, within = zip(*(_measure(corpus, inputs, learner, phases) for corpus in corpora), strict=True)
    local = Clips.join([_own(corpus, ranks) for corpus in corpora])
    columns = (local.label, local.dataset, inputs.windows.lengths(local.samples))
    labels, corpus, lengths = (torch.from_numpy(values).long().to(ranks.device) for values in columns)
    statistics, centres = fit_statistics(
        torch.cat(clips), labels, corpus, lengths, list(within), classes, job.config.model.standardise, ranks
    )
    return statistics, list(centres)


def _with_own_classes(source: SourceStatistics, inputs: Inputs, learner: Learner, phases: Phases) -> SourceStatistics:
    """With a mean for each class that only the user's labels have.

    Its direction is that of its clips from their target's mean. So few clips overstate the distance, which is taken to
    be that of the source's classes from their centre.
    """
    job, ranks, known = inputs.job, inputs.ranks, source.means[source.classes]

    def total(clips: Clips) -> Tensor:
        return ranks.sum(_measure(clips, inputs, learner, phases)[0].sum(0))

    offsets = known.new_zeros(job.own_classes, known.shape[1])
    for corpus in np.unique(job.target.dataset[job.target.label >= len(known)]):
        target = job.target[job.target.dataset == corpus]
        drawn = sample(target, target.dataset, CLIPS_OF_A_CLASS, job.config.seed)
        mean = total(drawn) / len(drawn)
        for label in np.unique(target.label[target.label >= len(known)]):
            members = target[target.label == label]
            offsets[label - len(known)] += total(members) - len(members) * mean
    distance = (known - known.mean(0)).square().sum(1).mean().sqrt()
    means = torch.cat([source.means, known.mean(0) + distance * normalize(offsets @ source.map)])
    added = torch.arange(len(source.means), len(means)).to(source.classes)
    return source._replace(means=means, classes=torch.cat([source.classes, added]))


def _centre_of_target(corpus: int, found: Initialisation, inputs: Inputs, learner: Learner, phases: Phases) -> Tensor:
    """The target's centre: its mean, but along the class axes only the part that its class shares do not explain."""
    job, ranks, source = inputs.job, inputs.ranks, found.source
    own = job.target[job.target.dataset == corpus]
    if len(own) < least_clips(len(job.source) > 0):
        return source.centre
    own = sample(own, own.dataset, CLIPS_OF_A_TARGET, job.config.seed)
    clips, within = _measure(own, inputs, learner, phases)
    known = source.means[: len(source.means) - job.own_classes]
    found.nearness[corpus] = float(class_activity(within, source.map, known) / source.activity)
    features, axes = (clips - source.centre) @ source.map, class_axes(found.means)
    mixture = Mixture(ranks.gather(found.points(features))[0], found.points(found.means), found.nearness[corpus])
    stated = job.config.adapt.class_shares
    shares = given_shares(stated, job.classes).to(axes) if isinstance(stated, dict) else mixture.estimate_shares()
    mean = ranks.sum(features.sum(0)) / len(own)
    shift = mean + axes @ (mixture.centre(shares) - mean @ axes)
    found.shifts[corpus] = shift if job.config.model.standardise else -source.centre
    return source.centre + torch.linalg.solve(source.map.T, shift)


@torch.no_grad()
def initialise(inputs: Inputs, learner: Learner, phases: Phases) -> Initialisation | None:
    """Set the head's first weights, before an engine splits them among the ranks. None if no data were needed."""
    job, head, config = inputs.job, learner.head, inputs.job.config
    saved = config.train.start_folder
    # A saved head has no axis for a class of the user's own, so it starts again from the classes' means.
    ridge = bool(job.own_classes) if saved else config.train.start == "ridge"
    if saved and not ridge:
        _load_saved_head(saved, job.classes, head)
    if not (ridge or config.model.standardise or method_class(config.adapt.method).uses_source_statistics):
        return None

    learner.eval()
    centres: list[Tensor]
    if saved and not config.data.source:
        source = SourceStatistics(
            *(part.to(inputs.ranks.device) for part in saved_statistics(saved, job.source_classes))
        )
        centres = []
    else:
        source, centres = _fit_source(inputs, learner, phases)
    found = Initialisation(_with_own_classes(source, inputs, learner, phases) if job.own_classes else source)
    targets = np.unique(job.target.dataset).tolist()
    centres += [_centre_of_target(corpus, found, inputs, learner, phases) for corpus in targets]
    if head.standardiser is not None:
        head.standardiser.maps.copy_(source.map)
        for index, domain in enumerate(job.domains):
            head.standardiser.centres[index] = torch.stack([centres[dataset] for dataset in domain.datasets]).mean(0)
    if ridge:
        start_from_means(head, found.means, source.centre * (head.standardiser is None))
    return found
