"""The container of a recording does not reach the model."""

import json

import pytest

from novadist.cli.main import main
from tests.preparation.sounds import save, voice
from tests.preparation.test_audio import LOSSLESS, RATE, in_container


def test_every_lossless_container_gives_the_same_prediction(small_run, capfd, tmp_path):
    assert main(["train", *small_run(tmp_path / "run", "train.max_steps=2")]) == 0
    files = [save(tmp_path / f"{name}.wav", in_container(name, voice(0, rate=RATE))) for name in LOSSLESS]
    files.append(save(tmp_path / "another.wav", in_container("flac", voice(1, rate=RATE))))
    capfd.readouterr()
    assert main(["predict", str(tmp_path / "run" / "model"), *map(str, files), "--format", "jsonl"]) == 0
    *same, other = (json.loads(line)["probabilities"] for line in capfd.readouterr().out.splitlines())
    assert len(same) == len(LOSSLESS)
    assert all(row == pytest.approx(same[0], abs=1e-6) for row in same)
    assert other != pytest.approx(same[0], abs=1e-6)
