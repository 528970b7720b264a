"""Finding the voice in raw recordings, and cutting it into utterances."""

import csv
import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from novadist.audio.frames import CHUNK_FRAMES, HOP, with_context
from novadist.audio.segments import load_clip
from novadist.audio.utterances import PAUSE, SCRAP, SHORTEST, utterance_spans
from novadist.audio.voice import Activity, silero
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation.prepare import PrepareOptions, prepare
from tests.preparation.calls import RATE, cut, music, noise, said, spans, tone, track, voices
from tests.preparation.sounds import encoded, save

NO_VOICES = {
    "music": music(6),
    "a bar of music": music(1),
    "long music": music(40),
    "ringing": track(9, (0, tone(2, 440, 480)), (6, tone(2, 440, 480))),
    "keys": track(2, *((0.3 * n, tone(0.15, 697 + 73 * (n % 3), 1336)) for n in range(6))),
    "a beep": tone(0.3, 1000),
    "a faint beep": track(2, (1, tone(0.3, 1000) / 30)),
    "hum": tone(3, 50, 100, 150),
    "hiss": noise(3),
    "rumble": np.convolve(noise(3), np.ones(30) / 8),
}
SENTENCES = [(3, said(0)), (6, said(1)), (22, said(2)), (31.5, said(3)), (36, said(4, speech=False))]
CALL = track(40, (0, tone(2, 425)), (10, music(10)), *SENTENCES) + noise(40, 1e-3)


@pytest.mark.parametrize("name", NO_VOICES)
def test_music_tones_and_noise_are_non_speech(name):
    stretches = cut(NO_VOICES[name])
    assert not voices(stretches) and any(stretch.non_speech for stretch in stretches)


@pytest.mark.parametrize("audio", [np.zeros(RATE), noise(3, 1e-3), noise(30, 1e-3)])
def test_faint_steady_noise_is_silence(audio):
    (end,) = cut(audio)
    assert (end.start, end.non_speech, len(end.audio)) == (len(audio) / RATE, False, 0)


@pytest.mark.parametrize("gain", [1, 0.003])
@pytest.mark.parametrize("speech", [True, False])
def test_a_short_file_with_a_voice_has_the_samples_of_a_labelled_one(speech, gain):
    for seed in range(10):
        audio = gain * track(3, (0.5, said(seed, speech)))
        clip, _ = cut(audio)
        np.testing.assert_array_equal(clip.audio, load_clip(encoded(audio)))


def test_a_long_recording_gives_its_utterances_and_the_rest_is_told_apart():
    stretches = cut(CALL)
    assert np.allclose(voices(stretches), spans(*SENTENCES), atol=0.15)
    assert np.allclose([s[:2] for s in stretches if s.non_speech], [(0, 2), (10, 20)], atol=0.1)
    assert stretches[-1].end == 40
    for start, end, audio, *_ in stretches:
        if len(audio):
            np.testing.assert_allclose(audio, CALL[round(start * RATE) : round(end * RATE)], atol=2**-15)


@pytest.mark.parametrize("before", [music(5), track(5, (0, tone(1, 425)), (4, tone(1, 425)))])
def test_non_speech_stays_out_of_a_short_file_too(before):
    sentence = (5.5, said(0))
    assert np.allclose(voices(cut(track(8, (0, before), sentence))), spans(sentence), atol=0.15)


@pytest.mark.parametrize("longest", [1, 2.5, 20])
def test_speech_with_no_pause_is_cut_within_the_limit(longest):
    audio = np.concatenate([said(seed) for seed in range(18)])
    lengths = np.diff(voices(cut(audio, longest=longest)))
    assert min(longest / 2, 2) - 0.1 <= lengths.min() and lengths.max() <= min(longest, 8)
    assert lengths.sum() > 0.98 * len(audio) / RATE


