"""Which clips a job is scored on, by its datasets' labels as they are now."""

import numpy as np

from novadist.adaptation.method import method_class
from novadist.adaptation.mixture import least_clips
from novadist.data.clips import UNLABELLED, Clips
from novadist.data.signatures import Signatures
from novadist.errors import NovadistError
from novadist.evaluation.scored_sets import ScoredSet, sets_of_dataset
from novadist.inference.saved import LabelledAudio
from novadist.text import counted, printable
from novadist.training.format_1 import RETIRED, stored_identity
from novadist.training.job import Job, side_of
from novadist.training.start_from import inherited_audio


def labelled_audio(job: Job) -> LabelledAudio:
    """All the audio that the job's model has seen with labels, in this run or in those that it descends from."""

    def signatures(clips: Clips) -> list[Signatures]:
        return [Signatures.of(job.datasets[i], clips.row[clips.dataset == i]) for i in np.unique(clips.dataset)]

    own = LabelledAudio(signatures(job.source), signatures(job.target[job.target.label != UNLABELLED]))
    return own.joined(inherited_audio(start)) if (start := job.config.train.start_folder) else own


def scored_sets(job: Job) -> list[ScoredSet]:
    """The sources' sets, then the targets'. A set may have no clips left to score."""
    trained_on, sets = labelled_audio(job), []
    for position, split in enumerate(job.splits):
        name, side = job.domains[position].name, side_of(job.config, position)
        sets += sets_of_dataset(job.datasets, position, name, side, split, job.classes, trained_on)
    return sets


def small_target_notes(job: Job) -> list[str]:
    if not method_class(job.config.adapt.method).takes_facts or RETIRED in stored_identity(job.folder):
        return []
    positions, counts = np.unique(job.target.dataset, return_counts=True)
    least = least_clips(len(job.source) > 0)
    return [
        printable(
            f"{job.domains[position].name} has {counted(count, 'clip')}, and adapting takes {least}. So the "
            "model is not adapted to it, but for any labels in data.labels."
        )
        for position, count in zip(positions.tolist(), counts.tolist(), strict=True)
        if count < least
    ]


def score_notes(job: Job) -> list[str]:
    """What the scores will leave out, which is known before training."""
    return small_target_notes(job) + [note for scored in scored_sets(job) for note in scored.notes(job.classes)]


def check_target_is_scored(job: Job) -> None:
    """A study needs this, since each of its cells is a score."""
    targets = [scored for scored in scored_sets(job) if scored.side == "target"]
    if not any(scored.headline and len(scored.clips) for scored in targets):
        reason = " ".join(note for scored in targets for note in scored.notes(job.classes))
        unlabelled = f"{job.datasets[-1].path} has none, or data.supervised is set. Without labels use `novadist tune`."
        raise NovadistError(f"A study scores each target on its labels. {reason or unlabelled}")
