"""One order of a sweep, carried out in this process or, for several workers, under Ray Train."""

import gc
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from novadist.errors import NovadistError
from novadist.progress import Listener, Progress
from novadist.runtime.logs import say
from novadist.runtime.resources import Share
from novadist.runtime.trainer import fit
from novadist.storage.disk_errors import explaining_disk_errors
from novadist.sweeps.tasks import Task, perform
from novadist.training.job import Job
from novadist.training.stopping import Stopped, stoppable


def carry_out(
    order: Task, share: Share, stop: threading.Event, listener: Listener, goes_on: Callable[[int, float], bool]
) -> dict[str, Any] | None:
    """The outcome, or None if `stop` interrupted the work. `goes_on` gets the step and the score at each rung."""
    import torch

    from novadist.collectives import Collectives
    from novadist.runtime.engines import train_here

    halted = False

    def watch(progress: Progress) -> None:
        nonlocal halted
        listener(progress)
        if progress.score is None or progress.done not in order.checks or halted:
            return
        halted = not goes_on(progress.done, progress.score)
        if halted and order.is_distributed:
            stop.set()  # the workers must end together, after a step
        elif halted:
            raise Stopped("ASHA stopped this trial.")

    def train_job(job: Job) -> None:
        if order.is_distributed:
            fit(job, share, watch, stop)
        else:
            train_here(job, alone, heeding)

    alone = Collectives(device=torch.device("cuda" if share.gpu and not order.is_distributed else "cpu"))
    try:
        with explaining_disk_errors(), stoppable(stop, watch) as heeding:
            return {"state": "finished", **perform(order, alone, heeding, train_job)}
    except Stopped:
        return {"state": "stopped"} if halted else None
    except NovadistError as error:
        return {"state": "failed", "error": str(error)}
    except Exception as error:  # whatever goes wrong in one trial, the others go on
        say(traceback.format_exc(), sys.stderr)  # under Ray, into the sweep's log
        return {"state": "failed", "error": f"{type(error).__name__}: {error}"}
    finally:
        if not order.config.encoder.freeze or order.task != "train":
            gc.collect()  # the next order needs the memory of this one's encoder
        torch.cuda.empty_cache()
