"""From a sweep or a study to its finished trials, in this process or on Ray."""

import sys
from functools import partial

from novadist.runtime.cluster import cluster_nodes, connected
from novadist.runtime.launch import terminal_output
from novadist.runtime.logs import redirect_output
from novadist.runtime.preflight import check_gpus, check_nodes, check_submission, local_device
from novadist.runtime.resources import Node, WorkerResources, allocate, cluster_address, this_machine
from novadist.sweeps.experiment import Experiment
from novadist.sweeps.trial import Trial
from novadist.sweeps.trial_store import TrialStore
from novadist.sweeps.worker import cache_features, run_trial, train
from novadist.threads import sharing_cores
from novadist.training.stopping import Stopped, StopRequest, stop_on_signals


def allocate_workers(experiment: Experiment, nodes: list[Node], description: str) -> tuple[WorkerResources, int]:
    """Each worker's resources, and how many workers run at a time. Many narrow trials beat few wide ones."""
    cluster, per_trial = experiment.base.cluster, experiment.workers_per_trial
    gpu = allocate(cluster.model_copy(update={"workers": per_trial}), nodes, description).gpu
    wanted = per_trial * min(experiment.count, experiment.parallel or experiment.count)
    workers = min(wanted, WorkerResources(cluster.cores or 1, gpu).workers_on(nodes))
    return allocate(cluster.model_copy(update={"workers": workers}), nodes, description), workers


def check_experiment(experiment: Experiment) -> None:
    """Refuse what cannot work, before anything starts or is written."""
    check_submission(experiment.base)
    experiment.identity()
    if cluster_address(experiment.base.cluster) is None:
        allocate_workers(experiment, [this_machine()], "this machine")


def _in_process(store: TrialStore, stop: StopRequest) -> None:
    experiment, cluster = store.experiment, store.experiment.base.cluster
    resources = allocate(cluster, [this_machine()], "this machine")
    local_device(resources)  # a GPU that does not work would fail every trial
    with sharing_cores(cluster.cores), terminal_output(sys.stderr, repeats=False) as listener:
        store.report_to(listener)
        if store.has_trials_left:
            cache_features(experiment.feature_tasks(), 0, 1, resources, stop, store.show_progress)
        while not stop.is_set() and (task := store.start_next()):
            if outcome := run_trial(task, resources, stop, store.show_progress, partial(store.passes_rung, task)):
                store.end(task.trial, outcome)
        if not stop.is_set() and (task := store.best_model_task()):
            train(task, resources, stop, store.show_progress)


def _under_ray(store: TrialStore, stop: StopRequest) -> None:
    experiment = store.experiment
    log, address = experiment.folder / "logs" / f"{experiment.kind}.log", cluster_address(experiment.base.cluster)
    with redirect_output(log) as terminal, terminal_output(terminal, repeats=False) as listener, connected(address):
        from novadist.sweeps.tuner import run_on_ray

        check_nodes(experiment.folder, experiment.probes)
        resources, workers = allocate_workers(experiment, cluster_nodes(), "the cluster")
        if resources.gpu:
            check_gpus()
        store.report_to(listener)
        run_on_ray(store, resources, workers, stop)


def run_trials(experiment: Experiment, stop: StopRequest) -> list[Trial]:
    """Run or continue an experiment whose folder is claimed. Raises `Stopped` once `stop` is set."""
    store = TrialStore(experiment)
    if store.is_complete:
        return store.trials
    try:
        with stop_on_signals(stop):
            (_in_process if experiment.base.cluster.launcher == "inprocess" else _under_ray)(store, stop)
    except Stopped:
        stop.set()
    if stop.is_set():
        done = sum(trial.is_over for trial in store.trials)
        raise Stopped(f"Stopped with {done} of {experiment.count} trials done.")
    store.delete_checkpoints()
    return store.trials
