"""Adapting with no source. The starter here is built like the shipped one, from generated audio and Whisper-tiny."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from torch.testing import assert_close

import novadist
from novadist import starter
from novadist.cli.main import main
from novadist.inference.saved import STATISTICS, read_model_description, read_model_weights, read_statistics
from novadist.preparation.synthetic import write_corpus
from novadist.starter.build import CLASSES, CORPORA, build
from novadist.training.config import load_config
from novadist.training.job import plan_job
from tests.ranks import on_ranks
from tests.training.helpers import printed, rows_of, summary, train, write_rows
from tests.training.test_layouts import each_job, recorded

HERE = ["cluster.launcher=inprocess", "cluster.device=cpu", "train.precision=fp32"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    source = novadist.prepare(write_corpus(folder / "bursts", speech=False, speakers=10, takes=3), folder / "source")
    build({"emogator": source}, folder / "model", {"encoder.name": "whisper-tiny"})
    # Speech in place of bursts, and over a noisy line.
    manifest, random = write_corpus(folder / "speech", speech=True, speakers=6, takes=3), np.random.default_rng(0)
    for file in sorted(manifest.parent.glob("*.wav")):
        audio, rate = soundfile.read(file)
        soundfile.write(file, audio + 0.2 * audio.std() * random.normal(size=len(audio)), rate)
    novadist.prepare(manifest, folder / "target")
    return folder


@pytest.fixture
def small_starter(built, monkeypatch):
    monkeypatch.setattr(starter, "FOLDER", built / "model")
    return built


def test_the_shipped_starter_is_small_credited_and_for_the_default_encoder():
    description, options = read_model_description(starter.FOLDER), load_config().encoder
    assert sum(file.stat().st_size for file in starter.FOLDER.iterdir()) < 10_000_000
    assert tuple(description.classes) == CLASSES
    assert len(read_statistics(starter.FOLDER).means) == len(CLASSES)
    assert (description.encoder.name, description.holds_encoder) == (f"openai/{options.name}", False)
    assert description.encoder.layers == options.layer_numbers(description.encoder.depth)
    card = (starter.FOLDER / "README.md").read_text()
    assert all(corpus.makers in card and corpus.licence in card for corpus in CORPORA.values())


def test_a_whole_run_beats_its_source_alone(small_starter, tmp_path, capsys):
    """With a source and without one."""
    target = small_starter / "target"
    alone = json.loads(printed(capsys, "evaluate", "starter", target, "--json"))["ua"]
    source = [f"data.source={small_starter / 'source'}", "encoder.name=whisper-tiny"]
    train([*HERE, *source, f"data.target={target}", f"run.dir={tmp_path / 'source'}", "train.max_steps=60"])
    model = novadist.train(None, target, tmp_path / "starter", settings={"train.max_steps": 60})
    for run in ("source", "starter"):
        assert summary(tmp_path / run)["scores"][-1]["ua"] > alone + 0.05
    assert model.evaluate(target)["confusion"] == summary(tmp_path / "starter")["scores"][-1]["confusion"]
    cards = [(tmp_path / run / "model" / "README.md").read_text() for run in ("source", "starter")]
    assert ["Buhl" in card for card in cards] == [False, True]
    assert "starter → target" in (tmp_path / "starter" / "report.html").read_text()
    assert "start_from: starter" in (tmp_path / "starter" / "config.yaml").read_text()


def test_classes_narrow_it_through_a_chain_of_models(small_starter, tmp_path):
    start, target = [], f"data.target={small_starter / 'target'}"
    for number, classes in enumerate((["fear", "happy", "sadness"], ["fear", "sadness"])):
        run = tmp_path / str(number)
        train(
            [
                *HERE,
                *start,
                target,
                f"run.dir={run}",
                f"data.classes={classes}",
                "train.max_steps=2",
                "train.learning_rate=1e-9",
            ]
        )
        assert summary(run)["classes"] == classes
        start = [f"train.start_from={run}"]
    found, whole = (read_model_weights(folder)["head.classifier.weight"] for folder in (run / "model", starter.FOLDER))
    assert found.allclose(whole[[2, 4]], atol=1e-6)
    assert read_statistics(run / "model").classes.tolist() == [2, 4]


def test_it_knows_its_own_training_clips(small_starter, capsys):
    found = json.loads(printed(capsys, "evaluate", "starter", small_starter / "source", "--json"))
    assert (found["clips"], found["clips_also_in_source"]) == (30, 120)


def test_a_target_that_is_too_small_is_not_adapted_to(small_starter, corpora, tmp_path, capsys):
    few = novadist.prepare(write_rows(tmp_path / "few.csv", rows_of(corpora, "speech")[:8]), tmp_path / "few").path
    # The starter predicts in bf16 where the CPU has it, so the run's model must too.
    keys = [*HERE, "train.precision=auto", f"data.target={few}", f"run.dir={tmp_path / 'run'}"]
    assert "is not adapted to it" in printed(capsys, "train", *keys)
    before, after = (novadist.load(model).predict(few) for model in ("starter", tmp_path / "run"))
    for old, new in zip(before, after, strict=True):
        assert new.probabilities == pytest.approx(old.probabilities, abs=1e-4)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("encoder.name=wavlm", "whose encoder.name is openai/whisper-tiny"),
        ("model.width=8", "whose model.width is 64"),
        ("data.classes=[anger,bored]", "the model's classes are"),
        ("data.classes=anger", "data.classes has the one class"),
        ("adapt.method=nova", "Training needs data.source=DIR"),
        ("adapt.transport_weight=1", "needs data.source=DIR"),
    ],
)
def test_what_needs_a_source_is_refused(small_starter, tmp_path, capsys, key, message):
    assert main(["train", *HERE, f"data.target={small_starter / 'target'}", f"run.dir={tmp_path}", key]) == 1
    assert message in capsys.readouterr().err


def test_a_model_without_statistics_needs_a_source(built, tmp_path, capsys):
    shutil.copytree(built / "model", tmp_path / "model", ignore=shutil.ignore_patterns(STATISTICS))
    paths = [
        f"data.target={built / 'target'}",
        f"run.dir={tmp_path / 'run'}",
        f"train.start_from={tmp_path / 'model'}",
    ]
    assert main(["train", *HERE, *paths]) == 1
    assert "so it needs data.source=DIR" in capsys.readouterr().err


def test_other_weights_under_the_encoders_name_are_refused(built, tmp_path):
    file = shutil.copytree(built / "model", tmp_path / "model") / "model.json"
    file.write_text(file.read_text().replace(read_model_description(built / "model").encoder.digest, "0" * 64))
    with pytest.raises(novadist.NovadistError, match="needs other weights of openai/whisper-tiny"):
        novadist.load(tmp_path / "model")


def test_a_users_own_model_of_that_name_comes_first(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert starter.resolve_model_path("starter") == starter.FOLDER
    shutil.copytree(built / "model", "starter")
    assert starter.resolve_model_path("starter").resolve() == tmp_path / "starter"


def test_two_workers_adapt_it_as_one_does(built, tmp_path):
    keys = [*HERE, f"train.start_from={built / 'model'}", f"data.target={built / 'target'}", "train.max_steps=3"]
    one, two = (
        replace(plan_job(load_config(None, [*keys, "zero.stage=3", f"run.dir={tmp_path / name}"])), saves_model=False)
        for name in ("one", "two")
    )
    expected = recorded(one)
    for (gradients,) in on_ranks(2, each_job, [two]):
        assert_close(gradients, expected, atol=1e-5, rtol=1e-3)
    assert summary(two.folder)["scores"][-1]["confusion"] == summary(one.folder)["scores"][-1]["confusion"]
