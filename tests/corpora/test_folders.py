"""Users' own folders."""

import pytest

from novadist.errors import NovadistError
from novadist.preparation.sources.files import find_audio
from novadist.preparation.sources.source import list_source
from tests.corpora.test_known import folder_of


@pytest.mark.parametrize(
    "labels",
    [
        {"Angry/1.wav": "Angry", "sad/1.wav": "sad"},
        {"purr/1.wav": "purr", "hiss/day 1/2.wav": "hiss", "3.wav": None},
        {"sad/1.wav": "sad"},
        {"data/train/purr/1.wav": "purr", "data/test/hiss/2.wav": "hiss"},
        {"ann/sad/1.wav": "sad", "bob/tired/2.wav": "tired"},
        {"sad/ann/1.wav": "sad", "tired/bob/2.wav": "tired"},
        {"1.wav": None, "2.MP3": None},
        {"wav/1.wav": None, "wav/2.wav": None},
        {"train/1.wav": None, "test/2.wav": None},
        {"speaker_1/1.wav": None, "speaker_2/2.wav": None},
    ],
    ids=" ".join,
)
def test_the_class_is_taken_from_the_right_folder(labels, tmp_path):
    assert {record.path: record.label for record in list_source(folder_of(tmp_path, labels)).records} == labels


def test_numbered_speaker_folders_name_the_speaker(tmp_path):
    records = list_source(folder_of(tmp_path, ["Speaker_007/sad/1.wav", "fear/spk2/2.wav"])).records
    assert [(record.label, record.speaker) for record in records] == [("sad", "Speaker_007"), ("fear", "spk2")]


def test_folders_can_be_declared_not_to_be_classes(tmp_path):
    listing = list_source(folder_of(tmp_path, ["monday/1.wav", "friday/2.wav"]), "unlabelled")
    assert [record.label for record in listing.records] == [None, None]


def test_moving_a_file_to_another_class_keeps_its_position(tmp_path):
    records = list_source(folder_of(tmp_path, ["sad/1.wav", "fear/2.wav", "sad/3.wav"])).records
    assert [record.path for record in records] == ["sad/1.wav", "fear/2.wav", "sad/3.wav"]


def test_finding_audio_passes_over_hidden_files_and_survives_a_loop(tmp_path):
    wanted = ["a/v1.2 final.WAV", "a/声.m4a", "b.flac"]
    folder_of(tmp_path, [*wanted, "a/._x.wav", ".git/y.wav", "__MACOSX/z.wav", "notes.txt"])
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_audio(tmp_path) == [tmp_path / path for path in wanted]


def test_files_that_are_passed_over_are_counted(tmp_path):
    notes = list_source(folder_of(tmp_path, ["a.wav", "labels.csv", "b"])).notes
    assert "2 other files: .csv 1, no extension 1. To use a manifest" in notes[-1]


def test_a_folder_without_audio_says_what_it_holds(tmp_path):
    with pytest.raises(NovadistError, match=r"no audio files. It holds: .zip 1"):
        list_source(folder_of(tmp_path, ["corpus.zip"]))


def test_a_hugging_face_audio_folder_is_read_through_its_metadata(tmp_path):
    folder_of(tmp_path, ["train/a.wav", "test/a.wav", "test/unlisted.wav"])
    (tmp_path / "train/metadata.csv").write_text("file_name,label\na.wav,sad\n")
    (tmp_path / "test/metadata.jsonl").write_text('{"file_name": "a.wav", "emotion": "fear"}\n')
    listing = list_source(tmp_path)
    assert [(record.path, record.file, record.label) for record in listing.records] == [
        ("test/a.wav", str(tmp_path / "test/a.wav"), "fear"),
        ("train/a.wav", str(tmp_path / "train/a.wav"), "sad"),
    ]
    assert listing.notes == ["Passed over 1 other file: .wav 1."]


def test_metadata_without_labels_points_to_the_folders(tmp_path):
    folder_of(tmp_path, ["sad/a.wav", "fear/b.wav"])
    (tmp_path / "metadata.csv").write_text("file_name,speaker\nsad/a.wav,1\nfear/b.wav,2\n")
    assert any("--corpus folders" in note for note in list_source(tmp_path).notes)
    assert [record.label for record in list_source(tmp_path, "folders").records] == ["sad", "fear"]
