"""The audio whose labels a run has seen."""

import numpy as np

from novadist.data.clips import UNLABELLED, Clips
from novadist.data.signatures import Signatures
from novadist.inference.saved import LabelledAudio
from novadist.training.job import Job
from novadist.training.start_from import inherited_audio


def labelled_audio(job: Job) -> LabelledAudio:
    """All the audio that the job's model has seen with labels, in this run or in those that it descends from."""

    def signatures(clips: Clips) -> list[Signatures]:
        return [Signatures.of(job.datasets[i], clips.row[clips.dataset == i]) for i in np.unique(clips.dataset)]

    own = LabelledAudio(signatures(job.source), signatures(job.target[job.target.label != UNLABELLED]))
    return own.joined(inherited_audio(start)) if (start := job.config.train.start_folder) else own
