"""A score is on clips whose labels training never saw, by today's labels, and is named for what it is."""

import csv
import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

import novadist
from novadist.cli.main import main
from novadist.data.dataset import Dataset
from novadist.inference.saved import LABELLED_AUDIO
from tests.reports.test_drawing import Parsed
from tests.training.helpers import (
    ROTATED,
    contents,
    divided,
    oracle_ua,
    prepared,
    printed,
    rows_of,
    summary,
    weights,
    write_rows,
)


def shown(run):
    """The report's text and the card's."""
    card = (run / "model" / "README.md").read_text().replace("\\", "")
    return Parsed((run / "report.html").read_text()).text, card


@pytest.fixture
def train(small_run, tmp_path, capsys):
    """Trains the run of that name, and returns what it printed."""
    return lambda name, *more: printed(capsys, "train", *small_run(tmp_path / name, "train.max_steps=2", *more))


def labels_file(folder, rows):
    return write_rows(folder / "given.csv", [{"path": row["path"], "label": row["label"]} for row in rows])


def test_a_chain_of_models_remembers_every_label_that_it_saw(train, corpora, tmp_path):
    rows = rows_of(corpora, "speech")
    speech, early = prepared(tmp_path / "speech", rows), prepared(tmp_path / "early", rows[:10], heldout=0)
    train("first", f"data.source={early}", f"data.target={speech}", f"data.labels={labels_file(tmp_path, rows[10:13])}")
    train("second", f"train.start_from={tmp_path / 'first'}", "adapt.method=none", "data.target=null")
    text = train("third", f"train.start_from={tmp_path / 'second'}", f"data.target={speech}")
    expected = {"clips": 12, "clips_also_in_source": 10, "clips_given": 3}
    for found in (summary(tmp_path / "third")["scores"][-1], novadist.load(tmp_path / "third").evaluate(speech)):
        assert expected.items() <= found.items()
        assert found["ua"] == pytest.approx(oracle_ua(tmp_path / "third", rows[13:]))
    for page in (text, *shown(tmp_path / "third")):
        assert "leaves out 13 clips whose labels training saw: 10 as source clips and 3 in data.labels" in page


def test_a_model_of_the_first_release_hands_on_its_checksums(train, corpora, tmp_path):
    train(
        "first", f"data.source={corpora / 'speech'}", "data.source_split=all", "data.target=null", "adapt.method=none"
    )
    train("link", f"train.start_from={tmp_path / 'first'}")
    for name in ("first", "link"):
        (tmp_path / name / "model" / LABELLED_AUDIO).unlink()
    # That release's link knew only its own source.
    forgetful = weights(tmp_path / "link") | {"source_audio": torch.zeros(0, dtype=torch.int64)}
    save_file({name: each.clone() for name, each in forgetful.items()}, tmp_path / "forgetful")
    (tmp_path / "forgetful").replace(tmp_path / "link/model/weights.safetensors")
    text = train("second", f"train.start_from={tmp_path / 'link'}")
    assert [found["dataset"] for found in summary(tmp_path / "second")["scores"]] == ["bursts"]
    for page in (text, *shown(tmp_path / "second")):
        assert "no honest score for speech (target)" in page
    with pytest.raises(novadist.NovadistError, match="no honest score"):
        novadist.load(tmp_path / "second").evaluate(corpora / "speech")


def test_given_clips_are_known_again_as_spans(train, corpora, tmp_path, capsys):
    rows = rows_of(corpora, "speech")
    speech = prepared(tmp_path / "speech", rows)
    train("first", f"data.target={speech}", f"data.labels={labels_file(tmp_path, rows[:10])}")
    moved = shutil.copytree(corpora / "raw/speech", tmp_path / "moved")
    cut = prepared(
        tmp_path / "cut", [row | {"path": moved / row["path"].name, "start": 0.113, "end": 0.8} for row in rows]
    )
    train("second", f"train.start_from={tmp_path / 'first'}", f"data.target={cut}")
    for found in (summary(tmp_path / "second")["scores"][-1], novadist.load(tmp_path / "first").evaluate(cut)):
        # The source has files of the same names.
        assert (found["clips"], found["clips_given"], found["clips_also_in_source"]) == (15, 10, 0)
    asked = csv.DictReader(printed(capsys, "suggest", tmp_path / "first", cut, "-n", 15).splitlines())
    labels = {row["path"].rpartition("/")[2]: row["label"] for row in asked}
    assert [labels[row["path"].name] for row in rows] == [row["label"] for row in rows[:10]] + [""] * 15


