"""A source's own split is kept."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation.prepare import PrepareOptions, prepare
from tests.formats.test_version_1 import SAMPLES
from tests.preparation.sounds import encoded, save, save_voice, voice
from tests.preparation.test_archives import write_tar


def sides(dataset):
    """The split of each clip, from the shortest clip to the longest."""
    return list(dataset.index.sort_by("samples")["split"].to_numpy())


def sound(number):
    return encoded(voice(number, 0.2 + number / 100))


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("split", "train,dev,test,"),
        ("Split_Set", "Train,Development,Test1,NA"),
        ("set", "training,val,eval,ＴＲＡＩＮ"),
        ("subset", "train-clean-100,validation,held-out,train"),
        ("partition", "train_set,valid,testing,train"),
        ("Usage", "Training,PublicTest,PrivateTest,Training"),
        ("is_test", "False,True,1,0"),
    ],
)
def test_a_split_column(column, cells, recordings, manifest, tmp_path):
    rows = [(path, cell) for (path, *_), cell in zip(recordings, cells.split(","), strict=False)]
    summary = prepare(manifest(rows, f"path,{column}"), tmp_path / "out")
    assert summary.dataset.own_split and sides(summary.dataset) == ["train", "heldout", "heldout", "train"]
    assert len(summary.notes) == 1 and "Kept the source's own split" in summary.notes[0]
    again = prepare(summary.dataset.path, tmp_path / "again").dataset
    assert again.own_split and sides(again) == sides(summary.dataset)


@pytest.mark.parametrize(
    "folders",
    [
        "train/sad train/fear test/sad Validation/fear",
        "sad/train fear/train sad/test fear/evaluation",
        "dev/Train_set/sad dev/Train_set/fear dev/TEST/sad dev/TEST/fear",
        "mine_train/sad mine_train/fear mine_test/sad mine_test/fear",
        "sad fear test/sad test/fear",
    ],
)
@pytest.mark.parametrize("listed", [False, True])
def test_folders_named_by_split(folders, listed, manifest, tmp_path):
    files = [save(tmp_path / "in" / folder / f"{n}.wav", sound(n)) for n, folder in enumerate(folders.split())]
    source = manifest([(file,) for file in files], "path") if listed else tmp_path / "in"
    dataset = prepare(source, tmp_path / "out").dataset
    assert dataset.own_split and sides(dataset) == ["train", "train", "heldout", "heldout"]
    assert dataset.classes == ([] if listed else ["fear", "sadness"])


def test_a_known_corpus_in_split_folders(tmp_path):
    for number, name in enumerate(["train/03a01Wa.wav", "test/08a01Wa.wav", "test/09a01Wa.wav"]):
        save(tmp_path / "in" / name, sound(number))
    assert sides(prepare(tmp_path / "in", tmp_path / "out").dataset) == ["train", "heldout", "heldout"]


def write_manifest(path, number):
    save(path.parent / f"{number}.wav", sound(number))
    keyed = json.dumps({"u": {"wav": f"{{data_root}}/{number}.wav"}})
    path.write_text(keyed if path.suffix == ".json" else f"file_name\n{number}.wav\n")


@pytest.mark.parametrize(
    "name",
    ["data/{}-00000-of-00001.parquet", "{}/0000.parquet", "emo_{}_000.tar", "{}/metadata.csv", "{}.csv", "x_{}.json"],
)
def test_files_named_by_split(name, tmp_path):
    for number, split in enumerate(["train", "validation", "test"]):
        path = save(tmp_path / "in" / name.format(split), b"")
        if path.suffix == ".parquet":
            pq.write_table(pa.table({"audio": [{"bytes": sound(number), "path": "a.wav"}]}), path)
        elif path.suffix == ".tar":
            write_tar(path, {"a.wav": sound(number)})
        else:
            write_manifest(path, number)
    dataset = prepare(tmp_path / "in", tmp_path / "out").dataset
    assert dataset.own_split and sides(dataset) == ["train", "heldout", "heldout"]
    assert not prepare(path, tmp_path / "alone").dataset.own_split


@pytest.mark.parametrize("folders", ["ann/sad dev/sad val/sad", "test/sad test/fear", "train/sad train/fear"])
def test_folders_that_make_no_split(folders, tmp_path):
    for number, folder in enumerate(folders.split()):
        save_voice(tmp_path / "in" / folder / "a.wav", number)
    assert not prepare(tmp_path / "in", tmp_path / "out").dataset.own_split


@pytest.mark.parametrize(("column", "cell"), [("split", "train"), ("subset", "speech"), ("fold", "3")])
def test_a_column_that_makes_no_split(column, cell, recordings, manifest, tmp_path):
    dataset = prepare(manifest([(row[0], cell) for row in recordings[:5]], f"path,{column}"), tmp_path / "out").dataset
    assert not dataset.own_split and sides(dataset).count("heldout") == 1


@pytest.mark.parametrize("column", ["split", "set"])
def test_an_unknown_split_is_refused_unless_a_draw_is_asked_for(column, recordings, manifest, tmp_path):
    source = manifest([(recordings[0][0], "train"), (recordings[1][0], "tset")], f"path,{column}")
    with pytest.raises(NovadistError, match=r"The split 'tset' is not known \(as for .*1\.wav\)"):
        prepare(source, tmp_path / "out")
    summary = prepare(source, tmp_path / "out", PrepareOptions(heldout=0))
    assert not summary.dataset.own_split and sides(summary.dataset) == ["train"] * 2 and "set aside" in summary.notes[0]


def test_what_the_two_sides_share_is_reported(novadist, recordings, manifest, tmp_path):
    a, b, c = (row[0] for row in recordings[:3])
    header = "path,speaker,split"
    apart = novadist("prepare", manifest([(a, 1, "train"), (b, 2, "test")], header), tmp_path / "apart")[1]
    assert "Held out: the source's own" in apart and "Warning" not in apart
    rows = [(a, 1, "train"), (b, 1, "test"), (a, 2, "test"), (c, 3, "test")]
    for output in novadist("prepare", manifest(rows, header), tmp_path / "out"), novadist("inspect", tmp_path / "out"):
        assert "1 of the 3 held-out clips share a speaker" in output[1]
        assert "1 of the 3 held-out clips share their very audio" in output[1]


def test_only_a_dataset_with_its_own_split_needs_version_2(recordings, manifest, tmp_path):
    for version, cell in enumerate(["", "test"], start=1):
        dataset = prepare(manifest([(recordings[0][0], cell)], "path,split"), tmp_path / f"v{version}").dataset
        assert json.loads((dataset.path / "dataset.json").read_text())["version"] == version
    assert not Dataset(SAMPLES / "dataset").own_split
