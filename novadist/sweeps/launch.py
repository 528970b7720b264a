"""From a sweep or a study to its finished trials."""

import sys
from functools import partial

from novadist.progress import Progress
from novadist.runtime.cluster import cluster_nodes, connected
from novadist.runtime.launch import shown_on
from novadist.runtime.logs import output_to
from novadist.runtime.preflight import check_nodes, check_submission
from novadist.runtime.resources import Node, Share, cluster_address, share_out, this_machine
from novadist.sweeps.dispatch import Dispatcher, is_complete
from novadist.sweeps.experiment import Experiment
from novadist.sweeps.tasks import Task
from novadist.sweeps.trial import Trial
from novadist.sweeps.trial_store import read_trials
from novadist.sweeps.worker import carry_out
from novadist.threads import sharing_cores
from novadist.training.stopping import Stopped, StopRequest, signals_setting


def divide(experiment: Experiment, nodes: list[Node], place: str) -> tuple[Share, int]:
    """Each worker's share, and the room for workers. Many narrow trials get more done than few wide ones."""
    cluster = experiment.base.cluster
    widest = max(job.config.cluster.workers for job in experiment.probes)
    gpu = share_out(cluster.model_copy(update={"workers": widest}), nodes, place).gpu
    wanted = widest * min(experiment.count, experiment.parallel or experiment.count)
    room = min(wanted, Share(cluster.cores or 1, gpu).workers_on(nodes))
    return share_out(cluster.model_copy(update={"workers": room}), nodes, place), room


def check_experiment(experiment: Experiment) -> None:
    """Refuse what cannot work, before anything starts or is written."""
    check_submission(experiment.base)
    experiment.identity()
    if cluster_address(experiment.base.cluster) is None:
        divide(experiment, [this_machine()], "this machine")


def _in_process(experiment: Experiment, stop: StopRequest) -> Dispatcher:
    from novadist.sweeps.asha import Scheduler

    def goes_on(order: Task, step: int, score: float) -> bool:
        dispatcher.checked(order, step, score)
        return scheduler.goes_on(order.number, order.checks[step], score)

    def hear(progress: Progress) -> None:
        dispatcher.show(f"{progress.stage} {progress.done}/{progress.total}")

    share = share_out(experiment.base.cluster, [this_machine()], "this machine")
    with sharing_cores(experiment.base.cluster.cores), shown_on(sys.stderr, repeats=False) as listener:
        dispatcher = Dispatcher(experiment, 1, listener)
        scheduler = Scheduler(experiment.halving, dispatcher.trials)
        while not stop.is_set() and (order := dispatcher.next_order()):
            if outcome := carry_out(order, share, stop, hear, partial(goes_on, order)):
                dispatcher.ended(order, outcome)
    return dispatcher


def _under_ray(experiment: Experiment, stop: StopRequest) -> Dispatcher:
    log, address = experiment.folder / "logs" / f"{experiment.kind}.log", cluster_address(experiment.base.cluster)
    with output_to(log) as terminal, shown_on(terminal, repeats=False) as listener, connected(address):
        from novadist.sweeps.tuner import run_on_tune

        check_nodes(experiment.folder, experiment.probes)
        share, room = divide(experiment, cluster_nodes(), "the cluster")
        dispatcher = Dispatcher(experiment, room, listener)
        run_on_tune(dispatcher, share, stop)
    return dispatcher


def run_trials(experiment: Experiment, stop: StopRequest) -> list[Trial]:
    """Run or continue an experiment whose folder is claimed. Raises `Stopped` once `stop` is set."""
    trials = read_trials(experiment.folder)
    if is_complete(experiment, trials):
        return trials
    with signals_setting(stop):
        dispatcher = (_in_process if experiment.base.cluster.launcher == "inprocess" else _under_ray)(experiment, stop)
    done = {trial.number for trial in dispatcher.trials if trial.is_over}
    if dispatcher.error:
        raise dispatcher.error
    if stop.is_set():
        raise Stopped(f"Stopped with {len(done)} of {experiment.count} trials done.")
    dispatcher.drop_checkpoints(done)
    return dispatcher.trials
