"""What `novadist prepare` and `novadist inspect` tell the user."""

import csv
import io
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.data.dataset import Dataset
from novadist.text import write_csv


def test_prepare_sums_up_what_it_kept_left_out_and_skipped(novadist, recordings, manifest, tmp_path):
    code, output = novadist("prepare", manifest([*recordings, ("gone.wav", "sad", "1")]), tmp_path / "out")
    assert code == 0
    assert "6 recordings with other labels: neutral 6. --classes all keeps them" in output
    assert "Skipped 1 recording: file not found 1" in output
    assert "30 clips" in output and "Speakers: 6, 1 held out (00" in output
    assert re.search(r"sadness +6 +5 +1\n", output)


def test_flags_reach_the_dataset(novadist, recordings, manifest, tmp_path):
    flags = ["--classes", "calm, Fear,pride", "--map", "neutral=calm,sad=calm", "--heldout", "0.5", "--seed", "3"]
    code, output = novadist("prepare", manifest(recordings), tmp_path / "out", *flags)
    dataset = Dataset(tmp_path / "out")
    assert (code, dataset.classes, len(dataset)) == (0, ["calm", "fear", "pride"], 18)
    assert sum(dataset.column("split") == "heldout") == 9
    assert "Warning: no clip is labelled pride." in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--heldout", "20"], "--heldout 20: Input should be less than 1"),
        (["--workers", "two"], "--workers two"),
        (["--map", "neutral"], "--map takes OLD=NEW"),
        (["--map", "nuetral=calm"], "--map names nuetral"),
        (["--classes", "pride"], "No recording is labelled pride"),
        (["--classes", ","], "--classes"),
        (["--corpus", "emodb"], "is a file"),
    ],
)
def test_a_bad_flag_is_named_before_anything_is_written(flags, message, novadist, recordings, manifest, tmp_path):
    code, output = novadist("prepare", manifest(recordings), tmp_path / "out", *flags)
    assert code == 1 and message in output
    assert not (tmp_path / "out").exists()


def test_inspect_shows_duplicates_overlap_and_damage(novadist, recordings, manifest, tmp_path):
    twice = recordings[0][0]
    novadist("prepare", manifest([*recordings[:4], (twice, "fear", "9")]), tmp_path / "a")
    novadist("prepare", manifest(recordings[2:]), tmp_path / "b")
    code, output = novadist("inspect", tmp_path / "a", tmp_path / "b")
    assert code == 0
    assert "Duplicates: 2 clips in 1 group with the same audio; labels disagree in 1 group" in output
    assert f"  {twice} = {twice}" in output
    assert "Overlap: 2 clips of the second's 28" in output
    assert "Classes only in the second: sadness" in output
    assert "Checksums: all 5 match" in output

    shard = tmp_path / "a" / "shards" / "000000.tar"
    shard.write_bytes(bytes(shard.stat().st_size))
    code, output = novadist("inspect", tmp_path / "a")
    assert code == 1 and f"{shard} is damaged" in output


def test_users_text_cannot_steer_the_terminal(novadist, recordings, manifest, tmp_path):
    source = manifest([(recordings[0][0], "\x1b[2j", "\x1b[1m"), (recordings[1][0], "\x07", "\x9b")])
    outputs = [
        novadist("prepare", source, tmp_path / "out", "--classes", "fear")[1],
        novadist("prepare", source, tmp_path / "out")[1],
        novadist("inspect", tmp_path / "out")[1],
    ]
    assert all("\\x1b[2j" in output and output.replace("\n", "").isprintable() for output in outputs)


@given(st.lists(st.text('=+-@ \t\r\n",a1', max_size=5), min_size=1, max_size=4))
def test_no_cell_of_a_csv_is_a_formula_and_numbers_stay_numbers(cells):
    file = io.StringIO()
    write_csv(file, cells, [[*cells, -1.5]])
    header, (*row, number) = csv.reader(io.StringIO(file.getvalue()))
    assert number == "-1.5" and header == row and len(row) == len(cells)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)


def test_prepare_does_not_wait_for_torch(recordings, manifest, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "novadist", "prepare", manifest(recordings), tmp_path / "out"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "soundfile" in imports and " torch" not in imports
