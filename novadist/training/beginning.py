"""What a run works out before its first step: each corpus's standardisation, and the head's first weights."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from novadist.data.clips import Clips
from novadist.data.plan import sample
from novadist.inference.saved import read_model_weights
from novadist.model.standardise import Moments
from novadist.model.start import start_from_ridge
from novadist.training.inputs import Inputs
from novadist.training.learner import Learner

# More clips than this would sharpen no mean or covariance.
CLIPS_OF_A_TARGET = 8192
CLIPS_OF_A_CLASS = 2048
BATCH = 32


def _measure(clips: Clips, inputs: Inputs, learner: Learner) -> tuple[Moments, Tensor]:
    """The moments and the mean frames of this rank's `clips`."""
    width, device = inputs.job.encoder.output_width, inputs.ranks.device
    moments, means = Moments(width, device), [torch.zeros(0, width, device=device)]
    size = 8 * BATCH if inputs.caches and inputs.frozen and inputs.job.encoder.pool_frames > 8 else BATCH
    for given in inputs.stream(clips[start : start + size] for start in range(0, len(clips), size)):
        frames, spans = learner.encode(*given.arguments()[:2])
        moments.add(frames, spans)
        means.append(spans.means(frames.float()))
    return moments, torch.cat(means)


def _fit_standardiser(measured: list[Moments], inputs: Inputs, learner: Learner) -> None:
    standardiser, job = learner.head.standardiser, inputs.job
    if standardiser is None:
        return
    for index, domain in enumerate(job.domains):
        moments = Moments(job.encoder.output_width, inputs.ranks.device)
        for dataset in domain.datasets:
            moments.include(measured[dataset], inputs.ranks)
        standardiser.centres[index], standardiser.maps[index] = moments.affine_map()


def _take_saved_head(inputs: Inputs, learner: Learner) -> None:
    assert inputs.job.config.train.start_from is not None
    saved = read_model_weights(inputs.job.config.train.start_from)
    for name, tensor in learner.head.state_dict().items():
        if not name.startswith("standardiser."):
            tensor.copy_(saved[f"head.{name}"])


@torch.no_grad()
def begin(inputs: Inputs, learner: Learner) -> None:
    """Runs before the engine is made, while every rank still holds whole weights."""
    job, ranks, head = inputs.job, inputs.ranks, learner.head
    config = job.config
    ridge = config.train.start == "ridge" and not config.train.start_from
    if config.train.start_from:
        _take_saved_head(inputs, learner)
    if not (ridge or config.model.standardise):
        return

    source = sample(job.source, job.source.dataset * len(job.classes) + job.source.label, CLIPS_OF_A_CLASS, config.seed)
    everyone = Clips.join([source, sample(job.target, job.target.dataset, CLIPS_OF_A_TARGET, config.seed)])
    everyone = everyone[np.argsort(everyone.dataset, kind="stable")]
    mine = everyone[ranks.rank :: ranks.size]
    learner.eval()
    measured = [_measure(mine[mine.dataset == dataset], inputs, learner) for dataset in range(len(job.datasets))]
    _fit_standardiser([moments for moments, _ in measured], inputs, learner)
    if not ridge:
        return

    features = torch.cat([means for _, means in measured])
    if head.standardiser is not None:
        features = head.standardiser(features, torch.from_numpy(mine.dataset).to(ranks.device))
    labelled = mine.dataset < len(config.data.source)
    labels, samples = (torch.from_numpy(v[labelled]).long() for v in (mine.label, inputs.windows.lengths(mine.samples)))
    # By duration: the mean of a longer clip is less noisy.
    membership = (one_hot(labels, len(job.classes)) * samples[:, None]).to(ranks.device)
    start_from_ridge(head, features[torch.from_numpy(labelled)], membership, ranks)
