"""The label-free score of the network in training."""

import numpy as np

from novadist.data.plan import sample
from novadist.evaluation.label_free import combined, reverse_validation, steadiness
from novadist.training.survey import Survey

CLIPS = 1024


def label_free_score(survey: Survey) -> float:
    """The mean over the targets, the same on all ranks. The clips are the same for every seed, so that runs compare."""
    job = survey.inputs.job
    classes, scores = len(job.classes), []
    source = survey.whole(sample(job.source, job.source.label, max(1, CLIPS // classes), seed=0), features=True)
    targets = sample(job.target, job.target.dataset, CLIPS, seed=0)
    for position in np.unique(targets.dataset):
        clips = targets[targets.dataset == position]
        target = survey.whole(clips, features=True)
        first, second = (survey.whole(clips, half=half).logits.argmax(1).cpu().numpy() for half in (0, 1))
        reverse = reverse_validation(target.features, target.logits.argmax(1), source.features, source.labels, classes)
        scores.append(combined(reverse, steadiness(first, second, classes)))
    return float(np.mean(scores))
