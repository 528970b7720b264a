"""Every launcher takes a setting to mean the same, or refuses it."""

import os

import pytest
import torch.distributed as dist

import novadist
from novadist.cli.main import main
from novadist.errors import NovadistError
from novadist.runtime import launch as launching
from novadist.training.checkpoint_manager import CheckpointManager
from novadist.training.config import load_config, parse_overrides
from tests.runtime.runs import PAPER, assert_same_losses, trained


@pytest.fixture
def offloading(monkeypatch):
    """For each engine that is started, whether DeepSpeed's optimiser says that it offloads."""
    found, start = [], CheckpointManager.start

    def noting(*arguments):
        engine = start(*arguments)
        found.append(hasattr(engine, "engine") and engine.engine.optimizer.cpu_offload)
        return engine

    monkeypatch.setattr(CheckpointManager, "start", noting)
    monkeypatch.setattr("torch.utils.cpp_extension.load", lambda **_: pytest.fail("DeepSpeed called a compiler"))
    return found


def through_api(overrides, config="default"):
    settings = parse_overrides(overrides)
    del settings["cluster.launcher"]
    places = (settings.pop(key) for key in ("data.source", "data.target", "run.dir"))
    return novadist.train(*places, config=config, settings=settings)


def test_offloading_works_in_process_again_and_again(small_run, tmp_path, offloading):
    plain = trained(PAPER, small_run(tmp_path / "plain"))
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "DS_ACCELERATOR", "GLOO_SOCKET_IFNAME")
    before = [os.environ.get(name) for name in names]
    assert_same_losses(trained(PAPER, small_run(tmp_path / "command", "zero.offload=true")), plain)
    through_api(small_run(tmp_path / "api", "zero.offload=true", *PAPER[1:]), "paper")
    assert_same_losses(tmp_path / "api", plain)
    assert offloading == [False, True, True]
    assert not dist.is_initialized()
    assert [os.environ.get(name) for name in names] == before


def test_a_sweep_in_process_offloads_without_ray(small_run, tmp_path, offloading, monkeypatch):
    monkeypatch.setattr("novadist.sweeps.worker.fit", lambda *_: pytest.fail("Ray Train was called"))
    (tmp_path / "space.yaml").write_text("space:\n  seed: [1, 2]\n")
    words = small_run(tmp_path / "sweep", "zero.offload=true", "sweep.rungs=0", "train.max_steps=2")
    assert main(["tune", "--config", str(tmp_path / "space.yaml"), *words]) == 0
    assert offloading == [True] * 3  # two trials, and the better one's model


def test_a_clusters_address_is_refused_in_process(small_run, tmp_path):
    with pytest.raises(NovadistError, match=r"inprocess trains in this process, and not on cluster\.address"):
        launching.check(load_config(None, small_run(tmp_path, "cluster.address=127.0.0.1:6379")))


def test_the_api_takes_the_launcher_of_a_config_file(small_run, tmp_path, monkeypatch):
    def under_ray(*_):
        raise NovadistError("under Ray")

    monkeypatch.setattr(launching, "_under_ray", under_ray)
    (tmp_path / "ray.yaml").write_text("cluster:\n  launcher: ray\n")
    with pytest.raises(NovadistError, match="under Ray"):
        through_api(small_run(tmp_path / "run"), tmp_path / "ray.yaml")
