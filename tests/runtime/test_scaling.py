"""How many GPUs a job takes when it is not told. The nodes are made up, and the corpora are only counts."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.runtime import launch
from novadist.runtime.resources import Node, allocate
from novadist.runtime.scaling import with_workers
from novadist.training.config import load_config
from novadist.training.job import plan_job

EIGHT, SIXTY_FOUR = [Node(32, 8)], [Node(32, 8)] * 8
BASE, MEDIUM, MMS = (768, 12), (1024, 16), (1280, 48)
TUNED = ("encoder.freeze=false", "train.epochs=30")


@pytest.fixture(scope="module")
def words(small_run, tmp_path_factory):
    usual = small_run(tmp_path_factory.mktemp("run"))
    return [word for word in usual if not word.startswith(("cluster.", "train."))]


@pytest.fixture(scope="module")
def job_with(words):
    small = plan_job(load_config(None, words))

    def grown(clips, count):
        return replace(clips[np.zeros(count, int)], samples=np.full(count, 3 * 16_000))

    def make(source, target, shape, *keys):
        encoder = small.encoder.model_copy(update={"width": shape[0], "layers": (shape[1],)})
        clips = {"source": grown(small.source, source), "target": grown(small.target, target)}
        return replace(small, config=load_config(None, [*words, *keys]), encoder=encoder, **clips)

    return make


@pytest.mark.parametrize(
    ("job", "nodes", "workers"),
    [
        ((3000, 1_000_000, MEDIUM), SIXTY_FOUR, 64),  # nearly all the time goes into features
        ((0, 100_000, MEDIUM), EIGHT, 8),
        ((1000, 500, MEDIUM), SIXTY_FOUR, 1),  # done before the others have started
        ((3000, 20_000, MEDIUM, "train.epochs=5000"), EIGHT, 1),  # the head's steps gain nothing
        ((3000, 3000, BASE, *TUNED, "train.batch_size=16"), SIXTY_FOUR, 1),
        ((9000, 9000, BASE, *TUNED, "train.batch_size=256"), SIXTY_FOUR, 8),  # the network between nodes is too slow
        ((3000, 3000, MMS, *TUNED, "train.batch_size=16"), EIGHT, 8),  # too large for one card
        ((3000, 3000, BASE, *TUNED, "train.batch_size=16", "zero.stage=3"), SIXTY_FOUR, 16),
        ((3000, 1_000_000, MEDIUM, "cluster.workers=1"), EIGHT, 1),
        ((3000, 1_000_000, MEDIUM, "cluster.cores=16"), EIGHT, 2),
        ((3000, 1_000_000, MEDIUM, "cluster.device=cpu"), EIGHT, 1),
        ((3000, 1_000_000, MEDIUM, "cluster.launcher=inprocess"), EIGHT, 1),
        ((3000, 1_000_000, MEDIUM), [Node(64, 0)] * 2, 1),
    ],
)
def test_a_job_takes_the_gpus_that_speed_it_up(job_with, job, nodes, workers):
    assert with_workers(job_with(*job), nodes).config.cluster.workers == workers


@given(
    clips=st.tuples(st.integers(4, 50_000), st.integers(4, 50_000)),
    shape=st.sampled_from([BASE, MMS]),
    keys=st.tuples(st.booleans(), st.integers(4, 300), st.integers(1, 4)),
    nodes=st.lists(st.builds(Node, st.integers(1, 64), st.integers(0, 8)), min_size=1, max_size=9),
)
def test_the_choice_fits_the_nodes_and_the_batch(job_with, clips, shape, keys, nodes):
    names = ("encoder.freeze", "train.batch_size", "train.accumulate")
    job = job_with(*clips, shape, *(f"{name}={value}" for name, value in zip(names, keys, strict=True)))
    chosen = with_workers(job, nodes)
    assert chosen.config.cluster.workers * keys[2] <= min(*clips, keys[1])
    assert allocate(chosen.config.cluster, nodes, "the cluster").workers_on(nodes) >= chosen.config.cluster.workers
    assert chosen.recipe() == job.recipe()


def test_the_choice_is_made_for_this_machine_and_a_stored_config_keeps_its_own(words, monkeypatch, tmp_path):
    monkeypatch.setattr(launch, "this_machine", lambda: Node(8, 4))
    config = load_config(None, [*words, "encoder.freeze=false", "zero.stage=3"])
    assert launch.check(config).config.cluster.workers == 4
    (tmp_path / "config.yaml").write_text(config.as_yaml())
    assert launch.check(load_config(str(tmp_path / "config.yaml"))).config.cluster.workers == 1


def test_the_choice_for_a_cluster_reaches_training_and_the_runs_config(words, monkeypatch, tmp_path, capfd):
    def fit(job, resources, *_):
        raise launch.Stopped(f"{job.config.cluster.workers} workers, {resources}")

    monkeypatch.setattr(launch, "connected", nullcontext)
    monkeypatch.setattr(launch, "cluster_nodes", lambda: [Node(8, 2)] * 3)
    monkeypatch.setattr(launch, "fit", fit)
    keys = ["encoder.freeze=false", "zero.stage=3", "cluster.address=head:6379", f"run.dir={tmp_path}"]
    with pytest.raises(launch.Stopped, match=r"6 workers, .*cores=4, gpu=True"):
        launch.launch(launch.check(load_config(None, [*words, *keys])))
    assert load_config(str(tmp_path / "config.yaml")).cluster.workers == 6
    assert "Using 6 of 6 GPUs" in capfd.readouterr().err
