"""Giving way on a busy machine. These test the mechanism; benchmarks/busy.py measures what it saves."""

import os
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import novadist
from novadist import threads
from novadist.cli.main import main
from novadist.environment import usable_cores
from novadist.model.head import Head
from novadist.threads import Contention, sharing_cores
from tests.runtime.runs import PAPER, arguments, wait_until

SAMPLES = Path(__file__).parents[1] / "formats" / "v1"
pytestmark = pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs Linux and two cores")


@pytest.fixture
def two_threads():
    """The process of a user who has imported PyTorch and NumPy, and uses both with threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2, "blas"):
        yield
    torch.set_num_threads(before)


def pools():
    blas = {pool["num_threads"] for pool in threadpool_info() if pool["prefix"] == "libscipy_openblas"}
    return torch.get_num_threads(), blas


def running(name):
    return any(thread.name.startswith(name) for thread in threading.enumerate())


def test_on_a_busy_machine_threads_sleep_between_operations(two_threads, monkeypatch):
    def sleeps():
        others = (task for task in Path("/proc/self/task").iterdir() if int(task.name) != threading.get_native_id())
        return {task.name: psutil.Process(int(task.name)).num_ctx_switches().voluntary for task in others}

    busy, values = threading.Event(), torch.ones(2**17)
    monkeypatch.setattr(threads, "is_busy", busy.is_set)
    values.add_(1)
    usual = psutil.Process().num_threads()
    with sharing_cores():
        assert not running("novadist-idle")
        busy.set()
        wait_until(lambda: psutil.Process().num_threads() > usual + os.cpu_count() + 1, seconds=20)
        before = sleeps()
        for _ in range(100):
            values.add_(1)
            time.sleep(0.0005)  # far less than OpenMP's usual spin
        assert max(count - before.get(task, 0) for task, count in sleeps().items()) > 50
        busy.clear()
        wait_until(lambda: psutil.Process().num_threads() <= usual + 1, seconds=20)
        busy.set()
        wait_until(lambda: running("novadist-idle"), seconds=20)
    wait_until(lambda: psutil.Process().num_threads() <= usual, seconds=20)


def test_the_machine_counts_as_busy_while_threads_queue(monkeypatch):
    clock = SimpleNamespace(now=0.0, queued=0.0)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.now))
    monkeypatch.setattr(threads, "_queued_seconds", lambda: {"1": clock.queued})
    is_busy, busy = Contention(), False

    def busy_fraction(spinning, sleeping):
        """Over two minutes in which threads queue for these shares of the time."""
        nonlocal busy
        count = 0
        for _ in range(480):
            clock.now, clock.queued = clock.now + 0.25, clock.queued + 0.25 * (sleeping if busy else spinning)
            count += (busy := is_busy())
        return count / 480

    assert busy_fraction(0.3, 1) == 0
    clock.queued += 0.25
    assert busy_fraction(0.3, 1) == 0, "one burst is no sign"
    assert busy_fraction(1, 1) > 0.9
    assert busy_fraction(0.3, 1) < 0.06, "waking threads must not keep a quiet machine in the slower mode"


def test_the_kernel_tells_how_long_each_thread_has_queued():
    assert threads._queued_seconds()[str(threading.get_native_id())] > 0


def test_overlapping_blocks_leave_the_pools_as_they_were(two_threads):
    first, second = sharing_cores(), sharing_cores()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert pools() == (2, {1})
    second.__exit__(None, None, None)
    with pytest.raises(ZeroDivisionError), sharing_cores(1):
        assert pools() == (1, {1})
        raise ZeroDivisionError
    assert pools() == (2, {2})


@pytest.fixture
def pools_used(two_threads, monkeypatch):
    """The pools in every pass of the head, and whether the load was watched."""
    found, forward = set(), Head.forward

    def noting(*arguments):
        found.add((torch.get_num_threads(), running("novadist-watcher")))
        return forward(*arguments)

    monkeypatch.setattr(Head, "forward", noting)
    yield found
    assert pools() == (2, {2})
    assert not running("novadist-watcher")


@pytest.mark.parametrize(("more", "expected"), [([], (2, True)), (["cluster.cores=1"], (1, False))])
@pytest.mark.parametrize("verb", ["train", "tune"])
def test_training_in_process_keeps_to_its_cores(small_run, tmp_path, pools_used, verb, more, expected):
    (tmp_path / "space.yaml").write_text("space:\n  seed: [1]\n")
    recipe = PAPER if verb == "train" else (str(tmp_path / "space.yaml"),)
    assert main([verb, *arguments(recipe, small_run(tmp_path / "run", "train.max_steps=1", *more))]) == 0
    assert pools_used == {expected}


@pytest.mark.parametrize(("quota", "expected"), [(2, (2, True)), (1, (1, False))])
def test_prediction_gives_way_and_keeps_to_the_quota(pools_used, monkeypatch, quota, expected):
    monkeypatch.setattr(threads, "usable_cores", lambda: quota)
    novadist.load(SAMPLES / "model", "cpu").predict(SAMPLES / "dataset")
    assert main(["evaluate", str(SAMPLES / "model"), str(SAMPLES / "dataset")]) == 0
    assert pools_used == {expected}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pods/a/b", {"pods/a/b/cpu.max": "max 100000", "pods/a/cpu.max": "50000 100000"}, 1),
        (
            "4:cpu,cpuacct:/docker/f0",
            {"cpu,cpuacct/cpu.cfs_quota_us": "4000", "cpu,cpuacct/cpu.cfs_period_us": "1000"},
            4,
        ),
        ("3:cpuset:/\n1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (None, {}, 64),
    ],
)
def test_a_containers_quota_counts_as_its_cores(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
