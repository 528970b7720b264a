"""What version 1 of each format stored must open in every later release. Never make these samples again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import novadist
from novadist.cli.main import main
from novadist.data.dataset import Dataset
from novadist.training.config import load_config
from novadist.training.format_1 import with_original_defaults
from novadist.training.run_folder import read_metrics

SAMPLES = Path(__file__).parent / "v1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def test_the_dataset_opens_whole():
    dataset = Dataset(SAMPLES / "dataset")
    assert dataset.column("label").tolist() == EXPECTED["labels"]
    assert [float(np.abs(dataset.read(row)).sum()) for row in range(len(dataset))] == pytest.approx(EXPECTED["sums"])


def test_the_model_predicts_as_it_did():
    found = novadist.load(SAMPLES / "model", "cpu").predict(SAMPLES / "dataset")
    assert np.allclose([list(row.probabilities.values()) for row in found], EXPECTED["probabilities"], atol=1e-4)


def test_the_checkpoint_continues_to_the_same_end(tmp_path, capsys):
    run, data = shutil.copytree(SAMPLES / "run", tmp_path / "run"), SAMPLES / "dataset"
    paths = [f"data.source={data}", f"data.target={data}", f"run.dir={run}", f"encoder.name={SAMPLES / 'encoder'}"]
    assert main(["train", "--config", str(run / "config.yaml"), *paths]) == 0
    assert "after step 2" in capsys.readouterr().err
    assert [row["loss"] for row in read_metrics(run)] == pytest.approx(EXPECTED["losses"], rel=1e-3)


def test_the_command_that_began_a_run_continues_it_whatever_the_defaults_are_now(tmp_path):
    run, data = shutil.copytree(SAMPLES / "run", tmp_path / "run"), SAMPLES / "dataset"
    paths = [f"data.source={data}", f"data.target={data}", f"run.dir={run}", f"encoder.name={SAMPLES / 'encoder'}"]
    keys = "encoder.freeze=false encoder.pool_frames=2 encoder.dropout=0 model.width=4 model.bottleneck=3"
    keys += " model.codebook_size=4"
    keys += " train.epochs=4 train.batch_size=4 train.precision=fp32 cluster.launcher=inprocess cluster.device=cpu"
    for _ in range(2):
        assert main(["train", *paths, *keys.split()]) == 0
    assert [row["loss"] for row in read_metrics(run)] == pytest.approx(EXPECTED["losses"], rel=1e-3)
    assert main(["report", str(run), "-o", str(tmp_path / "report.html")]) == 0


@pytest.mark.parametrize("recipe", ["paper", "euclidean", "tokens-only"])
def test_the_papers_recipes_of_that_time_did_not_keep_the_better_model(recipe):
    config = with_original_defaults(load_config(recipe, [f"run.dir={SAMPLES / 'run'}"]))
    assert (config.adapt.keep_better, config.encoder.silent_tail) == (False, False)
