"""`python -m novadist.train` as users run it, on two workers of a private Ray."""

import os
import signal
from pathlib import Path

import pytest

import novadist
from novadist.runtime.resources import this_machine
from tests.runtime.runs import (
    ON_RAY,
    PAPER,
    arguments,
    assert_identical,
    assert_same_losses,
    command,
    job_of,
    marked_processes,
    on_two_ranks,
    steps_done,
    trained,
    wait_until,
    workers_among,
)

pytestmark = pytest.mark.skipif(this_machine().cores < 2, reason="two workers need two cores")
# What a wrapper or a careful user may have set. The product must need none of it.
UNSET = dict.fromkeys(
    [
        *("HF_HUB_OFFLINE", "AWS_EC2_METADATA_DISABLED", "GLOO_SOCKET_IFNAME"),
        *(name for name in os.environ if name.startswith("RAY_")),
    ]
)


def assert_nothing_is_left(temp):
    wait_until(lambda: not marked_processes("TMPDIR", str(temp)), seconds=10)
    assert [path.name for path in temp.iterdir() if not path.name.startswith("torchinductor")] == []


def recorded_checkpoints(folder):
    """Whether Ray Train's own record lists any."""
    return any("step-0" in record.read_text() for record in folder.glob("checkpoints/*.json"))


def test_two_workers_match_one_process_quietly_and_call_nobody(small_run, tmp_path, short_temp):
    audit = {"PYTHONPATH": str(Path(__file__).parent / "audit"), "AUDIT_LOG": str(tmp_path / "audit.log")}
    words = arguments(PAPER, small_run(tmp_path / "ray", *ON_RAY, f"data.cache_dir={tmp_path / 'cache'}"))
    words.append("run.epoch_checkpoint_seconds=9999")  # so that a busy machine writes no more checkpoints
    with command(words, TMPDIR=str(short_temp), **UNSET, **audit) as process:
        out, err = process.communicate()
    assert process.returncode == 0, err
    assert_same_losses(tmp_path / "ray", trained(PAPER, small_run(tmp_path / "here")))

    log = (tmp_path / "ray" / "logs" / "train.log").read_text()
    assert "Started a local Ray instance" in log
    assert "RayTrainWorker" in log
    assert "PlacementGroupCleaner" not in log
    assert "Reporting training result" not in log
    assert "10/10" in err
    assert [path.name for path in (tmp_path / "ray" / "checkpoints").iterdir()] == ["step-000000010"]
    shown = (out + err).replace(str(tmp_path), "")
    assert not [word for word in ("Ray", "ray.", "DeepSpeed", "INFO", "Warning", "pid=") if word in shown], shown

    noted = (tmp_path / "audit.log").read_text()
    assert "dashboard.py" in noted  # the process that would probe the clouds was watched
    assert "default_worker.py" in noted
    assert [line for line in noted.splitlines() if line.startswith("outside")] == []
    assert_nothing_is_left(short_temp)


def test_a_damaged_clip_on_one_worker_ends_the_job_with_its_cause(small_run, corpora, tmp_path, short_temp):
    # Unlabelled, or the command itself would read the clip, to see whether it may be scored.
    target = novadist.prepare(corpora / "raw" / "speech", tmp_path / "speech", corpus="unlabelled")
    shard = sorted((target.path / "shards").iterdir())[0]
    with shard.open("r+b") as file:
        file.seek(4000)
        file.write(b"rot")
    damaged = [f"data.target={tmp_path / 'speech'}", f"data.cache_dir={tmp_path / 'cache'}"]
    with command(arguments(PAPER, small_run(tmp_path / "run", *ON_RAY, *damaged)), TMPDIR=str(short_temp)) as process:
        _, err = process.communicate()
    assert process.returncode == 1
    assert f"error: The shard {shard} is damaged" in err
    assert "Traceback" not in err
    assert (tmp_path / "run" / "logs" / "train.log").read_text().count("Attempting to start training worker group") == 1
    assert_nothing_is_left(short_temp)


