"""The audio whose labels a run has seen."""

import numpy as np

from novadist.data.clips import UNLABELLED
from novadist.data.signatures import Signatures
from novadist.inference.saved import LabelledAudio
from novadist.training.job import Job
from novadist.training.start_from import inherited_audio


def labelled_audio(job: Job, with_answers: bool = False) -> LabelledAudio:
    """All the audio that the job's model has seen with labels, in this run or in those that it descends from.

    Only a new model is saved `with_answers`. Adding them to an old one would change the runs that start from it.
    """
    source, target = job.source, job.target
    own = LabelledAudio([], [])
    for position in np.unique(source.dataset):
        own.source.append(Signatures.of(job.datasets[position], source.row[source.dataset == position]))
    answered = np.union1d(np.flatnonzero(target.label != UNLABELLED), job.none_of_these)
    for position in np.unique(target.dataset[answered]):
        numbers = answered[target.dataset[answered] == position]
        answers = [job.other_answers.get(n) or job.classes[target.label[n]] for n in numbers] if with_answers else []
        own.given.append(Signatures.of(job.datasets[position], target.row[numbers], answers))
    return own.joined(inherited_audio(start)) if (start := job.config.train.start_folder) else own
