"""A sweep's orders as trials of Ray Tune. The sweep's own folder is the only state that outlasts it."""

import logging
import queue
import threading
from collections import deque
from typing import Any, NamedTuple

from ray import tune
from ray.tune.search import Searcher

from novadist.progress import Progress
from novadist.runtime.environment import environment, restore_home
from novadist.runtime.logs import notices_to
from novadist.runtime.resources import Share
from novadist.storage.paths import scratch
from novadist.sweeps.asha import Scheduler
from novadist.sweeps.dispatch import Dispatcher
from novadist.sweeps.tasks import Task
from novadist.sweeps.worker import carry_out
from novadist.threads import sharing_cores

log = logging.getLogger(__name__)

# Tune can stop a trial only between two of its results.
HEARTBEAT_SECONDS = 1.0
_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # ours lets the trials write checkpoints
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # only results at a rung have a score
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each trial's run folder has its metrics
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Ending(NamedTuple):
    """Wrapped, because Tune flattens the mappings in a result."""

    outcome: dict[str, Any] | None


class _Worker(tune.Trainable):
    """Does one order after another, so that starting Python and importing PyTorch is paid once for each core."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        order, share = config["order"], config["share"]
        # Ray Train takes the cores of a distributed trial's workers itself, and Tune refuses a request for nothing.
        needs = {"memory": 2**20} if order.is_distributed else {"CPU": share.cores, "GPU": int(share.gpu)}
        return tune.PlacementGroupFactory([needs])

    def setup(self, config: dict[str, Any]) -> None:
        restore_home()
        self._order: Task = config["order"]
        self._results: queue.Queue[dict[str, Any]] = queue.Queue()
        self._verdicts: queue.Queue[bool] = queue.Queue()
        self._notices: deque[str] = deque()
        self._stop, self._awaits_verdict, self._note = threading.Event(), False, ""
        self._thread = threading.Thread(target=self._work, args=(config["share"],), daemon=True)
        self._thread.start()

    def _work(self, share: Share) -> None:
        with sharing_cores(share.cores), notices_to(self._notices.append):
            outcome = carry_out(self._order, share, self._stop, self._hear, self._goes_on)
        self._results.put({"done": True, "ending": _Ending(outcome)})

    def _hear(self, progress: Progress) -> None:
        self._note = f"features {progress.done}/{progress.total}" if progress.stage == "features" else ""

    def _goes_on(self, step: int, score: float) -> bool:
        self._results.put({"rung": self._order.checks[step], "step": step, "score": score})
        return self._verdicts.get()

    def step(self) -> dict[str, Any]:
        if self._awaits_verdict:
            self._verdicts.put(True)  # Tune asks for more only of a trial that ASHA has let pass
        try:
            result = self._results.get(timeout=HEARTBEAT_SECONDS)
        except queue.Empty:
            if not self._thread.is_alive() and self._results.empty():
                raise RuntimeError("The trial's thread ended with no outcome.") from None
            result = {"note": self._note}
        self._awaits_verdict = "rung" in result
        return result | {"notices": [self._notices.popleft() for _ in range(len(self._notices))]}

    def cleanup(self) -> None:
        self._stop.set()
        self._verdicts.put(False)
        self._thread.join()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True


class _Source(Searcher):
    """Passes the dispatcher's orders to Tune, and Tune's results back."""

    def __init__(self, dispatcher: Dispatcher, share: Share) -> None:
        super().__init__(metric="score", mode="max")
        self.dispatcher, self.share = dispatcher, share
        self.orders: dict[str, Task] = {}

    def suggest(self, trial_id: str) -> Any:
        order = self.dispatcher.next_order()
        if order is None:
            return self.FINISHED if self.dispatcher.is_idle else None
        self.orders[trial_id] = order
        return {"order": order, "share": self.share}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        for notice in result.get("notices", ()):
            log.info(notice)
        if "rung" in result:
            self.dispatcher.checked(self.orders[trial_id], result["step"], result["score"])
        self.dispatcher.show(result.get("note", ""))

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        order, result = self.orders[trial_id], result or {}
        self.on_trial_result(trial_id, result)
        if error:
            lost = "Its process was killed or ran out of memory. If memory is short, run fewer trials in parallel."
            self.dispatcher.ended(order, {"state": "failed", "error": lost})
        elif "rung" in result:
            self.dispatcher.ended(order, {"state": "stopped"})
        elif "ending" in result and result["ending"].outcome:
            self.dispatcher.ended(order, result["ending"].outcome)

    def save_to_dir(self, *arguments: Any) -> None:
        """The dispatcher has written all that a later start needs."""


class _Interruption(tune.Stopper):
    def __init__(self, dispatcher: Dispatcher, stop: threading.Event) -> None:
        self.dispatcher, self.stop = dispatcher, stop

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.stop.is_set() or self.dispatcher.error is not None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its stopper, for a restore that never comes


def run_on_tune(dispatcher: Dispatcher, share: Share, stop: threading.Event) -> None:
    """Needs a connection. Returns when all orders are done, or when `stop` has ended the running ones."""
    experiment = dispatcher.experiment
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the files of the loggers turned off
    with scratch("tune") as records, environment(_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(dispatcher.room)}):
        tune.run(
            _Worker,
            num_samples=-1,
            search_alg=_Source(dispatcher, share),
            scheduler=Scheduler(experiment.halving, dispatcher.trials),
            stop=_Interruption(dispatcher, stop),
            reuse_actors=True,
            max_failures=experiment.base.cluster.restarts,
            raise_on_failed_trial=False,
            trial_dirname_creator=lambda trial: trial.trial_id,
            storage_path=str(records),
            verbose=0,
        )
