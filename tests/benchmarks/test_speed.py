"""The speed benchmark's bookkeeping, and the programs that it times."""

import importlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from transformers import Wav2Vec2FeatureExtractor, WhisperFeatureExtractor

from benchmarks.speed import whisper_peers
from benchmarks.speed.common import PROGRAMS, Setup, timed


@pytest.fixture
def setup(corpora, tmp_path):
    return Setup(corpora / "raw" / "bursts", (corpora / "raw" / "speech",), tmp_path, peer_clips=20)


@pytest.mark.parametrize("samples", [900, 16_077, 479_900, 480_000])
def test_the_peers_get_the_spectrum_that_transformers_gives(samples, monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS)
    log_mel, extractor = importlib.import_module("benchmarks.speed.programs.whisper").log_mel, WhisperFeatureExtractor()
    audio = np.random.default_rng(samples).normal(0, 0.1, samples).astype(np.float32)
    expected = extractor(audio, sampling_rate=16_000).input_features[0]
    np.testing.assert_allclose(log_mel(audio, extractor.mel_filters), expected, atol=1e-3)


def test_the_fastest_peer_is_scaled_beyond_its_start_and_measured_once(setup, monkeypatch):
    runs = []

    def run(setup, layout, folder=None, clips=5):
        each = 1.0 if layout == ("OpenVINO", 1, 2) else 1.5
        runs.append(clips)
        return {"clips": clips, "each": each, "seconds": 7 + clips * each}

    monkeypatch.setattr(whisper_peers, "_trial", run)
    monkeypatch.setattr(whisper_peers, "_run", run)
    for _ in range(2):
        seconds, cell = whisper_peers.fastest(setup, "short", 200)
        assert seconds == 207
        assert cell == "207.0 s; OpenVINO, streams 1, batch 2; scaled from 27.0 s for 20 clips"
    assert runs.count(20) == 1
    assert max(soundfile.info(file).duration for file in setup.clips("short", 200).iterdir()) < 1


def test_an_interrupted_folder_is_made_again(setup):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        setup.made("clips", interrupted)
    assert [file.name for file in setup.made("clips", lambda folder: (folder / "all").touch()).iterdir()] == ["all"]


def test_a_process_that_fails_gets_no_time():
    with pytest.raises(RuntimeError, match="no such model"):
        timed(sys.executable, "-c", "raise SystemExit('no such model')")


@pytest.mark.slow
def test_the_encoder_s_clips_are_counted(small_run, tmp_path):
    command = sys.executable, PROGRAMS / "counting.py", "train"
    first, second = (timed(*command, *small_run(tmp_path / name), NOVADIST_CACHE=tmp_path / "cache") for name in "ab")
    assert first["encoded"] >= 50
    assert second["encoded"] == 0


@pytest.mark.slow
def test_the_command_prints_its_rows_and_keeps_their_figures(setup, tiny_encoder):
    encoder = shutil.copytree(tiny_encoder("wav2vec2"), setup.work / "encoder")
    Wav2Vec2FeatureExtractor().save_pretrained(encoder)  # the pipeline needs one
    words = [setup.source, *setup.targets, setup.work, "--quick", f"--encoder={encoder}"]
    command = [sys.executable, "-m", "benchmarks.speed", *words, "--only", "peaks", "wav2vec2", "fine-tuning"]
    rows = subprocess.check_output(command, text=True, cwd=PROGRAMS.parents[2]).splitlines()
    ours, peer = (
        json.loads((setup.work / "quick-results" / "wav2vec2" / f"{name}.json").read_text())
        for name in ("predict", "peer")
    )
    assert len(rows) == 6
    assert rows[3].startswith("| Predicting 10 mixed clips")
    assert f"| {peer['seconds'] / ours:.2f}x |" in rows[3]
