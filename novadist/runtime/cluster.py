"""Connecting to a Ray cluster, or starting a private one that calls nobody and leaves nothing behind."""

import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from novadist.environment import environment
from novadist.errors import NovadistError
from novadist.runtime.environment import (
    OBJECT_STORE_BYTES,
    deaf_to_sigterm,
    kill_trees,
    loopback_only,
    private_home,
    ray_folder,
    worker_variables,
)
from novadist.runtime.resources import Node, this_machine

_PRIVATE_FOLDER = "NOVADIST_PRIVATE_RAY"
_TOKEN = secrets.token_hex(32)  # Ray reads a token once in each process, so a second Ray needs the same


def private_folder() -> Path | None:
    """The folder of the private Ray that this process belongs to, if it does."""
    return Path(os.environ[_PRIVATE_FOLDER]) if _PRIVATE_FOLDER in os.environ else None


def _keeping_sigterm(action: Callable[..., object], **settings: Any) -> None:
    """Ray's start and its shutdown each put in a handler that exits at once, with no checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with patch("ray._private.utils.set_sigterm_handler"):  # or a signal during the start would exit with status 1
            action(**settings)
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _start_ray(folder: Path) -> None:
    import ray

    machine = this_machine()
    try:
        with environment(private_home(folder)), deaf_to_sigterm():
            _keeping_sigterm(
                ray.init,
                address="local",
                num_cpus=machine.cores,
                num_gpus=machine.gpus,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
            )
    except Exception as error:  # Ray raises a plain Exception when its node starts too slowly
        raise NovadistError(
            f"Ray did not start: {error}\nIf the machine is busy, try again. cluster.launcher=inprocess needs no Ray."
        ) from error


def _end_ray() -> None:
    """Ray's shutdown would send each of its processes SIGTERM, and wait for it. So it is left only to disconnect."""
    import ray

    node, ray._private.worker._global_node = ray._private.worker._global_node, None
    try:
        _keeping_sigterm(ray.shutdown)
    finally:
        if node:
            kill_trees(process.pid for _, process in node.live_processes())
            node.kill_all_processes(check_alive=False, wait=True)


@contextmanager
def _private_ray() -> Iterator[None]:
    with ray_folder(_TOKEN) as folder:
        # No watcher is one process less to start, and nobody announces the preemption of a private Ray's node.
        settings = {_PRIVATE_FOLDER: str(folder), "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}
        with environment(settings | loopback_only()):
            try:
                _start_ray(folder)
                yield
            finally:
                _end_ray()


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Inside the block this process is the driver of the cluster at `address`, or of a private one."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield  # the caller's own connection, which is theirs to end
    elif address is None:
        with _private_ray():
            yield
    else:
        import ray

        try:
            # Ray would refuse a variable that `ray job submit` has set too, even to the same value.
            with environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}):
                _keeping_sigterm(ray.init, address=address, runtime_env={"env_vars": worker_variables()})
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise NovadistError(f"Could not join the Ray cluster at {address}: {error}") from error
        try:
            yield
        finally:
            _keeping_sigterm(ray.shutdown)


def worker_nodes() -> list[dict[str, Any]]:
    """Ray's descriptions of the living nodes that could get a worker."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def cluster_nodes() -> list[Node]:
    import ray

    found = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0))) for resources in found]


def on_node(node: str) -> dict[str, Any]:
    """Options for a task or an actor that must run on the node with this id, and takes no core from the workers."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def node_ids() -> set[str]:
    return {node["NodeID"] for node in worker_nodes()}


def nodes_changed(before: set[str]) -> bool:
    """Whether a node has joined or left. Ray lists a lost node as alive for a while, so each must answer a call."""
    import ray

    ping = ray.remote(max_retries=0)(lambda: None)
    try:
        ray.get([ping.options(**on_node(node)).remote() for node in before])
    except ray.exceptions.RayError:
        return True
    return node_ids() != before
