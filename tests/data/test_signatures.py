"""Knowing audio again under another cut. The oracle is where each clip was cut from."""

import shutil

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

import novadist
from novadist.data import signatures
from novadist.data.dataset import NoisyDataset
from novadist.data.signatures import Contour, Signatures, _shortest_names, same_sound
from novadist.preparation.synthetic import EMOTIONS, utterance
from tests.training.test_recipes import write_rows


def record(folder, seed, count=6, rate=44100, noise=False, name="{}.wav"):
    """Recordings of about six seconds, which have the same names whatever the seed."""
    random, files = np.random.default_rng(seed), [folder / name.format(number) for number in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        audio = np.concatenate([utterance(emotion, 150, True, random) for emotion in EMOTIONS])
        soundfile.write(file, soxr.resample(random.normal(0, 0.1, 96000) if noise else audio, 16000, rate), rate)
    return files


def spans(folder, files, *times, **options):
    rows = [{"path": file, "start": start, "end": end} for file in files for start, end in times]
    return novadist.prepare(write_rows(folder.with_suffix(".csv"), rows), folder, workers=1, **options)


def found(known, rows, other):
    """The same whether the signatures were stored or not."""
    live = Signatures.of(known, np.asarray(rows))
    answers = [each.find(other, np.arange(len(other))) for each in (live, Signatures.from_arrays(live.arrays()))]
    assert np.array_equal(*answers)
    return answers[0].tolist()


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("name", ["{}.wav", "speaker{}/take.wav"])
def test_pieces_of_a_moved_recording_are_found_and_its_namesakes_are_not(tmp_path, noise, name):
    options = {"detect_voice": False} if noise else {}
    whole = spans(tmp_path / "whole", record(tmp_path / "a", 0, noise=noise, name=name), (0, ""), **options)
    shutil.move(tmp_path / "a", tmp_path / "moved")
    record(tmp_path / "other", 1, noise=noise, name=name)
    moved, other = (
        novadist.prepare(
            tmp_path / each, tmp_path / f"{each}-cut", corpus="unlabelled", segment_seconds=1.5, workers=1, **options
        )
        for each in ("moved", "other")
    )
    assert not set(moved.column("checksum")) & set(whole.column("checksum"))
    expected = [path in (name.format(1), name.format(4)) for path in moved.column("path")]
    assert found(whole, [1, 4], moved) == found(NoisyDataset(whole.path, 0), [1, 4], moved) == expected
    assert not any(found(whole, range(6), other))


def test_only_the_spans_that_overlap_are_found(tmp_path):
    files = record(tmp_path / "a", 0, count=2)
    known = spans(tmp_path / "known", files, (2, 3.5))
    times = {(0, 2): False, (0.5, 2.2): False, (2.013, 3.471): True, (2.5, 2.9): True, (0, 5): True, (3.5, 5): False}
    assert found(known, [0], spans(tmp_path / "others", files, *times)) == [*times.values(), *[False] * 6]


def test_a_copy_in_another_format_and_at_another_gain_is_found(tmp_path):
    files = record(tmp_path / "a", 0, count=2)
    for file in files:
        soundfile.write(file.with_suffix(".flac"), soxr.resample(soundfile.read(file)[0] / 3, 44100, 22050), 22050)
    copies = spans(tmp_path / "copies", [file.with_suffix(".flac") for file in files], (0.3, 4))
    assert found(spans(tmp_path / "whole", files, (0, "")), [0], copies) == [True, False]


def test_a_sample_of_contours_speaks_for_a_large_set(tmp_path, monkeypatch):
    monkeypatch.setattr(signatures, "SAMPLED_FRAMES", 1200)
    files, namesakes = record(tmp_path / "a", 0, count=10), record(tmp_path / "b", 1, count=10)
    whole = spans(tmp_path / "whole", files, (0, ""))
    assert 2 <= Signatures.of(whole, np.arange(9)).sampled.sum() <= 4
    assert found(whole, range(9), spans(tmp_path / "cut", files, (0.1, 2), (2, 4))) == [True] * 18 + [False] * 2
    assert not any(found(whole, range(9), spans(tmp_path / "namesakes", namesakes, (0.1, 2), (2, 4))))


def test_silence_and_steady_levels_prove_nothing():
    for level in (-12000, -2000):
        assert not same_sound(*[Contour(0, np.full(50, level, np.int16))] * 2)


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join), unique=True, min_size=1))
def test_names_are_distinct_ends_of_their_paths(paths):
    names = _shortest_names(paths)
    assert len(set(names)) == len(paths)
    assert all(f"/{path}".endswith(f"/{name}") for path, name in zip(paths, names, strict=True))
