"""Dividing a job's passes without gradients among the ranks, in batches and in groups."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from novadist.adaptation.method import DomainOutput, Group
from novadist.adaptation.mixture import Mixture
from novadist.data.clips import Clips
from novadist.evaluation.evaluation_pass import ClipOutputs, EvaluationPass, even_batches
from novadist.model.head import ModelInput, ModelOutput
from novadist.training.initialisation import Initialisation
from novadist.training.inputs import HEAD_BATCH_FRAMES, Inputs
from novadist.training.learner import Learner
from novadist.training.phases import Phases, Rows

# A pass over more clips is cut into batches by their frames.
LARGE_PASS = 8192


class Evaluator:
    """The evaluation pass over a job's clips, as adaptation methods and validation use it."""

    def __init__(
        self,
        inputs: Inputs,
        learner: Learner,
        forward: Callable[[ModelInput], ModelOutput],
        phases: Phases,
        initialisation: Initialisation | None = None,
    ) -> None:
        self.inputs, self.phases, self.initialisation = inputs, phases, initialisation
        size, run = inputs.evaluation_batch_size, partial(phases.run, "scoring")
        self.outputs = EvaluationPass(learner, forward, inputs.stream, inputs.windows, size, inputs.ranks, run)

    def _frames(self, samples: np.ndarray) -> np.ndarray:
        return self.inputs.frame_counts(samples) * self.inputs.windows.counts(samples)

    def _batch_count(self, frames: np.ndarray, of: int) -> int:
        """For clips of these `frames`, in a pass over `of` clips. Where only the head runs, short clips take fewer."""
        count = -(-len(frames) // self.outputs.batch_size)
        by_frames = -(-int(frames.sum()) // HEAD_BATCH_FRAMES)
        return min(count, by_frames) if self.inputs.only_head_runs and of > LARGE_PASS else count

    def parts(self, clips: Clips, left: np.ndarray) -> list[np.ndarray]:
        """This rank's batches of the positions in `clips` that are `left`."""
        if not (self.inputs.only_head_runs and len(clips) > LARGE_PASS):
            return [left[part] for part in self.outputs.parts(len(left), len(clips))]
        # Each rank has few such batches, so one of long clips would keep all the others waiting.
        frames, ranks = self._frames(clips.samples), self.inputs.ranks
        return even_batches(frames, left, self._batch_count(frames, len(clips)), ranks.rank, ranks.size)

    def source(self) -> DomainOutput:
        return self.outputs.local(self.inputs.job.source)

    def map_groups(self, groups: list[Group], function: Callable[[Group, DomainOutput], Tensor], width: int) -> Tensor:
        target, ranks, outputs = self.inputs.job.target, self.inputs.ranks, self.outputs

        def solve(group: Group, found: list[ClipOutputs]) -> Iterator[Rows]:
            numbers = np.concatenate(group)
            if not found:
                parts = np.array_split(numbers, self._batch_count(self._frames(target.samples[numbers]), len(target)))
                for batch in outputs.batches(target, parts, features=True):
                    found.append(batch)
                    yield numbers[:0], torch.zeros(0, width)  # a chance to stop
            yield group.clips, function(group, outputs.domain_output(target, numbers, found))

        def work(left: np.ndarray) -> Iterator[Rows]:
            is_left = np.bincount(left, minlength=len(target))
            unsolved, found = [group for group in groups if is_left[group.clips[0]]], []
            if 0 < len(unsolved) < ranks.size and not self.inputs.only_head_runs:  # ranks with no group help to encode
                found = [outputs.scattered(target, [np.concatenate(group) for group in unsolved])]
            return chain.from_iterable(solve(group, [*found]) for group in unsolved[ranks.rank :: ranks.size])

        return ranks.broadcast(self.phases.collect("adapting", "labels", len(target), [width], work)[0])

    def mixture(self, corpus: int, features: Tensor) -> Mixture:
        assert self.initialisation is not None
        return self.initialisation.mixture(corpus, features)
