"""The default recipe and its relatives, in this process."""

import csv
import json
import random

import pytest

from novadist.adaptation.methods import METHODS
from novadist.cli.main import main
from novadist.preparation.prepare import prepare
from novadist.preparation.synthetic import write_corpus
from novadist.training.config import load_config, recipe_names
from novadist.training.run_folder import read_metrics
from tests.training.helpers import printed, rows_of, same, summary, train, weights, write_rows


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_targets_labels_change_no_weight_and_no_selection(small_run, corpora, tmp_path, recipe):
    rows = rows_of(corpora, "speech")
    shuffled = random.Random(0).sample([row["label"] for row in rows], len(rows))
    for name, labels in {"true": [row["label"] for row in rows], "permuted": shuffled, "deleted": [""] * 25}.items():
        manifest = write_rows(tmp_path / f"{name}.csv", [r | {"label": x} for r, x in zip(rows, labels, strict=True)])
        prepare(manifest, tmp_path / name)
        train(small_run(tmp_path / f"run-{name}", f"data.target={tmp_path / name}", "train.max_steps=4"), recipe)
    expected = summary(tmp_path / "run-true")
    for other in (tmp_path / "run-permuted", tmp_path / "run-deleted"):
        assert same(weights(other), weights(tmp_path / "run-true"))
        assert all(summary(other)[key] == expected[key] for key in ("kept", "label_free_score"))
        assert summary(other)["scores"] != expected["scores"]


def test_every_method_has_a_recipe():
    assert {load_config(name).adapt.method for name in recipe_names()} == set(METHODS)


def test_every_recipe_trains_and_differs_from_the_others(small_run, tmp_path):
    last_losses = {}
    for name in sorted(set(recipe_names()) - {"neutral"}):
        train(small_run(tmp_path / name, "train.max_steps=3", "train.learning_rate=0.02"), name)
        last_losses[name] = read_metrics(tmp_path / name)[-1]["loss"]
        assert ("unadapted" in summary(tmp_path / name)["label_free_score"]) == (name in ("default", "finetune"))
    assert len(set(last_losses.values())) == len(last_losses)
    assert [found["role"] for found in summary(tmp_path / "supervised")["scores"]] == ["source, held-out speakers"]


@pytest.mark.parametrize(("scores", "kept"), [([0.6, 0.4], "unadapted"), ([0.4, 0.6], "trained")])
def test_the_model_that_validates_better_is_kept(small_run, corpora, tmp_path, monkeypatch, capsys, scores, kept):
    monkeypatch.setattr("novadist.training.scoring.label_free_score", lambda *_: scores.pop(0))
    misled = ["adapt.class_shares={fear: 0.9}", "adapt.strictness=1", "train.learning_rate=0.05"]
    text = printed(capsys, "train", *small_run(tmp_path, *misled, "encoder.freeze=false", "adapt.keep_better=true"))
    assert ("UNADAPTED model is kept" in text) == (kept == "unadapted")
    stages = summary(tmp_path)["scores"][-1]["ua_by_stage"]
    assert stages["unadapted"] != stages["trained"]
    assert (
        json.loads(printed(capsys, "evaluate", tmp_path / "model", corpora / "speech", "--json"))["ua"] == stages[kept]
    )


def test_unused_codewords_are_revived_and_used_again(small_run, tmp_path):
    for interval in (0, 2):
        more = ["train.start=random", "model.standardise=false", "train.noise=0", f"train.restart_codes={interval}"]
        train(small_run(tmp_path / str(interval), *more, "encoder.pool_frames=1", "train.learning_rate=0.01"))
    never, often = read_metrics(tmp_path / "0"), read_metrics(tmp_path / "2")
    assert sum(row["codes_restarted"] for row in never) == 0 < sum(row["codes_restarted"] for row in often)
    assert sum(row["codes_in_use"] for row in often) > sum(row["codes_in_use"] for row in never)


