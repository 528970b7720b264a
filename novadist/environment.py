"""This process's cores, threads and network, and the settings that come from its environment variables."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from novadist.errors import NovadistError


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of this process's control groups and those above them, in either version of cgroups."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        # A container may see its own group as the top one, under none of the names in `group`.
        for folder in (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents)):
            with suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota.isdecimal():  # no limit is "max" or -1
                    yield int(quota) / int(period)


def usable_cores(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer under a CPU quota such as `docker run --cpus` and Kubernetes set."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(FileNotFoundError):  # only Linux has control groups
        cores = min([cores, *map(math.ceil, _quotas(root))])
    return cores


@contextmanager
def in_background(watch: Callable[[threading.Event], None], name: str) -> Iterator[None]:
    """Run `watch` on a thread. Its event is set as the block ends, and it must then return."""
    ended = threading.Event()
    thread = threading.Thread(target=watch, args=(ended,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these variables inside the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def loopback_interface() -> str:
    return "lo" if Path("/sys/class/net/lo").exists() else "lo0"


def number_from(variable: str, default: float) -> float:
    text = os.environ.get(variable) or default
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise NovadistError(f"{variable}={text} must be a number, 0 or more.")


def local_cache_folder() -> Path:
    return Path(os.environ.get("NOVADIST_CACHE") or Path.home() / ".cache" / "novadist").absolute()


def download_limit_bytes() -> int:
    """The most disk that clips from S3 may take."""
    return int(1e9 * number_from("NOVADIST_S3_CACHE_GB", 10))


def patience_seconds() -> float:
    """How long an S3 server may be out of reach."""
    return number_from("NOVADIST_S3_PATIENCE_SECONDS", 120)