@given(st.lists(st.integers(1, 20) | st.integers(1, 400), min_size=1, max_size=12), st.integers(31, 250), st.booleans())
def test_utterances_cover_the_voice_once_and_are_no_scraps(lengths, longest, voice_first):
    voice = np.repeat(np.arange(len(lengths)) % 2 != voice_first, lengths)
    level = np.random.default_rng(sum(lengths)).uniform(-60, -10, len(voice))
    found, covered = utterance_spans(Activity(voice, level), longest), np.zeros(len(voice), int)
    for first, last in found:
        assert first >= 0 and last <= len(voice)
        assert min(SHORTEST, longest // 2, len(voice)) <= last - first <= longest
        covered[first:last] += 1
    assert covered.max() <= 1 and covered[voice].all()
    if longest == 250:
        for before, after in pairwise(found):
            assert after[0] - before[1] >= PAUSE or min(before[1] - before[0], after[1] - after[0]) >= SCRAP


@given(st.integers(0, 3 * CHUNK_FRAMES * HOP), st.integers(1, 9))
def test_pieces_answer_for_each_sample_once_however_the_audio_comes(length, chunks):
    audio = np.arange(length, dtype=np.float32)
    kept = [piece.reshape(-1, HOP)[frames].ravel() for piece, frames in with_context(np.array_split(audio, chunks), 60)]
    assert np.array_equal(np.concatenate([audio[:0], *kept])[:length], audio)
    assert sum(map(len, kept)) - length in range(HOP)


@pytest.mark.filterwarnings("ignore")
def test_silero_is_called_as_its_own_package_calls_it():
    from silero_vad import load_silero_vad

    audio = track(3.2, (0.5, said(0))) + noise(3.2, 0.01).astype(np.float32)
    assert np.allclose(silero(audio), load_silero_vad().audio_forward(torch.from_numpy(audio), RATE)[0], atol=1e-3)


def test_detection_needs_no_torch_and_turns_telemetry_off_before_it_can_start():
    script = """
import os, sys, numpy
def hook(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.getenv("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(hook)
from novadist.audio.voice import activity_of
activity_of([numpy.arange(9000, dtype="f")])
print("torch" in sys.modules)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1", "False"]


@pytest.fixture
def folder(tmp_path):
    for name, audio in {"call": CALL, "hold": music(3), "ring": tone(2, 425), "word": said(7)}.items():
        save(tmp_path / "in" / f"{name}.wav", encoded(audio))
    return tmp_path / "in"


def test_prepare_reports_all_that_it_leaves_out_and_does_not_fail_for_it(folder, novadist, tmp_path):
    code, printed = novadist("prepare", folder, tmp_path / "out", "--max-skipped", "0")
    assert code == 0 and "Cut 2 recordings at pauses into 6 utterances" in printed
    assert "Left out 17.0 s of non-speech (music, tones or noise), which is all that 2 recordings held" in printed
    assert list(Dataset(tmp_path / "out").column("path")) == ["call.wav"] * 5 + ["word.wav"]
    with (tmp_path / "out/skipped.csv").open(encoding="utf-8-sig") as file:
        rows = [
            (r["path"], round(float(r["start"])), round(float(r["end"])), r["reason"]) for r in csv.DictReader(file)
        ]
    expected = [("call.wav", 0, 2), ("call.wav", 10, 20), ("hold.wav", 0, 3), ("ring.wav", 0, 2)]
    assert rows == [(*row, "non-speech") for row in expected]


def test_a_label_or_times_vouch_for_a_clip_unless_the_user_says_otherwise(folder, manifest, tmp_path):
    rows = [("in/hold.wav", "sad", "", ""), ("in/ring.wav", "", 0, 1), ("in/ring.wav", "NA", "", "")]
    source = manifest([*rows, ("in/word.wav", "", "", "")], "path,label,start,end")
    clips = {
        choice: len(prepare(source, tmp_path / str(choice), PrepareOptions(detect_voice=choice)).dataset)
        for choice in (None, True, False)
    }
    assert clips == {None: 3, True: 1, False: 4}


def test_no_voice_at_all_is_an_error_that_names_the_way_out(folder, novadist, tmp_path):
    with pytest.raises(NovadistError, match=r"No voice was found.*--no-detect-voice"):
        prepare(folder / "hold.wav", tmp_path / "out")
    assert novadist("prepare", folder / "hold.wav", tmp_path / "out", "--no-detect-voice")[0] == 0