@pytest.mark.slow
def test_ray_train_replaces_a_killed_worker_and_gets_the_checkpoints(small_run, tmp_path, short_temp):
    recipe, folder = (*PAPER, *ON_RAY, "train.epochs=8", "run.checkpoint_minutes=0"), tmp_path / "ray"
    with command(arguments(recipe, small_run(folder)), TMPDIR=str(short_temp)) as process:
        wait_until(lambda: recorded_checkpoints(folder), process=process)
        workers_among(marked_processes("TMPDIR", str(short_temp)))[-1].kill()
        _, err = process.communicate()
    assert process.returncode == 0, err
    assert err.count("Starting the workers again") == 1
    assert "Continuing from the checkpoint" in err
    assert "[FailurePolicy] RETRY" in (folder / "logs" / "train.log").read_text()
    assert_identical(folder, on_two_ranks(job_of(recipe, small_run(tmp_path / "undisturbed"))))
    assert_nothing_is_left(short_temp)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_a_signal_ends_ray_after_a_checkpoint(small_run, tmp_path, short_temp, number, send):
    """A terminal sends Ctrl-C to the whole process group, Ray's processes included."""
    words = arguments(PAPER, small_run(tmp_path, "cluster.launcher=ray", "train.epochs=100000"))
    with command(words, TMPDIR=str(short_temp)) as process:
        wait_until(lambda: steps_done(tmp_path), process=process)
        send(process.pid, number)
        _, err = process.communicate()
    assert process.returncode == 128 + number, err
    assert f"Stopped with a checkpoint after step {steps_done(tmp_path):,} of" in err
    assert (tmp_path / "checkpoints" / f"step-{steps_done(tmp_path):09}").exists()
    assert_nothing_is_left(short_temp)


@pytest.mark.slow
def test_workers_are_not_niced_and_a_killed_drivers_folders_go_at_the_next_start(small_run, tmp_path, short_temp):
    words = arguments(PAPER, small_run(tmp_path, "cluster.launcher=ray", "train.epochs=100000"))
    with command(words, TMPDIR=str(short_temp), **UNSET) as process:
        wait_until(lambda: steps_done(tmp_path), process=process)
        assert [worker.nice() for worker in workers_among(marked_processes("TMPDIR", str(short_temp)))] == [os.nice(0)]
    wait_until(lambda: not marked_processes("TMPDIR", str(short_temp)), seconds=120)
    assert list(short_temp.glob("nd*/token"))
    with command(["--keys"], TMPDIR=str(short_temp)) as process:
        process.communicate()
    assert_nothing_is_left(short_temp)


@pytest.mark.slow
def test_sigterm_for_rays_processes_too_ends_the_command_promptly(small_run, tmp_path, short_temp):
    words = arguments(PAPER, small_run(tmp_path, "cluster.launcher=ray", "train.epochs=100000"))
    with command(words, TMPDIR=str(short_temp)) as process:
        wait_until(lambda: steps_done(tmp_path), process=process)
        for each in marked_processes("TMPDIR", str(short_temp)):
            each.terminate()
        _, err = process.communicate(timeout=45)
    assert process.returncode == 128 + signal.SIGTERM, err
    assert "Run the same command again" in err
    assert f"Stopped with a checkpoint after step {steps_done(tmp_path):,} of" in err
    assert_nothing_is_left(short_temp)


@pytest.mark.slow
def test_sigterm_while_ray_starts_is_a_stop_too(small_run, tmp_path, short_temp):
    with command(arguments(PAPER, small_run(tmp_path, "cluster.launcher=ray")), TMPDIR=str(short_temp)) as process:
        wait_until(lambda: list(short_temp.glob("nd*/ray/session_*/logs/gcs_server.out")), process=process)
        process.terminate()
        _, err = process.communicate()
    assert process.returncode == 128 + signal.SIGTERM, err
    assert "Run the same command again" in err
    assert_nothing_is_left(short_temp)
