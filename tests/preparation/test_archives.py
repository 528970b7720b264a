"""Sources that hold their audio inside."""

import io
import json
import pickle
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

from novadist.errors import NovadistError
from novadist.preparation.prepare import PrepareOptions, prepare
from tests.preparation.sounds import encoded, ffmpeg_encoded, save_voice, voice


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def assert_holds_voices(dataset, seeds):
    assert len(dataset) == len(seeds)
    for row, seed in enumerate(seeds):
        np.testing.assert_array_equal(dataset.read(row), voice(seed))


def test_hugging_face_parquet_with_class_numbers(tmp_path):
    rows = [
        {"audio": {"bytes": encoded(voice(n)), "path": f"{n}.wav"}, "label": n % 4 - 1, "speaker_id": n // 8}
        for n in range(40)
    ]
    features = {"label": {"names": ["Angry", "neutral", "sad"], "_type": "ClassLabel"}}
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    (tmp_path / "in" / "data").mkdir(parents=True)
    pq.write_table(table[:30], tmp_path / "in/data/train-0.parquet", row_group_size=7)
    pq.write_table(table[30:], tmp_path / "in/data/train-1.parquet")

    dataset = prepare(tmp_path / "in", tmp_path / "out", PrepareOptions(classes=("anger", "sad"))).dataset
    assert_holds_voices(dataset, [n for n in range(40) if n % 4 != 2])
    assert list(dataset.column("label")) == [None, "anger", "sadness"] * 10
    assert (dataset.column("path")[1], dataset.column("speaker")[-1]) == ("data/train-0.parquet/1/1.wav", "4")


def test_parquet_with_a_plain_column_of_bytes(tmp_path):
    sounds = [encoded(voice(0)), None, ffmpeg_encoded(voice(2), 16_000, "ipod", "alac")]
    pq.write_table(pa.table({"wav": sounds}), tmp_path / "a.parquet")
    summary = prepare(tmp_path / "a.parquet", tmp_path / "out")
    assert_holds_voices(summary.dataset, [0, 2])
    assert summary.skipped == {"empty file": 1}


def test_hugging_face_parquet_that_only_points_to_its_files(tmp_path):
    audio = pa.array(
        [{"path": save_voice(tmp_path / "a.wav").name}], pa.struct({"bytes": pa.binary(), "path": pa.string()})
    )
    pq.write_table(pa.table({"audio": audio}), tmp_path / "a.parquet")
    assert_holds_voices(prepare(tmp_path / "a.parquet", tmp_path / "out").dataset, [0])


def test_parquet_with_arrays_of_samples_says_what_it_needs(tmp_path):
    pq.write_table(pa.table({"audio": [{"array": [0.1, 0.2], "sampling_rate": 16_000}]}), tmp_path / "a.parquet")
    with pytest.raises(NovadistError, match="neither a column of paths nor one of encoded audio"):
        prepare(tmp_path / "a.parquet", tmp_path / "out")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_shards_written_by_webdataset_are_read_and_never_unpickled(tmp_path):
    (tmp_path / "in").mkdir()
    for shard in range(2):
        with webdataset.TarWriter(str(tmp_path / "in" / f"{shard}.tar")) as writer:
            flac, trap = encoded(voice(shard), format="FLAC", subtype="PCM_16"), Trap(tmp_path / "sprung")
            fields = {"json": {"Emotion": "sad", "speaker": "007"}} if shard else {"cls": 3, "speaker.txt": "ann"}
            writer.write({"__key__": "dir/same", "flac": flac, "pkl": pickle.dumps(trap), **fields})
    dataset = prepare(tmp_path / "in", tmp_path / "out").dataset
    assert_holds_voices(dataset, [0, 1])
    assert (list(dataset.column("label")), list(dataset.column("speaker"))) == (["3", "sadness"], ["ann", "007"])
    assert not (tmp_path / "sprung").exists()


def test_keys_with_dots_stay_apart_and_nothing_is_unpacked(tmp_path):
    members = {
        "a.1.wav": encoded(voice(1)),
        "a.2.audio.wav": encoded(voice(2)),
        "a.1.cls": b"sad",
        "a.2.json": b'{"label": "fear"}',
        "._a.1.wav": b"macOS",
        "../b.wav": encoded(voice(3)),
        "c.wav": encoded(voice(4)),
        "c.json": b"{",
        "d.npy": b"samples",
    }
    (tmp_path / "in").mkdir()
    summary = prepare(write_tar(tmp_path / "in" / "a.tar", members), tmp_path / "out")
    assert_holds_voices(summary.dataset, [1, 2, 3])
    assert list(summary.dataset.column("label")) == ["sadness", "fear", None]
    assert summary.skipped == {"its fields cannot be read": 1, "the sample has no audio file": 1}
    assert not list(tmp_path.rglob("b.wav"))


@pytest.mark.parametrize("length", [0, 700, 1536, 1600])
def test_a_cut_shard_is_refused_even_between_members(length, tmp_path):
    tar = write_tar(tmp_path / "a.tar", {"a.wav": bytes(1024), "b.wav": bytes(1024)})
    tar.write_bytes(tar.read_bytes()[:length])
    with pytest.raises(NovadistError, match=r"a\.tar cannot be read as a shard"):
        prepare(tar, tmp_path / "out")


def test_a_dataset_can_be_prepared_again_with_other_classes(recordings, manifest, tmp_path):
    first = prepare(manifest(recordings), tmp_path / "first").dataset
    second = prepare(first.path, tmp_path / "second", PrepareOptions(classes=("fear",))).dataset
    assert list(second.column("checksum")) == list(first.column("checksum")[first.column("label") == "fear"])
