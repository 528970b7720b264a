"""The trainable for a `Tuner` of the user's own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import novadist
from novadist.errors import NovadistError
from novadist.sweeps.trainable import make_trainable
from novadist.training.config import parse_overrides
from novadist.training.run_folder import read_metrics
from tests.commands.test_docs import blocks

# On a private Ray, which calls nobody.
SCRIPT = """
import json, pathlib, sys
from novadist.runtime.cluster import connected

with connected(None):
    exec(sys.argv[1])
found = [(each.config, each.metrics_dataframe[["step", "score"]].values.tolist(), each.metrics) for each in results]
pathlib.Path("results.json").write_text(json.dumps(found))
"""


@pytest.mark.timeout(1800)
def test_the_manuals_tuner_runs(small_run, tiny_encoder, tmp_path):
    shutil.copytree(tiny_encoder("wav2vec2"), tmp_path / "encoder")
    settings = parse_overrides(small_run("trials", "encoder.name=encoder", "train.judge_every=3"))
    example = blocks("docs/sweeps.md", "python")[0].replace("make_trainable(settings", f"make_trainable({settings}")
    example = example.replace("num_samples=12", "num_samples=3").replace("grace_period=20", "grace_period=3")
    ran = subprocess.run([sys.executable, "-c", SCRIPT, example], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results) == 3
    for values, reports, last in results:
        folder = tmp_path / "trials" / last["trial_id"]
        assert json.loads((folder / "run.json").read_text())["identity"]["model.curvature"] == values["model.curvature"]
        assert reports[0] == [3, pytest.approx(read_metrics(folder)[2]["label_free_score"])]
        assert len(read_metrics(folder)) == last["step"], "a trial that the scheduler stops trains no further"
    best = max((last for *_, last in results if "model" in last), key=lambda last: last["score"])
    assert best["model"] in ran.stdout.splitlines()
    summary = json.loads((Path(best["model"]).parent / "summary.json").read_text())
    assert best["score"] == summary["label_free_score"][summary["kept"]]
    novadist.load(best["model"], "cpu")


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("data.target=null", "needs data.target"),
        ("run.dir=null", "needs data.target and run.dir"),
        ("data.supervised=true", "no data.supervised"),
        ("cluster.workers=2", "on one worker"),
        ("model.curvatur=2", "Did you mean model.curvature"),
    ],
)
def test_bad_settings_are_refused_before_any_trial(small_run, tmp_path, override, complaint):
    with pytest.raises(NovadistError, match=complaint):
        make_trainable(parse_overrides(small_run(tmp_path, "cluster.launcher=ray", override)))


def test_the_target_cannot_be_searched_over(small_run, tmp_path):
    with pytest.raises(NovadistError, match=r"data\.target cannot be swept"):
        make_trainable(parse_overrides(small_run(tmp_path)))({"data": {"target": "other"}})
