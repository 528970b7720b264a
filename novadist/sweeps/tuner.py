"""A sweep or study on Ray: tasks cache the features, a `Tuner` runs the trials, and the best one's model is saved."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from novadist.environment import environment
from novadist.errors import NovadistError
from novadist.progress import Progress
from novadist.runtime.cluster import private_folder
from novadist.runtime.environment import restore_home
from novadist.runtime.logs import notices_to
from novadist.runtime.resources import WorkerResources
from novadist.storage.paths import scratch
from novadist.sweeps.trial_store import TrialStore
from novadist.sweeps.worker import Task, Work, cache_features, run_remotely, run_trial, train
from novadist.threads import sharing_cores

log = logging.getLogger(__name__)

# Tune can stop a trial only between two of its results.
# One process uses this many cores well. New ones for the features would each spend seconds importing PyTorch.
FEW_CORES = 4
HEARTBEAT_SECONDS = 1.0
_LOST = "Its process was killed or ran out of memory. If memory is short, run fewer trials in parallel."
_TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # ours lets the trials write checkpoints
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each trial's run folder has its metrics
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Tune's own state is never restored
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Trainable(tune.Trainable):
    """Trains on a thread. Not a function, which Tune would end without waiting for its checkpoint or its workers."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        task, resources = config["task"], config["resources"]
        # Ray Train reserves its workers' cores itself, and Tune refuses a request for nothing.
        needs = {"memory": 2**20} if task.needs_ray_train else {"CPU": resources.cores, "GPU": int(resources.gpu)}
        return tune.PlacementGroupFactory([needs])

    def setup(self, config: dict[str, Any]) -> None:
        restore_home()
        self._results: queue.Queue[dict[str, Any]] = queue.Queue()
        self._decisions: queue.Queue[bool] = queue.Queue()
        self._messages: deque[Progress | str] = deque()
        self._stop, self._at_rung = threading.Event(), False
        self._thread = threading.Thread(target=self._run, args=(config["task"], config["resources"]), daemon=True)
        self._thread.start()

    def _run(self, task: Task, resources: WorkerResources) -> None:
        with sharing_cores(resources.cores), notices_to(self._messages.append):
            outcome = run_trial(task, resources, self._stop, self._on_progress, self._passes_rung)
        self._results.put({"done": True, "outcome": outcome})

    def _on_progress(self, progress: Progress) -> None:
        if progress.stage == "features":
            self._messages.append(progress)

    def _passes_rung(self, step: int, score: float) -> bool:
        if self._stop.is_set():
            return False
        self._results.put({"step": step, "score": score})
        return self._decisions.get()

    def step(self) -> dict[str, Any]:
        if self._at_rung:
            self._decisions.put(True)  # Tune asks for more only if the scheduler has let the trial pass
        try:
            result = self._results.get(timeout=HEARTBEAT_SECONDS)
        except queue.Empty:
            if not self._thread.is_alive() and self._results.empty():
                raise RuntimeError("The trial's thread ended with no outcome.") from None
            result = {}
        self._at_rung = "score" in result
        return result | {"messages": [self._messages.popleft() for _ in range(len(self._messages))]}

    def cleanup(self) -> None:
        self._stop.set()
        self._decisions.put(False)
        self._thread.join()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Tune keeps the process for the next trial, so PyTorch is imported once for each core."""
        self.cleanup()
        self.setup(new_config)
        return True


class _Plugin:
    """The state is in the trial store. `Tuner.restore` would unpickle it, and a sweep's folder holds no pickle."""

    def __init__(self, store: TrialStore, resources: WorkerResources, stop: threading.Event) -> None:
        super().__init__()
        self.store, self.resources, self.stop = store, resources, stop

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its plugins all the same, into a temporary folder


class _Searcher(_Plugin, Searcher):
    def suggest(self, trial_id: str) -> Any:
        task = self.store.start_next()
        return {"task": task, "resources": self.resources} if task else self.FINISHED

    def on_trial_complete(self, *arguments: Any, **keywords: Any) -> None:
        """The recorder has told the store."""

    def save_to_dir(self, *arguments: Any) -> None:
        """The store has written all that a later start needs."""


