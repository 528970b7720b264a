"""Running a model that is in training over a whole set of clips, on all ranks and without gradients."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from novadist.adaptation.method import DomainOutput
from novadist.collectives import Collectives
from novadist.data.clips import Clips, Windows
from novadist.encoders.packing import Spans
from novadist.model.head import ModelInput, ModelOutput


def rank_batches(clips: int, batch_size: int, rank: int, ranks: int) -> list[np.ndarray]:
    """The positions in each of this rank's batches, which follow each other as the clips do in their shards.

    All ranks get as many batches, so a last one may be empty.
    """
    starts = range(rank * batch_size, clips + rank * batch_size, batch_size * ranks)
    return [np.arange(min(start, clips), min(start + batch_size, clips)) for start in starts]


def even_batches(frames: np.ndarray, left: np.ndarray, batches: int, rank: int, ranks: int) -> list[np.ndarray]:
    """As `rank_batches`, but clips of these `frames` are cut into at least so many `batches`, of equal duration.

    The cuts do not depend on which positions are `left` to do, so that a resumed pass has the same.
    """
    ends, batches = frames.cumsum(), -(-batches // ranks) * ranks
    cuts = np.searchsorted(ends, ends[-1] * np.arange(1, batches) // batches, side="right")
    parts = [part for part in np.split(left, np.searchsorted(left, cuts)) if len(part)]
    return (parts + [left[:0]] * (-len(parts) % ranks))[rank::ranks]


class ClipOutputs(NamedTuple):
    """Each is the mean over a clip's windows."""

    logits: Tensor
    pooled: Tensor
    features: Tensor
    """(clips, 0) unless asked for."""


def run_silently(work: Iterable[int], total: int) -> None:
    sum(work)


@dataclass(frozen=True)
class EvaluationPass:
    model: nn.Module
    forward: Callable[[ModelInput], ModelOutput]
    """Runs `model`, through its engine if it has one."""
    load: Callable[[Iterable[Clips]], Iterator[ModelInput]]
    windows: Windows
    batch_size: int
    ranks: Collectives
    run: Callable[[Iterable[int], int], None]
    """Does a pass's work, which yields the clips in each batch. It gets their total too."""

    def _size(self, clips: int) -> int:
        return min(self.batch_size, -(-clips // self.ranks.size))

    def parts(self, count: int, of: int) -> list[np.ndarray]:
        """This rank's batches of `count` clips. Their size follows `of`, so that a resumed pass has the same."""
        return rank_batches(count, self._size(of), self.ranks.rank, self.ranks.size)

    @torch.no_grad()
    def batches(
        self, clips: Clips, parts: list[np.ndarray], features: bool = False, half: int | None = None
    ) -> Iterator[ClipOutputs]:
        """The outputs for each of the `parts` of `clips`, or for their first (0) or second (1) half."""
        self.model.eval()
        # A rank with nothing left still runs a clip, and drops the result: ZeRO-3 hangs on unequal numbers of calls.
        batches, ahead = tee(clips[part if len(part) else slice(1)] for part in parts)
        model_inputs = self.load(batch.every_window(self.windows) for batch in ahead)
        for part, batch, model_input in zip(parts, batches, model_inputs, strict=True):
            output = self.forward(model_input if half is None else _half_of(model_input, half))
            per_window = (output.logits, output.pooled, output.features[:, : None if features else 0])
            spans = Spans.of(self.windows.counts(batch.samples).tolist(), output.logits.device)
            yield ClipOutputs(*(spans.means(values)[: len(part)] for values in per_window))

    def domain_output(self, clips: Clips, positions: np.ndarray, parts: Iterable[ClipOutputs]) -> DomainOutput:
        outputs = ClipOutputs(*map(torch.cat, zip(*parts, strict=True)))
        labels, numbers = (
            torch.from_numpy(v).to(self.ranks.device).long() for v in (clips.label[positions], positions)
        )
        return DomainOutput(*outputs, outputs.logits[:, :0], labels, numbers, len(clips))

    def local(self, clips: Clips, features: bool = False, half: int | None = None) -> DomainOutput:
        """The outputs for this rank's part of `clips`."""
        parts, found = self.parts(len(clips), len(clips)), []

        def work() -> Iterator[int]:
            for outputs in self.batches(clips, parts, features, half):
                found.append(outputs)
                yield len(outputs.logits)

        self.run(work(), len(clips))
        return self.domain_output(clips, np.concatenate(parts), found)

    def gathered(self, clips: Clips, features: bool = False, half: int | None = None) -> DomainOutput:
        """The outputs for all of `clips`, in order, on every rank."""
        local = self.local(clips, features, half)
        rows = self.ranks.gather(torch.cat(local[:3], dim=1))[0][self.ranks.gather(local.numbers)[0].argsort()]
        return self.domain_output(clips, np.arange(len(clips)), [_split_like(local, rows)])

    def scattered(self, clips: Clips, sets: list[np.ndarray]) -> ClipOutputs:
        """All ranks divide the `sets` of positions in `clips`. Rank n gets the outputs for set n, with features."""
        ranks, positions = self.ranks, np.concatenate(sets)
        local = self.local(clips[positions], features=True)
        rows = torch.cat(local[:3], dim=1).float().cpu().numpy()
        receivers = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        senders = np.flatnonzero(receivers == ranks.rank) // self._size(len(positions)) % ranks.size
        mine = receivers[local.numbers.cpu().numpy()]
        sent = [rows[mine == rank].tobytes() for rank in range(ranks.size)]
        sizes = np.bincount(senders, minlength=ranks.size) * rows.shape[1] * rows.itemsize
        received = np.frombuffer(b"".join(ranks.exchange(sent, sizes.tolist())), rows.dtype).reshape(-1, rows.shape[1])
        in_order = received[senders.argsort(kind="stable").argsort()]
        return _split_like(local, torch.from_numpy(in_order).to(ranks.device))


def _split_like(local: DomainOutput, rows: Tensor) -> ClipOutputs:
    return ClipOutputs(*rows.split([values.shape[1] for values in local[:3]], dim=1))


def _half_of(whole: ModelInput, half: int) -> ModelInput:
    sizes = [max(1, length // 2) for length in whole.lengths]
    clips = zip(whole.frames.split(list(whole.lengths)), sizes, strict=True)
    return whole._replace(frames=torch.cat([c[-size:] if half else c[:size] for c, size in clips]), lengths=sizes)
