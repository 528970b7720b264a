"""From a source to a dataset."""

import csv
import hashlib
import io
import json
import os
import pickle
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import webdataset

from novadist.audio.segments import load_clip, read_segments
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation.inspection import shared_clips
from novadist.preparation.labels import PAPER_CLASSES
from novadist.preparation.prepare import PrepareOptions, prepare
from tests.preparation.sounds import contents, encoded, save, save_voice, voice
from tests.preparation.test_audio import UNUSABLE


@pytest.fixture
def dataset(recordings, manifest, tmp_path):
    return prepare(manifest(recordings), tmp_path / "out").dataset


def skipped_rows(out):
    with (out / "skipped.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["path"]: row["reason"] for row in csv.DictReader(file)}


def test_a_dataset_holds_its_rows_in_order_with_the_bits_of_load_clip(dataset, recordings):
    rows = [row for row in recordings if row[1] != "neutral"]
    assert list(zip(*map(dataset.column, ("path", "label", "speaker")), strict=True)) == rows
    reopened = pickle.loads(pickle.dumps(dataset))
    with ThreadPoolExecutor(4) as threads:
        for clip, (path, *_) in zip(threads.map(reopened.read, range(len(dataset))), rows, strict=True):
            assert clip.dtype == np.float32
            np.testing.assert_array_equal(clip, load_clip(Path(path)))
    assert len(pickle.dumps(reopened)) < 2000


def test_stock_webdataset_reads_the_shards(dataset):
    shards = sorted(map(str, dataset.path.glob("shards/*.tar")))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False))
    assert len(shards) > 1 and len(samples) == len(dataset)
    for number, (sample, row) in enumerate(zip(samples, dataset.index.to_pylist(), strict=True)):
        audio, rate = soundfile.read(io.BytesIO(sample["wav"]), dtype="float32")
        np.testing.assert_array_equal(audio, dataset.read(number))
        assert (sample["__key__"], rate, len(audio)) == (row["key"], 16_000, row["samples"])
        assert json.loads(sample["json"]).items() <= row.items()
        assert hashlib.sha256(sample["wav"]).hexdigest().startswith(row["checksum"])


def test_the_same_input_gives_the_same_bytes_wherever_it_lies(recordings, tmp_path):
    for workers in (1, 3):
        source = shutil.copytree(Path(recordings[0][0]).parent, tmp_path / f"in{workers}", copy_function=shutil.copy)
        prepare(source, tmp_path / f"out{workers}", PrepareOptions(workers=workers))
    assert contents(tmp_path / "out1") == contents(tmp_path / "out3")
    assert {path.name for path in (tmp_path / "out1").iterdir()} == {
        "dataset.json",
        "index.parquet",
        "skipped.csv",
        "shards",
    }


def test_labels_change_neither_order_keys_splits_nor_fingerprint(recordings, manifest, tmp_path):
    options = PrepareOptions(classes="all")
    labelled = prepare(manifest(recordings), tmp_path / "a", options).dataset
    blank = prepare(manifest([(path, "", speaker) for path, _, speaker in recordings]), tmp_path / "b").dataset
    backwards = prepare(manifest(recordings[::-1]), tmp_path / "c", options).dataset
    assert labelled.index.drop_columns("label") == blank.index.drop_columns("label")
    assert labelled.fingerprint == blank.fingerprint != backwards.fingerprint
    assert blank.classes == [] and set(blank.column("label")) == {None}


