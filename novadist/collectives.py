"""Collective operations among the workers of one run."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Collectives:
    """This worker's rank and device. The default is a run of one, which needs no process group."""

    rank: int = 0
    size: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)

    @property
    def is_main(self) -> bool:
        """Whether this is the one worker that writes the run's files."""
        return self.rank == 0

    def sum(self, value: Tensor) -> Tensor:
        """All-reduce: the sum of every rank's `value`, the same on all ranks, with no gradient."""
        if self.size == 1:
            return value.detach()
        total = value.detach().to(self.device, copy=True).contiguous()
        dist.all_reduce(total)
        return total.to(value.device)

    def gather(self, rows: Tensor) -> tuple[Tensor, slice]:
        """All-gather: every rank's rows in rank order, with no gradient, and where this rank's lie among them."""
        if self.size == 1:
            return rows.detach(), slice(0, len(rows))
        sizes = self.each(len(rows))
        # Ranks may have different numbers of rows, and gloo gathers only tensors of one size.
        padded = rows.new_zeros(max(sizes), *rows.shape[1:], device=self.device)
        padded[: len(rows)] = rows.detach()
        parts = [torch.empty_like(padded) for _ in sizes]
        dist.all_gather(parts, padded)
        everyone = torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])
        start = sum(sizes[: self.rank])
        return everyone.to(rows.device), slice(start, start + len(rows))

    def each(self, number: int) -> list[int]:
        """Every rank's `number`."""
        numbers = torch.zeros(self.size, dtype=torch.long)
        numbers[self.rank] = number
        return self.sum(numbers).tolist()

    def broadcast(self, value: Tensor) -> Tensor:
        """Overwrite `value` with the leading rank's, and return it."""
        if self.size > 1:
            shared = value.detach().to(self.device).contiguous()
            dist.broadcast(shared, 0)
            value.detach().copy_(shared)
        return value

    def exchange(self, sent: list[bytes], sizes: list[int]) -> list[memoryview]:
        """All-to-all: `sent` has the bytes for each rank, and the result those from each, whose `sizes` are known."""
        outgoing = torch.from_numpy(np.frombuffer(bytearray().join(sent), np.uint8)).to(self.device)
        incoming = outgoing.new_empty(sum(sizes))
        dist.all_to_all_single(incoming, outgoing, sizes, list(map(len, sent)))
        return [part.numpy().data for part in incoming.cpu().split(sizes)]

    def wait(self) -> None:
        """A barrier: return once every rank has got here."""
        self.sum(torch.zeros(1)).item()
