"""Sweeps under a real Ray Tune, started as users start them."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
import torch
from safetensors.torch import load_file

from novadist.sweeps.trial import run_folder
from novadist.sweeps.trial_store import read_trials
from novadist.training.run_folder import read_metrics
from tests.runtime.runs import steps_done, wait_until
from tests.sweeps.test_sweep import stamps

pytestmark = pytest.mark.timeout(1800)


@contextmanager
def tuning(words):
    """Kills the command if it outlasts the block. All that it has started must then end too."""
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen([sys.executable, "-m", "novadist.tune", *words, "cluster.launcher=ray"], **piped) as process:
        try:
            yield process
        finally:
            started = process.children(recursive=True) if process.poll() is None else []
            with suppress(psutil.NoSuchProcess):
                process.kill()
    wait_until(lambda: not any(map(is_alive, started)), 90)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def finish(words):
    with tuning(words) as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def test_trials_under_tune_are_those_of_one_process(swept, sweep_words, tmp_path):
    output = finish(sweep_words(tmp_path, "sweep.rungs=0", "cluster.cores=1"))
    assert [(t.values, t.score) for t in read_trials(tmp_path)] == [(t.values, t.score) for t in read_trials(swept)]
    assert (tmp_path / "model/weights.safetensors").read_bytes() == (swept / "model/weights.safetensors").read_bytes()
    assert "Traceback" not in output and "Tune" not in output
    assert output.count("Continuing from the checkpoint") == 1, "the notice as the best model is saved"


@pytest.mark.slow
def test_a_sweep_outlives_a_signal_a_kill_and_a_lost_worker(sweep_words, tmp_path):
    words = sweep_words(tmp_path, "sweep.rungs=0", "train.epochs=40", "cluster.cores=1")

    def under_way():
        return [t.number for t in read_trials(tmp_path) if 0 < steps_done(run_folder(tmp_path, t.number)) < 100]

    with tuning(words) as process:
        wait_until(under_way, 600, process)
        process.send_signal(signal.SIGTERM)
        assert "Run the same command again" in process.communicate()[0]
    assert process.returncode == 128 + signal.SIGTERM
    assert {trial.state for trial in read_trials(tmp_path)} <= {"started", "finished"}

    with tuning(words) as process:
        wait_until(lambda: sum(trial.is_over for trial in read_trials(tmp_path)) >= 2, 600, process)
    done = [run_folder(tmp_path, trial.number) / "tensorboard" for trial in read_trials(tmp_path) if trial.is_over]
    before = [stamps(folder) for folder in done]

    with tuning(words) as process:
        wait_until(lambda: len(read_trials(tmp_path)) == 6 and 5 in under_way(), 600, process)
        workers = [each for each in process.children(recursive=True) if "ray::_Trainable" in "".join(each.cmdline())]
        assert workers
        for worker in workers:
            worker.kill()
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert [stamps(folder) for folder in done] == before
    for trial in read_trials(tmp_path):
        assert [row["step"] for row in read_metrics(run_folder(tmp_path, trial.number))] == list(range(1, 161))


@pytest.mark.slow
def test_the_papers_four_architectures_on_two_workers_with_a_trial_stopped_early(small_run, tiny_encoder, tmp_path):
    # voc2vec has wav2vec2's architecture, and may come as pytorch_model.bin alone.
    voc2vec = shutil.copytree(tiny_encoder("wav2vec2"), tmp_path / "voc2vec")
    weights = load_file(voc2vec / "model.safetensors")
    # Its output ignores the audio, so it is sure to lose at the rung.
    next(tensor for name, tensor in weights.items() if name.endswith("feature_projection.projection.weight")).zero_()
    torch.save(weights, voc2vec / "pytorch_model.bin")
    (voc2vec / "model.safetensors").unlink()
    encoders = [voc2vec, *map(tiny_encoder, ("wavlm", "wav2vec2", "mms"))]
    (tmp_path / "space.yaml").write_text(f"extends: finetune\nspace:\n  encoder.name: {list(map(str, encoders))}\n")
    folder, more = tmp_path / "sweep", ["train.epochs=12", "data.max_seconds=0.5", "sweep.rungs=1", "sweep.reduction=8"]
    settings = [word for word in small_run(folder, "cluster.workers=2", *more) if not word.startswith("encoder.name")]
    finish(["--config", str(tmp_path / "space.yaml"), *settings, "sweep.parallel=1"])

    trials = read_trials(folder)
    assert sorted(trial.values["encoder.name"] for trial in trials) == sorted(map(str, encoders))
    assert {trial.state for trial in trials} == {"finished", "stopped"}
    for trial in trials:
        steps = steps_done(run_folder(folder, trial.number))
        assert steps == 48 if trial.state == "finished" else 6 <= steps < 48
    assert "stopped" in [trial.state for trial in trials[:-1]], "on two cores, the next trial needs its workers freed"
    assert (folder / "model" / "weights.safetensors").exists()
    assert "Worker 1 of 2" in (folder / "logs" / "sweep.log").read_text()
