"""An interrupted `prepare` leaves nothing that looks complete, and continues."""

import gc
import os
import signal
import subprocess
import sys
import time

import pytest

from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation import conversion
from novadist.preparation import prepare as preparing
from novadist.preparation.prepare import prepare
from novadist.preparation.workspace import workspace
from tests.preparation.sounds import contents, save_voice


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_command_resumes_to_the_same_bytes(stop, recordings, manifest, tmp_path):
    source, out = manifest(recordings * 50), tmp_path / "out"
    command = [sys.executable, "-m", "novadist", "prepare", source, out, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while process.poll() is None and not list(out.glob(".unfinished/*.json")):
            time.sleep(0.002)
        # Ctrl-C reaches the workers too. A kill does not, and they must notice by themselves.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        assert process.stderr.read() == ("Interrupted.\n" if stop == signal.SIGINT else "")

    assert [path.name for path in out.iterdir()] == [".unfinished"]
    with pytest.raises(NovadistError, match="did not finish"):
        Dataset(out)
    first_shard = (out / ".unfinished/shards/000000.tar").stat()
    prepare(source, out)
    assert (out / "shards/000000.tar").stat().st_mtime_ns == first_shard.st_mtime_ns
    assert contents(out) == contents(prepare(source, tmp_path / "whole").dataset.path)


def test_an_attempt_that_stopped_at_the_last_step_picks_up_changed_input(monkeypatch, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    files = [save_voice(source / f"{seed:02}.wav", seed) for seed in range(40)]

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(preparing, "write_description", full_disk)
        prepare(source, out)
    save_voice(files[0], seed=99)
    for file in files[32:]:
        file.unlink()
    assert "Continued an earlier attempt, which had done 16 recordings." in prepare(source, out).notes
    assert contents(out) == contents(prepare(source, tmp_path / "whole").dataset.path)


def test_two_commands_cannot_share_a_folder(recordings, manifest, tmp_path):
    with workspace(tmp_path / "out"), pytest.raises(NovadistError, match="Another novadist prepare"):
        prepare(manifest(recordings), tmp_path / "out")


class OnlyForTheParent:
    """Garbage that, like an FFmpeg filter with its threads, cannot be freed in a forked process."""

    def __init__(self):
        self.process, self.cycle = os.getpid(), self

    def __del__(self):
        if os.getpid() != self.process:
            os._exit(1)


def test_workers_leave_the_parents_garbage_alone(recordings, manifest, monkeypatch, tmp_path):
    monkeypatch.setattr(conversion, "_start_worker", gc.collect)
    gc.disable()
    try:
        OnlyForTheParent()
        assert len(prepare(manifest(recordings), tmp_path / "out").dataset) == 30
    finally:
        gc.enable()


def test_a_worker_that_dies_is_reported(recordings, manifest, monkeypatch, tmp_path):
    monkeypatch.setattr(conversion, "_start_worker", lambda: os._exit(1))
    with pytest.raises(NovadistError, match="A worker process died"):
        prepare(manifest(recordings), tmp_path / "out")
