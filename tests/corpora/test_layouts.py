"""Manifests as other toolkits write them, and manifests that are too long."""

import json
import subprocess
import sys
import time
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.errors import NovadistError
from novadist.preparation.sources import json_rows, records
from novadist.preparation.sources.source import list_source
from novadist.preparation.sources.tables import read_table
from tests.corpora.test_known import folder_of
from tests.preparation.sounds import encoded, save, voice
from tests.preparation.test_archives import write_tar

A, B = {"wav": "wav/a.wav", "emo": "ang"}, {"wav": "wav/b.wav", "emo": "sad"}
KEYED = {
    "speechbrain": {f"u{n}": row | {"wav": "{data_root}/" + row["wav"], "length": 1.5} for n, row in enumerate([A, B])},
    "emobox": {f"x-{n}": row | {"length": 1.5, "dataset": "x", "channel": 1} for n, row in enumerate([A, B])},
    "by path": {"wav/a.wav": {"label": "ang"}, "wav/b.wav": {"label": "sad"}},
    "path to label": {"wav/a.wav": "ang", "wav/b.wav": ["sad"]},
    "by name, with a path": {"a.wav": A, "b.wav": B},
    "wrapped": {"data": [A, B]},
}


@pytest.mark.parametrize("chunk", [json_rows.CHUNK_LENGTH, 64])
@pytest.mark.parametrize("name", KEYED)
@pytest.mark.parametrize("where", [".", "data/x/fold_1"])
def test_json_keyed_by_utterance(name, where, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "CHUNK_LENGTH", chunk)
    folder_of(tmp_path, ["wav/a.wav", "wav/b.wav"])
    listing = list_source(save(tmp_path / where / "m.json", json.dumps(KEYED[name], indent=2).encode()))
    assert [(record.path, record.file, record.label, record.channel) for record in listing.records] == [
        (row["wav"], str(tmp_path / row["wav"]), row["emo"], None) for row in (A, B)
    ]
    assert any("not beside it" in warning for warning in listing.warnings) == (where != ".")


def test_data_root_is_the_current_folder_or_is_asked_for(tmp_path, monkeypatch):
    manifest = save(tmp_path / "results/m.csv", b"ID,wav\nu1,$data_root/wav/a.wav\n")
    folder_of(tmp_path / "corpus", ["wav/a.wav"])
    with pytest.raises(NovadistError, match=r"the folder that \$data_root stands for"):
        list_source(manifest)
    monkeypatch.chdir(tmp_path / "corpus")
    assert [record.file for record in list_source(manifest).records] == ["wav/a.wav"]


def test_a_missing_file_is_not_looked_for_elsewhere_when_others_are_there(tmp_path):
    folder_of(tmp_path, ["a.wav", "in/b.wav"])
    listing = list_source(save(tmp_path / "in/m.csv", b"path\na.wav\nb.wav\n"))
    assert [record.file for record in listing.records] == [str(tmp_path / "in/a.wav"), str(tmp_path / "in/b.wav")]


def test_speechbrains_spans_are_in_samples(tmp_path):
    save(tmp_path / "a.wav", encoded(voice(seconds=2, rate=8000), 8000))
    (tmp_path / "m.json").write_text(json.dumps({"u": {"wav": {"file": "a.wav", "start": 4000, "stop": 12_000}}}))
    assert [(record.start, record.end) for record in list_source(tmp_path / "m.json").records] == [(0.5, 1.5)]


NAMES = st.text('ab"\\{}[]:, \né', min_size=1, max_size=30).map(lambda text: f"<{text}>")


@given(st.lists(st.fixed_dictionaries({"path": NAMES, "n": st.integers()}), min_size=1), st.integers(40, 90))
def test_json_read_in_chunks_gives_what_the_json_module_wrote(tmp_path_factory, rows, chunk):
    path = tmp_path_factory.mktemp("json") / "m.json"
    keyed = {f"u{number}": row for number, row in enumerate(rows)}
    for text in (json.dumps(rows), json.dumps(keyed, indent=1), "\n".join(map(json.dumps, rows))):
        path.write_text(text)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_rows, "CHUNK_LENGTH", chunk)
            assert [{"path": row["path"], "n": int(row["n"])} for row in read_table(path, "path")] == rows


def common_voice(folder, splits=("train", "dev", "test")):
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tlocale\tsegment\n"
    rows = {
        "train": 'ann\t1.mp3\t"Oh, he said\t2\t0\t\tde\t\nann\t2.mp3\tand left."\t2\t0\t\tde\n',
        "dev": 'bob\t3.mp3\t"No" is "no"\t2\t0\t\tde\t\n',
        "test": 'cyd\t4.mp3\t"\t2\t0\t\tde\t\n',
    }
    folder_of(folder, [f"clips/{number}.mp3" for number in range(1, 6)])
    for name, text in {**{split: rows[split] for split in splits}, "validated": "".join(rows.values())}.items():
        (folder / f"{name}.tsv").write_text(header + text)
    (folder / "invalidated.tsv").write_text(header + "dan\t5.mp3\tNoise\t0\t2\t\tde\t\n")
    (folder / "clip_durations.tsv").write_text("clip\tduration[ms]\n1.mp3\t1000\n")


