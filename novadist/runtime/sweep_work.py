"""One order of a sweep, carried out in this process or, for several workers, under Ray Train."""

import gc
import threading
import traceback
from collections.abc import Callable
from typing import Any

from novadist.errors import NovadistError
from novadist.progress import Listener, Progress
from novadist.runtime.resources import Share
from novadist.runtime.trainer import fit
from novadist.sweeps.orders import Order, perform
from novadist.training.job import Job
from novadist.training.stopping import Stopped, stoppable


def carry_out(
    order: Order, share: Share, stop: threading.Event, listener: Listener, goes_on: Callable[[int, float], bool]
) -> dict[str, Any] | None:
    """The outcome, or None if `stop` interrupted the work. `goes_on` gets the step and the score at each rung."""
    import torch

    from novadist.collectives import Collectives
    from novadist.training.loop import train

    halted = False

    def watch(progress: Progress) -> None:
        nonlocal halted
        listener(progress)
        if progress.score is None or progress.done not in order.checks or halted:
            return
        halted = not goes_on(progress.done, progress.score)
        if halted and order.needs_zero:
            stop.set()  # the workers must end together, after a step
        elif halted:
            raise Stopped("ASHA stopped this trial.")

    def train_job(job: Job) -> None:
        if order.needs_zero:
            fit(job, share, watch, stop)
        else:
            train(job, alone, listener=heeding)

    alone = Collectives(device=torch.device("cuda" if share.gpu and not order.needs_zero else "cpu"))
    try:
        with stoppable(stop, watch) as heeding:
            return {"state": "finished", **perform(order, alone, heeding, train_job)}
    except Stopped:
        return {"state": "stopped"} if halted else None
    except NovadistError as error:
        return {"state": "failed", "error": str(error)}
    except Exception as error:  # whatever goes wrong in one trial, the others go on
        traceback.print_exc()  # under Ray, into the sweep's log
        return {"state": "failed", "error": f"{type(error).__name__}: {error}"}
    finally:
        if not order.config.encoder.freeze or order.task != "train":
            gc.collect()  # the next order needs the memory of this one's encoder
        torch.cuda.empty_cache()
