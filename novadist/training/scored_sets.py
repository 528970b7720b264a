"""Which clips a run is scored on, and what each score may be called. It reads the datasets' labels as they are now."""

from typing import NamedTuple

import numpy as np

from novadist.adaptation.method import method_class
from novadist.adaptation.mixture import least_clips
from novadist.data.clips import UNLABELLED, Clips
from novadist.data.signatures import Signatures
from novadist.errors import NovadistError
from novadist.evaluation.heldout import heldout_name
from novadist.evaluation.leakage import Scorable, scorable
from novadist.inference.saved import LabelledAudio
from novadist.text import counted, printable
from novadist.training.format_1 import RETIRED, stored_identity
from novadist.training.job import Job
from novadist.training.start_from import inherited_audio


class ScoredSet(NamedTuple):
    position: int
    name: str
    """The dataset's."""
    side: str
    """`source` or `target`."""
    part: str
    """Which of the dataset's clips these are, in words. Empty for all."""
    headline: bool
    """Whether this is the score that stands for a target, in the head of a report and in sweeps and studies."""
    found: Scorable

    @property
    def clips(self) -> Clips:
        return self.found.clips

    @property
    def role(self) -> str:
        return f"{self.side}, {self.part}" if self.part else self.side

    @property
    def title(self) -> str:
        return f"{self.name} ({self.role})"

    def notes(self, classes: list[str]) -> list[str]:
        # A source's other classes are those that data.classes chose to leave out.
        about_classes = self.found.class_notes(self.title, classes) if self.side == "target" else []
        return [printable(note) for note in self.found.leakage_notes(self.title) + about_classes]


def labelled_audio(job: Job) -> LabelledAudio:
    """All that the job's model has seen with labels, in this run or in those that it descends from."""

    def marks(clips: Clips) -> list[Signatures]:
        return [Signatures.of(job.datasets[i], clips.row[clips.dataset == i]) for i in np.unique(clips.dataset)]

    own = LabelledAudio(marks(job.source), marks(job.target[job.target.label != UNLABELLED]))
    return own.joined(inherited_audio(start)) if (start := job.config.train.start_folder) else own


def scored_sets(job: Job) -> list[ScoredSet]:
    """The sources' sets, then the targets'. One may have no clips left to score."""
    known, sets = labelled_audio(job), []
    for position, (dataset, used) in enumerate(zip(job.datasets, job.splits, strict=True)):
        name, side = job.domains[position].name, "source" if position < len(job.config.data.source) else "target"
        tested = False
        if used == "train":
            heldout = scorable(job.datasets, position, "heldout", job.classes, known)
            part = heldout_name(dataset, heldout.clips.row if len(heldout.clips) else heldout.seen, heldout.seen)
            tested = side == "target" and dataset.own_split and len(heldout.clips) > 0
        if side == "target":
            adapted = scorable(job.datasets, position, used, job.classes, known)
            sets.append(ScoredSet(position, name, side, f"{used} split" * (used != "all"), not tested, adapted))
        if used == "train":
            sets.append(ScoredSet(position, name, side, part, tested, heldout))
    return sets


def small_target_notes(job: Job) -> list[str]:
    positions, counts = np.unique(job.target.dataset, return_counts=True)
    if not method_class(job.config.adapt.method).takes_facts or RETIRED in stored_identity(job.folder):
        return []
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
    """For a study, whose every cell is a score."""
    targets = [scored for scored in scored_sets(job) if scored.side == "target"]
    if not any(scored.headline and len(scored.clips) for scored in targets):
        reason = " ".join(note for scored in targets for note in scored.notes(job.classes))
        unlabelled = f"{job.datasets[-1].path} has none, or data.supervised is set. Without labels use `novadist tune`."
        raise NovadistError(f"A study scores each target on its labels. {reason or unlabelled}")
