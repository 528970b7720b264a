"""A run that is interrupted, damaged or started twice. These run in one process, without Ray."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from novadist.cli.main import main
from novadist.collectives import Collectives
from novadist.errors import NovadistError
from novadist.preparation.prepare import prepare
from novadist.runtime.launch import launch
from novadist.training import checkpoints
from novadist.training.run_folder import claim
from novadist.training.stopping import Stopped, StopRequest
from novadist.training.trainer import train
from tests.runtime.runs import PAPER, arguments, assert_identical, before_step, job_of, steps_done, stop_after, trained

RECIPES = {
    "frozen": PAPER,
    "fine-tuned with dropout": (*PAPER, "encoder.freeze=false", "encoder.dropout=0.2"),
    "default": ("default", "train.restart_codes=2", "train.batch_size=8", "data.max_seconds=0.8"),
}
EACH_STEP = "run.checkpoint_minutes=0"


@pytest.fixture(scope="module")
def undisturbed(small_run, tmp_path_factory):
    return trained(PAPER, small_run(tmp_path_factory.mktemp("undisturbed")))


def kept(folder):
    return sorted(int(path.name[5:]) for path in (folder / "checkpoints").iterdir())


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_stopped_again_and_again_is_bit_identical(small_run, tmp_path, monkeypatch, name):
    expected = trained(RECIPES[name], small_run(tmp_path / "whole"))
    job = job_of(RECIPES[name], small_run(tmp_path / "stopped"))
    for step in (1, 3, job.steps_per_epoch, job.steps - 1):
        stop_after(monkeypatch, step, job)
        assert kept(job.folder)[-1] == steps_done(job.folder) == step
    launch(job)
    assert_identical(job.folder, expected)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_writes_a_checkpoint_and_the_same_command_continues(
    small_run, undisturbed, tmp_path, monkeypatch, capsys, number
):
    words, handler = ["train", *arguments(PAPER, small_run(tmp_path))], signal.getsignal(number)
    before_step(monkeypatch, 3, lambda: signal.raise_signal(number))
    assert main(words) == 128 + number
    assert "Stopped with a checkpoint after step 3 of 10" in capsys.readouterr().err
    assert signal.getsignal(number) == handler
    assert main(words) == 0
    assert "Continuing from the checkpoint after step 3" in capsys.readouterr().err
    assert_identical(tmp_path, undisturbed)


def test_a_second_ctrl_c_does_not_wait(small_run, tmp_path, monkeypatch):
    before_step(monkeypatch, 3, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert main(["train", *arguments(PAPER, small_run(tmp_path))]) == 130
    assert steps_done(tmp_path) == 2


def test_a_run_on_another_thread_can_be_stopped(small_run, tmp_path, monkeypatch):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(stop_after, monkeypatch, 2, job_of(PAPER, small_run(tmp_path))).result()
    assert kept(tmp_path) == [2]


def test_a_stop_does_not_wait_for_all_features(small_run, tmp_path):
    request = StopRequest()
    request.set()
    with pytest.raises(Stopped, match="features computed so far"):
        launch(job_of(PAPER, small_run(tmp_path / "run", f"data.cache_dir={tmp_path / 'cache'}")), request)


def die_while_writing(job, fatal_file):
    save, count = checkpoints.save_file, iter(range(1, 1000))

    def save_half(tensors, path):
        save(tensors, path)
        if next(count) == fatal_file:
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    checkpoints.save_file = save_half
    torch.set_num_threads(1)
    launch(job)


def test_kill_9_during_a_checkpoint_write_loses_nothing(small_run, undisturbed, tmp_path):
    job = job_of(PAPER, small_run(tmp_path, EACH_STEP))
    process = multiprocessing.get_context("forkserver").Process(target=die_while_writing, args=(job, 4 * 3 + 2))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert list(tmp_path.glob("checkpoints/.step-000000004.*.partial"))
    launch(job)
    assert_identical(tmp_path, undisturbed)
    assert not list(tmp_path.rglob("*.partial"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "cut": lambda folder: os.truncate(folder / "weights.safetensors", 100),
    "flipped": lambda folder: flip_a_bit(folder / "exp_avg.safetensors"),
    "part missing": lambda folder: (folder / "state.safetensors").unlink(),
    "no description": lambda folder: (folder / "checkpoint.json").write_text(""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_torn_checkpoint_falls_back_to_the_one_before(small_run, undisturbed, tmp_path, monkeypatch, capsys, damage):
    job = job_of(PAPER, small_run(tmp_path))
    for step in (2, 4):
        stop_after(monkeypatch, step, job)
    DAMAGE[damage](tmp_path / "checkpoints" / "step-000000004")
    capsys.readouterr()
    launch(job)
    said = capsys.readouterr().err
    assert "step-000000004 is incomplete or damaged" in said
    assert "after step 2" in said
    assert kept(tmp_path) == [2, 10]
    assert_identical(tmp_path, undisturbed)


def test_a_checkpoint_of_a_newer_novadist_is_not_taken_for_damaged(small_run, tmp_path, monkeypatch):
    job = job_of(PAPER, small_run(tmp_path))
    stop_after(monkeypatch, 2, job)
    path = tmp_path / "checkpoints/step-000000002/checkpoint.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(NovadistError, match="Upgrade novadist"):
        launch(job)
    assert steps_done(tmp_path) == 2


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ([], [10]),
        (["run.epoch_checkpoint_seconds=0"], [5, 10]),
        ([EACH_STEP], list(range(1, 11))),
        ([EACH_STEP, "run.keep_checkpoints=3"], [8, 9, 10]),
    ],
)
def test_checkpoints_are_spaced_and_pruned(small_run, tmp_path, settings, steps):
    assert kept(trained(PAPER, small_run(tmp_path, "run.keep_checkpoints=20", *settings))) == steps


def test_a_disk_that_takes_no_more_ends_the_run_and_keeps_the_last_checkpoint(
    small_run, undisturbed, tmp_path, monkeypatch, capsys
):
    words, usual = (
        ["train", *arguments(PAPER, small_run(tmp_path, EACH_STEP))],
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    save = checkpoints.save_file

    def save_without_room(tensors, path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
        try:
            save(tensors, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    before_step(monkeypatch, 4, lambda: monkeypatch.setattr(checkpoints, "save_file", save_without_room))
    assert main(words) == 1
    assert "Could not write a checkpoint" in (said := capsys.readouterr().err)
    assert "the file is too large for its disk" in said
    assert kept(tmp_path) == [2, 3]
    monkeypatch.undo()
    assert main(words) == 0
    assert_identical(tmp_path, undisturbed)


def test_two_runs_cannot_share_a_folder(small_run, tmp_path):
    job = job_of(PAPER, small_run(tmp_path))
    with claim(job), ThreadPoolExecutor(1) as thread, pytest.raises(NovadistError, match="another run is using"):
        thread.submit(launch, job).result()
    assert steps_done(tmp_path) == 0


def test_a_worker_that_outlived_its_driver_cannot_spoil_the_new_start(small_run, undisturbed, tmp_path, monkeypatch):
    job = job_of(PAPER, small_run(tmp_path, EACH_STEP))
    with claim(job):
        pass  # the driver that is gone
    newer = threading.Thread(target=launch, args=(job,))
    before_step(monkeypatch, 4, lambda: (newer.start(), newer.join()))
    with pytest.raises(NovadistError, match="taken over"):
        train(job, Collectives())
    assert kept(tmp_path) == [9, 10]
    assert_identical(tmp_path, undisturbed)


def test_moved_data_is_the_same_run_and_changed_data_is_not(small_run, corpora, undisturbed, tmp_path, monkeypatch):
    folder = tmp_path / "run"
    stop_after(monkeypatch, 3, job_of(PAPER, small_run(folder)))
    fewer = shutil.copytree(corpora / "raw" / "speech", tmp_path / "raw")
    (fewer / "manifest.csv").write_text("".join((fewer / "manifest.csv").read_text().splitlines(keepends=True)[:-1]))
    prepare(fewer / "manifest.csv", tmp_path / "changed")
    with pytest.raises(NovadistError, match=r"the target's clips.*: was \w+, now \w+"):
        trained(PAPER, small_run(folder, f"data.target={tmp_path / 'changed'}"))
    moved = shutil.copytree(corpora / "speech", tmp_path / "speech")
    assert_identical(trained(PAPER, small_run(folder, f"data.target={moved}")), undisturbed)
