"""The figures of sweeps and studies: whose they are, and on which labels."""

import json

import pytest

from novadist.cli.main import main
from novadist.sweeps.sweep_results import chart_metrics
from novadist.sweeps.trial import run_folder
from novadist.sweeps.trial_store import read_trials
from tests.sweeps.test_sweep import results
from tests.training.test_honest_scores import ROTATED, divided, oracle_ua, prepared, rows_of
from tests.training.test_recipes import printed, summary

LEARNS = ["train.learning_rate=0.05", "train.max_steps=4"]


@pytest.fixture
def words(small_run, tmp_path):
    (tmp_path / "study.yaml").write_text("study: {seeds: [0]}\n")
    (tmp_path / "tune.yaml").write_text("space: {model.curvature: [0.5, 2]}\nsweep: {rungs: 0}\n")
    return lambda command, name, *more: [
        command,
        f"--config={tmp_path / command}.yaml",
        *small_run(tmp_path / name, *LEARNS, *more),
    ]


def test_a_fallback_is_not_counted_as_the_settings_result(words, small_run, corpora, tmp_path, monkeypatch, capsys):
    assert main(["train", *small_run(tmp_path / "alone", *LEARNS, "adapt.keep_better=false", "model.curvature=2")]) == 0
    trained = oracle_ua(tmp_path / "alone", rows_of(corpora, "speech"))

    def worse_after_training(evaluator):
        return 0.4 if (evaluator.inputs.job.folder / "unadapted.safetensors").exists() else 0.6

    monkeypatch.setattr("novadist.training.scoring.label_free_score", worse_after_training)
    assert "Fell back" in printed(capsys, *words("study", "study", "model.curvature=2", "adapt.keep_better=true"))
    assert summary(run_folder(tmp_path / "study", 0))["scores"][-1]["ua"] != pytest.approx(trained)
    (row,) = results(tmp_path / "study")
    assert (float(row["ua"]), row["fell_back"]) == (pytest.approx(trained), "1")

    assert "the sweep's model is UNADAPTED" in printed(capsys, *words("tune", "sweep", "adapt.keep_better=true"))
    (trial,) = (trial for trial in read_trials(tmp_path / "sweep") if trial.values["model.curvature"] == 2)
    assert list(chart_metrics(trial).values())[:2] == pytest.approx([0.4, 100 * trained])


@pytest.mark.parametrize("command", ["study", "tune"])
def test_corrected_labels_reach_every_table(words, corpora, tmp_path, capsys, command):
    rows = rows_of(corpora, "speech")
    target = f"data.target={prepared(tmp_path / 'speech', [row | {'label': ROTATED[row['label']]} for row in rows])}"
    before = printed(capsys, *words(command, "old/it", target))
    prepared(tmp_path / "speech", rows)
    expected = printed(capsys, *words(command, "new/it", target)).replace("/new/it", "/old/it")
    assert before != printed(capsys, *words(command, "old/it", target)) == expected
    names = ["results.md", "results.tex", "report.html", "trials/000/run/summary.json"]
    for name in names + ["model/README.md", "model/model.json"] * (command == "tune"):
        assert (tmp_path / "old/it" / name).read_text() == (tmp_path / "new/it" / name).read_text(), name


def test_a_study_scores_a_targets_own_test_split(words, corpora, tmp_path, capsys):
    own = prepared(tmp_path / "own", divided(rows_of(corpora, "speech"), lambda number, _: number >= 15))
    assert "Scored on own (target, own test/validation split" in printed(
        capsys, *words("study", "study", f"data.target={own}")
    )
    scored = json.loads((run_folder(tmp_path / "study", 0) / "summary.json").read_text())["scores"][-1]
    assert scored["clips"] == 10
    assert float(results(tmp_path / "study")[0]["ua"]) == pytest.approx(scored["ua_by_stage"]["trained"])


def test_labels_that_the_source_lacks_are_named(words, corpora, tmp_path, capsys):
    rows = rows_of(corpora, "speech")
    none = prepared(tmp_path / "none", [row | {"label": f"x-{row['label']}"} for row in rows])
    some = prepared(tmp_path / "some", [row | {"label": row["label"].replace("fear", "dread")} for row in rows])
    assert main(words("study", "refused", f"data.target={none}")) == 1
    assert "share no class" in capsys.readouterr().err
    for command, target, said in (("study", some, "(dread 5)"), ("tune", none, "share no class")):
        assert main(words(command, command, f"data.target={target}")) == 0
        for text in (*capsys.readouterr(), (tmp_path / command / "report.html").read_text()):
            assert said in text and "--map" in text
