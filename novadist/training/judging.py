"""The label-free score of the network in training."""

import numpy as np
import torch
from torch import Tensor

from novadist.data.sampler import sample
from novadist.evaluation.label_free import combined, reverse_validation, split_half_agreement
from novadist.inference.saved import read_model_description, read_statistics
from novadist.training.evaluation_pass import EvaluationPass

CLIPS = 1024


def _source(evaluator: EvaluationPass) -> tuple[Tensor, Tensor]:
    """Features and labels. With no source, they are drawn around the class means of the model that the run adapts."""
    job, device = evaluator.inputs.job, evaluator.inputs.ranks.device
    each = max(1, CLIPS // len(job.classes))
    if len(job.source):
        seen = evaluator.whole(sample(job.source, job.source.label, each, seed=0), features=True)
        return seen.features, seen.labels
    folder = job.config.train.start_folder
    assert folder is not None
    saved, rows = read_statistics(folder), list(map(read_model_description(folder).classes.index, job.classes))
    truth = torch.arange(len(rows)).repeat(each)
    means = saved.means[saved.classes[rows]][truth]
    return (means + torch.randn(means.shape, generator=torch.Generator().manual_seed(0))).to(device), truth.to(device)


def label_free_score(evaluator: EvaluationPass) -> float:
    """The mean over the targets, the same on all ranks. The clips are the same for every seed, so that runs compare."""
    job = evaluator.inputs.job
    classes, scores = len(job.classes), []
    source, truth = _source(evaluator)
    targets = sample(job.target, job.target.dataset, CLIPS, seed=0)
    for position in np.unique(targets.dataset):
        clips = targets[targets.dataset == position]
        target = evaluator.whole(clips, features=True)
        first, second = (evaluator.whole(clips, half=half).logits.argmax(1).cpu().numpy() for half in (0, 1))
        reverse = reverse_validation(target.features, target.logits.argmax(1), source, truth, classes)
        scores.append(combined(reverse, split_half_agreement(first, second, classes)))
    return float(np.mean(scores))
