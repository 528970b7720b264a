"""Connecting to a Ray cluster, or starting a private one that calls nobody and leaves nothing behind."""

import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from novadist.errors import NovadistError
from novadist.runtime.resources import Node, this_machine

REAL_HOME = "NOVADIST_REAL_HOME"
# Ray adds about 70 bytes to its folder's path, and a socket's whole path ends at 107.
_LONGEST_TEMP = 20


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def _private_ray() -> Iterator[None]:
    short = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP else "/tmp"
    with tempfile.TemporaryDirectory(prefix="nd", dir=short, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        # Without this file in HOME, Ray probes the clouds' metadata addresses, even with usage statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        (folder / "token").write_text(secrets.token_hex(32))
        settings = {
            "RAY_TMPDIR": name,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address is then 127.0.0.1
            "GLOO_SOCKET_IFNAME": "lo" if Path("/sys/class/net/lo").exists() else "lo0",
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",  # a slower start is retried for ever
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        }
        # Only Ray's own processes get the private HOME. Workers put the real one back.
        home = {"HOME": name, REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
        with environment(settings):
            import ray

            machine = this_machine()
            try:
                with environment(home):
                    ray.init(
                        address="local",
                        num_cpus=machine.cores,
                        num_gpus=machine.gpus,
                        include_dashboard=False,
                        object_store_memory=200_000_000,  # data streams from disk, not through Ray
                    )
                yield
            finally:
                ray.shutdown()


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
            ray.init(address=address)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise NovadistError(f"Could not join the Ray cluster at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


def cluster_nodes() -> list[Node]:
    import ray

    found = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0))) for resources in found]