def test_corrected_labels_give_what_a_new_run_would(train, corpora, tmp_path, capsys):
    bursts, speech = rows_of(corpora, "bursts"), rows_of(corpora, "speech")
    held = Dataset(corpora / "bursts").column("split") == "heldout"
    wrong = [row | {"label": ROTATED[row["label"]]} if out else row for row, out in zip(bursts, held, strict=True)]
    data = [f"data.source={prepared(tmp_path / 'bursts', wrong)}", f"data.target={tmp_path / 'old/speech'}"]
    data.append("data.use_speakers=false")  # otherwise training reads them, and other speakers make another run
    (tmp_path / "old").mkdir()
    prepared(tmp_path / "old/speech", [row | {"label": ROTATED[row["label"]], "speaker": "x"} for row in speech])
    before, run, fresh = train("run", *data), tmp_path / "run", tmp_path / "fresh"
    with (run / "model/README.md").open("a") as card:
        card.write("\n## Mine\n")

    prepared(tmp_path / "bursts", bursts)
    data[1] = f"data.target={prepared(tmp_path / 'speech', speech)}"
    expected = train("fresh", *data).replace(str(fresh), str(run))
    assert before != train("run", *data) == expected
    assert summary(run)["scores"][-1]["ua"] == pytest.approx(oracle_ua(run, speech))
    for name in ("summary.json", "report.html", "model/model.json"):
        assert (run / name).read_text() == (fresh / name).read_text()
    assert (run / "model/README.md").read_text() == (fresh / "model/README.md").read_text() + "\n## Mine\n"
    assert printed(capsys, "report", run) == (fresh / "report.html").read_text()


def test_the_report_command_shows_todays_labels_only_and_changes_nothing(train, corpora, tmp_path, capsys):
    rows = rows_of(corpora, "speech")
    target = f"data.target={prepared(tmp_path / 'speech', [row | {'label': 'fear'} for row in rows])}"
    train("run", target)
    prepared(tmp_path / "speech", rows)
    train("fresh", target)
    before = contents(tmp_path / "run")
    assert printed(capsys, "report", tmp_path / "run") == (tmp_path / "fresh/report.html").read_text()
    assert contents(tmp_path / "run") == before


def test_a_clip_that_joins_the_test_split_later_gets_no_other_clips_answer(train, corpora, tmp_path):
    rows = divided(rows_of(corpora, "bursts"), lambda number, _: number >= 40)
    source = f"data.source={prepared(tmp_path / 'own', [rows[0] | {'label': ''}, *rows[1:]])}"
    train("run", source)
    before = summary(tmp_path / "run")["scores"][0]
    prepared(tmp_path / "own", [rows[0] | {"split": "test"}, *rows[1:]])
    assert "1 clip that joined this split" in train("run", source)
    assert summary(tmp_path / "run")["scores"][0]["confusion"] == before["confusion"]


@pytest.mark.parametrize(
    ("unknown", "name"),
    [(50, "held-out clips, speakers unknown"), (5, "held-out clips, some speakers unknown"), (0, "held-out speakers")],
)
def test_only_known_speakers_are_called_held_out(train, corpora, tmp_path, capsys, unknown, name):
    rows = [row | {"speaker": ""} if n < unknown else row for n, row in enumerate(rows_of(corpora, "bursts"))]
    data = prepared(tmp_path / "data", rows)
    plain = train("source", f"data.source={data}", "adapt.method=none")  # which calibrates on the source
    texts = [plain, train("supervised", f"data.target={data}", "data.supervised=true")]
    texts += [
        train(
            "target",
            f"data.source={corpora / 'speech'}",
            "data.source_split=all",
            f"data.target={data}",
            "data.target_split=train",
        )
    ]
    texts += [printed(capsys, "evaluate", tmp_path / "source", data, "--split", "heldout"), *shown(tmp_path / "source")]
    for text in texts:
        assert name in text
        assert not unknown or ("held-out speakers" not in text and "source speakers" not in text)
    assert ("held-out source speakers" in texts[-1]) == (not unknown)


