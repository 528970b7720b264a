"""Every launcher trains through `train_here`, so that a setting means the same in each."""

from novadist.collectives import Collectives
from novadist.progress import Listener, ignore
from novadist.training import trainer
from novadist.training.engines import select_engine
from novadist.training.job import Job


def train_here(job: Job, ranks: Collectives, listener: Listener = ignore) -> None:
    """Do this worker's part of `job` in the calling process."""
    with select_engine(job.config.zero, ranks) as make_engine:
        trainer.train(job, ranks, make_engine, listener)
