"""More ranks than this machine has memory for. Rank 0 is a process of its own, and the others are threads of a second.

All do their real work, and get the real result of each collective, through a socket in place of gloo.
"""

import multiprocessing
import os
import pickle
import socket
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from novadist.collectives import Collectives

# From every rank's value to every rank's result.
OPERATIONS: dict[str, Callable[[list[Any]], list[Any]]] = {
    "sum": lambda values: [sum(values[1:], values[0])] * len(values),
    "gather": lambda values: [(np.concatenate(values), np.cumsum([0, *map(len, values)]))] * len(values),
    "broadcast": lambda values: [None, *[values[0]] * (len(values) - 1)],
    "exchange": lambda values: list(zip(*values, strict=True)),
}


@dataclass(frozen=True)
class Simulated(Collectives):
    call: Callable[[str, Any], Any] = lambda operation, value: None

    def sum(self, value: Tensor) -> Tensor:
        return torch.tensor(self.call("sum", value.detach().numpy()))

    def gather(self, rows: Tensor) -> tuple[Tensor, slice]:
        everyone, starts = self.call("gather", rows.detach().numpy())
        return torch.from_numpy(everyone), slice(starts[self.rank], starts[self.rank + 1])

    def broadcast(self, value: Tensor) -> Tensor:
        found = self.call("broadcast", value.detach().numpy())
        return value if self.is_main else value.copy_(torch.from_numpy(found))

    def exchange(self, sent: list[bytes], sizes: list[int]) -> list[memoryview]:
        return list(map(memoryview, self.call("exchange", [np.frombuffer(part, np.uint8) for part in sent])))


def _send(link: socket.socket, value: Any) -> None:
    """Arrays go as they lie in memory and are read into one tensor, as gloo's are. Pickling would copy them twice."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=arrays.append)
    header = pickle.dumps((pickled, [array.raw().nbytes for array in arrays]))
    for part in (len(header).to_bytes(8), header, *(array.raw() for array in arrays)):
        link.sendall(part)


def _receive(link: socket.socket) -> Any:
    def read(size: int) -> np.ndarray:
        buffer = torch.empty(size, dtype=torch.uint8).numpy()
        if size and link.recv_into(buffer.data, size, socket.MSG_WAITALL) < size:
            raise EOFError
        return buffer

    pickled, sizes = pickle.loads(read(int.from_bytes(read(8))).data)
    arrays = np.split(read(sum(sizes)), np.cumsum(sizes[:-1], dtype=int))
    return pickle.loads(pickled, buffers=[array.data for array in arrays])


def _other_ranks(link: socket.socket, size: int, function: Callable[..., Any], arguments: bytes) -> None:
    """One runs at a time, from a collective to the next, so that they need little more memory than one."""
    values: list[Any] = [None] * size
    results: list[Any] = []
    turn = threading.Lock()

    def combine() -> None:
        operation, values[0] = _receive(link)
        results[:] = OPERATIONS[operation](values)
        _send(link, results[0])

    barrier = threading.Barrier(size - 1, combine)

    def run(rank: int) -> None:
        def call(operation: str, value: Any) -> Any:
            values[rank] = value
            turn.release()
            barrier.wait()
            turn.acquire()
            return results[rank]

        try:
            with turn:
                function(Simulated(rank, size, call=call), *pickle.loads(arguments))
        except Exception:
            traceback.print_exc()
            os._exit(1)  # the others would wait for ever

    threads = [threading.Thread(target=run, args=(rank,)) for rank in range(1, size)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _first_rank(
    link: socket.socket, size: int, function: Callable[..., Any], arguments: bytes, result: Connection
) -> None:
    def call(operation: str, value: Any) -> Any:
        _send(link, (operation, value))
        return _receive(link)

    result.send(function(Simulated(0, size, call=call), *pickle.loads(arguments)))


def on_simulated_ranks(size: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """What `function(collectives, *arguments)` returns on rank 0."""
    context, work = multiprocessing.get_context("forkserver"), (size, function, pickle.dumps(arguments))
    (first, others), (result, sent) = socket.socketpair(), context.Pipe()
    processes = [
        context.Process(target=_first_rank, args=(first, *work, sent)),
        context.Process(target=_other_ranks, args=(others, *work)),
    ]
    for process in processes:
        process.start()
    for end in (first, others, sent):
        end.close()  # so that a process that fails ends the wait
    found = result.recv()
    for process in processes:
        process.join()
    return found
