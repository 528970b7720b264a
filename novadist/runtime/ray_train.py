"""Ray Train's `TorchTrainer`, set up for a run. Ray's controller imports this too, so it must be quick to import."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from pyarrow.fs import LocalFileSystem
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError, UserCallback
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.constants import CHECKPOINT_MANAGER_SNAPSHOT_FILENAME, VALIDATE_STORAGE_MARKER_FILENAME
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from novadist.errors import NovadistError
from novadist.progress import Listener
from novadist.runtime.cluster import node_ids, nodes_changed, on_node, private_folder
from novadist.runtime.environment import restore_home
from novadist.runtime.process_group import FileRendezvous, TcpRendezvous
from novadist.runtime.reporting import POLL_SECONDS, Relay
from novadist.runtime.resources import WorkerResources
from novadist.runtime.restarts import NodesChanged, RestartCounter, WorkersLost, gist, root_cause
from novadist.storage.paths import AnyPath, is_local, scratch
from novadist.training.stopping import Stopped

if TYPE_CHECKING:
    from novadist.training.job import Job
    from novadist.training.options import ClusterOptions

log = logging.getLogger(__name__)


class Supervisor(UserCallback):
    """Runs in Ray Train's controller. It passes reports on to the driver, and vetoes a restart by raising."""

    def __init__(self, relay: Any, restarts: RestartCounter) -> None:
        self._relay, self._restarts, self._nodes = relay, restarts, node_ids()

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        if messages := metrics[0].get("messages"):
            ray.get(self._relay.post.remote(messages))

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        restore_home()
        cause = root_cause(worker_exceptions)
        if isinstance(cause, NovadistError):
            raise cause
        if ray.get(self._relay.stop_requested.remote()):
            raise Stopped("Stopped, with no new checkpoint.")
        ray.get(self._relay.post.remote([self._restarts.add(cause)]))
        # Ray's elastic scaling would neither wait cluster.wait_seconds for a lost node, nor check a new one.
        if nodes_changed(self._nodes):
            raise NodesChanged(self._restarts)


class _NoRestart(UserCallback):
    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        cause = root_cause(worker_exceptions)
        raise cause if isinstance(cause, NovadistError) else NovadistError(f"{cause} {cause.advice}")


class PrivateRayTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner asks the dashboard every second, and logs that there is none. A private Ray ends with its run.
        callbacks = super()._create_default_callbacks()
        return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]


@contextmanager
def _experiment_folder(run_folder: AnyPath) -> Iterator[Path]:
    """Where Ray Train keeps its records. The checkpoints that are reported to it must lie there too."""
    if not is_local(run_folder):
        with scratch("ray") as folder:  # on S3, one failed write of Ray's would end the run
            yield folder
        return
    folder = run_folder / "checkpoints"

    def delete_records() -> None:
        """Ray would refuse to start from a record that lists a checkpoint which has been deleted since."""
        for name in (CHECKPOINT_MANAGER_SNAPSHOT_FILENAME, VALIDATE_STORAGE_MARKER_FILENAME):
            (folder / name).unlink(missing_ok=True)

    delete_records()
    try:
        yield folder
    finally:
        delete_records()


def _trainer(
    train: Callable[[], object],
    cluster: "ClusterOptions",
    workers: int,
    resources: WorkerResources,
    folder: Path,
    supervisor: UserCallback,
    placement: str = "PACK",
) -> TorchTrainer:
    # Ray's 60 s are too few for workers that import PyTorch from a busy or a network disk.
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "600")
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.25")  # the controller takes one report in each
    group = {"backend": "nccl" if resources.gpu else "gloo", "timeout_s": int(60 * cluster.timeout_minutes)}
    private = private_folder()
    return (PrivateRayTrainer if private else TorchTrainer)(
        train,
        torch_config=FileRendezvous(init_method=str(private), **group) if private else TcpRendezvous(**group),
        scaling_config=ScalingConfig(
            num_workers=workers,
            use_gpu=resources.gpu,
            placement_strategy=placement,
            resources_per_worker={"CPU": resources.cores} | ({"GPU": 1} if resources.gpu else {}),
        ),
        run_config=RunConfig(
            name=folder.name,
            storage_path=folder.parent,
            storage_filesystem=LocalFileSystem(),
            callbacks=[supervisor],
            # The supervisor limits the workers' restarts. Ray's own failures go to the driver, which checks the nodes.
            failure_config=FailureConfig(max_failures=-1, controller_failure_limit=0, max_preemption_failures=0),
        ),
    )


def _fit_in_thread(trainer: TorchTrainer) -> Future[Any]:
    """On the main thread, Ray Train would take over Ctrl-C and exit with status 0."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(trainer.fit().return_value)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # an executor's thread would hold up a second Ctrl-C
    return outcome


def _translated(error: Exception, workers: int, resources: WorkerResources) -> Exception:
    cause = getattr(error, "controller_failure", error)
    if isinstance(cause, NovadistError | NodesChanged):  # the supervisor's veto, or a check of the workers
        return cause
    if isinstance(cause, WorkerGroupStartupTimeoutError):
        return NovadistError(
            f"The cluster did not free {workers} × {resources.cores} cores{' and a GPU' * resources.gpu} in time. "
            "Wait for its other jobs, or lower cluster.workers or cluster.cores."
        )
    cause = getattr(cause, "cause", cause)  # a task's error begins with the task's name, in colour
    return WorkersLost(f"Ray failed: {gist(cause)}")


def run_once(function: Callable[[], Any], cluster: "ClusterOptions", workers: int, resources: WorkerResources) -> Any:
    """What `function` returns on the first of `workers`, which are spread over the nodes and never restarted."""
    try:
        with scratch("ray") as folder:
            trainer = _trainer(function, cluster, workers, resources, folder, _NoRestart(), "SPREAD")
            return _fit_in_thread(trainer).result()
    except (TrainingFailedError, ray.exceptions.RayError) as error:
        raise NovadistError(str(_translated(error, workers, resources))) from error


def run_workers(
    train: Callable[["Job", WorkerResources, Any], None],
    job: "Job",
    workers: int,
    resources: WorkerResources,
    restarts: RestartCounter,
    listener: Listener,
    stop: threading.Event,
) -> None:
    """Call `train(job, resources, relay)` on each worker, and show what they report until the run is finished.

    Raises `NodesChanged`, `WorkersLost` if Ray itself fails, `Stopped` or another `NovadistError`.
    """
    relay = ray.remote(Relay).options(**on_node(ray.get_runtime_context().get_node_id())).remote()
    try:
        with _experiment_folder(job.folder) as folder:
            cluster, supervisor = job.config.cluster, Supervisor(relay, restarts)
            trainer = _trainer(lambda: train(job, resources, relay), cluster, workers, resources, folder, supervisor)
            outcome, ended = _fit_in_thread(trainer), False
            while not ended:
                ended = bool(wait([outcome], POLL_SECONDS).done)
                for message in ray.get(relay.collect.remote(stop.is_set())):
                    if isinstance(message, str):
                        log.info(message)
                    else:
                        listener(message)
            outcome.result()
    except (TrainingFailedError, ray.exceptions.RayError) as error:
        raise _translated(error, workers, resources) from error
    finally:
        ray.kill(relay)
