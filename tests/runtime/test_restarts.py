"""When workers are started again. Ray's part is played by stand-ins."""

import pickle
from types import SimpleNamespace

import pytest
import ray

from novadist.errors import NovadistError
from novadist.progress import ignore
from novadist.runtime import driver, ray_train
from novadist.runtime.reporting import Relay
from novadist.runtime.resources import Node, WorkerResources
from novadist.runtime.restarts import PeerLost, RestartCounter, WorkersLost, root_cause
from novadist.training.stopping import Stopped
from tests.runtime.runs import PAPER, job_of

KILLED = {0: RuntimeError("The actor died."), 1: PeerLost("Connection reset.")}


@pytest.fixture
def relay(monkeypatch):
    """One in this process, which is called as an actor would be."""
    monkeypatch.setattr(ray, "get", lambda result: result)
    monkeypatch.setattr(ray_train, "node_ids", set)
    local = Relay()
    methods = {name: SimpleNamespace(remote=getattr(local, name)) for name in ("post", "collect", "stop_requested")}
    return SimpleNamespace(**methods)


@pytest.mark.parametrize("failure", ["a worker", "a node", "Ray"])
@pytest.mark.parametrize(("checkpoints", "starts"), [(0, 3), (5, 7)])
def test_restarts_end_unless_the_run_gets_further(
    small_run, tmp_path, monkeypatch, relay, failure, checkpoints, starts
):
    started = []

    def lose_workers(train, job, workers, resources, restarts, listener, stop):
        supervisor = ray_train.Supervisor(relay, pickle.loads(pickle.dumps(restarts)))  # the controller has a copy
        while True:
            started.append(None)
            if len(started) <= checkpoints:
                (tmp_path / "checkpoints" / f"step-{len(started):09}").mkdir(parents=True)
            if failure == "Ray":
                raise WorkersLost("Worker 0 was killed, or its node was lost.")
            supervisor.after_exception(None, KILLED)

    monkeypatch.setattr(ray_train, "run_workers", lose_workers)
    monkeypatch.setattr(ray_train, "nodes_changed", lambda _: failure == "a node")
    monkeypatch.setattr(driver, "cluster_nodes", lambda: [Node(1, 0)])
    for name in ("check_nodes", "_warn_if_busy"):
        monkeypatch.setattr(driver, name, lambda *_: None)
    with pytest.raises(NovadistError, match=r"Worker 0 was killed, or its node was lost\. No restart is left"):
        driver.fit(job_of(PAPER, small_run(tmp_path, "cluster.restarts=2")), WorkerResources(1, False), ignore)
    assert len(started) == starts


def test_a_fault_of_the_job_is_not_retried(relay, tmp_path):
    supervisor = ray_train.Supervisor(relay, RestartCounter(tmp_path, 3))
    with pytest.raises(NovadistError, match="A shard is damaged"):
        supervisor.after_exception(None, {0: PeerLost("Connection reset."), 1: NovadistError("A shard is damaged.")})


def test_workers_lost_after_a_stop_request_are_not_replaced(relay, tmp_path):
    relay.collect.remote(stop=True)
    with pytest.raises(Stopped, match="no new checkpoint"):
        ray_train.Supervisor(relay, RestartCounter(tmp_path, 3)).after_exception(None, KILLED)


def test_a_worker_that_ray_killed_for_its_memory_is_named():
    failure = RuntimeError("A worker's health check failed.")
    failure.health_check_failure = ray.exceptions.OutOfMemoryError("")
    assert str(root_cause({0: PeerLost("Connection reset."), 1: failure})) == "Worker 1 ran out of memory."