def test_a_sources_own_test_clips_are_never_trained_on(train, small_run, corpora, tmp_path, capsys):
    rows = rows_of(corpora, "bursts")
    own = prepared(tmp_path / "own", divided(rows, lambda number, _: number % 10 < 5))
    assert "own (source, own test/validation split, speakers shared with training)" in train(
        "run", f"data.source={own}"
    )
    assert summary(tmp_path / "run")["scores"][0]["clips"] == 25

    lacking = prepared(tmp_path / "lacking", divided(rows, lambda _, row: row["label"] == "fear"))
    assert main(["train", *small_run(tmp_path / "refused", f"data.source={lacking}")]) == 1
    assert "no clips of the class fear in its train split" in capsys.readouterr().err
    only_test = prepared(tmp_path / "only-test", divided(rows, lambda *_: True))
    assert main(["train", *small_run(tmp_path / "refused", f"data.source={only_test}")]) == 1
    assert "marked as test or validation" in capsys.readouterr().err

    # Another source may still give all its clips, for the sake of that class.
    speech = rows_of(corpora, "speech")
    held = Dataset(corpora / "speech").column("split") == "heldout"
    rare = [
        row | {"label": ""} if row["label"] == "fear" and not out else row
        for row, out in zip(speech, held, strict=True)
    ]
    train(
        "both", f"data.source=[{lacking}, {prepared(tmp_path / 'rare', rare)}]", "data.target=null", "adapt.method=none"
    )
    assert [(found["dataset"], found["clips"]) for found in summary(tmp_path / "both")["scores"]] == [("lacking", 10)]


def test_a_targets_own_test_clips_play_no_part_and_give_its_score(train, corpora, tmp_path, capsys):
    rows = rows_of(corpora, "speech")
    own = prepared(tmp_path / "own", divided(rows, lambda number, _: number >= 15))
    train("run", f"data.target={own}")
    train("without", f"data.target={prepared(tmp_path / 'without-test', rows[:15])}")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "without"))
    (found,) = (found for found in summary(tmp_path / "run")["scores"] if found["headline"])
    assert (found["role"], found["clips"]) == ("target, own test/validation split, held-out speakers", 10)
    assert found["ua"] == pytest.approx(oracle_ua(tmp_path / "run", rows[15:]))
    asked = printed(capsys, "suggest", tmp_path / "run", own, "-n", 15)
    assert [row["path"].name in asked for row in rows] == [True] * 15 + [False] * 10


@pytest.mark.parametrize(
    ("renamed", "said"),
    [(ROTATED, "share no class with the source"), (["fear"], "leaves out 5 clips whose labels (x-fear 5)")],
)
def test_labels_that_the_source_lacks_are_named_before_and_after(small_run, corpora, tmp_path, capsys, renamed, said):
    rows = [row | {"label": "x-" * (row["label"] in renamed) + row["label"]} for row in rows_of(corpora, "speech")]
    target, run = prepared(tmp_path / "speech", rows), tmp_path / "run"
    assert main(["train", *small_run(run, f"data.target={target}", "train.max_steps=1")]) == 0
    texts = [*capsys.readouterr(), *shown(run), json.dumps(summary(run))]
    settings = dict(word.split("=") for word in small_run(run, "train.max_steps=1") if not word.startswith("data."))
    novadist.train(corpora / "bursts", target, run, settings=settings)
    texts.append(capsys.readouterr().err)
    main(["evaluate", str(run), str(target)])
    for text in [*texts, "".join(capsys.readouterr())]:
        assert said in text and "--map OLD=NEW" in text