@pytest.mark.parametrize("source", [".", "de", "de/validated.tsv"])
@pytest.mark.parametrize("divided", [True, False])
def test_common_voice(source, divided, tmp_path):
    common_voice(tmp_path / "de", ("train", "dev", "test") if divided else ())
    found = sorted(list_source(tmp_path / source).records)
    assert [record.file for record in found] == [str(tmp_path / f"de/clips/{number}.mp3") for number in range(1, 5)]
    assert [(record.speaker, record.language) for record in found] == [(n, "de") for n in ("ann", "ann", "bob", "cyd")]
    splits = [record.split and record.split.replace("validation", "dev") for record in found]
    assert splits == (["train", "train", "dev", "test"] if divided else [None] * 4)


def test_one_file_of_common_voice(tmp_path):
    common_voice(tmp_path)
    assert [record.file for record in list_source(tmp_path / "test.tsv").records] == [str(tmp_path / "clips/4.mp3")]


def test_tables_named_by_split_that_list_no_audio_are_passed_over(tmp_path):
    folder_of(tmp_path, ["sad/1.wav", "fear/2.wav"])
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("epoch,loss\n1,0.5\n")
    assert [record.label for record in list_source(tmp_path).records] == ["sad", "fear"]


WRITERS = {
    "m.csv": lambda path, names: path.write_text("path\n" + "\n".join(names)),
    "m.jsonl": lambda path, names: path.write_text("".join(f'{{"path": "{name}"}}\n' for name in names)),
    "array.json": lambda path, names: path.write_text(json.dumps([{"wav": name} for name in names])),
    "keyed.json": lambda path, names: path.write_text(json.dumps({name[:-4]: {"wav": name} for name in names})),
    "m.parquet": lambda path, names: pq.write_table(pa.table({"path": names}), path),
    "m.tar": lambda path, names: write_tar(path, dict.fromkeys(names, b"")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_limit_on_rows_is_exact_in_every_format(name, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 5)
    WRITERS[name](tmp_path / name, [f"{number}.wav" for number in range(5)])
    assert len(list_source(tmp_path / name).records) == 5
    WRITERS[name](tmp_path / name, [f"{number}.wav" for number in range(6)])
    with pytest.raises(NovadistError, match="over the limit of 5 rows"):
        list_source(tmp_path / name)


def test_the_limit_holds_for_a_folders_files_together(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 5)
    for name in "ab":
        WRITERS["m.parquet"](tmp_path / f"{name}.parquet", ["a.wav"] * 3)
    with pytest.raises(NovadistError, match="over the limit of 5 rows"):
        list_source(tmp_path)


@pytest.mark.parametrize(("name", "head", "row"), [("m.csv", "path\n", "a.wav\n"), ("m.jsonl", "", '{"path":"a"}\n')])
def test_too_many_rows_are_refused_before_any_is_kept(name, head, row, tmp_path):
    (tmp_path / name).write_text(head + row * (records.MAX_RECORDS + 1))
    start = time.process_time()
    with pytest.raises(NovadistError, match="over the limit of 2,000,000 rows"):
        list_source(tmp_path / name)
    assert time.process_time() - start < 5


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl", "array.json", "keyed.json"])
def test_memory_follows_the_rows_and_not_their_unused_text(name, tmp_path):
    rows = [{"path": f"{number}.wav", "text": "x" * 10_000} for number in range(3000)]
    texts = {
        "m.csv": lambda: "path,text\n" + "".join("{path},{text}\n".format(**row) for row in rows),
        "m.jsonl": lambda: "\n".join(map(json.dumps, rows)),
        "array.json": lambda: json.dumps(rows),
        "keyed.json": lambda: json.dumps(dict(enumerate(rows))),
    }
    size = (tmp_path / name).write_text(texts[name]())
    tracemalloc.start()
    try:
        assert len(list_source(tmp_path / name).records) == len(rows)
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "message"), [(2_000_000, "file not found 2,000,000"), (8_000_000, "over the limit")])
def test_millions_of_rows_within_3_gb(rows, message, tmp_path):
    with (tmp_path / "m.csv").open("w") as file:
        file.write("path,label,speaker\n")
        file.writelines(f"clips/{number}.wav,sad,{number % 999}\n" for number in range(rows))
    capped = ["sh", "-c", 'ulimit -v 3000000 && exec "$@"', "sh", sys.executable, "-m", "novadist", "prepare"]
    result = subprocess.run([*capped, tmp_path / "m.csv", tmp_path / "out"], capture_output=True, text=True)
    assert message in result.stderr and "Traceback" not in result.stderr