class _Scheduler(_Plugin, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> Any:
        if "score" in result and not self.store.passes_rung(trial.config["task"], result["step"], result["score"]):
            return self.STOP
        return self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """The newest. Given the oldest, Tune hands it a free process and kills the one that was starting for it,
        so that trials shorter than a process's start would all run in one."""
        return next((trial for trial in reversed(tune_controller.get_trials()) if trial.status == "PENDING"), None)


class _Recorder(_Plugin, tune.Callback):
    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        _show(self.store, result["messages"])
        if outcome := result.get("outcome"):
            self.store.end(trial.config["task"].trial, outcome)

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        self.store.end(trial.config["task"].trial, {"state": "failed", "error": _LOST})


class _Stopper(_Plugin, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.stop.is_set()


def _show(store: TrialStore, messages: Sequence[Progress | str]) -> None:
    """Show the notices and the progress that came from another process."""
    store.show_progress()
    for message in messages:
        if isinstance(message, str):
            log.info(message)
        else:
            store.show_progress(message)


def _run_tuner(store: TrialStore, resources: WorkerResources, parallel: int, stop: threading.Event) -> None:
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the files of the loggers turned off
    with scratch("tune") as tune_folder, environment(_TUNE_SETTINGS):
        tune.Tuner(
            _Trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(store, resources, stop),
                scheduler=_Scheduler(store, resources, stop),
                num_samples=-1,
                max_concurrent_trials=parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(tune_folder),
                callbacks=[_Recorder(store, resources, stop)],
                stop=_Stopper(store, resources, stop),
                failure_config=tune.FailureConfig(max_failures=store.experiment.base.cluster.restarts),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()


def _run_tasks(works: Sequence[Work], store: TrialStore, resources: WorkerResources, stop: threading.Event) -> None:
    """Run `works` side by side, until all are done, one fails or `stop` is set."""
    beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    messages = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": beside_driver})
    retries = store.experiment.base.cluster.restarts
    remote = ray.remote(num_cpus=resources.cores, num_gpus=int(resources.gpu), max_retries=retries)(run_remotely)
    running = [remote.remote(work, resources, messages.put) for work in works]
    try:
        while running and not stop.is_set():
            done, running = ray.wait(running, timeout=HEARTBEAT_SECONDS)
            _show(store, messages.get_nowait_batch(messages.size()))
            ray.get(done)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        if not stop.is_set():  # the signal may have reached Ray's processes too
            raise NovadistError(f"A task of the {store.experiment.kind} failed. {_LOST}") from error
    finally:
        for task in running:
            ray.cancel(task)
        if running:
            ray.wait(running, num_returns=len(running), timeout=60)  # they release their locks as they end


def run_on_ray(store: TrialStore, resources: WorkerResources, workers: int, stop: threading.Event) -> None:
    """Run all that is left on the connected cluster, with at most `workers` at a time, or until `stop` is set."""
    experiment = store.experiment
    if store.has_trials_left:
        tasks = experiment.feature_tasks()
        any_frozen = any(task.config.encoder.freeze for task in tasks)
        parts = min(workers, experiment.parallel or workers) if any_frozen else 1
        if private_folder() and not resources.gpu and parts * resources.cores <= FEW_CORES:
            with sharing_cores(parts * resources.cores):
                cache_features(tasks, 0, 1, resources, stop, store.show_progress)
        else:
            _run_tasks([partial(cache_features, tasks, part, parts) for part in range(parts)], store, resources, stop)
        if not stop.is_set():
            _run_tuner(store, resources, workers // experiment.workers_per_trial, stop)
    if not stop.is_set() and (task := store.best_model_task()):
        # A private Ray has only this machine, where a new process would take longer to start than to save the model.
        if task.needs_ray_train or private_folder():
            with sharing_cores(resources.cores):
                train(task, resources, stop, store.show_progress)
        else:
            _run_tasks([partial(train, task)], store, resources, stop)
