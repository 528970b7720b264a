"""Starting small runs, and comparing what they leave."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest

from novadist.runtime.launch import launch
from novadist.training.checkpoint_manager import CheckpointManager
from novadist.training.config import load_config
from novadist.training.job import plan_job
from novadist.training.run_folder import claim, read_metrics
from novadist.training.stopping import Stopped, StopRequest
from novadist.training.trainer import train
from tests.ranks import on_ranks

PAPER = ("paper", "encoder.freeze=true", "data.max_seconds=0.8")
ON_RAY = ("cluster.launcher=ray", "cluster.workers=2")


def job_of(recipe, overrides):
    return plan_job(load_config(recipe[0], [*overrides, *recipe[1:]]))


def trained(recipe, overrides):
    job = job_of(recipe, overrides)
    launch(job)
    return job.folder


def _on_zero(ranks, job):
    from novadist.training.engines.zero import ZeroEngine

    train(job, ranks, partial(ZeroEngine, zero=job.config.zero, ranks=ranks))


def on_two_ranks(job):
    """What two of Ray's workers would do, without the wait for Ray."""
    with claim(job):
        on_ranks(2, _on_zero, job)
    return job.folder


def arguments(recipe, overrides):
    return ["--config", recipe[0], *overrides, *recipe[1:]]


def before_step(monkeypatch, step, action):
    """Calls `action` once, just before the checkpoint manager records `step`."""
    record, pending = CheckpointManager.record, [action]

    def record_after_action(manager, row, *more, **named):
        if row["step"] == step and pending:
            manager.wait()  # so that the checkpoint of the step before is untouched
            pending.pop()()
        record(manager, row, *more, **named)

    monkeypatch.setattr(CheckpointManager, "record", record_after_action)


def stop_after(monkeypatch, step, job):
    request = StopRequest()
    before_step(monkeypatch, step, request.set)
    with pytest.raises(Stopped, match=f"after step {step} of"):
        launch(job, request)


def rows_of(folder):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in read_metrics(folder)]


def assert_identical(folder, expected):
    """Every step's figures, the last checkpoint with its moments and state, and the model: bit for bit."""
    rows = rows_of(expected)
    assert rows_of(folder) == rows
    last = f"checkpoints/step-{len(rows):09}/checkpoint.json"
    assert json.loads((folder / last).read_bytes())["sha256"] == json.loads((expected / last).read_bytes())["sha256"]
    assert (folder / "model/weights.safetensors").read_bytes() == (expected / "model/weights.safetensors").read_bytes()


def assert_same_losses(folder, expected):
    found, wanted = ([row["loss"] for row in read_metrics(each)] for each in (folder, expected))
    assert found == pytest.approx(wanted, rel=1e-4)


def assert_same_sweep(folder, expected):
    from novadist.sweeps.trial_store import read_trials

    found, wanted = ([(trial.values, trial.score) for trial in read_trials(each)] for each in (folder, expected))
    assert found == wanted
    assert (folder / "model/weights.safetensors").read_bytes() == (expected / "model/weights.safetensors").read_bytes()


def steps_done(folder):
    with suppress(FileNotFoundError):
        return (folder / "metrics.jsonl").read_bytes().count(b"\n")
    return 0


def wait_until(condition, seconds=400, process=None, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        assert process is None or process.poll() is None, f"the process ended early: {process.communicate()}"
        time.sleep(pause)
    return found


def marked_processes(variable, value):
    """The living processes that inherited this variable, whoever their parent now is."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable) == value and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def workers_among(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] * ("RayTrainWorker" in " ".join(process.cmdline()))
    return found


@contextmanager
def command(words, **variables):
    """`python -m novadist.train` in a session of its own. Ray's processes end with it."""
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    values = {name: value for name, value in (os.environ | variables).items() if value is not None}
    with subprocess.Popen([sys.executable, "-m", "novadist.train", *words], env=values, **piped) as process:
        try:
            yield process
        finally:
            process.kill()
