"""The environment of a Ray that novadist starts: its own folder and token, and no call to the outside."""

import os
import signal
import site
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from novadist.environment import environment, loopback_interface
from novadist.storage.temporary import temporary_folder

REAL_HOME = "NOVADIST_REAL_HOME"
OBJECT_STORE_BYTES = 200_000_000  # data streams from storage, not through Ray
# Ray adds about 70 bytes to its folder's path, and a socket's whole path ends at 107.
_LONGEST_TEMP = 20


def worker_variables() -> dict[str, str]:
    """Those that must be set before a worker starts. The user's own values win."""
    # Importing novadist sets this one, but Ray's workers may import PyTorch first.
    inherited = {name: value for name, value in os.environ.items() if name == "TORCH_DISABLE_NATIVE_JIT"}
    # Ray adds 15 to its workers' niceness, and beside any busy process they then get a thirtieth of a core.
    return inherited | {"RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0")}  # noqa: SIM112


@contextmanager
def ray_folder(token: str) -> Iterator[Path]:
    """A folder for this user alone, with the token in it. In the block, Ray and its children use both."""
    short = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP else "/tmp"
    with temporary_folder("nd", short) as folder:
        # Without this file in HOME, Ray probes the clouds' metadata addresses, even with usage statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        (folder / "token").touch(mode=0o600)
        (folder / "token").write_text(token)
        settings = {
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "",  # the token of the user's other cluster would come first
            "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
            "RAY_COLOR_PREFIX": "0",  # its output goes to a file
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere:",  # `ray start` sends one report to say that they are off
        }
        with environment(settings | worker_variables()):
            yield folder


@contextmanager
def deaf_to_sigterm() -> Iterator[None]:
    """Processes that this thread starts in the block never get SIGTERM, and nor do theirs. SIGKILL must end them.

    Slurm and systemd signal all of a job's processes at once. If Ray's obeyed, the workers would end with no
    checkpoint, and Ray's C++ would end the driver with status 1. Ray itself does the same for Ctrl-C.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def kill_trees(roots: Iterable[int]) -> None:
    """End these processes and all below them. Nothing in a Ray is worth a slow shutdown: runs keep files elsewhere."""
    doomed = []
    for pid in roots:
        with suppress(psutil.NoSuchProcess):
            doomed += [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + 3
    for process in doomed:  # until then they may still write in Ray's folder
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def private_home(folder: Path) -> dict[str, str]:
    """Variables for Ray's own processes only. Whatever runs in a worker calls `restore_home` first."""
    return {"HOME": str(folder), REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}


def restore_home() -> None:
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]


def loopback_only() -> dict[str, str]:
    """Variables that keep a cluster of one machine on 127.0.0.1."""
    return {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": loopback_interface()}
