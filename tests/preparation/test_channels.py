"""The two sides of a call stay apart, and ordinary stereo is mixed."""

import io

import numpy as np
import pytest
import scipy.signal

import novadist
from novadist.audio.segments import read_segments
from novadist.inference.inputs import recordings_of
from novadist.inference.prediction import predict, timeline
from novadist.inference.recogniser import Recogniser
from novadist.preparation.prepare import PrepareOptions, prepare
from tests.commands.test_inputs import Pipe
from tests.preparation.calls import RATE, cut, delayed, in_room, music, noise, said, spans, tone, track, voices
from tests.preparation.sounds import encoded, save

FIRST, SECOND = [(1, said(0)), (7, said(2)), (13, said(4))], [(4, said(1)), (10, said(3)), (13.5, said(5))]
LEFT, RIGHT = track(22, *FIRST) + noise(22, 3e-4, 1), track(22, *SECOND) + noise(22, 3e-4, 2)
CALLS = {
    "clean": (LEFT, RIGHT),
    "one side faint": (LEFT, RIGHT / 20),
    "crosstalk": (LEFT + RIGHT / 6, RIGHT + LEFT / 6),
    "an echo on one side": (LEFT, RIGHT + delayed(LEFT, 0.3) / 10),
    "echoes through rooms": (LEFT + in_room(delayed(RIGHT, 0.1), 1) / 8, RIGHT + in_room(delayed(LEFT, 0.2), 2) / 8),
    "music on both": (LEFT + track(22, (17, music(5))), RIGHT + track(22, (17, music(5)))),
}
BOTH = track(22, *FIRST, *SECOND[:2])
STEREO = {
    "gain": (BOTH, BOTH / 10),
    "polarity": (BOTH, -BOTH),
    "phase": (BOTH, scipy.signal.hilbert(BOTH).imag),
    "delay": (BOTH, delayed(BOTH, 0.02)),
    "the louder is later": (BOTH / 4, delayed(BOTH, 0.15)),
    "rooms": (in_room(BOTH, 1), in_room(BOTH, 2)),
    "a distant microphone": (BOTH, in_room(BOTH, 2) / 4 + noise(22, 1e-3)),
    "a dead channel": (BOTH, 0 * BOTH),
    "a channel of hiss": (BOTH, noise(22, 1e-3)),
    "music to one side": (BOTH + track(22, (16, music(6))), BOTH + track(22, (0, noise(22, 0.01)))),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_side_of_a_call_has_its_own_utterances_and_no_others(name):
    stretches = cut(*CALLS[name])
    for channel, sentences in enumerate([FIRST, SECOND]):
        assert np.allclose(voices(stretches, channel), spans(*sentences), atol=0.35)
    assert [s.channel for s in stretches] == sorted(s.channel for s in stretches)


@pytest.mark.parametrize("name", STEREO)
def test_ordinary_stereo_is_mixed(name):
    stretches = cut(*STEREO[name])
    assert {stretch.channel for stretch in stretches} == {None} and voices(stretches)


def test_two_voices_that_never_stop_stay_apart():
    assert [s.channel for s in cut(said(0)[:RATE], said(1)[:RATE]) if len(s.audio)] == [0, 1]


def test_a_side_may_begin_late():
    late = (76, said(1))
    stretches = cut(track(80, *FIRST), track(80, late))
    assert np.allclose(voices(stretches, 1), spans(late), atol=0.15)


def test_a_side_on_hold_is_not_mixed_into_the_other():
    stretches = cut(LEFT, music(22))
    assert np.allclose(voices(stretches, 0), spans(*FIRST), atol=0.15)
    assert [stretch[:2] for stretch in stretches if stretch.channel == 1 and stretch.non_speech] == [(0, 22)]


@pytest.fixture
def call(tmp_path):
    samples = scipy.signal.resample_poly(np.stack([LEFT, RIGHT + track(22, (0, tone(2, 425)))], axis=1), 1, 2)
    return save(tmp_path / "in" / "call.wav", encoded(samples, 8000, subtype="ULAW"))


def test_each_side_is_a_speaker_unless_one_is_named(call, manifest, tmp_path):
    summary = prepare(call.parent, tmp_path / "out")
    assert list(summary.dataset.column("channel")) == [0, 0, 0, 1, 1, 1]
    assert list(summary.dataset.column("speaker")) == ["call.wav, channel 0"] * 3 + ["call.wav, channel 1"] * 3
    assert any("channels of 1 recording apart" in note for note in summary.notes)
    assert "non-speech (channel 1)" in (tmp_path / "out/skipped.csv").read_text()
    assert set(prepare(manifest([(call, "", "ann")]), tmp_path / "named").dataset.column("speaker")) == {"ann"}


def test_a_label_or_the_user_keeps_the_channels_mixed(call, manifest, tmp_path):
    labelled = prepare(manifest([(call, "sad", "")]), tmp_path / "labelled").dataset
    for row, segment in zip(range(len(labelled)), read_segments(call), strict=True):
        np.testing.assert_array_equal(labelled.read(row), segment.audio)
    mixed = prepare(call, tmp_path / "mixed", PrepareOptions(mix_channels=True)).dataset
    assert mixed.index["channel"].null_count == mixed.index["speaker"].null_count == len(mixed) == 5


@pytest.fixture(scope="module")
def model(small_run, tmp_path_factory):
    from novadist.cli.main import main

    run = tmp_path_factory.mktemp("run")
    assert main(["train", *small_run(run, "train.max_steps=1")]) == 0
    return Recogniser(run / "model")


def test_a_timeline_has_the_utterances_of_the_dataset_from_any_kind_of_input(model, call, tmp_path):
    index = novadist.prepare(call, tmp_path / "out").index
    expected = list(zip(*(index[name].to_pylist() for name in ("channel", "start", "end")), strict=True))
    for audio in call, call.read_bytes(), io.BytesIO(call.read_bytes()), Pipe(call.read_bytes()), tmp_path / "out":
        rows = list(timeline(model, recordings_of(audio, None), 0))
        assert [(row.channel, row.start, row.end) for row in rows if row.probabilities] == expected


def test_a_prediction_has_a_row_for_each_side_and_none_of_its_probabilities_for_music(model):
    audio = [np.stack([LEFT, music(22)]), music(2), np.zeros(RATE), LEFT]
    rows = list(predict(model, recordings_of(audio, RATE), 0))
    assert [row.channel for row in rows] == [0, 1, None, None, None]
    assert [(row.label, row.probabilities) for row in rows[1:4]] == [("non-speech", {})] * 2 + [("silence", {})]
    assert rows[0].probabilities == pytest.approx(rows[4].probabilities, abs=1e-5)
    unchecked = list(predict(model, recordings_of(audio[:2], RATE), 0, detect_voice=False))
    assert [(row.channel, len(row.probabilities)) for row in unchecked] == [(None, 5)] * 2


def test_a_timeline_names_what_lies_between_the_utterances(model):
    rows = timeline(model, recordings_of(track(12, (1, said(0)), (5, music(4))), RATE), 0)
    kinds = ["voice" if row.probabilities else row.label for row in rows]
    assert kinds == ["silence", "voice", "silence", "non-speech", "silence"]


def test_only_a_folder_that_is_named_for_an_emotion_vouches_for_a_prediction(model, tmp_path):
    for name in ("music", "sad"):
        save(tmp_path / name / "a.wav", encoded(music(2)))
    assert [bool(row.probabilities) for row in predict(model, recordings_of(tmp_path, None), 0)] == [False, True]