def test_several_sources_and_targets_each_keep_their_own_standardisation(small_run, corpora, tmp_path, capsys):
    rows = rows_of(corpora, "speech")
    prepare(write_rows(tmp_path / "verbal.csv", rows[20:]), tmp_path / "verbal")
    for seed, name in enumerate(("one", "two"), start=1):
        prepare(write_corpus(tmp_path / f"raw-{name}", speech=True, speakers=4, takes=1, seed=seed), tmp_path / name)
    data = [
        f"data.source=[{corpora / 'bursts'}, {tmp_path / 'verbal'}]",
        f"data.target=[{tmp_path / 'one'}, {tmp_path / 'two'}]",
    ]
    train(small_run(tmp_path / "run", *data))
    model = tmp_path / "run" / "model"
    for found in summary(tmp_path / "run")["scores"][-2:]:
        evaluated = json.loads(printed(capsys, "evaluate", model, tmp_path / found["dataset"], "--json"))
        assert evaluated["confusion"] == found["confusion"]
    predict = ["predict", model, rows[0]["path"], "--format", "jsonl"]
    outputs = [printed(capsys, *predict, "--like", name) for name in ("one", "two", "bursts", "pooled")]
    assert len(set(outputs)) == 4
    assert printed(capsys, *predict) == outputs[-1]


def test_a_saved_model_is_adapted_to_new_audio(small_run, corpora, tmp_path):
    train(small_run(tmp_path / "first", "encoder.freeze=false"))
    prepare(write_rows(tmp_path / "new.csv", rows_of(corpora, "speech")[:15]), tmp_path / "new")
    more = [f"train.start_from={tmp_path / 'first'}", f"data.target={tmp_path / 'new'}", "train.learning_rate=1e-9"]
    train(small_run(tmp_path / "second", *more, "encoder.name=no/such-encoder", "model.width=99"))
    first, second = weights(tmp_path / "first"), weights(tmp_path / "second")
    changed = {name for name in first if not first[name].allclose(second[name], atol=1e-6)}
    assert changed == {"head.standardiser.centres", "head.standardiser.maps"}


@pytest.fixture(scope="module")
def suggested(small_run, corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suggested")
    train(small_run(folder / "first"))
    assert (
        main(
            ["suggest", str(folder / "first/model"), str(corpora / "speech"), "-n", "7", "-o", str(folder / "ask.csv")]
        )
        == 0
    )
    truth = {row["path"].name: row["label"] for row in rows_of(corpora, "speech")}
    with (folder / "ask.csv").open() as file:
        asked = list(csv.DictReader(file))
    assert len({row["clip"] for row in asked}) == 7
    assert not any(row["label"] for row in asked)
    return folder, [row | {"label": truth[row["path"]].upper()} for row in asked]


def test_given_labels_are_learned_from_and_left_out_of_scores(small_run, corpora, suggested, tmp_path, capsys):
    folder, answers = suggested
    full = write_rows(tmp_path / "full.csv", [*answers[:6], answers[6] | {"label": ""}])
    bare = tmp_path / "bare.csv"
    bare.write_text("My labels\n\nEmotion;File\n" + "".join(f"{row['label']};{row['path']}\r\n" for row in answers[:6]))
    for file in (full, bare):
        train(small_run(tmp_path / file.stem, f"data.labels={file}", "data.use_speakers=true"))
    assert same(weights(tmp_path / "full"), weights(tmp_path / "bare"))
    assert not same(weights(tmp_path / "full"), weights(folder / "first"))
    assert summary(tmp_path / "full")["scores"][-1]["clips"] == 19
    assert json.loads(printed(capsys, "evaluate", tmp_path / "full", corpora / "speech", "--json"))["clips"] == 19
    again = printed(capsys, "suggest", tmp_path / "full", corpora / "speech", "-n", "19")
    labels = {row["clip"]: row["label"] for row in csv.DictReader(again.splitlines())}
    assert {clip: label for clip, label in labels.items() if label} == {
        r["clip"]: r["label"].lower() for r in answers[:6]
    }
    assert len(labels) == 25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "smug"}, "label 'smug'"),
        ({"clip": "clip-0", "path": "other.wav"}, "not among the clips"),
        ({"label": ""}, "no labels yet"),
    ],
)
def test_a_faulty_label_file_is_refused(small_run, suggested, tmp_path, capsys, change, message):
    file = write_rows(tmp_path / "labels.csv", [suggested[1][0] | change])
    assert main(["train", *small_run(tmp_path / "run", f"data.labels={file}")]) == 1
    assert message in capsys.readouterr().err
