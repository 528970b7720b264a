"""The long phases outside the training steps. The ranks divide each, show its progress, and can stop and resume it."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat, starmap
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from novadist.collectives import Collectives
from novadist.progress import Listener, Progress, ignore
from novadist.training.stopping import Stopped, stop_requested

# The ranks work this long between two votes. One rank alone waits for nobody, and so reports sooner.
ROUND_SECONDS, SINGLE_ROUND_SECONDS = 2.0, 0.2
# A phase that ends this soon shows no bar, and is not stopped.
QUIET_SECONDS = 1.0

Rows = tuple[np.ndarray, Tensor]
"""Some clips' positions, and a row of results (clips, width) for each."""


class PartialResults(Protocol):
    """Where the leading rank keeps what a phase has done so far."""

    def load_partial(self, name: str) -> Rows | None: ...

    def save_partial(self, name: str, rows: Rows) -> None: ...

    def is_due(self) -> bool: ...


@dataclass(frozen=True)
class Phases:
    """Every rank makes the same calls."""

    ranks: Collectives
    listener: Listener = ignore
    store: PartialResults | None = None
    lockstep: bool = False
    """Whether each piece of work has collectives of its own, so that all ranks must vote between the same two."""

    def _rounds(self, stage: str, work: Iterable[int], done: int, total: int, at_once: bool = False) -> Iterator[bool]:
        """Do the `work`, which yields how much each piece has done. Yields at a save, and True at a stop."""
        pieces, started, busy = iter(work), time.monotonic(), True
        seconds = 0.0 if self.lockstep else ROUND_SECONDS if self.ranks.size > 1 else SINGLE_ROUND_SECONDS
        for is_first in chain([True], repeat(False)):
            count, deadline = 0, time.monotonic() + seconds
            while busy and not (at_once and is_first):
                piece = next(pieces, None)
                busy, count = piece is not None, count + (piece or 0)
                if time.monotonic() >= deadline:
                    break
            # Clocks differ and a request may reach only one rank, so the ranks vote.
            due = bool(self.store and self.store.is_due())
            votes = torch.tensor(
                [count, busy, at_once or time.monotonic() - started >= QUIET_SECONDS, stop_requested(), due]
            )
            count, any_busy, is_long, stop, save = self.ranks.sum(votes).tolist()
            done += count
            if is_long:
                self.listener(Progress(stage, done, total))
            if not any_busy:
                return
            if is_long and (stop or save):
                yield bool(stop)

    def run(self, stage: str, work: Iterable[int], total: int, kept: str = "", at_once: bool = False) -> None:
        """For work that keeps its own results, or is short enough to repeat. `kept` tells a user who stops it.

        `at_once`, it shows its bar and can be stopped before it has done anything.
        """
        for stop in self._rounds(stage, work, 0, total, at_once):
            if stop:
                raise Stopped(f"Stopped. {kept}".strip())

    def _send_to_main(self, tables: list[Tensor], held: np.ndarray) -> None:
        """Move the rows that are `held` to the leading rank. An all-gather would copy them to every rank."""
        ranks, arrays = self.ranks, [table.numpy() for table in tables]
        if ranks.size == 1:
            return
        positions = np.flatnonzero(held[: 0 if ranks.is_main else None])
        sent = b"".join([positions.tobytes(), *(array[positions].tobytes() for array in arrays)])
        held[positions], counts = False, ranks.each(len(positions))
        row_bytes = positions.itemsize + sum(array.shape[1] * array.itemsize for array in arrays)
        sizes = [count * row_bytes if ranks.is_main else 0 for count in counts]
        for count, content in zip(counts, ranks.exchange([sent, *[b""] * (ranks.size - 1)], sizes), strict=True):
            if content:
                places = np.frombuffer(content, positions.dtype, count)
                held[places], offset = True, places.nbytes
                for array in arrays:
                    rows = np.frombuffer(content, array.dtype, count * array.shape[1], offset)
                    array[places], offset = rows.reshape(count, -1), offset + rows.nbytes

    def collect(
        self, stage: str, name: str, count: int, widths: list[int], work: Callable[[np.ndarray], Iterable[Rows]]
    ) -> list[Tensor]:
        """`count` rows on the host, cut into tables of these `widths`. Only the leading rank's are complete.

        `work` gets the positions left to do, and yields this rank's. What has been done is saved under `name` with
        the run's checkpoints' frequency, and at a stop.
        """
        store, saved = self.store, self.store and self.store.load_partial(name)
        # Made at once: many small results, kept between each batch's large tensors, would fragment the heap.
        tables, held = [torch.empty(count, width) for width in widths], np.zeros(count, dtype=bool)

        def keep(positions: np.ndarray, rows: Tensor) -> int:
            for table, columns in zip(tables, rows.cpu().float().split(widths, dim=1), strict=True):
                table[positions] = columns
            held[positions] = True
            return len(positions)

        if saved:
            keep(*saved)
        earlier = self.ranks.gather(torch.from_numpy(np.flatnonzero(held)))[0].numpy()
        pieces = starmap(keep, work(np.delete(np.arange(count), earlier)))
        for stop in self._rounds(stage, pieces, len(earlier), count):
            if store:
                self._send_to_main(tables, held)
                done = np.flatnonzero(held)
                store.save_partial(name, (done, torch.cat([table[done] for table in tables], dim=1)))
            if stop:
                raise Stopped(f"Stopped while {stage}. What is done so far is kept.")
        self._send_to_main(tables, held)
        return tables
