"""Why workers failed, and whether they may start again: yes if they were lost, never if the job is at fault."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from novadist.errors import NovadistError
from novadist.runtime.network import ADVICE
from novadist.storage.paths import AnyPath
from novadist.training.stopping import Stopped

_MEMORY_ADVICE = "If memory is short, raise train.accumulate or zero.stage."


class WorkersLost(Exception):
    """Workers ended through no fault of the job's. `advice` is for when that keeps happening."""

    def __init__(self, message: str, advice: str = "`novadist doctor` checks the cluster.") -> None:
        super().__init__(message)
        self.advice = advice


class PeerLost(Exception):
    """A collective failed, so the trouble lies with another worker or with the network."""


def gist(error: BaseException) -> str:
    """An error in one line. NCCL's first says only where it happened, and the cause follows "Last error"."""
    first, last = (part.strip().partition("\n")[0] for part in str(error).partition("Last error:")[::2])
    return f"{first} {last}".strip() or type(error).__name__


@contextmanager
def classifying_errors(rank: int) -> Iterator[None]:
    """On a worker, turn any error into `PeerLost`, which a restart may mend, or a `NovadistError`, which it won't."""
    from torch.distributed import DistError

    try:
        yield
    except NovadistError:
        raise
    except Exception as error:
        first_line = gist(error)
        # gloo's errors have no type of their own: they are RuntimeErrors that name its source files.
        if isinstance(error, DistError) or (isinstance(error, RuntimeError) and re.search(r"gloo[/\\]", first_line)):
            raise PeerLost(first_line) from error
        raise NovadistError(f"Worker {rank} failed with {type(error).__name__}: {first_line}") from error


def root_cause(failures: dict[int, Exception]) -> NovadistError | WorkersLost:
    """Of each rank's failure. When one worker fails, the others fail too, in their next collective."""
    from ray.exceptions import OutOfMemoryError

    for failure in failures.values():
        if isinstance(failure, NovadistError):
            return (Stopped if isinstance(failure, Stopped) else NovadistError)(failure.args[0])
    for rank, failure in failures.items():
        if isinstance(getattr(failure, "health_check_failure", None), OutOfMemoryError):
            return WorkersLost(f"Worker {rank} ran out of memory.", _MEMORY_ADVICE)
        if not isinstance(failure, PeerLost):
            advice = f"NCCL ends a worker that has waited for cluster.timeout_minutes. {_MEMORY_ADVICE}"
            return WorkersLost(f"Worker {rank} was killed, or its node was lost.", advice)
    cause = next(iter(failures.values())).args[0]
    return WorkersLost(
        "A worker was killed, or the workers could not reach each other.", f"The error: {cause}\n{ADVICE}"
    )


class RestartCounter:
    """Counts the restarts since the last new checkpoint. Ray's `max_failures` would count those of the whole run."""

    def __init__(self, run_folder: AnyPath, limit: int) -> None:
        self._run_folder, self._limit = run_folder, limit
        self._count, self._checkpoint = 0, self._newest_checkpoint()

    def _newest_checkpoint(self) -> int:
        from novadist.training.checkpoints import checkpoint_steps

        return max(checkpoint_steps(self._run_folder), default=0)

    def add(self, cause: WorkersLost) -> str:
        """Count one more restart, and return the notice for it. Raises if none is left."""
        if (newest := self._newest_checkpoint()) != self._checkpoint:
            self._count, self._checkpoint = 0, newest
        self._count += 1
        if self._count > self._limit:
            raise NovadistError(
                f"{cause} No restart is left (cluster.restarts={self._limit}). {cause.advice} "
                "The same command continues from the last checkpoint."
            )
        return f"{cause} Starting the workers again."


class NodesChanged(Exception):
    """A restart is due, but on other nodes than before. It carries the count from Ray's controller to the driver."""

    def __init__(self, restarts: RestartCounter) -> None:
        super().__init__(restarts)
        self.restarts = restarts
