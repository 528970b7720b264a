"""What a run says of its accuracy on the user's audio, and classes that only the user's labels have."""

import csv
import html
import re
import shlex

import numpy as np
import pytest

import novadist
from novadist.cli.main import main
from novadist.inference.verdict import verdict
from novadist.preparation.synthetic import write_corpus
from tests.training.helpers import prepared, printed, summary, write_rows


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """100 clips' rows, and their dataset without labels."""
    folder = tmp_path_factory.mktemp("speech")
    with write_corpus(folder / "raw", speech=True, speakers=5, takes=4).open() as file:
        rows = [row | {"path": folder / "raw" / row["path"]} for row in csv.DictReader(file)]
    return rows, prepared(folder / "data", [{"path": row["path"], "speaker": row["speaker"]} for row in rows])


@pytest.fixture
def run(small_run, speech, tiny_encoder, tmp_path, capsys):
    def train(name, *more, labels=None, source=True):
        settings = small_run(tmp_path / name, f"data.target={speech[1]}", "train.epochs=null", "train.max_steps=30")
        given = [{"path": row["path"], "label": row["label"]} for row in labels or []]
        settings += [f"data.labels={write_rows(tmp_path / f'{name}.csv', given)}"] if labels else []
        said = printed(capsys, "train", *settings[not source :], *more)
        report = html.unescape(
            re.sub(r"<[^>]+>", " ", (tmp_path / name / "report.html").read_text().partition("</h1>")[2])
        )
        card = (tmp_path / name / "model/README.md").read_text().replace("\\", "").partition("\n## ")[2]
        return summary(tmp_path / name), [said, report.strip(), card.partition("\n\n")[2]]

    return train


def accuracy(model, rows):
    return np.mean(
        [
            found.label == row["label"]
            for found, row in zip(novadist.load(model).predict([row["path"] for row in rows]), rows, strict=True)
        ]
    )


def test_with_no_labels_everything_first_says_that_the_accuracy_is_unknown(run):
    found, texts = run("run")
    assert [row["role"].partition(",")[0] for row in found["scores"]] == ["source"]
    for text in texts:
        assert text.startswith("The accuracy on your audio is unknown.")
        assert "novadist suggest" in text[:400]


def test_a_labelled_target_gives_its_accuracy_for_each_threshold_as_predict_does(run, speech, tmp_path):
    rows = speech[0][10:]
    found, texts = run("run", f"data.target={prepared(tmp_path / 'labelled', rows)}")
    (trust,), model = found["trust"], novadist.load(tmp_path / "run")
    assert trust["majority"]["share"] == pytest.approx(
        max(np.unique([r["label"] for r in rows], return_counts=True)[1]) / 90
    )
    assert trust["interval"][0] < trust["accuracy"] <= trust["interval"][1]
    assert all(text.startswith(f"The accuracy on your audio is {trust['accuracy']:.0%}, and likely") for text in texts)
    assert len(trust["answered"]) > 3
    for row in trust["answered"][::3]:
        answers = model.predict([each["path"] for each in rows], min_confidence=row["min_confidence"])
        right = [a.label == each["label"] for a, each in zip(answers, rows, strict=True) if a.label != "unsure"]
        assert (len(right) / 90, np.mean(right)) == pytest.approx((row["share"], row["accuracy"]), abs=0.025)


@pytest.mark.parametrize("clips", [100, 18])
def test_labels_that_are_learned_by_heart_do_not_raise_the_estimate(run, speech, tmp_path, clips):
    rows, random = speech[0][:clips], np.random.default_rng(0)
    noise = [row | {"label": random.choice(["anger", "disgust", "fear", "happy", "sadness"])} for row in rows[:50]]
    target = prepared(tmp_path / "few", [{"path": row["path"]} for row in rows])
    found, texts = run("run", f"data.target={target}", labels=noise[: min(50, clips - 2)])
    (trust,) = found["trust"]
    assert (trust["basis"], trust["labels"]) == ("given labels", min(50, clips - 2))
    assert trust["interval"][0] < 0.2 < trust["interval"][1] < 0.7
    assert all("not clearly better" in text[:600] for text in texts)


def test_the_interval_holds_the_accuracy_and_none_of_these_counts_as_wrong(run, speech, tmp_path, capsys):
    rows = list(np.random.default_rng(0).permutation(speech[0]))
    found, _ = run("run", labels=rows[:30])
    low, high = found["trust"][0]["interval"]
    assert low <= accuracy(tmp_path / "run", rows[30:]) <= high < low + 0.45
    assert printed(capsys, "train", "--config", tmp_path / "run/config.yaml").startswith(verdict(found)[0][0])
    others = [row | {"label": "none of these"} for row in rows[30:60]]
    worse = run("worse", labels=rows[:30] + others)[0]["trust"][0]
    assert worse["labels"] == 60
    assert worse["accuracy"] == pytest.approx(found["trust"][0]["accuracy"] / 2, abs=0.1)


def test_a_model_that_gives_nearly_all_clips_one_name_says_so(run):
    _, texts = run(
        "run",
        "adapt.class_shares={fear: 0.99}",
        "adapt.strictness=1",
        "train.learning_rate=0.05",
        "train.balance_classes=false",
        "adapt.label_weight=100",
    )
    assert all(re.search(r"The model calls (9\d|100)% of these clips fear", text[:600]) for text in texts)


@pytest.mark.parametrize("source", [True, False])
def test_a_class_that_only_the_labels_have_is_learned(run, speech, tmp_path, source):
    rows = [
        row | {"label": row["label"].replace("sadness", "tired")}
        for row in np.random.default_rng(0).permutation(speech[0])
    ]
    settings = ["data.classes=[anger,disgust,fear,happy]"]
    if not source:
        run("first", *settings)
        settings = [f"train.start_from={tmp_path / 'first'}"]
    found, _ = run("run", *settings, labels=rows[:25], source=source)
    assert found["classes"] == ["anger", "disgust", "fear", "happy", "tired"]
    tired, others = ([row for row in rows[25:] if (row["label"] == "tired") == wanted] for wanted in (True, False))
    assert accuracy(tmp_path / "run", tired) > 0.7
    assert accuracy(tmp_path / "run", [row | {"label": "tired"} for row in others]) < 0.15
    # The model passes the class on, with no file.
    assert run("next", f"train.start_from={tmp_path / 'run'}", source=False)[0]["classes"] == found["classes"]
    assert accuracy(tmp_path / "next", tired) > 0.7


def test_the_next_step_that_is_printed_works_on_fewer_clips_than_it_would_ask_about(run, speech, tmp_path, monkeypatch):
    target = prepared(tmp_path / "few", [{"path": row["path"]} for row in speech[0][:9]])
    said = run("run", f"data.target={target}")[1][0]
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(re.search(r"novadist (suggest .*)", said)[1])) == 0
    assert (tmp_path / "label.html").read_text().count("data:audio/mpeg;base64,") == 9


def test_a_listed_class_needs_clips(small_run, speech, tmp_path, capsys):
    labels = write_rows(tmp_path / "labels.csv", [{"path": speech[0][0]["path"], "label": "anger"}])
    settings = [f"data.target={speech[1]}", f"data.labels={labels}", "data.classes=[anger,fear,tired]"]
    assert main(["train", *small_run(tmp_path / "run", *settings)]) == 1
    assert "has the class tired" in capsys.readouterr().err
