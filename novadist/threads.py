"""The thread pools of PyTorch and NumPy, on a machine that other programs use too.

Between two operations OpenMP's threads, which MKL and oneDNN share, spin for milliseconds. That is the fastest way to
wait on a quiet machine. On a busy one they spin while the thread that they wait for has no core.
"""

import ctypes
import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from novadist.environment import in_background, usable_cores

SAMPLE_SECONDS = 0.2
# The machine is busy if our threads, all together, queue for a core for this fraction of the time.
# On two quiet cores they reach 0.3, since the reader's thread needs its turns too.
BUSY_FRACTION = 0.5
BUSY_SECONDS = 5.0
Item = TypeVar("Item")
Result = TypeVar("Result")


def _queued_seconds() -> dict[str, float]:
    """How long each thread has been ready to run with no core to run on. Only Linux tells."""
    found = {}
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError, IndexError):  # the thread has just ended
            found[file.parent.name] = int(file.read_bytes().split()[1]) / 1e9
    return found


class Contention:
    """Whether the machine is busy. One instance serves the process, so that many short calls count as a long one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sampled = self._busy_until = -math.inf
        self._queued: dict[str, float] = {}
        self._cpu, self._crowded = 0.0, False

    def __call__(self) -> bool:
        with self._lock:
            now = time.monotonic()
            if now >= max(self._busy_until, self._sampled + SAMPLE_SECONDS):
                queued, cpu = _queued_seconds(), time.process_time()
                waited = sum(seconds - self._queued.get(thread, 0.0) for thread, seconds in queued.items())
                # Threads that sleep also queue, to wake. So they are let spin again before the next verdict.
                slept = self._sampled < self._busy_until and now < self._busy_until + 2 * SAMPLE_SECONDS
                if not slept:
                    crowded = waited > BUSY_FRACTION * min(now - self._sampled, cpu - self._cpu)
                    if crowded and self._crowded:  # once may be a burst of our own threads
                        self._busy_until = now + BUSY_SECONDS
                    self._crowded = crowded
                self._sampled, self._queued, self._cpu = now, queued, cpu
            return now < self._busy_until


is_busy = Contention()


@contextmanager
def without_spinning() -> Iterator[None]:
    """GNU OpenMP all but stops spinning while it has more threads than cores, so this keeps a team of idle ones.

    OMP_WAIT_POLICY would be read only once, when PyTorch is imported, and would slow a quiet machine for good.
    """
    openmp = ctypes.CDLL(torch._C.__file__)  # symbols are looked up in the libraries that it links, too
    with ThreadPoolExecutor(1, "novadist-idle") as owner:  # a team ends with the thread that started it
        if hasattr(openmp, "GOMP_parallel"):
            owner.submit(openmp.GOMP_parallel, openmp.omp_get_thread_num, None, (os.cpu_count() or 1) + 1, 0).result()
        yield


def _stop_spinning_while_busy(ended: threading.Event) -> None:
    while not ended.is_set():
        if is_busy():
            with without_spinning():
                while not ended.wait(SAMPLE_SECONDS) and is_busy():
                    pass
        ended.wait(SAMPLE_SECONDS)


@functools.cache
def _openblas(with_scipy: bool) -> ThreadpoolController:
    """The copies in NumPy's and SciPy's wheels, and not PyTorch's own BLAS. SciPy loads its copy late."""
    return ThreadpoolController().select(prefix="libscipy_openblas")


class _Shared:
    """What holds for the whole process, from the first of several overlapping blocks to the last."""

    def __init__(self) -> None:
        self._lock, self._blocks, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._blocks:
                # NumPy's products here are small, and after each its pool would spin beside PyTorch's.
                self._undo.enter_context(_openblas("scipy.linalg" in sys.modules).limit(limits=1))
                if torch.get_num_threads() > 1:
                    self._undo.enter_context(in_background(_stop_spinning_while_busy, "novadist-watcher"))
            self._blocks += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._undo.close()


_shared = _Shared()


@contextmanager
def sharing_cores(threads: int | None = None) -> Iterator[None]:
    """Compute on `threads` threads that give way on a busy machine. After the block all is as it was.

    The default is as many as PyTorch has, within the CPU quota. The number never follows the load, since the
    rounding of sums follows the number.
    """
    before = torch.get_num_threads()
    with ExitStack() as stack:
        if (threads := threads or min(before, usable_cores())) != before:
            torch.set_num_threads(threads)
            stack.callback(torch.set_num_threads, before)
        with _shared:
            yield


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item], teams: int) -> list[Result]:
    """Each item's result, from `teams` that divide PyTorch's threads and, unlike those, never wait for each other."""
    threads = torch.get_num_threads()

    def join() -> None:
        torch.get_num_threads()  # a thread's first use of PyTorch would undo its setting
        torch.set_num_threads(threads // teams)

    try:
        with ThreadPoolExecutor(teams, "novadist-team", join) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)  # the latest setting is also that of new threads
