"""A default that follows another key does so in sweeps and studies as it does on the command line."""

import json
import pickle
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.cli.main import main
from novadist.sweeps.study import load_study
from novadist.sweeps.sweep import load_sweep
from novadist.sweeps.trial import run_folder, trial_folder
from novadist.training.config import load_config

SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "encoder.freeze": st.booleans(),
        "train.batch_size": st.sampled_from([7, 32, 128]),
        "train.epochs": st.none() | st.integers(1, 3),
        "encoder.layers": st.sampled_from([[1, 2], "0.5", "2-4"]),
        "adapt.class_shares": st.sampled_from(["uniform", {"anger": 0.5}]),
        "seed": st.integers(0, 3),
    },
)


@given(st.sampled_from(["default", "paper", "finetune"]), st.lists(SETTINGS, min_size=1, max_size=4))
def test_changes_in_turn_equal_one_command_line(recipe, changes):
    config, together = load_config(recipe), {}
    for change in changes:
        config, together = pickle.loads(pickle.dumps(config)).changed(change), together | change
    assert config == load_config(recipe, values=together)


@pytest.fixture
def space(tmp_path):
    (tmp_path / "space.yaml").write_text("space:\n  encoder.freeze: [true, false]\n")
    return str(tmp_path / "space.yaml")


@pytest.mark.parametrize(("more", "sizes"), [([], [128, 32]), (["train.batch_size=128"], [128, 128])])
def test_a_sweep_that_fine_tunes_gets_the_smaller_batch(space, more, sizes):
    sweep = load_sweep(space, more)
    assert [sweep.config({"encoder.freeze": freeze}).train.batch_size for freeze in (True, False)] == sizes


def test_a_study_that_fine_tunes_gets_the_smaller_batch(tmp_path):
    variants = "variants:\n  frozen: {}\n  tuned: {encoder.freeze: false}\n"
    (tmp_path / "study.yaml").write_text("study: {sources: a, targets: b, seeds: 0}\n" + variants)
    study = load_study(str(tmp_path / "study.yaml"))
    assert [study.config(cell).train.batch_size for cell in study.cells] == [128, 32]


@pytest.mark.parametrize(("begun_with", "sizes"), [([], [32, 128]), (["train.batch_size=128"], [128, 128])])
def test_a_sweep_continues_with_the_batches_that_it_began_with(small_run, space, tmp_path, begun_with, sizes):
    """With the size given, the folder is what release 0.1.0 wrote without it."""
    folder = tmp_path / "sweep"
    words = [word for word in small_run(folder, "sweep.rungs=0", "train.max_steps=1") if "batch_size" not in word]
    assert main(["tune", "--config", space, *words, *begun_with]) == 0
    for number in (0, 1):
        record = trial_folder(folder, number) / "trial.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"state": "started"}))
        (run_folder(folder, number) / "summary.json").unlink()
    shutil.rmtree(folder / "model")
    assert main(["tune", "--config", space, *words]) == 0
    assert all((run_folder(folder, number) / "summary.json").exists() for number in (0, 1))
    configs = [load_config(str(run_folder(folder, number) / "config.yaml")) for number in (0, 1)]
    assert sorted(config.train.batch_size for config in configs) == sizes
