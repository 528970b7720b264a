"""What each of Ray Train's workers runs."""

import re
import threading
from contextlib import ExitStack
from typing import Any

from novadist.errors import NovadistError
from novadist.progress import Listener, ignore
from novadist.runtime.environment import restore_home
from novadist.runtime.logs import notices_to
from novadist.runtime.mailbox import posting
from novadist.runtime.resources import Share
from novadist.storage.disk_errors import explaining_disk_errors
from novadist.training.job import Job
from novadist.training.stopping import stoppable


class PeerLost(Exception):
    """A collective failed, so the trouble lies with another worker or with the network."""


@explaining_disk_errors()
def _train(job: Job, share: Share, mailbox: Any) -> None:
    import ray.train.torch

    from novadist.collectives import Collectives
    from novadist.runtime.engines import train_here
    from novadist.threads import sharing_cores

    context = ray.train.get_context()
    ranks = Collectives(context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device())
    with sharing_cores(share.cores), ExitStack() as stack:
        listener: Listener = ignore
        if ranks.leads:
            stop = threading.Event()
            send = stack.enter_context(posting(mailbox, stop))
            stack.enter_context(notices_to(send))
            listener = stack.enter_context(stoppable(stop, send))
        train_here(job, ranks, listener)


def work(job: Job, share: Share, mailbox: Any) -> None:
    """Raises `PeerLost`, which a restart may mend, or a `NovadistError`, which it would only repeat."""
    restore_home()
    from torch.distributed import DistError, get_rank

    try:
        _train(job, share, mailbox)
    except NovadistError:
        raise
    except Exception as error:
        first_line = (str(error).strip().splitlines() or [""])[0]
        # gloo raises plain RuntimeErrors, which name its source files.
        if isinstance(error, DistError) or (isinstance(error, RuntimeError) and re.search(r"gloo[/\\]", first_line)):
            raise PeerLost(first_line) from error
        raise NovadistError(f"Worker {get_rank()} failed with {type(error).__name__}: {first_line}") from error