@pytest.mark.parametrize(
    ("labels", "options", "classes", "clips"),
    [
        ([*PAPER_CLASSES, "neutral", ""], {}, list(PAPER_CLASSES), 6),
        ([*PAPER_CLASSES, "neutral"], {"classes": "all"}, sorted([*PAPER_CLASSES, "neutral"]), 6),
        (["Angry", "anger", "ANG", "Tired"], {}, ["anger", "tired"], 4),
        (["sad", "fear", "tired"], {"classes": ("Sad", "disgust")}, ["disgust", "sadness"], 1),
        (["Wut", "angry", "xxx"], {"map": {"WUT": "Angry", "xxx": ""}}, ["anger"], 3),
    ],
)
def test_the_choice_of_classes(labels, options, classes, clips, recordings, manifest, tmp_path):
    rows = [(path, label, speaker) for (path, _, speaker), label in zip(recordings, labels, strict=False)]
    summary = prepare(manifest(rows), tmp_path / "out", PrepareOptions(**options))
    assert (summary.dataset.classes, len(summary.dataset)) == (classes, clips)
    assert summary.left_out.total() == len(labels) - clips


def test_a_known_corpus_is_cut_to_those_of_the_five_classes_that_it_has(tmp_path):
    for seed, emotion in enumerate("WFN"):
        save_voice(tmp_path / "in" / f"03a01{emotion}a.wav", seed)
    summary = prepare(tmp_path / "in", tmp_path / "out")
    assert (summary.dataset.classes, summary.left_out) == (["anger", "happy"], {"neutral": 1})


def test_spans_and_long_recordings_keep_their_times_and_one_split(manifest, tmp_path):
    samples = np.concatenate([voice(seed, 15) for seed in range(3)])
    long = save(tmp_path / "long.wav", encoded(samples))
    rows = [("long.wav", 1, 2.5), ("./long.wav", "", ""), (save_voice(tmp_path / "short.wav", 9), "", "")]
    dataset = prepare(manifest(rows, "path,start,end"), tmp_path / "out", PrepareOptions(detect_voice=False)).dataset
    expected = [(1, 2.5, samples[16_000:40_000]), *read_segments(long)]
    assert len(dataset) == len(expected) + 1 > 4
    for row, (start, end, audio) in enumerate(expected):
        assert (dataset.column("start")[row], dataset.column("end")[row]) == (start, end)
        np.testing.assert_array_equal(dataset.read(row), audio)
    assert list(dataset.column("split")) == ["train"] * len(expected) + ["heldout"]


def test_unusable_files_are_listed_and_leave_no_trace(recordings, manifest, tmp_path):
    late_nan = np.append(voice(seconds=70), np.nan)
    bad = {**UNUSABLE, "NaN or infinite samples": encoded(late_nan)}
    del bad["silent"]
    reasons = {save(tmp_path / f"bad{n}.wav", content).name: reason for n, (reason, content) in enumerate(bad.items())}
    reasons["gone.wav"] = "file not found"
    mixed = prepare(manifest([(name, "sad", "000") for name in reasons] + recordings), tmp_path / "mixed").dataset
    clean = prepare(manifest(recordings), tmp_path / "clean").dataset

    listed = skipped_rows(mixed.path)
    assert listed.keys() == reasons.keys() and all(listed[name].startswith(reasons[name]) for name in reasons)
    assert mixed.fingerprint == clean.fingerprint
    shards = sorted(map(str, mixed.path.glob("shards/*.tar")))
    assert sum(1 for _ in webdataset.WebDataset(shards, shardshuffle=False)) == len(clean)


def test_many_unusable_files_fail_until_the_user_accepts_them(recordings, manifest, tmp_path):
    empty = [(save(tmp_path / f"{n}.wav", b""), "sad", "1") for n in range(11)]
    source, out = manifest(recordings + empty), tmp_path / "out"
    with pytest.raises(NovadistError, match=r"11 of 41 recordings cannot be used: empty file 11.*--max-skipped"):
        prepare(source, out)
    assert len(skipped_rows(out)) == 11
    with pytest.raises(NovadistError, match="did not finish"):
        Dataset(out)
    assert len(prepare(source, out, PrepareOptions(max_skipped=1)).dataset) == 30


def test_a_dataset_is_never_empty(manifest, tmp_path):
    with pytest.raises(NovadistError, match="1 of 1 recording cannot be used"):
        prepare(manifest([("gone.wav", "", "")]), tmp_path / "out", PrepareOptions(max_skipped=1))


