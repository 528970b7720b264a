"""Whole sweeps, in this process."""

import csv
import json
import shutil
import signal
import threading

import pytest

from novadist.cli.main import main
from novadist.data.cache import FeatureCache
from novadist.preparation.prepare import prepare
from novadist.progress import ignore
from novadist.runtime.resources import Node, WorkerResources
from novadist.sweeps.launch import allocate_workers
from novadist.sweeps.sweep import load_sweep
from novadist.sweeps.sweep_results import label_check
from novadist.sweeps.trial import Trial, ranked, run_folder
from novadist.sweeps.trial_store import TrialStore, read_trials, write_trial
from novadist.sweeps.worker import cache_features
from novadist.training.checkpoint_manager import CheckpointManager
from novadist.training.run_folder import read_metrics


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def results(folder):
    with (folder / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def without_times(trials):
    return [trial.model_copy(update={"seconds": 0}) for trial in trials]


def test_the_table_ranks_by_the_score_that_each_run_recorded(swept):
    rows = results(swept)
    summaries = [json.loads((run_folder(swept, int(row["trial"])) / "summary.json").read_text()) for row in rows]
    scores = [max(summary["label_free_score"].values()) for summary in summaries]
    assert [float(row["label_free_score"]) for row in rows] == scores == sorted(scores, reverse=True)
    assert len(rows) == 6 and scores[0] > scores[-1]
    assert [path.parts[-3] for path in swept.glob("trials/*/run/checkpoints")] == [f"{int(rows[0]['trial']):03}"]


def test_the_best_config_trains_to_the_sweeps_model(swept, corpora, tmp_path, capsys):
    assert main(["train", "--config", str(swept / "best.yaml"), f"run.dir={tmp_path}"]) == 0
    weights = "model/weights.safetensors"
    assert (tmp_path / weights).read_bytes() == (swept / weights).read_bytes()
    capsys.readouterr()
    assert main(["evaluate", str(swept / "model"), str(corpora / "speech"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ua"] == pytest.approx(float(results(swept)[0]["ua"]))


def test_without_the_targets_labels_the_ranking_is_the_same(swept, sweep_words, corpora, tmp_path, capsys):
    paths = sorted((corpora / "raw" / "speech").glob("*.wav"))
    (tmp_path / "bare.csv").write_text("path,speaker\n" + "".join(f"{path},voice{path.name[1]}\n" for path in paths))
    prepare(tmp_path / "bare.csv", tmp_path / "bare")
    assert main(["tune", *sweep_words(tmp_path / "sweep", "sweep.rungs=0", f"data.target={tmp_path / 'bare'}")]) == 0
    assert "no labels to check" in capsys.readouterr().out
    blind, seeing = ([(t.number, t.score) for t in ranked(read_trials(each))] for each in (tmp_path / "sweep", swept))
    assert blind == seeing


def test_a_finished_sweep_is_left_as_it_is_and_another_is_refused(swept, sweep_words, capsys):
    before = stamps(swept)
    assert main(["tune", *sweep_words(swept, "sweep.rungs=0", "sweep.parallel=1")]) == 0
    assert main(["tune", *sweep_words(swept, "sweep.rungs=0", "space.model.curvature=[1, 2]")]) == 1
    assert "model.curvature: was [0.1, 1.0, 5.0], now [1.0, 2.0]" in capsys.readouterr().err
    assert main(["tune", *sweep_words(run_folder(swept, 0))]) == 1
    assert "is not a sweep" in capsys.readouterr().err
    assert stamps(swept) == before


def test_an_interrupted_sweep_ends_as_an_unbroken_one_and_repeats_no_step(sweep_words, tmp_path, monkeypatch):
    steps, record = [], CheckpointManager.record

    def counting(self, row, *rest):
        steps.append((str(self.job.folder).split("/")[-4:-1], row["step"]))
        if steps[-1] == (["broken", "trials", "003"], 1):
            signal.raise_signal(signal.SIGTERM)
        record(self, row, *rest)

    monkeypatch.setattr(CheckpointManager, "record", counting)
    assert main(["tune", *sweep_words(tmp_path / "whole", "sweep.search=optuna")]) == 0
    unbroken = len(steps)
    assert main(["tune", *sweep_words(tmp_path / "broken", "sweep.search=optuna")]) == 128 + signal.SIGTERM
    assert [trial.is_over for trial in read_trials(tmp_path / "broken")] == [True, True, True, False]
    assert main(["tune", *sweep_words(tmp_path / "broken", "sweep.search=optuna")]) == 0

    trials = read_trials(tmp_path / "broken")
    assert without_times(trials) == without_times(read_trials(tmp_path / "whole"))
    assert len(steps) == 2 * unbroken
    stopped = [trial for trial in trials if trial.state == "stopped"]
    assert stopped and all(len(read_metrics(run_folder(tmp_path / "broken", t.number))) == t.step < 8 for t in stopped)


def test_asha_remembers_the_scores_of_an_earlier_start(sweep_words, tmp_path):
    def passes(folder, earlier, score):
        words = sweep_words(tmp_path / folder)
        for number, each in enumerate(earlier):
            write_trial(tmp_path / folder, Trial(number=number, values={}, state="stopped", checks={1: each}))
        store = TrialStore(load_sweep(words[1], words[2:]))
        return store.passes_rung(store.start_next(), 2, score)

    assert passes("first", [], 0.3)
    assert not passes("low", [0.2, 0.4, 0.6], 0.3)
    assert passes("high", [0.2, 0.4, 0.6], 0.5)
    assert (read_trials(tmp_path / "low")[3].state, read_trials(tmp_path / "high")[3].checks) == ("stopped", {1: 0.5})
    assert passes("high", [0.9, 0.9, 0.9], 0.5), "a resumed trial is not stopped at a rung that it has passed"


def test_a_trial_that_diverges_is_recorded_and_the_rest_go_on(sweep_words, tmp_path, capsys):
    words = ["model.curvature=1", "space.train.learning_rate=[1e30, 1e-3]", "sweep.rungs=0"]
    assert main(["tune", *sweep_words(tmp_path / "some", *words)]) == 0
    assert [(row["state"], float(row["train.learning_rate"])) for row in results(tmp_path / "some")] == [
        ("finished", 1e-3),
        ("failed", 1e30),
    ]
    assert "1 of 2 trials failed" in capsys.readouterr().out
    assert main(["tune", *sweep_words(tmp_path / "all", "model.curvature=1", "train.learning_rate=1e30")]) == 1
    assert "error: No trial finished" in capsys.readouterr().err


def test_all_missing_encoders_are_named_before_anything_is_written(sweep_words, tiny_encoder, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    words = [word for word in sweep_words(tmp_path / "sweep") if not word.startswith("encoder.name")]
    assert main(["tune", *words, f"space.encoder.name=[{tiny_encoder('wav2vec2')}, {tmp_path}/empty, nonesuch]"]) == 1
    complaint = capsys.readouterr().err
    assert f"{tmp_path}/empty has no config.json" in complaint and "nonesuch is not a folder" in complaint
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize("freeze", ["true", "false"])
def test_damaged_weights_end_the_sweep_before_any_trial(sweep_words, tiny_encoder, tmp_path, capsys, freeze):
    damaged = shutil.copytree(tiny_encoder("wav2vec2"), tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    words = [word for word in sweep_words(tmp_path / "sweep") if not word.startswith("encoder.name")]
    space = f"space.encoder.name=[{tiny_encoder('wav2vec2')}, {damaged}]"
    assert main(["tune", *words, space, f"encoder.freeze={freeze}"]) == 1
    assert f"{damaged} cannot be read" in capsys.readouterr().err
    assert read_trials(tmp_path / "sweep") == []


def test_parts_of_the_features_are_disjoint(sweep_words, tmp_path, monkeypatch):
    words, filled = sweep_words(tmp_path / "sweep", f"data.cache_dir={tmp_path / 'cache'}"), []
    tasks = load_sweep(words[1], words[2:]).feature_tasks()
    monkeypatch.setattr(
        FeatureCache, "compute", lambda cache, chunk, _: filled.append((cache.dataset.path.name, chunk)) or ()
    )
    for part in (0, 1):
        cache_features(tasks, part, 2, WorkerResources(1, False), threading.Event(), ignore)
    assert sorted(filled) == [("bursts", 0), ("bursts", 1), ("speech", 0)]


def test_the_features_of_each_combination_are_computed_once_and_before_all_trials(sweep_words, tmp_path, monkeypatch):
    started, compute = [], FeatureCache.compute

    def counting(*arguments):
        started.append(len(read_trials(tmp_path / "sweep")))
        return compute(*arguments)

    monkeypatch.setattr(FeatureCache, "compute", counting)
    space = ["space.encoder.pool_frames=[5, 9]", "space.encoder.layers=[1, 2]", "train.learning_rate=1e-3"]
    more = [f"data.cache_dir={tmp_path / 'cache'}", "train.max_steps=1"]
    assert main(["tune", *sweep_words(tmp_path / "sweep", *space, *more)]) == 0
    assert started == [0] * 4 * 3  # each combination has three chunks


@pytest.mark.parametrize(
    ("nodes", "more", "expected"),
    [
        ([Node(4, 0)], [], (WorkerResources(1, False), 4)),
        ([Node(24, 0)], [], (WorkerResources(4, False), 6)),
        ([Node(8, 0)], ["sweep.parallel=2"], (WorkerResources(4, False), 2)),
        ([Node(8, 0)], ["cluster.cores=3"], (WorkerResources(3, False), 2)),
        ([Node(16, 2), Node(16, 2)], ["cluster.workers=2", "cluster.device=auto"], (WorkerResources(8, True), 4)),
    ],
)
def test_trials_fill_the_cluster(sweep_words, tmp_path, nodes, more, expected):
    words = sweep_words(tmp_path, "cluster.launcher=ray", *more)
    assert allocate_workers(load_sweep(words[1], words[2:]), nodes, "the cluster") == expected


def test_the_choice_is_compared_only_with_trials_that_finished():
    trials = [
        Trial(number=number, values={}, state="finished", score=score, labelled={"ua": ua})
        for number, (score, ua) in enumerate([(0.3, 0.6), (0.2, 0.7), (0.1, 0.4)])
    ]
    assert label_check(trials).endswith(
        "60.0% UA: 10.0 points below the best (trial 1) of the 3 finished trials, whose median is 60.0%."
    )
    assert "60.0% UA. No other trial finished" in label_check(trials[:1])