def test_any_name_is_kept_apart_and_stays_text(tmp_path):
    names = ["a/x.wav", "b/x.wav", "a/x.1.wav", "a/x.2.wav", "b/ü 声 ا.WAV", os.fsdecode(b"b/caf\xe9.wav")]
    for seed, name in enumerate(names):
        save_voice(tmp_path / "in" / name, seed)
    save(tmp_path / "in" / "=1+1.wav", b"")
    dataset = prepare(tmp_path / "in", tmp_path / "out").dataset
    assert set(dataset.column("path")) == {*names[:-1], "b/caf\\xe9.wav"}
    assert len(set(dataset.column("key"))) == len(set(dataset.column("checksum"))) == len(names)
    assert skipped_rows(dataset.path) == {"'=1+1.wav": "empty file"}


def test_nothing_that_exists_is_overwritten(dataset, tmp_path):
    save(tmp_path / "mine" / "thesis.txt", b"years of work")
    before = contents(tmp_path)
    for out in (dataset.path, tmp_path / "mine", tmp_path / "mine" / "thesis.txt"):
        with pytest.raises(NovadistError, match=r"already holds a dataset|not an empty folder"):
            prepare(tmp_path / "manifest.csv", out)
    assert contents(tmp_path) == before


def test_shared_clips_are_found_across_containers(dataset, tmp_path):
    save_voice(tmp_path / "in" / "a.wav", seed=99)
    save(tmp_path / "in" / "b.flac", encoded(dataset.read(7), format="FLAC", subtype="PCM_24"))
    other = prepare(tmp_path / "in", tmp_path / "other").dataset
    assert (list(shared_clips(dataset, other)), list(shared_clips(other, dataset))) == ([1], [7])


def test_damage_is_noticed_and_named(dataset):
    row = dataset.index.to_pylist()[3]
    shard = dataset.path / row["shard"]
    content = bytearray(shard.read_bytes())
    content[row["offset"] + 100] ^= 1
    shard.write_bytes(content)
    with pytest.raises(NovadistError, match=f"{shard} is damaged"):
        dataset.read(3)

    (dataset.path / "index.parquet").write_bytes(b"PAR1")
    with pytest.raises(NovadistError, match=r"index\.parquet is missing or damaged"):
        Dataset(dataset.path).read(0)
    shard.write_bytes(content[:-512])
    with pytest.raises(NovadistError, match=f"{shard} is damaged"):
        Dataset(dataset.path)
    shard.unlink()
    with pytest.raises(NovadistError, match=f"{shard} is missing"):
        Dataset(dataset.path)


def test_version_1_of_the_format_keeps_its_keys_checksums_and_fingerprint(tmp_path):
    samples = (np.arange(1600) % 100 * 100).astype("<i2")
    wav = b"RIFF" + struct.pack("<I8sIHHIIHH4sI", 3236, b"WAVEfmt ", 16, 1, 1, 16_000, 32_000, 2, 16, b"data", 3200)
    wav += samples.tobytes()
    dataset = prepare(save(tmp_path / "a.wav", wav), tmp_path / "out", PrepareOptions(detect_voice=False)).dataset
    (row,) = dataset.index.to_pylist()
    checksum = hashlib.sha256(wav).hexdigest()[:32]
    assert (row["key"], row["shard"], row["checksum"]) == ("00000000-00000", "shards/000000.tar", checksum)
    assert (dataset.path / row["shard"]).read_bytes()[row["offset"] :][: row["size"]] == wav
    assert dataset.fingerprint == hashlib.sha256(checksum.encode()).hexdigest()[:32]


def test_a_folder_of_audio_is_not_a_dataset(recordings):
    with pytest.raises(NovadistError, match="novadist prepare"):
        Dataset(Path(recordings[0][0]).parent)
